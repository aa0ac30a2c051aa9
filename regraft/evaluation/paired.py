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
# The fewest losses that a bootstrap finds significant, when there is no gain.
_MIN_LOSSES = 4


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
    """Returns the measure with its Wilson interval, widened by a bootstrap unless it is a plain mean."""
    value = measure(examples)
    low, high = (100 * end for end in intervals.wilson(value / 100, measure.size(examples)))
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
) -> Comparison | None:
    """Compares two models on the classes that both know. Returns None if those have no usable examples.

    Args:
        labels: Each example's class.
        usable: For each example, whether it counts.
        new: The model whose gains are positive.
        old: The model that it is compared with.
        measure: What is compared in all. A class is compared by the mean of its examples' scores.
        tests: How many such comparisons are made at once, which the test of each class allows for.
    """
    assert new.per_example and old.per_example
    if new.per_example.label_names:
        return _compare_label_sets(np.flatnonzero(usable).tolist(), new, old, measure, tests)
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
        classes.append(_compare_class(label, [new_scores[row] for row in part], before, threshold))
    return _comparison(measure, ours, theirs, classes, threshold)


def _comparison(
    measure: Measure,
    ours: PerExampleScores,
    theirs: PerExampleScores,
    classes: list[ClassComparison],
    threshold: float,
) -> Comparison:
    difference = _difference(measure, ours, theirs)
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
    rows: list[int], new: Candidate, old: Candidate, measure: Measure, tests: int
) -> Comparison | None:
    """Every example counts, for the labels that both models know. A label's own score is its F1."""
    assert new.per_example and old.per_example
    if not rows or not (names := sorted(set(new.labels) & set(old.labels))):
        return None
    ours, theirs = (
        PerExampleScores.of_label_sets(measure.name, names, scores.take(rows).matrices(names))
        for scores in (new.per_example, old.per_example)
    )
    sizes = ours.matrices().truth.sum(axis=0).tolist()
    threshold = _class_threshold(sizes, tests)
    return _comparison(measure, ours, theirs, _compare_labels(ours, theirs, threshold), threshold)


def _compare_labels(new: PerExampleScores, old: PerExampleScores, threshold: float) -> list[ClassComparison]:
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
        changed, is_right = ours[:, n] != theirs[:, n], ours[:, n] == truth[:, n]
        # A bootstrap trusts a few examples too much, so the misses or the false alarms must also have
        # risen by an exact sign test. That alone would refuse a mere trade of the one for the other.
        has_risen = any(
            special.bdtr((side & is_right).sum(), side.sum(), 0.5) <= threshold
            for side in (changed & truth[:, n], changed & ~truth[:, n])
        )
        now, before = (intervals.widened(values[m, n] / 100, draws[:, m] / 100, size) for m in (0, 1))
        found.append(
            ClassComparison(
                label=new.label_names[n],
                examples=size,
                new=Estimate(value=values[0, n], low=100 * now[0], high=100 * now[1]),
                current=Estimate(value=values[1, n], low=100 * before[0], high=100 * before[1]),
                difference=Estimate(value=gain, low=min(low, gain), high=max(high, gain)),
                fell=bool(has_risen and gain < special.ndtri(threshold) * gains.std()),
            )
        )
    return found


def _within(classes: set[str], examples: PerExampleScores) -> PerExampleScores:
    """Makes a prediction of any other class a plain mistake, which adds no class to a mean over classes."""
    predicted = [label if label in classes else None for label in examples.predicted]
    return examples.model_copy(update={"predicted": predicted})


def _difference(measure: Measure, new: PerExampleScores, old: PerExampleScores) -> Estimate:
    """Bootstraps the difference, with both models scored on each resample."""
    ours = measure.encode(new)

    def gain(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        first, second = np.hsplit(rows, [ours.shape[1]])
        return measure.compute(first, weights) - measure.compute(second, weights)

    gains = intervals.bootstrap(np.hstack([ours, measure.encode(old)]), gain)
    # Rounded, so that a tie is not a loss of 1e-14. Adding 0 turns -0.0 into 0.0.
    value, low, high = np.round([measure(new) - measure(old), *np.quantile(gains, [0.025, 0.975])], 9) + 0.0
    return Estimate(value=value, low=min(low, value), high=max(high, value))


def _class_threshold(sizes: Sequence[int], tests: int) -> float:
    """Returns the p-value that one class must reach, by Tarone's form of the Bonferroni correction.

    It counts only the classes that are large enough to reach it, so many tiny ones cost nothing.
    """
    smallest = np.sort(0.5 ** np.array(sizes))
    thresholds = _ALPHA / tests / np.arange(1, len(sizes) + 1)
    testable = np.searchsorted(smallest, thresholds, side="right")
    return float(thresholds[np.argmax(testable <= np.arange(1, len(sizes) + 1))])


def _compare_class(
    label: str, new: list[float], old: list[float] | None, threshold: float
) -> ClassComparison:
    if old is None:
        return ClassComparison(label=label, examples=len(new), new=_mean(new), current=None)
    gains = [ours - theirs for ours, theirs in zip(new, old, strict=True)]
    low, high = intervals.paired_mean(gains)
    better, worse = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
    return ClassComparison(
        label=label,
        examples=len(new),
        new=_mean(new),
        current=_mean(old),
        difference=Estimate(value=sum(gains) / len(gains), low=low, high=high),
        # An exact sign test, which for right and wrong answers is McNemar's.
        fell=sum(gains) < 0 and bool(special.bdtr(better, better + worse, 0.5) <= threshold),
    )


def _mean(scores: list[float]) -> Estimate:
    low, high = intervals.wilson((value := sum(scores) / len(scores)) / 100, len(scores))
    return Estimate(value=value, low=100 * low, high=100 * high)
