"""The files in a run's output folder."""

from collections.abc import Iterable
from contextlib import AbstractContextManager

from regraft import storage
from regraft.data.manifest_writer import LISTS
from regraft.evaluation.metrics import PerExampleScores
from regraft.evaluation.verdict import Verdict
from regraft.storage import outputs

METRICS, REPORT = "metrics.json", "report.html"
MISLABELLED, NEAR_DUPLICATES = FINDINGS = ("mislabelled.csv", "near_duplicates.csv")
_MARKERS = (METRICS, "model/model.json")
_FILES = (*_MARKERS, REPORT, Verdict.FILE, *LISTS, *FINDINGS)


def refuse_unfit_folder(out: str, task_files: Iterable[str]) -> None:
    """Refuses an output folder before a run's work is done, and not after."""
    outputs.refuse_to_overwrite(out, (*_FILES, *task_files))
    outputs.refuse_to_replace_another_kind(out, _MARKERS)
    outputs.refuse_unwritable(out)


def forget_verdict(out: str) -> None:
    """Removes the last run's verdict, which would pass for that of a run that is killed."""
    if out and Verdict.FILE in outputs.written_in(out):
        storage.remove(f"{out}/{Verdict.FILE}")


def fetch_verdict(published: str, out: str) -> None:
    """Copies the verdict of a stopped run, which leaves the earlier results in place."""
    if Verdict.is_in(published):
        for name in (REPORT, Verdict.FILE):
            outputs.add_file(out, name, storage.read_bytes(f"{published}/{name}"))


def replacing(out: str) -> AbstractContextManager[str]:
    return outputs.staged(out, METRICS, also=_MARKERS)


def gather(model: str, records: str, evaluation: str, folder: str) -> None:
    """Copies the model if one is named, the scores, the predictions and the lists of rows left out."""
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
