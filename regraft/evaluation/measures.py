"""Measures: the one number, from 0 to 1, by which heads, epochs and versions are chosen.

A measure is a function of the examples' rows and of a weight for each, so any can be bootstrapped.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from regraft.errors import RegraftError
from regraft.evaluation.counts import Counts, mean_of_defined
from regraft.evaluation.rows import CountRows, ScoredRows


@dataclass(frozen=True)
class Measure:
    """A measure, where higher is better.

    Attributes:
        name: As messages and model cards spell it.
        encode: Takes its objective's `ScoredRows`, and returns as a matrix all that `compute` needs of them.
        compute: Takes such a matrix, and one of weights with a column for each example. Returns a value for
            each row of weights.
        size: Returns how many equally weighted examples would be as informative as these.
    """

    name: str
    encode: Callable[[Any], np.ndarray]
    compute: Callable[[np.ndarray, np.ndarray], np.ndarray]
    size: Callable[[Any], float] = len

    def __call__(self, rows: ScoredRows) -> float:
        return float(self.compute(self.encode(rows), np.ones((1, len(rows))))[0])

    @property
    def flag(self) -> str:
        return self.name.lower().replace(" ", "-")

    @property
    def key(self) -> str:
        return self.flag.replace("-", "_")

    @property
    def is_mean(self) -> bool:
        return self.compute is _mean


def _mean(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights @ rows[:, 0] / weights.sum(axis=1)


def mean_score(name: str) -> Measure:
    """Returns the measure that is the mean of the examples' own scores."""
    return Measure(name, lambda rows: rows.scores[:, None], _mean)


def effective_size(class_sizes: np.ndarray) -> float:
    """Returns Kish's effective sample size: a mean over classes is only as certain as its rare ones."""
    present = class_sizes[class_sizes > 0]
    return len(present) ** 2 / (1 / present).sum() if len(present) else 1


def size_by_class(rows: CountRows) -> float:
    return effective_size(rows.truth.sum(axis=0))


def _stacked_counts(rows: CountRows) -> np.ndarray:
    return rows.counts().stacked()


# For `CountRows`.
MACRO_F1 = Measure(
    "macro F1",
    _stacked_counts,
    lambda rows, weights: mean_of_defined(Counts.unstacked(rows).f1(weights)),
    size_by_class,
)
MICRO_F1 = Measure(
    "micro F1",
    _stacked_counts,
    lambda rows, weights: Counts.unstacked(rows).micro_f1(weights),
    lambda rows: max(1, int(rows.truth.sum())),
)


def named(name: str, choices: Sequence[Measure]) -> Measure:
    """Finds a measure, whatever the case of its name and whatever joins its words."""
    for measure in choices:
        if measure.flag == re.sub(r"[ _]", "-", name.lower()):
            return measure
    flags = " or ".join(dict.fromkeys(measure.flag for measure in choices))
    raise RegraftError(f'This task has no measure "{name}". Give --measure {flags}.')
