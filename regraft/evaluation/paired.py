"""Compares two models on the same examples, for the gate and for regraft compare."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from regraft.evaluation import class_tests, intervals
from regraft.evaluation.class_tests import Pairing
from regraft.evaluation.measures import Measure
from regraft.evaluation.rows import ScoredRows
from regraft.evaluation.verdict import ClassComparison, Comparison, Estimate

# The fewest losses that are significant, when there is no gain.
_MIN_LOSSES = 6


@dataclass(frozen=True)
class Candidate:
    """A model, and how it did on some examples.

    Attributes:
        number: Its version number, or its place among the runs that are compared.
        labels: Its classes. Empty for a task without any.
        seen: The hashes of the examples that must not count for it.
        rows: Its scores, if it can be scored on these examples.
        split_otherwise: Whether an earlier release trained it, which did not keep twins and groups together.
    """

    number: int
    labels: Sequence[str]
    seen: Collection[str]
    rows: ScoredRows | None
    split_otherwise: bool = False


def estimate(measure: Measure, rows: ScoredRows) -> Estimate:
    """Returns the measure with its exact interval, widened by a bootstrap unless it is a plain mean."""
    value = measure(rows)
    worth = rows.worth()
    low, high = intervals.exact(value, worth * measure.size(rows))
    if not measure.is_mean:
        values = intervals.bootstrap(measure.encode(rows), measure.compute)
        # Centred: resampling drops small classes, which shifts a mean over classes.
        ends = (
            np.quantile(values - values.mean(), [intervals.ALPHA, 1 - intervals.ALPHA]) / worth**0.5 + value
        )
        low = min(low, max(ends[0], 0))
        high = max(high, min(ends[1], 1))
    return Estimate.of_shares(value, low, high)


def against_baseline(measure: Measure, rows: ScoredRows) -> tuple[Estimate, str, float]:
    """Returns the measure, a description of the best answer that ignores the input, and that one's points."""
    name, trivial = rows.baseline(measure.name)
    return estimate(measure, rows), name, 100 * measure(trivial)


def compare(
    labels: Sequence[str],
    usable: np.ndarray,
    new: Candidate,
    old: Candidate,
    measure: Measure,
    tests: int = 1,
    group_keys: Sequence[str] = (),
    slices: Mapping[str, Sequence[str]] | None = None,
) -> Comparison | None:
    """Compares two models on the classes that both know. Returns None if those have no usable examples.

    Args:
        labels: Each example's label in the data.
        usable: For each example, whether it counts.
        new: The model whose gains are positive.
        old: The model that it is compared with.
        measure: What is compared in all.
        tests: How many such comparisons are made at once, which the test of each class allows for.
        group_keys: A key for each example. Those with one key may be gained or lost together.
        slices: By column, each example's value. Each slice is compared as a class is, by its mean score.
    """
    assert new.rows and old.rows
    positions = np.flatnonzero(usable)
    groups = np.unique(group_keys, return_inverse=True)[1][positions] if group_keys else positions
    shared = set(new.labels) & set(old.labels)
    ours = new.rows.grouped(group_keys).take(positions)
    theirs = old.rows.grouped(group_keys).take(positions)
    pairing = Pairing([labels[n] for n in positions.tolist()], groups, shared, set(old.labels), tests)
    counted = ours.comparable(pairing.labels, shared)
    if not counted.any():
        return None
    classes, threshold = ours.compare_classes(theirs, pairing)
    ours = ours.take(counted).within(shared)
    theirs = theirs.take(counted).within(shared)
    difference = _difference(measure, ours, theirs, groups[counted])
    sliced = []
    for column, values in (slices or {}).items():
        names = [slice_name(column, values[n]) for n in positions[counted].tolist()]
        apart = Pairing(names, groups[counted], (), (), tests * len(slices or {}))
        sliced += class_tests.by_scores(ours.scores, theirs.scores, np.ones(len(ours), bool), apart).classes
    floor = 100 * _MIN_LOSSES / measure.size(ours)
    return Comparison(
        examples=len(ours),
        new=estimate(measure, ours),
        current=estimate(measure, theirs),
        difference=difference,
        smallest_loss=min(100, max((difference.high - difference.low) / 2, floor)),
        min_class_examples=int(np.ceil(-np.log2(threshold))),
        classes=sorted(classes, key=_fall),
        slices=sorted(sliced, key=_fall),
    )


def slice_name(column: str, value: str) -> str:
    return f"{column} = {value or '(empty)'}"


def _fall(row: ClassComparison) -> float:
    """Sorts the new classes first, and then the largest falls."""
    return row.difference.value if row.difference else -101


def _difference(measure: Measure, new: ScoredRows, old: ScoredRows, groups: np.ndarray) -> Estimate:
    """Returns the difference, with an interval that leaves out 0 only if a permutation test does.

    A bootstrap alone trusts a few examples far too much.
    """
    ours = measure.encode(new)
    theirs = measure.encode(old)

    def gain(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        first, second = np.hsplit(rows, 2)
        return measure.compute(first, weights) - measure.compute(second, weights)

    resampled = intervals.bootstrap(np.hstack([ours, theirs]), gain)
    low, high = np.quantile(resampled, [intervals.ALPHA, 1 - intervals.ALPHA])
    swaps = intervals.swapped(ours, theirs, groups, measure.compute)
    luck = float(np.quantile(abs(swaps), 1 - 2 * intervals.ALPHA, method="higher"))
    margin = max(luck, intervals.unseen_share(measure.size(new)))
    return Estimate.of_difference(measure(new) - measure(old), low, high, margin)
