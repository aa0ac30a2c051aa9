"""A batch run's output folder."""

import contextlib
from collections.abc import Iterator
from typing import ClassVar

from regraft import storage
from regraft.errors import DamagedError, Problems, RegraftError, join_first
from regraft.evaluation.drift import NO_REFERENCE, Drift
from regraft.evaluation.reference import Reference
from regraft.evaluation.run_outputs import TO_LABEL
from regraft.records.manifest import format_ignored
from regraft.storage import fingerprints, outputs
from regraft.storage.documents import Document
from regraft.tasks.inputs import COPIES

PREDICTIONS = "predictions.csv"
REJECTED = "rejected.csv"
REPORT = "report.html"
EXPLANATIONS = "explanations.jsonl"
EXPLANATIONS_PAGE = "explanations.html"


class BatchSummary(Document):
    FILE: ClassVar[str] = "batch.json"
    HOLDS: ClassVar[str] = "a batch run's results"

    task: str
    model: str
    model_version: str
    data: list[str]
    time: str
    rows: int  # as counted in the data
    predicted: int
    rejected: int
    ignored: int  # hidden and side files
    abstained: int
    threshold: float
    to_label_sha256: str

    def accounting(self) -> str:
        return f"{self.rows:,} rows = {self.predicted:,} predicted + {self.rejected:,} rejected"


_TABLES = (".csv", ".tsv", ".xlsx", ".ods", ".jsonl")
_FILES = (
    PREDICTIONS,
    REJECTED,
    TO_LABEL,
    REPORT,
    EXPLANATIONS,
    EXPLANATIONS_PAGE,
    Drift.FILE,
    BatchSummary.FILE,
)


def refuse_unfit_folder(out: str) -> None:
    """Refuses an output folder before the work is done, and not after."""
    outputs.refuse_to_overwrite(out, _FILES)
    outputs.refuse_to_replace_another_kind(out, [BatchSummary.FILE])
    with contextlib.suppress(DamagedError, FileNotFoundError):
        if BatchSummary.read(out).to_label_sha256 != fingerprints.of_file(f"{out}/{TO_LABEL}"):
            raise RegraftError(
                f"{out}/{TO_LABEL} has been edited, and its labels would be lost.\n"
                "Name another folder for the output, or move that file away, with any to_label/ beside it."
            )
    outputs.refuse_edited(out)
    outputs.refuse_unwritable(out)
    written = outputs.written_in(out)
    if any(name.startswith(f"{COPIES}/") for name in written):
        other_tables = (
            name for name in storage.names_in(out) if name not in written and name.lower().endswith(_TABLES)
        )
        if names := join_first(other_tables):
            raise RegraftError(
                f"{out} holds {names}, which may label the images in {COPIES}/, and they would be lost.\n"
                f"Name another folder for the output, or move that away together with {COPIES}/."
            )


@contextlib.contextmanager
def replacing(out: str) -> Iterator[str]:
    """Yields a staging folder. The output is checked twice, as labelling may begin during a long run."""
    refuse_unfit_folder(out)
    with outputs.staged(out, BatchSummary.FILE) as staging:
        yield staging
        refuse_unfit_folder(out)


def copy(source: str, out: str) -> None:
    with replacing(out) as staging:
        for entry in storage.walk(source):
            if entry.name in _FILES or entry.name.startswith(f"{COPIES}/"):
                storage.copy(f"{source}/{entry.name}", f"{staging}/{entry.name}")


def summary_lines(summary: BatchSummary, drift: Drift) -> list[str]:
    lines = [summary.accounting() + format_ignored(summary.ignored)]
    if summary.threshold:
        lines.append(f"Abstained on {summary.abstained:,}, below a confidence of {summary.threshold:.4f}")
    verdicts = {
        True: "Drifted:",
        False: "No drift found",
        None: "Cannot tell whether the inputs have drifted:",
    }
    lines += [verdicts[drift.drifted], *(f"  {reason}" for reason in drift.reasons)]
    for column, values in drift.slices.items():
        drifted = join_first(value or "(empty)" for value, one in values.items() if one.drifted)
        lines.append(
            f"By {column}, these have drifted: {drifted}"
            if drifted
            else f"By {column}, no slice is shown to have drifted"
        )
    return lines


def refuse_without_reference(model: str) -> None:
    """Refuses --fail-on-drift for a model folder with which no batch could pass."""
    if not Reference.read(model):
        raise RegraftError(f"{NO_REFERENCE}\nOr leave out --fail-on-drift.")


def refuse_results(folder: str, fail_on_drift: bool, max_rejected: float) -> None:
    """Fails for a written batch with too many rejected inputs, or if asked, one not found free of drift."""
    summary = BatchSummary.read(folder)
    drift = Drift.read(folder)
    problems = Problems()
    if summary.rejected > max(1, max_rejected * summary.rows + 1e-9):
        problems.messages.append(
            f"{summary.rejected:,} of {summary.rows:,} rows were rejected, over the limit of "
            f"{max_rejected * 100:g}%. The others were predicted.\n"
            f"{REJECTED} has the reasons. Fix or remove them, or raise --max-rejected."
        )
    if fail_on_drift and drift.drifted:
        remedy = f"{REPORT} shows examples. Label some from {TO_LABEL}, and retrain."
        problems.messages += [
            "The inputs have drifted, and --fail-on-drift was given.",
            *drift.reasons,
            remedy,
        ]
    if fail_on_drift and drift.drifted is None:
        cause = "Cannot tell whether the inputs have drifted, and --fail-on-drift was given."
        problems.messages += [cause, *(drift.reasons or [NO_REFERENCE])]
    problems.raise_any()
