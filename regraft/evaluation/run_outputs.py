"""The files in a run's output folder."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager

from regraft import storage
from regraft.data.manifest_writer import LISTS
from regraft.evaluation import leaderboard
from regraft.evaluation.gallery import Gallery
from regraft.evaluation.metrics import Marks, RecordsAddress
from regraft.evaluation.verdict import Verdict
from regraft.model_card import REFUSED_MODEL
from regraft.storage import outputs

METRICS = "metrics.json"
REPORT = "report.html"
MISLABELLED = "mislabelled.csv"
TO_LABEL = "to_label.csv"
# The export within a run's limits. The evaluate step writes it, and it then stays with the model.
EXPORT = "onnx"
_MARKERS = (METRICS, "model/model.json", f"{REFUSED_MODEL}/model.json")
_ONLY_FOR_STEPS = (Marks.FILE, Gallery.FILE)
_FILES = (*_MARKERS, REPORT, Verdict.FILE, *LISTS, MISLABELLED, leaderboard.TABLE)


def refuse_unfit_folder(out: str, task_files: Iterable[str]) -> None:
    """Refuses an output folder before a run's work is done, and not after."""
    outputs.refuse_to_overwrite(out, (*_FILES, *task_files))
    outputs.refuse_to_replace_another_kind(out, _MARKERS)
    outputs.refuse_edited(out)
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


def files(model: str, records: str, evaluation: str, findings: str = "") -> dict[str, str]:
    """Returns the path of each result by its name: the model, scores, predictions, lists and findings.

    All but `evaluation` may be empty.
    """
    paths = {f"model/{name}": f"{model}/{name}" for name in _contents(model)} if model else {}
    paths |= {name: f"{records}/{name}" for name in LISTS if records and storage.is_file(f"{records}/{name}")}
    for name in _contents(evaluation):
        if name not in _ONLY_FOR_STEPS:
            paths[f"model/{name}" if name.startswith(f"{EXPORT}/") else name] = f"{evaluation}/{name}"
    return paths | ({MISLABELLED: f"{findings}/{MISLABELLED}"} if findings else {})


def _contents(folder: str) -> list[str]:
    """Lists a step's output. Hidden files are locks and lists, but for the records' address."""
    names = (entry.name for entry in storage.walk(folder))
    return [name for name in names if "/." not in f"/{name}" or name == RecordsAddress.FILE]


def publish(model: str, records: str, evaluation: str, report: str, findings: str, out: str) -> None:
    with replacing(out) as staging:
        copy(files(model, records, evaluation, findings) | {REPORT: report}, staging)


def fetch(published: str, out: str) -> None:
    with replacing(out) as staging:
        copy({name: f"{published}/{name}" for name in outputs.written_in(published)}, staging)


def copy(sources: Mapping[str, str], folder: str) -> None:
    """Copies each file, given by its name and its path, into a folder."""
    for name, path in sources.items():
        storage.copy(path, f"{folder}/{name}")
