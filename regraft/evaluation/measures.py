"""Measures: the one number by which heads, epochs and versions are chosen, in points from 0 to 100.

A measure is a function of the predictions and of a weight for each example, so any can be bootstrapped.
"""

import collections
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from regraft.errors import RegraftError
from regraft.evaluation.label_matrices import MICRO_F1_NAME, LabelMatrices, mean_of_defined
from regraft.evaluation.metrics import PerExampleScores


@dataclass(frozen=True)
class Measure:
    """A measure, where higher is better.

    Attributes:
        name: As messages and model cards spell it.
        encode: Returns a row of numbers for each example: all that `compute` needs to know of it.
        compute: Takes such rows, and a matrix of weights with a column for each. Returns a value for each
            row of weights.
        size: Returns how many equally weighted examples would be as informative as these.
    """

    name: str
    encode: Callable[[PerExampleScores], np.ndarray]
    compute: Callable[[np.ndarray, np.ndarray], np.ndarray]
    size: Callable[[PerExampleScores], float] = lambda examples: len(examples.scores)

    def __call__(self, examples: PerExampleScores) -> float:
        return float(self.compute(self.encode(examples), np.ones((1, len(examples.scores))))[0])

    @property
    def flag(self) -> str:
        return self.name.lower().replace(" ", "-")

    @property
    def is_mean(self) -> bool:
        return self.compute is _mean


def _scores(examples: PerExampleScores) -> np.ndarray:
    return np.array(examples.scores, float)[:, None]


def _mean(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights @ rows[:, 0] / weights.sum(axis=1)


def _class_ids(examples: PerExampleScores) -> np.ndarray:
    """Numbers the true and the predicted classes from 1. A prediction of no class is 0."""
    names = dict.fromkeys([None, *examples.labels, *examples.predicted])
    ids = {name: index for index, name in enumerate(names)}
    return np.array([[ids[name] for name in part] for part in (examples.labels, examples.predicted)]).T


def _class_totals(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns each class's examples, hits and predictions, for each row of weights."""
    truth, predicted = rows.astype(int).T
    width = int(rows.max()) + 1
    offsets = width * np.arange(len(weights))[:, None]
    return tuple(
        np.bincount((offsets + ids).ravel(), part.ravel(), width * len(weights)).reshape(-1, width)[:, 1:]
        for ids, part in ((truth, weights), (truth, weights * (truth == predicted)), (predicted, weights))
    )


def _mean_of_defined(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    defined = denominators > 0
    return 100 * (numerators / np.where(defined, denominators, 1)).sum(axis=1) / defined.sum(axis=1)


def _balanced_accuracy(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    examples, hits, _ = _class_totals(rows, weights)
    return _mean_of_defined(hits, examples)


def _macro_f1(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    examples, hits, predictions = _class_totals(rows, weights)
    return _mean_of_defined(2 * hits, examples + predictions)


def _size_by_class(examples: PerExampleScores) -> float:
    """Kish's effective sample size: a mean over classes is only as certain as its rare classes let it be."""
    counts = collections.Counter(examples.labels).values()
    return len(counts) ** 2 / sum(1 / count for count in counts)


def mean_score(name: str) -> Measure:
    """Returns the measure that is the mean of the examples' own scores."""
    return Measure(name, _scores, _mean)


ACCURACY, BALANCED_ACCURACY, MACRO_F1 = CLASSIFICATION = (
    mean_score("accuracy"),
    Measure("balanced accuracy", _class_ids, _balanced_accuracy, _size_by_class),
    Measure("macro F1", _class_ids, _macro_f1, _size_by_class),
)


def _decisions(examples: PerExampleScores) -> np.ndarray:
    return np.hstack(examples.matrices()[:2])


def _rankings(examples: PerExampleScores) -> np.ndarray:
    """Takes ranks in place of probabilities, so that two models' rows are on one scale."""
    truth, _, probabilities = examples.matrices()
    ranks = [np.sort(column).searchsorted(column) for column in probabilities.T]
    return np.hstack([truth, np.array(ranks, np.float32).T])


def matrices_of(rows: np.ndarray) -> LabelMatrices:
    """Undoes either encoding of sets of labels. Each has the truth, and only what its measure needs."""
    truth, answers = np.hsplit(rows, 2)
    return LabelMatrices(truth.astype(bool), answers.astype(bool), answers)


def _size_by_label(examples: PerExampleScores) -> float:
    counts = examples.matrices().truth.sum(axis=0)
    return np.count_nonzero(counts) ** 2 / (1 / counts[counts > 0]).sum() if counts.any() else 1


def _of_sets(
    name: str,
    encode: Callable[[PerExampleScores], np.ndarray],
    figure: Callable[[LabelMatrices, np.ndarray], np.ndarray],
) -> Measure:
    def compute(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        values = figure(matrices_of(rows), weights)
        return 100 * (mean_of_defined(values) if values.ndim > 1 else values)

    def labels_in_all(examples: PerExampleScores) -> float:
        return max(1, int(examples.matrices().truth.sum()))

    return Measure(name, encode, compute, labels_in_all if name == MICRO_F1_NAME else _size_by_label)


SETS_MACRO_F1, MICRO_F1, MEAN_AVERAGE_PRECISION = MULTI_LABEL = (
    _of_sets(MACRO_F1.name, _decisions, LabelMatrices.f1),
    _of_sets(MICRO_F1_NAME, _decisions, LabelMatrices.micro_f1),
    _of_sets("mean average precision", _rankings, LabelMatrices.average_precision),
)


def named(name: str, choices: Sequence[Measure]) -> Measure:
    """Finds a measure, whatever the case of its name and whatever joins its words."""
    for measure in choices:
        if measure.flag == re.sub(r"[ _]", "-", name.lower()):
            return measure
    flags = " or ".join(dict.fromkeys(measure.flag for measure in choices))
    raise RegraftError(f'This task has no measure "{name}". Give --measure {flags}.')
