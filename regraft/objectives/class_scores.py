"""Scores a model that gives one class. Classes are compared by name, so ids never have to agree."""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field

from regraft.evaluation.class_tests import ClassFindings, Pairing
from regraft.evaluation.counts import mean_of_defined, ratio
from regraft.evaluation.intervals import shifted, wilson
from regraft.evaluation.measures import Measure, effective_size, mean_score
from regraft.evaluation.rows import ScoredRows
from regraft.storage.documents import Value

MAX_MATRIX_CLASSES = 1000


@dataclass(frozen=True, eq=False)
class ClassRows(ScoredRows):
    """Holds each example's two classes by name, since a column for each class would take too much memory."""

    truth: np.ndarray
    predicted: np.ndarray  # None stands for a class that does not count

    @classmethod
    def of(
        cls, truth: Sequence[str], predicted: Sequence[str | None], confidence: Sequence[float] = ()
    ) -> Self:
        true_names = np.array(truth, object)
        predicted_names = np.array(predicted, object)
        sureness = np.array(confidence, float) if len(confidence) else np.ones(len(truth))
        return cls(1.0 * (true_names == predicted_names), sureness, true_names, predicted_names)

    def baseline(self, measure: str) -> tuple[str, Self]:
        """Returns the best constant answer, which by every measure is the commonest class."""
        majority = commonest(self.truth)
        return f'always answering "{majority}"', self.of(self.truth.tolist(), [majority] * len(self))

    def comparable(self, labels: Sequence[str], classes: Collection[str]) -> np.ndarray:
        return np.array([name in classes for name in self.truth], bool)

    def compare_classes(self, old: Self, pairing: Pairing) -> ClassFindings:
        """Goes by the classes as the model names them, where the data may only number them."""
        return super().compare_classes(old, dataclasses.replace(pairing, labels=self.truth.tolist()))

    def within(self, classes: Collection[str]) -> Self:
        """Makes a prediction of any other class a plain mistake, which adds no class to a mean over them."""
        predicted = [name if name in classes else None for name in self.predicted]
        return dataclasses.replace(self, predicted=np.array(predicted, object))


def commonest(labels: Iterable[str]) -> str:
    """Returns the most frequent label, and of several the first in the alphabet."""
    counts = collections.Counter(labels)
    return max(sorted(counts), key=counts.__getitem__)


def _class_ids(rows: ClassRows) -> np.ndarray:
    """Numbers the true and the predicted classes from 1. A prediction of no class is 0."""
    ids = {name: index for index, name in enumerate(dict.fromkeys([None, *rows.truth, *rows.predicted]))}
    return np.array([[ids[name] for name in part] for part in (rows.truth, rows.predicted)]).T


def _class_totals(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns each class's examples, hits and predictions, for each row of weights."""
    truth, predicted = rows.astype(int).T
    width = int(rows.max()) + 1
    offsets = width * np.arange(len(weights))[:, None]
    return tuple(
        np.bincount((offsets + ids).ravel(), part.ravel(), width * len(weights)).reshape(-1, width)[:, 1:]
        for ids, part in ((truth, weights), (truth, weights * (truth == predicted)), (predicted, weights))
    )


def _balanced_accuracy(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    examples, hits, _ = _class_totals(rows, weights)
    return mean_of_defined(ratio(hits, examples))


def _macro_f1(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    examples, hits, predictions = _class_totals(rows, weights)
    return mean_of_defined(ratio(2 * hits, examples + predictions))


def _size(rows: ClassRows) -> float:
    return effective_size(np.array(list(collections.Counter(rows.truth).values())))


ACCURACY = mean_score("accuracy")
BALANCED_ACCURACY = Measure("balanced accuracy", _class_ids, _balanced_accuracy, _size)
CLASS_MACRO_F1 = Measure("macro F1", _class_ids, _macro_f1, _size)


class ClassMetrics(Value):
    """One class's metrics. Each is None where it is undefined: with no examples, or no predictions."""

    label: str
    examples: int
    precision: float | None
    recall: float | None
    f1: float | None


class ClassificationScores(Value):
    examples: int
    accuracy: float
    accuracy_low: float  # the ends of its 95% Wilson interval
    accuracy_high: float
    balanced_accuracy: float
    macro_f1: float
    majority_label: str
    majority_baseline: float
    per_class: list[ClassMetrics]
    labels: list[str]
    # A row per true label. With too many labels for that, the cells that are not 0: row, column and count.
    confusion_matrix: list[list[int]] | None = Field(None, exclude_if=lambda rows: rows is None)
    confusion_cells: list[list[int]] | None = Field(None, exclude_if=lambda cells: cells is None)

    def summary(self, balanced: bool = False) -> str:
        low = self.accuracy_low
        high = self.accuracy_high
        extra = f"balanced accuracy {self.balanced_accuracy:.1%}; " if balanced else ""
        return (
            f"accuracy {self.accuracy:.1%} (95% interval {low:.1%} to {high:.1%}) on {self.examples:,} "
            f"examples; {extra}macro F1 {self.macro_f1:.3f}; majority baseline {self.majority_baseline:.1%}"
        )


def score(
    truth: Sequence[str], predicted: Sequence[str], labels: list[str], worth: float = 1, gain: float = 0
) -> ClassificationScores:
    """Computes accuracy, each class's metrics and the confusion matrix.

    Args:
        truth: Each example's true label.
        predicted: Each example's predicted label.
        labels: Every label, in the order of the matrix.
        worth: How many independent examples each counts as.
        gain: By how much the model is expected to beat these predictions, for the interval.
    """
    ids = {label: index for index, label in enumerate(labels)}
    cells = collections.Counter((ids[one], ids[other]) for one, other in zip(truth, predicted, strict=True))
    supports = collections.Counter(truth)
    answers = collections.Counter(predicted)
    counts = [(cells[n, n], supports[label], answers[label]) for n, label in enumerate(labels)]
    per_class = [
        ClassMetrics(
            label=label,
            examples=support,
            precision=hits / guesses if guesses else None,
            recall=hits / support if support else None,
            f1=2 * hits / (support + guesses) if support + guesses else None,
        )
        for label, (hits, support, guesses) in zip(labels, counts, strict=True)
    ]
    accuracy = sum(hits for hits, _, _ in counts) / len(truth)
    low, high = shifted(accuracy, *wilson(accuracy, worth * len(truth)), gain)
    recalls = [row.recall for row in per_class if row.recall is not None]
    defined = [row.f1 for row in per_class if row.f1 is not None]
    majority = commonest(truth)
    order = range(len(labels))
    dense = len(labels) <= MAX_MATRIX_CLASSES
    return ClassificationScores(
        examples=len(truth),
        accuracy=accuracy,
        accuracy_low=low,
        accuracy_high=high,
        balanced_accuracy=sum(recalls) / len(recalls),
        macro_f1=sum(defined) / len(defined),
        majority_label=majority,
        majority_baseline=truth.count(majority) / len(truth),
        per_class=per_class,
        labels=labels,
        confusion_matrix=[[cells.get((row, column), 0) for column in order] for row in order]
        if dense
        else None,
        confusion_cells=None if dense else [[*cell, count] for cell, count in sorted(cells.items())],
    )
