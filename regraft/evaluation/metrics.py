"""The results of scoring a model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import pydantic
from pydantic import Field

from regraft.data.example_index import ExampleIndex
from regraft.evaluation.abstention import Given
from regraft.evaluation.rows import ScoredRows
from regraft.model_card import ModelCard
from regraft.storage import fingerprints
from regraft.storage.documents import Document


@dataclass(frozen=True)
class Confusion:
    labels: list[str]
    counts: list[list[int]]  # a row per true label


class Marks(Document):
    """The `ScoredRows` of a split as evaluate leaves them for promote, in the order of the records.

    An objective writes and reads it, and may add fields. Version 2 has sets of labels.
    """

    model_config = pydantic.ConfigDict(extra="allow")

    FILE: ClassVar[str] = "marks.json"
    HOLDS: ClassVar[str] = "an evaluation"
    LATEST_VERSION: ClassVar[int] = 2

    measure: str
    baseline: str = ""  # describes the trivial model
    points: list[float]  # from 0 to 100
    baseline_points: list[float] = []  # noqa: RUF012  (pydantic copies it)
    confidence: list[float]
    # For a classifier: each example's true class, and the predicted one.
    labels: list[str] = []  # noqa: RUF012
    predicted: list[str | None] = []  # noqa: RUF012
    subject: str = ""  # from `subject_of`
    # With sets of labels: all the labels, and each example's probabilities of them as float32 in base64.
    label_names: list[str] = Field(default=[], exclude_if=lambda names: not names)
    probabilities: list[str] = Field(default=[], exclude_if=lambda rows: not rows)

    @property
    def multi_label(self) -> bool:
        return bool(self.label_names)


def subject_of(model: str, records: str) -> str:
    """Returns a hash of which model was scored on which records."""
    return fingerprints.of_files([f"{model}/{ModelCard.FILE}", f"{records}/{ExampleIndex.FILE}"])


def headline(metrics: dict[str, Any], opening: str) -> str:
    """Returns a model's score, after a line that says so if it is no better than the baseline."""
    return "\n".join(
        filter(None, [metrics.get("no_better_than_baseline"), f"{opening} {metrics['summary']}"])
    )


def left_out(seen: int, total: int) -> str:
    """Returns what follows a score that does not count the examples that the model has seen."""
    return f"left out {seen:,} of {total:,} that the model or an ancestor was trained or validated on"


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]
    summary: str
    confusion: Confusion | None = None
    rows: ScoredRows | None = None  # None for data without answers
    warning: str = ""
    format_version: int = 1  # the earliest of metrics.json that holds these metrics
    # For a model that gives one label: its answers to these examples, and to those that are out of scope.
    given: Sequence[Given] = ()
    strangers: Sequence[Given] = ()
    # Writes the report's `Gallery` of these examples into a folder. That is too slow for every scoring.
    write_gallery: Callable[[str], None] | None = None

    def headline(self) -> dict[str, float]:
        """Returns the finite scalar metrics, which are all that kfp's Metrics can carry."""
        numbers = {name: value for name, value in self.metrics.items() if isinstance(value, int | float)}
        return {name: float(value) for name, value in numbers.items() if math.isfinite(value)}

    def small_confusion(self) -> Confusion | None:
        """Returns the confusion matrix if it fits in kfp's metadata. metrics.json always holds it."""
        return self.confusion if self.confusion and len(self.confusion.labels) <= 50 else None


# Scores the examples at some positions in a split, at least one, from predictions that are already made.
Scorer = Callable[[Sequence[int]], Evaluation]


class RecordsAddress(Document):
    """Where a run in a cloud left its records, which are not fetched with its results."""

    FILE: ClassVar[str] = ".regraft-records.json"
    HOLDS: ClassVar[str] = "the address of records"

    address: str


class Metrics(Document):
    """metrics.json. The task's own metrics are extra fields.

    Version 2 has a sparse confusion matrix, and version 3 the scores of sets of labels.
    """

    model_config = pydantic.ConfigDict(extra="allow")

    FILE: ClassVar[str] = "metrics.json"
    HOLDS: ClassVar[str] = "an evaluation"
    LATEST_VERSION: ClassVar[int] = 3

    task: str
    split: str
    summary: str

    @property
    def multi_label(self) -> bool:
        return "per_label" in (self.model_extra or {})
