"""What a run leaves for its user."""

from regraft import outputs, storage
from regraft.records.writing import LISTS

METRICS, REPORT = "metrics.json", "report.html"
_MARKS = (METRICS, "model/model.json")
# Of either task.
_FILES = (
    *(
        *_MARKS,
        REPORT,
        *LISTS,
        "predictions.csv",
        "predictions.json",
        "nbest_predictions.json",
        "null_odds.json",
    ),
    *("model/model.keras", "model/model.safetensors", "model/saved_model/saved_model.pb"),
)


def refuse_unfit_folder(out: str) -> None:
    """So that a run fails before its work, and not after."""
    outputs.refuse_to_overwrite(out, _FILES)
    outputs.refuse_to_replace_another_kind(out, _MARKS)
    outputs.refuse_unwritable(out)


def gather_scores(records: str, evaluation: str, folder: str) -> None:
    """The scores, the predictions and the lists of rows left out."""
    _copy(records, outputs.written_in(records) & set(LISTS), folder)
    _copy(evaluation, outputs.written_in(evaluation), folder)


def publish(model: str, records: str, evaluation: str, report: str, out: str) -> None:
    with outputs.staged(out, METRICS, also=_MARKS) as staging:
        _copy(model, outputs.written_in(model), f"{staging}/model")
        storage.copy(report, f"{staging}/{REPORT}")
        gather_scores(records, evaluation, staging)


def fetch(published: str, out: str) -> None:
    with outputs.staged(out, METRICS, also=_MARKS) as staging:
        _copy(published, outputs.written_in(published), staging)


def _copy(source: str, names: set[str], folder: str) -> None:
    for name in names:
        storage.copy(f"{source}/{name}", f"{folder}/{name}")
