"""Tells whether a batch of inputs differs from a model's validation data, by more than luck and by enough."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
from pydantic import Field, computed_field
from scipy import stats

from regraft.errors import join_first, plural
from regraft.evaluation.reference import DriftReference
from regraft.storage.documents import Document, Value

# For each of the four checks, so that under 1 batch in 100 of unchanged inputs is called drifted.
_SIGNIFICANCE = 0.002
# Luck takes one check past its margin in up to 4 clean batches of 10. So from this many validation examples
# on, a lone one that is not significant is put down to luck.
_ORDINARY_VALIDATION = 80
# "No drift found" is said only if this share of unfamiliar inputs would have been found.
_PLAIN_SHARE = 0.2
# The same example differs by less than this between machines and precisions.
_TOLERANCE = 1e-4
_LEAST_EXPECTED = 5
NO_REFERENCE = (
    "The model keeps no reference of its training data, so no batch can be checked for drift. "
    "regraft run gives one to every model of a task that can tell drift."
)


class Check(Value):
    name: str
    observed: float
    expected: float
    margin: float  # by how much `observed` must exceed `expected`: in a large batch, anything is significant
    p_value: float

    @property
    def passes_margin(self) -> bool:
        return self.observed >= self.expected + self.margin

    def fails(self, batches: int = 1) -> bool:
        """Takes how many batches are checked at once, which share the risk of a false alarm."""
        return self.p_value * batches < _SIGNIFICANCE and self.passes_margin


class SliceDrift(Value):
    inputs: int
    drifted: bool | None
    verdict: str
    reasons: list[str]


class Drift(Document):
    FILE: ClassVar[str] = "drift.json"
    HOLDS: ClassVar[str] = "a batch run's results"

    drifted: bool | None  # None where the checks cannot tell
    reasons: list[str]  # why it has drifted, or why they cannot tell
    checks: list[Check] = []  # noqa: RUF012  (pydantic copies it)
    # By column and by value.
    slices: dict[str, dict[str, SliceDrift]] = Field(default={}, exclude_if=lambda slices: not slices)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> str:
        return {True: "drifted", False: "no drift found", None: "cannot tell"}[self.drifted]


def _beyond(name: str, batch: np.ndarray, held_out: np.ndarray, cut: float, margin: float) -> Check:
    """Counts the batch's values above `cut`, which is one of the held-out ones.

    If nothing changed, every order of the two samples is as likely, so that count is beta-binomial. This
    allows for the luck of a small validation split too.
    """
    rank = int((held_out >= cut).sum())
    count = int((batch > cut + _TOLERANCE).sum())
    p_value = stats.betabinom.sf(count - 1, len(batch), rank, len(held_out) + 1 - rank) if count else 1
    expected = rank / (len(held_out) + 1)
    return Check(
        name=name, observed=count / len(batch), expected=expected, margin=margin, p_value=max(p_value, 0)
    )


def _unfamiliar(batch: np.ndarray, held_out: np.ndarray) -> Check:
    return _beyond("unfamiliar inputs", batch, held_out, held_out[held_out <= 1].max(), 0.02)


def _would_find_drift(inputs: int, held_out: np.ndarray) -> bool:
    """Tells whether a batch of this size would count as drifted, were a fifth of it unfamiliar."""
    size = min(inputs, 10_000)  # a larger one shows no more
    return _unfamiliar(np.where(np.arange(size) < _PLAIN_SHARE * size, np.inf, 0), held_out).fails()


def _doubts(checks: Sequence[Check], inputs: int, held_out: np.ndarray) -> list[str]:
    """Returns why a batch that fails no check still cannot be called unchanged, and the remedy, or []."""
    passed = [check for check in checks if check.passes_margin]
    causes = []
    if not _would_find_drift(inputs, held_out):
        causes.append(
            f"With {plural(inputs, 'input')} and {plural(len(held_out), 'validation example')}, the checks "
            f"would find no drift even if {_PLAIN_SHARE:.0%} of the inputs were unlike the training data."
        )
    is_ordinary = len(held_out) >= _ORDINARY_VALIDATION
    is_luck = is_ordinary and len(passed) == 1
    if passed and (causes or not is_luck):
        figures = (f"{c.name} {c.observed:.1%} (usually {c.expected:.1%})" for c in passed)
        causes.append(f"Past the margin, but on too few examples to rule out luck: {', '.join(figures)}.")
    # The smaller sample holds most of the luck.
    remedies = []
    if inputs < len(held_out):
        remedies.append("Predict a larger batch.")
    if inputs >= len(held_out) or not is_ordinary:
        remedies.append("Train the model with more validation data, by --validation-data or --split.")
    return [*causes, " ".join(remedies)] if causes else []


def _class_mix(batch: np.ndarray, held_out: np.ndarray) -> Check:
    """Its measure is the share of the batch that would have to change class."""
    table = np.stack([batch, held_out])
    is_common = table.sum(axis=0) * table.sum(axis=1).min() / table.sum() >= _LEAST_EXPECTED
    table = np.c_[table[:, is_common], table[:, ~is_common].sum(axis=1)]
    table = table[:, table.any(axis=0)]
    shares = table / table.sum(axis=1, keepdims=True)
    p_value = stats.chi2_contingency(table).pvalue if table.shape[1] > 1 else 1
    return Check(
        name="class mix",
        observed=abs(shares[0] - shares[1]).sum() / 2,
        expected=0,
        margin=0.15,
        p_value=p_value,
    )


def detect(
    baseline: DriftReference | None,
    unfamiliarity: np.ndarray,
    confidence: np.ndarray,
    predicted: Sequence[int] = (),
    labels: Sequence[str] = (),
    batches: int = 1,
) -> Drift:
    """Takes each input's unfamiliarity and confidence, and for a classifier how often each class won."""
    if not baseline:
        return Drift(drifted=None, reasons=[NO_REFERENCE])
    usual = np.array(baseline.unfamiliarity)
    sure = np.array(baseline.confidence)
    typical = np.quantile(usual, 0.75, method="higher")
    low = np.quantile(sure, 0.1, method="lower")
    far = _unfamiliar(unfamiliarity, usual)
    shifted = _beyond("distance from the training data", unfamiliarity, usual, typical, 0.15)
    unsure = _beyond("low confidence", -confidence, -sure, -low, 0.1)
    findings = [
        (far, f"{far.observed:.1%} of the inputs are unlike the training data (unfamiliarity above 1)"),
        (
            shifted,
            f"The inputs lie further from the training data: {shifted.observed:.1%} are above an "
            f"unfamiliarity of {typical:.2f}",
        ),
        (
            unsure,
            f"The model is less sure: {unsure.observed:.1%} have a confidence under {low:.1%}",
        ),
    ]
    reasons = [
        f"{text}, where {check.expected:.1%} would be usual."
        for check, text in findings
        if check.fails(batches)
    ]
    checks = [far, shifted, unsure]
    if baseline.predicted and len(predicted):
        now = np.array(predicted)
        before = np.array(baseline.predicted)
        checks.append(_class_mix(now, before))
        if checks[-1].fails(batches):
            now = now / now.sum()
            before = before / before.sum()
            moved = np.argsort(-abs(now - before), kind="stable")[:3]
            changes = (f'"{labels[n]}" from {before[n]:.1%} to {now[n]:.1%}' for n in moved)
            reasons.append(f"The mix of predicted classes has changed: {join_first(changes)}.")
    if reasons:
        return Drift(drifted=True, reasons=reasons, checks=checks)
    doubts = _doubts(checks, len(unfamiliarity), usual)
    return Drift(drifted=None if doubts else False, reasons=doubts, checks=checks)


def with_slices(
    whole: Drift,
    baseline: DriftReference,
    unfamiliarity: np.ndarray,
    confidence: np.ndarray,
    slices: Mapping[str, Mapping[str, Sequence[int]]],
) -> Drift:
    """Adds each slice's verdict, given its inputs' positions. A slice may have its own mix of classes."""
    batches = sum(map(len, slices.values()))

    def of_slice(positions: np.ndarray) -> SliceDrift:
        found = detect(baseline, unfamiliarity[positions], confidence[positions], batches=batches)
        return SliceDrift(
            inputs=len(positions), **found.model_dump(include={"drifted", "verdict", "reasons"})
        )

    sliced = {
        column: {value: of_slice(np.asarray(values[value])) for value in sorted(values)}
        for column, values in slices.items()
    }
    return whole.model_copy(update={"slices": sliced})
