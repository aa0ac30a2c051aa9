"""Decides whether a new model takes the current one's place. docs/retraining.md states the rules."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from regraft.errors import join_first
from regraft.evaluation import intervals, paired
from regraft.evaluation.measures import Measure
from regraft.evaluation.paired import Candidate
from regraft.evaluation.rows import ScoredRows
from regraft.evaluation.verdict import Comparison, Verdict
from regraft.settings import GateOptions

_MIN_EXAMPLES = 30
# The loss against the best version may be this many times --max-drop, as the best is partly luck.
_BEST_ALLOWANCE = 2
# Without --max-drop: the points allowed at least and at most. Between them, what luck costs an equal model
# once in so many times.
_USUAL_DROP = 1
_MOST_DROP = 3
_UNLUCKY = 0.1

Example = tuple[str, str, str]  # its name, label and hash


class _Limit(NamedTuple):
    points: float  # that a new model may lose
    source: str  # follows them in a message


@dataclass
class _Reasons:
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    losses: list[tuple[Comparison, float]] = field(default_factory=list)  # each with the points allowed

    def add(self, failed: bool, text: str) -> None:
        (self.failures if failed else self.notes).append(text)

    def add_loss(self, pair: Comparison, allowed: float, text: str) -> None:
        self.failures.append(text)
        self.losses.append((pair, allowed))


def decide(
    test: Sequence[Example],
    new: Candidate,
    earlier: Sequence[Candidate],
    measure: Measure,
    options: GateOptions,
    tried: int = 0,
    leads: Mapping[int, float] | None = None,
    groups: Sequence[str] = (),
    test_share: float = 1,
    slices: Mapping[str, Sequence[str]] | None = None,
) -> Verdict:
    """Promotes or refuses a new model.

    Args:
        test: The test examples, in the order of the scores.
        new: The model that was just trained.
        earlier: The current model, if there is one, and then the earlier versions that may be the best.
            If the current one has no scores, the next stands in for it.
        measure: What they are judged by.
        options: The thresholds.
        tried: How many versions `earlier` are the survivors of, if there are more.
        leads: For each damaged version, the points by which it last led the first one that has scores.
        groups: A key for each test example, which those of one group share.
        test_share: If the new model was cross-validated on all the data, the share of it in the test split.
        slices: By column, each test example's value.

    Returns:
        The verdict, whose reasons list the failed checks first.
    """
    if not new.rows:
        return Verdict(outcome="refused", reasons=["The test data has no answers to judge the model by."])
    unseen = {model.number: _unseen(test, model) for model in (new, *earlier)}
    rivals = [model for model in earlier if model.rows]
    tried = max(tried, len(earlier))
    labels = [label for _, label, _ in test]

    def compare(old: Candidate) -> Comparison | None:
        usable = unseen[new.number] & unseen[old.number]
        pair = paired.compare(labels, usable, new, old, measure, len(rivals), groups, slices)
        return pair if pair and pair.examples >= _fewest(labels, new, old, test_share) else None

    comparisons = {old.number: compare(old) for old in rivals}
    # As if they had known the new classes, and missed every example of them.
    in_full = {
        old.number: compare(replace(old, labels=[*old.labels, *new.labels]))
        for old in rivals
        if set(new.labels) > set(old.labels)
    }
    credits = {
        number: pair.difference.value
        for number, pair in in_full.items()
        if pair and pair.difference.low > 0 and options.max_drop is None
    }
    reasons = _Reasons()
    current = next(iter([*rivals, *earlier]), None)
    comparison = comparisons.get(current.number) if current else None
    for old in (old for old in rivals if not comparisons[old.number]):
        remedy = "Give it new test data, or promote it by hand."
        if old.split_otherwise:
            remedy = "An earlier release split that one's data otherwise, so it is judged without that one."
        finding = (
            f"Too few test examples are new to both it and version {old.number}, so they cannot be compared."
        )
        reasons.add(not old.split_otherwise, f"{finding} {remedy}")
    pairs = {number: pair for number, pair in comparisons.items() if pair}
    best = min(pairs, key=lambda number: pairs[number].difference.value, default=None)
    if current and best == current.number:
        best = None
    if current and comparison:
        if whole := in_full.get(current.number):
            reasons.add(
                False, f"With its new classes, against version {current.number}: {_figures(whole, measure)}"
            )
        if current.number in credits:
            reasons.add(
                False,
                f"That outweighs any loss on the classes that both know: {_figures(comparison, measure)}",
            )
        else:
            _check_current(reasons, comparison, current.number, measure, _limit(comparison, options))
        for number, lead in (leads or {}).items():
            limit = _limit(comparison, options, 0 if number == earlier[0].number else tried)
            _check_damaged(reasons, comparison.difference.value - lead, number, limit.points)
    if best and best not in credits:
        _check_best(reasons, pairs[best], best, measure, _limit(pairs[best], options, tried))
    least = _USUAL_DROP if options.max_drop is None else options.max_drop
    _check_parts(reasons, pairs, {number: max(least, credits.get(number, 0)) for number in pairs})
    _check_alone(reasons, new.rows.grouped(groups).take(unseen[new.number]), measure, options)
    if earlier:
        _check_labels(reasons, new, earlier[0])
    else:
        reasons.notes.append("There is no current model, so it was judged on its own.")
    if earlier and not rivals:
        reasons.add(True, "No earlier version could be scored on this test data.")
    if current and comparison:
        reasons.notes += _blind_spots(comparison, set(new.labels) & set(current.labels))
    only_losses = reasons.losses and len(reasons.losses) == len(reasons.failures)
    if only_losses and (remedy := _larger_test_set(reasons.losses, tried)):
        reasons.failures.append(remedy)
    if left_out := int(np.sum(~(unseen[new.number] & unseen[(current or new).number]))):
        reasons.notes.append(
            f"{left_out:,} of {len(test):,} test examples were left out, as a model or its ancestor was "
            "trained or validated on them, or on their twins or groups."
        )
    return Verdict(
        outcome="refused" if reasons.failures else "promoted",
        reasons=[*reasons.failures, *reasons.notes],
        compared_with=current.number if current else None,
        measure=measure.name,
        left_out=left_out,
        comparison=comparison,
        in_full=in_full.get(current.number) if current else None,
        best=best,
        against_best=pairs[best] if best else None,
        gains={str(number): pair.difference.value for number, pair in pairs.items()} if comparison else {},
    )


def _unseen(test: Sequence[Example], model: Candidate) -> np.ndarray:
    return np.array([digest not in model.seen for _, _, digest in test])


def _fewest(labels: Sequence[str], new: Candidate, old: Candidate, test_share: float) -> float:
    """Returns how many examples a comparison needs. A small test set is a choice; a remnant is not."""
    assert new.rows
    comparable = new.rows.comparable(labels, set(new.labels) & set(old.labels)).sum()
    return min(_MIN_EXAMPLES, test_share * comparable / 2)


def _limit(pair: Comparison, options: GateOptions, best_of: int = 0) -> _Limit:
    """Returns the loss that is allowed against the current version, or against the best of so many."""
    times = _BEST_ALLOWANCE if best_of else 1
    if options.max_drop is not None:
        return _Limit(times * options.max_drop, f"that {'twice ' * bool(best_of)}--max-drop allows")
    error = (pair.difference.high - pair.difference.low) / 2 / intervals.Z
    luck = error * statistics.NormalDist().inv_cdf(1 - _UNLUCKY / max(best_of, 1))
    return _Limit(round(min(max(times * _USUAL_DROP, luck), _MOST_DROP), 1), "allowed on this test data")


def _figures(pair: Comparison, measure: Measure) -> str:
    return (
        f"{measure.name} {pair.new.value:.1f} against {pair.current.value:.1f} on {pair.examples:,} "
        f"examples, {pair.difference.as_gain()}."
    )


def _points(value: float) -> str:
    return "1 point" if value == 1 else f"{value:g} points"


def _check_current(reasons: _Reasons, pair: Comparison, number: int, measure: Measure, limit: _Limit) -> None:
    gain = pair.difference
    other = f"version {number}"
    figures = _figures(pair, measure)
    if gain.high < 0:
        reasons.add_loss(pair, limit.points, f"It is significantly worse than {other}: {figures}")
    elif gain.value < -limit.points - 1e-9:
        allowed = f"the {_points(limit.points)} {limit.source}"
        reasons.add_loss(pair, limit.points, f"It is worse than {other} by more than {allowed}: {figures}")
    elif gain.low > 0:
        reasons.add(False, f"It is significantly better than {other}: {figures}")
    else:
        reasons.add(False, f"It ties with {other}, which is no reason to refuse it: {figures}")


def _check_best(reasons: _Reasons, pair: Comparison, number: int, measure: Measure, limit: _Limit) -> None:
    figures = _figures(pair, measure)
    other = f"version {number}, the best so far"
    allowed = f"the {_points(limit.points)} {limit.source}"
    if pair.difference.value < -limit.points - 1e-9:
        reasons.add_loss(pair, limit.points, f"It is worse than {other}, by more than {allowed}: {figures}")
    else:
        reasons.add(False, f"It is no more than {_points(limit.points)} below {other}: {figures}")


def _check_damaged(reasons: _Reasons, gain: float, number: int, allowed: float) -> None:
    if gain < -allowed - 1e-9:
        reasons.failures.append(
            f"It is about {-gain:.1f} points worse than version {number} was before that was damaged, which "
            f"is more than the {_points(allowed)} allowed."
        )


def _larger_test_set(losses: Sequence[tuple[Comparison, float]], tried: int) -> str:
    """Names the remedy if chance could explain every loss, against the luckiest of so many models."""
    z = statistics.NormalDist().inv_cdf(1 - 0.025 / tried)
    needed = 1.0
    for pair, allowed in losses:
        chance = (pair.smallest_loss or 0) * z / intervals.Z
        if -pair.difference.value > chance + 1e-9 or (tried == 1 and pair.difference.high < 0):
            return ""
        spread = (pair.difference.high - pair.difference.low) / 2 * z / intervals.Z
        needed = max(needed, pair.examples * (spread / allowed) ** 2 if allowed else math.inf)
    luck = f", as the best of {tried} versions is partly luck" if tried > 1 else ""
    advice = f"A loss of that size can be chance{luck}. The remedy is a larger test set"
    if math.isinf(needed):
        return f"{advice}, and a --max-drop above 0."
    step = 10 ** max(0, int(math.log10(needed)) - 1)
    more = math.ceil(needed / step) * step
    return f"{advice}: about {more:,} examples." if more > losses[0][0].examples else ""


def _check_parts(reasons: _Reasons, pairs: dict[int, Comparison], allowed: Mapping[int, float]) -> None:
    """Refuses a significant fall in a class or a slice, of more points than each version allows."""
    for noun, parts in (("class", "classes"), ("slice", "slices")):
        fallen: dict[str, str] = {}
        for number, pair in pairs.items():
            for row in getattr(pair, parts):
                if row.fell and row.current and row.current.value - row.new.value > allowed[number]:
                    change = f"{row.current.value:.1f} in version {number} to {row.new.value:.1f}"
                    fallen.setdefault(row.label, f"{row.label} (from {change}, on {row.examples:,} examples)")
        if fallen:
            reasons.add(True, f"It is significantly worse on a {noun}: {join_first(fallen.values())}.")


def _check_alone(reasons: _Reasons, unseen: ScoredRows, measure: Measure, options: GateOptions) -> None:
    """Checks the score against the baseline and --min-score."""
    if not unseen:
        message = (
            "The model or its ancestors were trained on every test example. Give it new test data, or start "
            "from the first checkpoint."
        )
        return reasons.add(True, message)
    score, baseline, baseline_points = paired.against_baseline(measure, unseen)
    thresholds = {f"{baseline} ({baseline_points:.1f})": baseline_points}
    if options.min_score:
        thresholds[f"the floor of {options.min_score:g}"] = options.min_score
    missed = [name for name, value in thresholds.items() if score.low <= value + 1e-9]
    result = f"does not beat {' or '.join(missed)}" if missed else f"beats {' and '.join(thresholds)}"
    return reasons.add(bool(missed), f"Its {measure.name} is {score}, and the lower bound {result}.")


def _check_labels(reasons: _Reasons, new: Candidate, current: Candidate) -> None:
    if lost := sorted(set(current.labels) - set(new.labels)):
        message = f"Version {current.number} knows classes that are gone from the labels: {join_first(lost)}."
        reasons.add(True, message)
    if added := sorted(set(new.labels) - set(current.labels)):
        reasons.add(False, f"New classes: {join_first(added)}.")


def _blind_spots(pair: Comparison, labels: set[str]) -> list[str]:
    """Says what this test set could not have shown."""
    notes = [f"The smallest loss that this test set could have shown is {pair.smallest_loss:.1f} points."]
    sizes = dict.fromkeys(labels, 0) | {row.label: row.examples for row in pair.classes if row.current}
    needed = pair.min_class_examples or 0
    if small := sorted((size, label) for label, size in sizes.items() if size < needed):
        names = join_first(f"{label} ({size})" for size, label in small)
        notes.append(f"Classes with too few test examples to judge (under {needed}): {names}.")
    return notes
