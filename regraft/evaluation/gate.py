"""Decides whether a new model takes the current one's place. docs/retraining.md states the rules."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regraft.errors import some
from regraft.evaluation import intervals
from regraft.evaluation.metrics import Marks
from regraft.evaluation.verdict import ClassComparison, Comparison, Estimate, Verdict
from regraft.settings import GateOptions

_FEWEST = 30


@dataclass(frozen=True)
class Contender:
    number: int
    labels: Sequence[str]  # none, for a task without classes
    seen: set[str]
    marks: Marks | None
    problem: str = ""  # why it has no marks


def judge(
    test: Sequence[tuple[str, str, str]], new: Contender, current: Contender | None, options: GateOptions
) -> Verdict:
    """`test` holds the name, label and hash of each test example, in the order of the marks."""
    if not new.marks:
        return Verdict(outcome="refused", reasons=["The test data has no answers to judge the model by."])
    labels = np.array([label for _, label, _ in test], object)
    fresh = np.array([digest not in new.seen for _, _, digest in test])
    faults, remarks = _on_its_own(new.marks, fresh, options)
    comparison = None
    if not current:
        remarks.append("There is no current model, so it was judged on its own.")
    else:
        if gone := sorted(set(current.labels) - set(new.labels)):
            faults.append(
                f"Version {current.number} knows classes that are gone from the labels: {some(gone)}."
            )
        if added := sorted(set(new.labels) - set(current.labels)):
            remarks.append(f"New classes, which the comparison leaves out: {some(added)}.")
        if current.marks:
            fresh &= [digest not in current.seen for _, _, digest in test]
            comparison = _compare(labels, fresh, new, current)
            against, remark = _against(comparison, f"version {current.number}", new.marks.measure, options)
            (faults if against else remarks).insert(0, remark)
        elif current.problem:
            remarks.append(
                f"Version {current.number} cannot be read, so the new model was judged on its own: "
                f"{current.problem}"
            )
    if left_out := int(np.sum(~fresh)):
        remarks.append(
            f"{left_out:,} of {len(test):,} test examples were left out, as a model or its ancestor was "
            "trained on them."
        )
    return Verdict(
        outcome="refused" if faults else "promoted",
        reasons=[*faults, *remarks],
        compared_with=current.number if current else None,
        measure=new.marks.measure,
        left_out=left_out,
        comparison=comparison,
    )


def _mean(points: np.ndarray) -> Estimate:
    low, high = intervals.wilson(points.mean() / 100, len(points))
    return Estimate(value=points.mean(), low=100 * low, high=100 * high)


def _on_its_own(marks: Marks, fresh: np.ndarray, options: GateOptions) -> tuple[list[str], list[str]]:
    """Faults, and remarks."""
    if not fresh.any():
        return ["The model or its ancestors were trained on every test example. Give it new test data."], []
    score, baseline = _mean(np.array(marks.points)[fresh]), np.array(marks.baseline_points)[fresh].mean()
    bars = {f"{marks.baseline} ({baseline:.1f})": baseline}
    bars |= {f"the floor of {options.min_score:g}": options.min_score} if options.min_score else {}
    its = f"Its {marks.measure} is {score}, and the lower bound"
    if missed := [name for name, bar in bars.items() if score.low <= bar + 1e-9]:
        return [f"{its} does not beat {' or '.join(missed)}."], []
    return [], [f"{its} beats {' and '.join(bars)}."]


def _compare(labels: np.ndarray, fresh: np.ndarray, new: Contender, current: Contender) -> Comparison | None:
    assert new.marks and current.marks
    ours, theirs, known = (
        np.array(new.marks.points),
        np.array(current.marks.points),
        set(current.labels) & set(new.labels),
    )
    both = [label in known or not new.labels for label in labels]
    shared = fresh & both
    # A small test set is the user's own choice; a small remnant of one is not.
    if not shared.any() or shared.sum() < min(_FEWEST, np.sum(both) / 2):
        return None
    gains = (ours - theirs)[shared]
    low, high = intervals.bootstrap(gains)
    members = {label: fresh & (labels == label) for label in sorted(set(labels[fresh]))}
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
