"""Decides whether a new model takes the current one's place. docs/retraining.md states the rules."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regraft.errors import join_first
from regraft.evaluation import intervals
from regraft.evaluation.metrics import PerExampleScores
from regraft.evaluation.verdict import ClassComparison, Comparison, Estimate, Verdict
from regraft.settings import GateOptions

_MIN_EXAMPLES = 30


@dataclass(frozen=True)
class Candidate:
    """A model version, as the gate sees it.

    Attributes:
        number: Its version number.
        labels: Its classes. Empty for a task without any.
        seen: The hashes of the examples that it or an ancestor was trained on.
        per_example: Its scores on the test data.
        problem: Why it has no scores.
    """

    number: int
    labels: Sequence[str]
    seen: set[str]
    per_example: PerExampleScores | None
    problem: str = ""


def decide(
    test: Sequence[tuple[str, str, str]], new: Candidate, current: Candidate | None, options: GateOptions
) -> Verdict:
    """Promotes or refuses a new model.

    Args:
        test: The name, label and hash of each test example, in the order of the scores.
        new: The model that was just trained.
        current: The registry's current model, if it has one.
        options: The thresholds.

    Returns:
        The verdict, whose reasons list the failed checks first.
    """
    if not new.per_example:
        return Verdict(outcome="refused", reasons=["The test data has no answers to judge the model by."])
    labels = np.array([label for _, label, _ in test], object)
    unseen = np.array([digest not in new.seen for _, _, digest in test])
    failures, notes = _check_absolute_thresholds(new.per_example, unseen, options)
    comparison = None
    if not current:
        notes.append("There is no current model, so it was judged on its own.")
    else:
        if lost := sorted(set(current.labels) - set(new.labels)):
            failures.append(
                f"Version {current.number} knows classes that are gone from the labels: {join_first(lost)}."
            )
        if added := sorted(set(new.labels) - set(current.labels)):
            notes.append(f"New classes, which the comparison leaves out: {join_first(added)}.")
        if current.per_example:
            unseen &= [digest not in current.seen for _, _, digest in test]
            comparison = _compare(labels, unseen, new, current)
            other = f"version {current.number}"
            failed, reason = _check_regression(comparison, other, new.per_example.measure, options)
            (failures if failed else notes).insert(0, reason)
        elif current.problem:
            notes.append(
                f"Version {current.number} cannot be read, so the new model was judged on its own: "
                f"{current.problem}"
            )
    if left_out := int(np.sum(~unseen)):
        notes.append(
            f"{left_out:,} of {len(test):,} test examples were left out, as a model or its ancestor was "
            "trained on them."
        )
    return Verdict(
        outcome="refused" if failures else "promoted",
        reasons=[*failures, *notes],
        compared_with=current.number if current else None,
        measure=new.per_example.measure,
        left_out=left_out,
        comparison=comparison,
    )


def _estimate(scores: np.ndarray) -> Estimate:
    low, high = intervals.wilson(scores.mean() / 100, len(scores))
    return Estimate(value=scores.mean(), low=100 * low, high=100 * high)


def _check_absolute_thresholds(
    per_example: PerExampleScores, unseen: np.ndarray, options: GateOptions
) -> tuple[list[str], list[str]]:
    """Checks the score against the baseline and --min-score. Returns the failures and the notes."""
    if not unseen.any():
        return ["The model or its ancestors were trained on every test example. Give it new test data."], []
    score = _estimate(np.array(per_example.scores)[unseen])
    baseline = np.array(per_example.baseline_scores)[unseen].mean()
    thresholds = {f"{per_example.baseline} ({baseline:.1f})": baseline}
    if options.min_score:
        thresholds[f"the floor of {options.min_score:g}"] = options.min_score
    prefix = f"Its {per_example.measure} is {score}, and the lower bound"
    if missed := [name for name, value in thresholds.items() if score.low <= value + 1e-9]:
        return [f"{prefix} does not beat {' or '.join(missed)}."], []
    return [], [f"{prefix} beats {' and '.join(thresholds)}."]


def _compare(labels: np.ndarray, unseen: np.ndarray, new: Candidate, current: Candidate) -> Comparison | None:
    """Compares both models on the unseen examples of their common classes. None if those are too few."""
    assert new.per_example and current.per_example
    new_scores, old_scores = np.array(new.per_example.scores), np.array(current.per_example.scores)
    known = set(current.labels) & set(new.labels)
    comparable = [label in known or not new.labels for label in labels]
    shared = unseen & comparable
    # A small test set is the user's own choice; a small remnant of one is not.
    if not shared.any() or shared.sum() < min(_MIN_EXAMPLES, np.sum(comparable) / 2):
        return None
    gains = (new_scores - old_scores)[shared]
    low, high = intervals.bootstrap(gains)
    masks = {label: unseen & (labels == label) for label in sorted(set(labels[unseen]))}
    classes = [
        ClassComparison(
            label=label,
            examples=int(mask.sum()),
            new=_estimate(new_scores[mask]),
            current=_estimate(old_scores[mask]) if label in current.labels or not current.labels else None,
        )
        for label, mask in masks.items()
    ]
    return Comparison(
        examples=len(gains),
        new=_estimate(new_scores[shared]),
        current=_estimate(old_scores[shared]),
        difference=Estimate(value=gains.mean(), low=low, high=high),
        classes=sorted(classes, key=lambda row: row.new.value - row.current.value if row.current else -100),
    )


def _check_regression(
    pair: Comparison | None, other: str, measure: str, options: GateOptions
) -> tuple[bool, str]:
    """Returns whether the new model fails the comparison, and the reason either way."""
    if not pair:
        return True, f"Too few test examples are new to both it and {other}, so they cannot be compared."
    gain = pair.difference
    figures = (
        f"{measure} {pair.new.value:.1f} against {pair.current.value:.1f} on {pair.examples:,} examples, "
        f"{gain.value:+.1f} points (95% interval {gain.low:+.1f} to {gain.high:+.1f})."
    )
    if gain.high < 0:
        return True, f"It is significantly worse than {other}: {figures}"
    if gain.value < -options.max_drop - 1e-9:
        return True, f"It is worse than {other} by more than the {options.max_drop:g} allowed: {figures}"
    if gain.low > 0:
        return False, f"It is significantly better than {other}: {figures}"
    return False, f"It ties with {other}, which is no reason to refuse it: {figures}"
