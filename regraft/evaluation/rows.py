"""How a model did on each example, as numbers. The gate, `compare` and the bootstrap see only these."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from regraft.evaluation import class_tests
from regraft.evaluation.class_tests import ClassFindings, Pairing
from regraft.evaluation.counts import Counts


@dataclass(frozen=True, eq=False)
class ScoredRows(ABC):
    """Every array has a row for each example.

    Attributes:
        scores: Each example's own, from 0 to 1.
        confidence: The model's, in its answer.
        groups: If it is known, a number that is the same for twins and within a group.
    """

    scores: np.ndarray
    confidence: np.ndarray
    groups: np.ndarray | None = dataclasses.field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.scores)

    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def _with(self, arrays: dict) -> Self:
        return dataclasses.replace(self, **arrays)

    def grouped(self, keys: Sequence[str]) -> Self:
        """Returns the rows with a group's key for each, or as they are if there are no keys."""
        return self._with({"groups": np.unique(keys, return_inverse=True)[1]}) if keys else self

    def worth(self) -> float:
        """Returns how many independent examples each counts as: 1 over the design effect of its groups."""
        if self.groups is None or not len(self):
            return 1
        errors = self.scores - self.scores.mean()
        # One more mistake, shared by a whole group, keeps a few groups that agree from proving much.
        typical_size = np.square(np.bincount(self.groups)).sum() / len(self)
        together = np.square(np.bincount(self.groups, errors)).sum() + typical_size**2
        apart = np.square(errors).sum() + typical_size
        return 1 / float(np.clip(together / apart, 1, typical_size))

    def take(self, positions: Sequence[int] | np.ndarray) -> Self:
        """Returns the examples at some positions, or those that a mask chooses."""
        chosen = positions if isinstance(positions, np.ndarray) else np.array(positions, int)
        return self._with({name: array[chosen] for name, array in self._arrays().items()})

    def join(self, others: Sequence[Self]) -> Self:
        """Returns these examples, followed by those of the others, without their groups."""
        parts = [part._with({"groups": None})._arrays() for part in (self, *others)]
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return self._with(joined | {"groups": None})

    @abstractmethod
    def baseline(self, measure: str) -> tuple[str, Self]:
        """Describes the best answer that ignores the input, and returns its rows on these examples."""

    def comparable(self, labels: Sequence[str], classes: Collection[str]) -> np.ndarray:
        """Tells which examples count between two models, given their labels and the classes both know."""
        return np.array([not classes or label in classes for label in labels], bool)

    def within(self, classes: Collection[str]) -> Self:
        """Returns the rows as they are if no other class exists."""
        return self

    def compare_classes(self, old: Self, pairing: Pairing) -> ClassFindings:
        """Compares each class with another model's rows. By default, by the mean of its examples' scores."""
        counted = self.comparable(pairing.labels, pairing.shared)
        return class_tests.by_scores(self.scores, old.scores, counted, pairing)


@dataclass(frozen=True, eq=False)
class MeanRows(ScoredRows):
    """For answers that are no classes, and that a score for each example says all about."""

    baseline_name: str  # like 'always answering "yes"'
    baseline_scores: np.ndarray

    def baseline(self, measure: str) -> tuple[str, Self]:
        return self.baseline_name, dataclasses.replace(self, scores=self.baseline_scores)


@dataclass(frozen=True, eq=False)
class CountRows(ScoredRows):
    """For answers that are sets of things with classes. Each matrix has a column for each of `names`.

    Attributes:
        truth: How many of a class an example has.
        predicted: How many the model gave.
        hits: How many of those are right.
    """

    names: Sequence[str]
    truth: np.ndarray
    predicted: np.ndarray
    hits: np.ndarray

    def counts(self) -> Counts:
        return Counts(self.truth, self.predicted, self.hits)

    def over(self, names: Sequence[str]) -> Self:
        """Returns the rows with a column for each of these names. One that they lack is all 0."""
        columns = {name: number for number, name in enumerate(self.names)}
        wanted = [columns.get(name, -1) for name in names]
        matrices = {name: array for name, array in self._arrays().items() if array.ndim > 1}
        chosen = {name: np.pad(matrix, ((0, 0), (0, 1)))[:, wanted] for name, matrix in matrices.items()}
        return self._with(chosen | {"names": tuple(names)})

    def join(self, others: Sequence[Self]) -> Self:
        names = sorted({name for part in (self, *others) for name in part.names})
        return ScoredRows.join(self.over(names), [part.over(names) for part in others])

    def baseline(self, measure: str) -> tuple[str, Self]:
        nothing = np.zeros_like(self.predicted)
        scores = np.where(self.truth.any(axis=1), 0.0, 1.0)
        return "never answering", dataclasses.replace(self, scores=scores, predicted=nothing, hits=nothing)

    def comparable(self, labels: Sequence[str], classes: Collection[str]) -> np.ndarray:
        return np.full(len(self), bool(classes))

    def within(self, classes: Collection[str]) -> Self:
        return self.over(sorted(classes))

    def compare_classes(self, old: Self, pairing: Pairing) -> ClassFindings:
        names = sorted(pairing.shared)
        return class_tests.by_counts(names, self.over(names).counts(), old.over(names).counts(), pairing)
