"""Compares two models on the same examples, for the gate and for regraft compare."""

import collections
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from regraft.evaluation import intervals
from regraft.evaluation.measures import SETS_MACRO_F1, Measure, matrices_of
from regraft.evaluation.metrics import PerExampleScores
from regraft.evaluation.verdict import ClassComparison, Comparison, Estimate

# One-sided, like an end of a 95% interval, and shared by all the classes.
_ALPHA = 0.025
# The fewest losses that are significant, when there is no gain.
_MIN_LOSSES = 6


@dataclass(frozen=True)
class Candidate:
    """A model, and how it did on some examples.

    Attributes:
        number: Its version number, or its place among the runs that are compared.
        labels: Its classes. Empty for a task without any.
        seen: The hashes of the examples that must not count for it.
        per_example: Its scores, if it can be scored on these examples.
    """

    number: int
    labels: Sequence[str]
    seen: Collection[str]
    per_example: PerExampleScores | None


def estimate(measure: Measure, examples: PerExampleScores) -> Estimate:
    """Returns the measure with its exact interval, widened by a bootstrap unless it is a plain mean."""
    value = measure(examples)
    low, high = (100 * end for end in intervals.exact(value / 100, measure.size(examples)))
    if not measure.is_mean:
        values = intervals.bootstrap(measure.encode(examples), measure.compute)
        # Centred: resampling drops small classes, which shifts a mean over classes.
        ends = np.clip(np.quantile(values - values.mean(), [0.025, 0.975]) + value, 0, 100)
        low, high = min(low, ends[0]), max(high, ends[1])
    return Estimate(value=value, low=low, high=high)


def compare(
    labels: Sequence[str],
    usable: np.ndarray,
    new: Candidate,
    old: Candidate,
    measure: Measure,
    tests: int = 1,
    group_keys: Sequence[str] = (),
) -> Comparison | None:
    """Compares two models on the classes that both know. Returns None if those have no usable examples.

    Args:
        labels: Each example's class.
        usable: For each example, whether it counts.
        new: The model whose gains are positive.
        old: The model that it is compared with.
        measure: What is compared in all. A class is compared by the mean of its examples' scores.
        tests: How many such comparisons are made at once, which the test of each class allows for.
        group_keys: A key for each example. Those with one key may be gained or lost together.
    """
    assert new.per_example and old.per_example
    groups = np.unique(group_keys, return_inverse=True)[1] if group_keys else np.arange(len(labels))
    if new.per_example.label_names:
        return _compare_label_sets(np.flatnonzero(usable).tolist(), groups, new, old, measure, tests)
    members = collections.defaultdict(list)
    for row in np.flatnonzero(usable).tolist():
        members[labels[row]].append(row)
    common = set(new.labels) & (known := set(old.labels))
    shared = {label: rows for label, rows in members.items() if label in common or not new.labels}
    if not (rows := sorted(row for part in shared.values() for row in part)):
        return None
    ours, theirs = (_within(common, scores.take(rows)) for scores in (new.per_example, old.per_example))
    threshold = _class_threshold([len(part) for part in shared.values()], tests)
    new_scores, old_scores = new.per_example.scores, old.per_example.scores
    classes = []
    for label, part in sorted(members.items()):
        before = [old_scores[row] for row in part] if not old.labels or label in known else None
        classes.append(
            _compare_class(label, [new_scores[row] for row in part], before, groups[part], threshold)
        )
    return _comparison(measure, ours, theirs, groups[rows], classes, threshold)


def _comparison(
    measure: Measure,
    ours: PerExampleScores,
    theirs: PerExampleScores,
    groups: np.ndarray,
    classes: list[ClassComparison],
    threshold: float,
) -> Comparison:
    difference = _difference(measure, ours, theirs, groups)
    floor = 100 * _MIN_LOSSES / measure.size(ours)
    return Comparison(
        examples=len(ours.scores),
        new=estimate(measure, ours),
        current=estimate(measure, theirs),
        difference=difference,
        smallest_loss=min(100, max((difference.high - difference.low) / 2, floor)),
        min_class_examples=int(np.ceil(-np.log2(threshold))),
        classes=sorted(classes, key=lambda row: row.difference.value if row.difference else -101),
    )


def _compare_label_sets(
    rows: list[int], groups: np.ndarray, new: Candidate, old: Candidate, measure: Measure, tests: int
) -> Comparison | None:
    """Every example counts, for the labels that both models know. A label's own score is its F1."""
    assert new.per_example and old.per_example
    if not rows or not (names := sorted(set(new.labels) & set(old.labels))):
        return None
    ours, theirs = (
        PerExampleScores.of_label_sets(measure.name, names, scores.take(rows).matrices(names))
        for scores in (new.per_example, old.per_example)
    )
    (truth, ours_given, _), theirs_given = ours.matrices(), theirs.matrices().predicted
    # Each label has two sign tests: of its misses, and of its false alarms.
    changed = [((ours_given != theirs_given) & side).sum(axis=0) for side in (truth, ~truth)]
    threshold = _class_threshold(np.concatenate(changed).tolist(), tests)
    labels = _compare_labels(ours, theirs, groups[rows], threshold)
    return _comparison(measure, ours, theirs, groups[rows], labels, threshold)


def _compare_labels(
    new: PerExampleScores, old: PerExampleScores, groups: np.ndarray, threshold: float
) -> list[ClassComparison]:
    def both(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return 100 * np.stack([matrices_of(half).f1(weights) for half in np.hsplit(rows, 2)], axis=1)

    rows = np.hstack([SETS_MACRO_F1.encode(new), SETS_MACRO_F1.encode(old)])
    values, resampled = both(rows, np.ones((1, len(rows))))[0], intervals.bootstrap(rows, both)
    (truth, ours, _), theirs = new.matrices(), old.matrices().predicted
    found = []
    for n in np.flatnonzero(truth.any(axis=0)):
        size, draws = int(truth[:, n].sum()), resampled[~np.isnan(resampled[..., n]).any(axis=1), :, n]
        gain, gains = values[0, n] - values[1, n], draws[:, 0] - draws[:, 1]
        low, high = np.quantile(gains, [0.025, 0.975])
        changes = 1.0 * (ours[:, n] == truth[:, n]) - (theirs[:, n] == truth[:, n])
        # A bootstrap trusts a few examples too much, so the misses or the false alarms must also have
        # risen by an exact sign test. That alone would refuse a mere trade of the one for the other.
        sides = truth[:, n], ~truth[:, n]
        has_risen = any(_sign_test(changes[side], groups[side]) <= threshold for side in sides)
        now, before = (intervals.widened(values[m, n] / 100, draws[:, m] / 100, size) for m in (0, 1))
        found.append(
            ClassComparison(
                label=new.label_names[n],
                examples=size,
                new=Estimate(value=values[0, n], low=100 * now[0], high=100 * now[1]),
                current=Estimate(value=values[1, n], low=100 * before[0], high=100 * before[1]),
                difference=_around(gain, low, high, _unseen_share(size)),
                fell=bool(has_risen and gain < special.ndtri(threshold) * gains.std()),
            )
        )
    return found


def _within(classes: set[str], examples: PerExampleScores) -> PerExampleScores:
    """Makes a prediction of any other class a plain mistake, which adds no class to a mean over classes."""
    predicted = [label if label in classes else None for label in examples.predicted]
    return examples.model_copy(update={"predicted": predicted})


def _difference(
    measure: Measure, new: PerExampleScores, old: PerExampleScores, groups: np.ndarray
) -> Estimate:
    """Returns the difference, with an interval that leaves out 0 only if a permutation test does.

    A bootstrap alone trusts a few examples far too much.
    """
    ours, theirs = measure.encode(new), measure.encode(old)

    def gain(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        first, second = np.hsplit(rows, 2)
        return measure.compute(first, weights) - measure.compute(second, weights)

    value = measure(new) - measure(old)
    low, high = np.quantile(intervals.bootstrap(np.hstack([ours, theirs]), gain), [_ALPHA, 1 - _ALPHA])
    swaps = intervals.swapped(ours, theirs, groups, measure.compute)
    luck = np.quantile(abs(swaps), 1 - 2 * _ALPHA, method="higher")
    return _around(value, low, high, max(float(luck), _unseen_share(measure.size(new))))


def _unseen_share(examples: float) -> float:
    """Returns the points by which two models can differ, although they agree on so many examples."""
    return 100 * intervals.exact(0, examples)[1]


def _around(value: float, low: float, high: float, margin: float) -> Estimate:
    """Returns a difference with its interval, widened to at least a margin on either side."""
    ends = np.clip([min(low, value - margin), max(high, value + margin)], -100, 100)
    # Rounded, so that a tie is not a loss of 1e-14. Adding 0 turns -0.0 into 0.0.
    value, low, high = np.round([value, *ends], 9) + 0.0
    return Estimate(value=value, low=low, high=high)


def _class_threshold(sizes: Sequence[int], tests: int) -> float:
    """Returns the p-value that one class must reach, by Tarone's form of the Bonferroni correction.

    It counts only the classes that are large enough to reach it, so many tiny ones cost nothing.
    """
    smallest = np.sort(0.5 ** np.array(sizes))
    thresholds = _ALPHA / tests / np.arange(1, len(sizes) + 1)
    testable = np.searchsorted(smallest, thresholds, side="right")
    return float(thresholds[np.argmax(testable <= np.arange(1, len(sizes) + 1))])


def _compare_class(
    label: str, new: list[float], old: list[float] | None, groups: np.ndarray, threshold: float
) -> ClassComparison:
    if old is None:
        return ClassComparison(label=label, examples=len(new), new=_mean(new), current=None)
    gains = [ours - theirs for ours, theirs in zip(new, old, strict=True)]
    low, high = intervals.paired_mean(gains)
    return ClassComparison(
        label=label,
        examples=len(new),
        new=_mean(new),
        current=_mean(old),
        difference=Estimate(value=sum(gains) / len(gains), low=low, high=high),
        fell=_sign_test(np.array(gains) / 100, groups) <= threshold,
    )


def _sign_test(gains: np.ndarray, groups: np.ndarray) -> float:
    """Returns the chance of so great a loss by luck. For single right and wrong answers, it is McNemar's.

    Gains are counted in whole answers, or in what a typical group moves by if that is more. So many small
    losses do not outvote a few large gains, and one group's losses count once.
    """
    totals = np.bincount(np.unique(groups, return_inverse=True)[1], gains)
    if totals.sum() >= 0:
        return 1
    totals = totals / max(1, np.square(totals).sum() / abs(totals).sum())
    return float(special.betainc(-totals[totals < 0].sum(), totals[totals > 0].sum() + 1, 0.5))


def _mean(scores: list[float]) -> Estimate:
    low, high = intervals.exact((value := sum(scores) / len(scores)) / 100, len(scores))
    return Estimate(value=value, low=100 * low, high=100 * high)
