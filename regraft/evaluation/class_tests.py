"""Tests whether a model has become worse than another on some class, allowing for their number."""

import collections
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from regraft.evaluation import intervals
from regraft.evaluation.counts import Counts
from regraft.evaluation.verdict import ClassComparison, Estimate


@dataclass(frozen=True)
class Pairing:
    """What two models' rows are compared under.

    Attributes:
        labels: Each example's label in the data.
        groups: A number for each example. Those with one number may be gained or lost together.
        shared: The classes that both models know.
        known_before: Those that the older one knows. Empty for a task without classes.
        tests: How many such comparisons are made at once.
    """

    labels: Sequence[str]
    groups: np.ndarray
    shared: Collection[str]
    known_before: Collection[str]
    tests: int


class ClassFindings(NamedTuple):
    classes: list[ClassComparison]
    threshold: float  # the p-value that a class had to reach


def by_scores(new: np.ndarray, old: np.ndarray, counted: np.ndarray, pairing: Pairing) -> ClassFindings:
    """Compares the mean score of each label's examples. Only the labels of `counted` ones share the risk."""
    members = collections.defaultdict(list)
    for position, label in enumerate(pairing.labels):
        members[label].append(position)
    threshold = _threshold([len(part) for part in members.values() if counted[part[0]]], pairing.tests)
    classes = []
    for label, part in sorted(members.items()):
        now = _mean(new[part])
        if pairing.known_before and label not in pairing.known_before:
            classes.append(ClassComparison(label=label, examples=len(part), new=now, current=None))
            continue
        gains = new[part] - old[part]
        classes.append(
            ClassComparison(
                label=label,
                examples=len(part),
                new=now,
                current=_mean(old[part]),
                difference=Estimate.of_shares(gains.mean(), *intervals.paired_mean(gains.tolist())),
                fell=_sign_test(gains, pairing.groups[part]) <= threshold,
            )
        )
    return ClassFindings(classes, threshold)


def by_counts(names: Sequence[str], new: Counts, old: Counts, pairing: Pairing) -> ClassFindings:
    """Compares each class's F1, to which every example counts."""

    def f1_of_both(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.stack([Counts.unstacked(half).f1(weights) for half in np.hsplit(rows, 2)], axis=1)

    # Each class has two sign tests: of its hits, and of its false alarms.
    changes = new.hits.astype(np.int32) - old.hits, old.false_alarms() - new.false_alarms()
    changed = np.concatenate([np.count_nonzero(change, axis=0) for change in changes])
    threshold = _threshold(changed.tolist(), pairing.tests)
    rows = np.hstack([new.stacked(), old.stacked()])
    now, before = f1_of_both(rows, np.ones((1, len(rows))))[0]
    resampled = intervals.bootstrap(rows, f1_of_both)
    classes = []
    for column in np.flatnonzero(new.truth.any(axis=0)).tolist():
        size = int(new.truth[:, column].sum())
        draws = resampled[~np.isnan(resampled[..., column]).any(axis=1), :, column]
        gain = now[column] - before[column]
        gains = draws[:, 0] - draws[:, 1]
        low, high = np.quantile(gains, [intervals.ALPHA, 1 - intervals.ALPHA])
        # A bootstrap trusts a few examples too much, so the misses or the false alarms must also have
        # risen by an exact sign test. That alone would refuse a mere trade of the one for the other.
        has_risen = any(_sign_test(change[:, column], pairing.groups) <= threshold for change in changes)
        classes.append(
            ClassComparison(
                label=names[column],
                examples=size,
                new=_widened(now[column], draws[:, 0], size),
                current=_widened(before[column], draws[:, 1], size),
                difference=Estimate.of_difference(gain, low, high, intervals.unseen_share(size)),
                fell=bool(has_risen and gain < scipy.special.ndtri(threshold) * gains.std()),
            )
        )
    return ClassFindings(classes, threshold)


def _mean(scores: np.ndarray) -> Estimate:
    return Estimate.of_shares(scores.mean(), *intervals.exact(scores.mean(), len(scores)))


def _widened(value: float, resampled: np.ndarray, examples: int) -> Estimate:
    return Estimate.of_shares(value, *intervals.widened(value, resampled, examples))


def _threshold(sizes: Sequence[int], tests: int) -> float:
    """Returns the p-value that one class must reach, by Tarone's form of the Bonferroni correction.

    It counts only the classes that are large enough to reach it, so many tiny ones cost nothing.
    """
    smallest = np.sort(0.5 ** np.array(sizes))
    thresholds = intervals.ALPHA / tests / np.arange(1, len(sizes) + 1)
    testable = np.searchsorted(smallest, thresholds, side="right")
    return float(thresholds[np.argmax(testable <= np.arange(1, len(sizes) + 1))])


def _sign_test(gains: np.ndarray, groups: np.ndarray) -> float:
    """Returns the chance of so great a loss by luck. For single right and wrong answers, it is McNemar's.

    Gains are counted in whole answers, or in what a typical group moves by if that is more. So many small
    losses do not outvote a few large gains, and one group's losses count once.
    """
    totals = np.bincount(np.unique(groups, return_inverse=True)[1], gains)
    if totals.sum() >= 0:
        return 1
    totals = totals / max(1, np.square(totals).sum() / abs(totals).sum())
    return float(scipy.special.betainc(-totals[totals < 0].sum(), totals[totals > 0].sum() + 1, 0.5))
