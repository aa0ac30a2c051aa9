"""What a run leaves for its user."""

from collections.abc import Iterable
from contextlib import AbstractContextManager

from regraft import storage
from regraft.data.manifest_writer import LISTS
from regraft.evaluation.metrics import PerExampleScores
from regraft.evaluation.verdict import Verdict
from regraft.storage import outputs

METRICS, REPORT = "metrics.json", "report.html"
MISLABELLED, NEAR_DUPLICATES = FINDINGS = ("mislabelled.csv", "near_duplicates.csv")
_MARKS = (METRICS, "model/model.json")
# Of either task.
_FILES = (
    *(*_MARKS, REPORT, Verdict.FILE, *LISTS, *FINDINGS),
    *("predictions.csv", "predictions.json", "nbest_predictions.json", "null_odds.json"),
    *("model/model.keras", "model/model.safetensors", "model/saved_model/saved_model.pb"),
)


def refuse_unfit_folder(out: str) -> None:
    """So that a run fails before its work, and not after."""
    outputs.refuse_to_overwrite(out, _FILES)
    outputs.refuse_to_replace_another_kind(out, _MARKS)
    outputs.refuse_unwritable(out)


def forget_verdict(out: str) -> None:
    """As a run starts, so that one which is killed does not leave the last one's outcome for its own."""
    if out and Verdict.FILE in outputs.written_in(out):
        storage.remove(f"{out}/{Verdict.FILE}")


def fetch_verdict(published: str, out: str) -> None:
    """Of a stopped run, which leaves the earlier results in place."""
    if Verdict.is_in(published):
        for name in (REPORT, Verdict.FILE):
            outputs.add_file(out, name, storage.read_bytes(f"{published}/{name}"))


def replacing(out: str) -> AbstractContextManager[str]:
    return outputs.staged(out, METRICS, also=_MARKS)


def gather(model: str, records: str, evaluation: str, folder: str) -> None:
    """The model if one is named, the scores, the predictions and the lists of rows left out."""
    if model:
        copy(model, outputs.written_in(model), f"{folder}/model")
    copy(records, outputs.written_in(records) & set(LISTS), folder)
    copy(evaluation, outputs.written_in(evaluation) - {PerExampleScores.FILE}, folder)


def gather_report(report: str, findings: str, folder: str) -> None:
    copy(findings, FINDINGS if findings else (), folder)
    storage.copy(report, f"{folder}/{REPORT}")


def publish(model: str, records: str, evaluation: str, report: str, findings: str, out: str) -> None:
    with replacing(out) as staging:
        gather(model, records, evaluation, staging)
        gather_report(report, findings, staging)


def fetch(published: str, out: str) -> None:
    with replacing(out) as staging:
        copy(published, outputs.written_in(published), staging)


def copy(source: str, names: Iterable[str], folder: str) -> None:
    for name in names:
        storage.copy(f"{source}/{name}", f"{folder}/{name}")
