"""The results of scoring a model."""

import base64
import collections
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pydantic
from pydantic import Field

from regraft.data import label_sets
from regraft.data.example_index import ExampleIndex
from regraft.evaluation.label_matrices import MICRO_F1_NAME, LabelMatrices
from regraft.model_card import ModelCard
from regraft.storage import fingerprints
from regraft.storage.documents import Document


@dataclass(frozen=True)
class Confusion:
    labels: list[str]
    counts: list[list[int]]  # a row per true label


class PerExampleScores(Document):
    """How a model did on each example, in the order of the records. Version 2 has sets of labels."""

    model_config = pydantic.ConfigDict(populate_by_name=True)

    FILE: ClassVar[str] = "marks.json"
    HOLDS: ClassVar[str] = "an evaluation"
    LATEST_VERSION: ClassVar[int] = 2

    measure: str
    baseline: str  # describes the trivial model
    # From 0 to 100. The file calls them points.
    scores: list[float] = Field(validation_alias="points", serialization_alias="points")
    baseline_scores: list[float] = Field(
        validation_alias="baseline_points", serialization_alias="baseline_points"
    )
    confidence: list[float]
    # For a classifier: each example's true class, and the predicted one.
    labels: list[str] = []  # noqa: RUF012  (pydantic copies it)
    predicted: list[str | None] = []  # noqa: RUF012
    subject: str = ""  # from `subject_of`
    # With sets of labels: all the labels, and each example's probabilities of them as float32 in base64.
    label_names: tuple[str, ...] = Field(default=(), exclude_if=lambda names: not names)
    probabilities: list[str] = Field(default=[], exclude_if=lambda rows: not rows)

    @classmethod
    def of_classifier(
        cls, measure: str, labels: list[str], predicted: Sequence[str | None], confidence: list[float]
    ) -> Self:
        """The baseline is the best constant answer, which by every measure is the commonest label."""
        majority = commonest(labels)
        return cls.model_construct(
            measure=measure,
            baseline=f'always answering "{majority}"',
            scores=[100.0 * (label == answer) for label, answer in zip(labels, predicted, strict=True)],
            baseline_scores=[100.0 * (label == majority) for label in labels],
            confidence=confidence,
            labels=labels,
            predicted=list(predicted),
        )

    @classmethod
    def of_label_sets(cls, measure: str, names: Sequence[str], found: LabelMatrices) -> Self:
        """An example's own score says whether all of its labels are right."""
        truth, predicted = (
            [label_sets.of(itertools.compress(names, row)) for row in matrix] for matrix in found[:2]
        )
        return cls.model_construct(
            format_version=2,
            measure=measure,
            baseline="",
            scores=[100.0 * (one == other) for one, other in zip(truth, predicted, strict=True)],
            baseline_scores=[],
            confidence=found.confidence().tolist(),
            labels=truth,
            predicted=list(predicted),
            label_names=tuple(names),
            probabilities=[base64.b64encode(row.astype("<f4")).decode() for row in found.probabilities],
        )

    def matrices(self, names: Sequence[str] = ()) -> LabelMatrices:
        """Returns the sets of labels with a column for each of `names`, by default `label_names`."""
        columns = {name: n for n, name in enumerate(self.label_names)}
        # The last column stands for any label that is not among its own.
        truth, predicted = np.zeros((2, len(self.labels), len(columns) + 1), bool)
        for matrix, sets in ((truth, self.labels), (predicted, self.predicted)):
            for row, label in zip(matrix, sets, strict=True):
                row[[columns[name] for name in label_sets.members(label or "")]] = True
        values = np.frombuffer(b"".join(map(base64.b64decode, self.probabilities)), "<f4")
        probabilities = np.pad(values.reshape(-1, len(columns)), ((0, 0), (0, 1)))
        wanted = [columns.get(name, -1) for name in names or columns]
        return LabelMatrices(truth[:, wanted], predicted[:, wanted], probabilities[:, wanted])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Returns the examples of several, one after another."""
        if labels := sorted({name for part in parts for name in part.label_names}):
            matrices = zip(*(part.matrices(labels) for part in parts), strict=True)
            return cls.of_label_sets(parts[0].measure, labels, LabelMatrices(*map(np.concatenate, matrices)))
        names = [name for name, value in parts[0] if isinstance(value, list)]
        lists = {name: [item for part in parts for item in getattr(part, name)] for name in names}
        return parts[0].model_copy(update=lists)

    def take(self, rows: Sequence[int]) -> Self:
        """Returns the examples at these positions."""
        lists = {name: value for name, value in self if isinstance(value, list) and value}
        return self.model_copy(update={name: [value[row] for row in rows] for name, value in lists.items()})

    def of_baseline(self) -> "PerExampleScores":
        """Returns how the trivial model does on these examples."""
        if self.label_names:
            trivial, text = self.matrices().best_constant(by_micro_f1=self.measure == MICRO_F1_NAME)
            return self.of_label_sets(self.measure, self.label_names, trivial).model_copy(
                update={"baseline": text}
            )
        if not self.labels:
            return self.model_copy(update={"scores": self.baseline_scores})
        answers = [commonest(self.labels)] * len(self.labels)
        return self.of_classifier(self.measure, self.labels, answers, self.confidence)


def subject_of(model: str, records: str) -> str:
    """Returns a hash of which model was scored on which records."""
    return fingerprints.of_files([f"{model}/{ModelCard.FILE}", f"{records}/{ExampleIndex.FILE}"])


def left_out(seen: int, total: int) -> str:
    """Returns what follows a score that does not count the examples that the model has seen."""
    return f"left out {seen:,} of {total:,} that the model or an ancestor was trained or validated on"


def commonest(labels: Iterable[str]) -> str:
    """Returns the most frequent label, and of several the first in the alphabet."""
    counts = collections.Counter(labels)
    return max(sorted(counts), key=counts.__getitem__)


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]
    summary: str
    confusion: Confusion | None = None
    per_example: PerExampleScores | None = None
    warning: str = ""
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
