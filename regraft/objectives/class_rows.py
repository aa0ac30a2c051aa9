"""The rows and the measures of a model that gives one class."""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from regraft.evaluation.class_tests import ClassFindings, Pairing
from regraft.evaluation.measures import Measure, effective_size, mean_score
from regraft.evaluation.rows import ScoredRows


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


def _mean_ratio(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    defined = denominators > 0
    return (numerators / np.where(defined, denominators, 1)).sum(axis=1) / defined.sum(axis=1)


def _balanced_accuracy(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    examples, hits, _ = _class_totals(rows, weights)
    return _mean_ratio(hits, examples)


def _macro_f1(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    examples, hits, predictions = _class_totals(rows, weights)
    return _mean_ratio(2 * hits, examples + predictions)


def _size(rows: ClassRows) -> float:
    return effective_size(np.array(list(collections.Counter(rows.truth).values())))


ACCURACY = mean_score("accuracy")
BALANCED_ACCURACY = Measure("balanced accuracy", _class_ids, _balanced_accuracy, _size)
CLASS_MACRO_F1 = Measure("macro F1", _class_ids, _macro_f1, _size)
