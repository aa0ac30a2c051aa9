"""Decides whether one candidate is better than another on the same held-out examples."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from regraft import storage
from regraft.data.example_index import ExampleIndex
from regraft.evaluation.measures import Measure
from regraft.objectives.classifier import ClassifierObjective

HELD_OUT = "held_out.npz"
# In standard errors: luck gives the first once in twenty times, and the second once in a hundred.
CLEAR_IN_MEASURE = 1.645
_CLEAR_IN_LOSS = 2.33
# Mending a quarter of fewer mistakes than this could not be told from luck.
FEWEST_MISTAKES = 20
# Fewer groups than this say too little about the spread of the losses.
_FEWEST_GROUPS = 30
# A model counts as smaller below this share of another's size.
_SMALLER = 0.95
_RESAMPLES = (10, 20)  # batches, and their size


class HeldOut(NamedTuple):
    """A model's calibrated logits on validation data, which lie beside it while a search goes on."""

    logits: np.ndarray
    targets: np.ndarray

    def write(self, folder: str) -> None:
        with storage.open_write(f"{folder}/{HELD_OUT}") as file:
            np.savez(file, logits=self.logits, targets=self.targets)

    @classmethod
    def read(cls, folder: str) -> "HeldOut":
        with np.load(f"{folder}/{HELD_OUT}") as stored:
            return cls(**stored)


class Gain(NamedTuple):
    value: float  # in the measure
    error: float  # its standard error
    is_clear: bool
    fall: float = 0  # in the log loss, in standard errors

    def suffices(self, size: float, latency: float) -> bool:
        """Tells whether a model wins, given its size and latency as shares of those of the one that is held.

        A dearer one needs a clear gain. For a like one a likely gain does, and for a smaller one any.
        """
        if size > 1 or latency > 1:
            return self.is_clear
        return self.is_clear or (self.value >= 0 and self.fall > (0 if size < _SMALLER else CLEAR_IN_MEASURE))

    def describe(self) -> str:
        figures = f"{100 * self.value:+.1f} points (standard error {100 * self.error:.1f})"
        if abs(self.value) > CLEAR_IN_MEASURE * self.error:
            return f"{'better' if self.is_clear else 'worse'}, {figures}"
        return f"{'better in log loss' if self.is_clear else 'a tie'}, {figures}"


def groups_of(examples: ExampleIndex, split: str, count: int) -> np.ndarray:
    """Numbers the groups of a split's first examples, from 0."""
    keys = examples.group_keys(split) or itertools.count()
    return np.unique(list(itertools.islice(keys, count)), return_inverse=True)[1]


@dataclass(frozen=True)
class Judge:
    """Its methods take calibrated logits of the examples whose `targets` it has."""

    objective: ClassifierObjective
    measure: Measure
    targets: np.ndarray
    groups: np.ndarray  # a number for each example. Those with one number may be gained or lost together.

    def score(self, logits: np.ndarray) -> float:
        return self.measure(self.objective.scored(logits, self.targets)[0])

    def mistakes(self, logits: np.ndarray) -> int:
        return int((self.objective.scored(logits, self.targets)[0].scores < 1).sum())

    def gain(self, new: np.ndarray, held: np.ndarray) -> Gain:
        """A gain in the measure is clear if it is significant, or if the fall in log loss beside it is.

        The loss sees every example, and the measure only those whose answer changed.
        """
        (new_rows, new_losses), (held_rows, held_losses) = (
            self.objective.scored(x, self.targets) for x in (new, held)
        )
        value = round(self.measure(new_rows) - self.measure(held_rows), 12)
        groups = np.unique(self.groups, return_inverse=True)[1]
        count = groups.max() + 1
        rng = np.random.default_rng(0)
        first, second = map(self.measure.encode, (new_rows, held_rows))
        draws = (rng.exponential(size=(_RESAMPLES[1], count))[:, groups] for _ in range(_RESAMPLES[0]))
        gains = [
            self.measure.compute(first, weights) - self.measure.compute(second, weights) for weights in draws
        ]
        # One answer more, since resampling trusts a few examples too much.
        error = float(np.hypot(np.std(gains), 1 / count))
        falls = np.bincount(groups, held_losses - new_losses)
        fall = float(falls.mean() * count**0.5 / max(falls.std(), 1e-12))
        is_lower = count >= _FEWEST_GROUPS and fall > _CLEAR_IN_LOSS
        is_clear = value > 0 and bool(value > CLEAR_IN_MEASURE * error or is_lower)
        return Gain(value, error, is_clear, fall)
