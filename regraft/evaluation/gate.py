"""Decides whether a new model takes the current one's place. docs/retraining.md states the rules."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regraft.errors import join_first
from regraft.evaluation import intervals
from regraft.evaluation.metrics import PerExampleScores
from regraft.evaluation.verdict import ClassComparison, Comparison, Estimate, Verdict
from regraft.settings import GateOptions

_FEWEST = 30


@dataclass(frozen=True)
class Candidate:
    number: int
    labels: Sequence[str]  # none, for a task without classes
    seen: set[str]
    per_example: PerExampleScores | None
    problem: str = ""  # why it has no scores


def decide(
    test: Sequence[tuple[str, str, str]], new: Candidate, current: Candidate | None, options: GateOptions
) -> Verdict:
    """`test` holds the name, label and hash of each test example, in the order of the scores."""
    if not new.per_example:
        return Verdict(outcome="refused", reasons=["The test data has no answers to judge the model by."])
    labels = np.array([label for _, label, _ in test], object)
    unseen = np.array([digest not in new.seen for _, _, digest in test])
    faults, remarks = _check_absolute_thresholds(new.per_example, unseen, options)
    comparison = None
    if not current:
        remarks.append("There is no current model, so it was judged on its own.")
    else:
        if gone := sorted(set(current.labels) - set(new.labels)):
            faults.append(
                f"Version {current.number} knows classes that are gone from the labels: {join_first(gone)}."
            )
        if added := sorted(set(new.labels) - set(current.labels)):
            remarks.append(f"New classes, which the comparison leaves out: {join_first(added)}.")
        if current.per_example:
            unseen &= [digest not in current.seen for _, _, digest in test]
            comparison = _compare(labels, unseen, new, current)
            against, remark = _against(
                comparison, f"version {current.number}", new.per_example.measure, options
            )
            (faults if against else remarks).insert(0, remark)
        elif current.problem:
            remarks.append(
                f"Version {current.number} cannot be read, so the new model was judged on its own: "
                f"{current.problem}"
            )
    if left_out := int(np.sum(~unseen)):
        remarks.append(
            f"{left_out:,} of {len(test):,} test examples were left out, as a model or its ancestor was "
            "trained on them."
        )
    return Verdict(
        outcome="refused" if faults else "promoted",
        reasons=[*faults, *remarks],
        compared_with=current.number if current else None,
        measure=new.per_example.measure,
        left_out=left_out,
        comparison=comparison,
    )


def _mean(points: np.ndarray) -> Estimate:
    low, high = intervals.wilson(points.mean() / 100, len(points))
    return Estimate(value=points.mean(), low=100 * low, high=100 * high)


def _check_absolute_thresholds(
    per_example: PerExampleScores, unseen: np.ndarray, options: GateOptions
) -> tuple[list[str], list[str]]:
    """Faults, and remarks."""
    if not unseen.any():
        return ["The model or its ancestors were trained on every test example. Give it new test data."], []
    score, baseline = (
        _mean(np.array(per_example.scores)[unseen]),
        np.array(per_example.baseline_scores)[unseen].mean(),
    )
    bars = {f"{per_example.baseline} ({baseline:.1f})": baseline}
    bars |= {f"the floor of {options.min_score:g}": options.min_score} if options.min_score else {}
    its = f"Its {per_example.measure} is {score}, and the lower bound"
    if missed := [name for name, bar in bars.items() if score.low <= bar + 1e-9]:
        return [f"{its} does not beat {' or '.join(missed)}."], []
    return [], [f"{its} beats {' and '.join(bars)}."]


def _compare(labels: np.ndarray, unseen: np.ndarray, new: Candidate, current: Candidate) -> Comparison | None:
    assert new.per_example and current.per_example
    ours, theirs, known = (
        np.array(new.per_example.scores),
        np.array(current.per_example.scores),
        set(current.labels) & set(new.labels),
    )
    both = [label in known or not new.labels for label in labels]
    shared = unseen & both
    # A small test set is the user's own choice; a small remnant of one is not.
    if not shared.any() or shared.sum() < min(_FEWEST, np.sum(both) / 2):
        return None
    gains = (ours - theirs)[shared]
    low, high = intervals.bootstrap(gains)
    members = {label: unseen & (labels == label) for label in sorted(set(labels[unseen]))}
    classes = [
        ClassComparison(
            label=label,
            examples=int(own.sum()),
            new=_mean(ours[own]),
            current=_mean(theirs[own]) if label in current.labels or not current.labels else None,
        )
        for label, own in members.items()
    ]
    return Comparison(
        examples=len(gains),
        new=_mean(ours[shared]),
        current=_mean(theirs[shared]),
        difference=Estimate(value=gains.mean(), low=low, high=high),
        classes=sorted(classes, key=lambda row: row.new.value - row.current.value if row.current else -100),
    )


def _against(found: Comparison | None, other: str, measure: str, options: GateOptions) -> tuple[bool, str]:
    """Whether the comparison speaks against the new model, and what it says."""
    if not found:
        return True, f"Too few test examples are new to both it and {other}, so they cannot be compared."
    gain = found.difference
    figures = (
        f"{measure} {found.new.value:.1f} against {found.current.value:.1f} on {found.examples:,} examples, "
        f"{gain.value:+.1f} points (95% interval {gain.low:+.1f} to {gain.high:+.1f})."
    )
    if gain.high < 0:
        return True, f"It is significantly worse than {other}: {figures}"
    if gain.value < -options.max_drop - 1e-9:
        return True, f"It is worse than {other} by more than the {options.max_drop:g} allowed: {figures}"
    if gain.low > 0:
        return False, f"It is significantly better than {other}: {figures}"
    return False, f"It ties with {other}, which is no reason to refuse it: {figures}"
