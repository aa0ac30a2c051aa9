"""The confidence below which a classifier abstains, and what that does to precision and coverage."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from regraft import progress
from regraft.evaluation.intervals import wilson
from regraft.evaluation.reference import Observations
from regraft.model_card import Abstention

_SIGNIFICANCE = 0.05
_CURVE_POINTS = 100


def _cuts(confidence: Any, correct: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each distinct confidence, falling, with the answers at or above it and the mistakes in them."""
    order = np.argsort(-np.asarray(confidence, float), kind="stable")
    ranked = np.asarray(confidence, float)[order]
    last = np.flatnonzero(np.r_[ranked[1:] < ranked[:-1], True])
    return ranked[last], last + 1, np.cumsum(~np.asarray(correct, bool)[order])[last]


def choose(confidence: np.ndarray, correct: np.ndarray, target: float) -> Abstention:
    """Picks the lowest threshold at which validation data meets the target, both in fact and by expectation.

    A few hundred examples hold only a mistake or two above the threshold, so luck moves that count far. The
    sum of the model's own calibrated doubts is much steadier. Enough examples overrule it.
    """
    levels, answered, mistakes = _cuts(confidence, correct)
    allowed, expected = (1 - target) * answered + 1e-9, np.cumsum(np.sort(1 - confidence))[answered - 1]
    is_proved = special.bdtr(mistakes, answered, 1 - target) <= _SIGNIFICANCE
    is_shown = (enough := ((mistakes <= allowed) & (expected <= allowed)) | is_proved).any()
    if len(usable := np.flatnonzero(enough if is_shown else mistakes == 0)):
        cut = usable[-1]
        # Half-way to the next example, so that another machine's last digits move none across.
        below = levels[cut + 1] if cut + 1 < len(levels) else levels[cut] * (1 - 1e-3)
        threshold, count, wrong = (levels[cut] + below) / 2, int(answered[cut]), int(mistakes[cut])
    else:
        threshold, count, wrong = (levels[0] + 1) / 2, 0, 0
    return Abstention(
        target_precision=target,
        threshold=float(threshold),
        is_shown=bool(is_shown),
        examples=len(confidence),
        answered=count,
        mistakes=wrong,
    )


def for_model(seen: Observations, target: float | None) -> Abstention | None:
    """Chooses a newly trained classifier's threshold, if there is a target, and tells the user of it."""
    if not target or seen.predicted is None or seen.thresholds:
        return None
    chosen = choose(seen.confidence, seen.predicted == seen.labels, target)
    progress.note(
        f"Abstains below a confidence of {chosen.threshold:.4f}: it answers {chosen.answered:,} of "
        f"{chosen.examples:,} validation examples, {chosen.mistakes:,} of them wrongly"
    )
    if not chosen.is_shown:
        progress.note(
            f"Warning: validation data cannot show a precision of {100 * target:g}% at any threshold: there "
            "is too little of it, or the model is too weak. The threshold lies above every mistake instead. "
            "Add data, or lower --target-precision."
        )
    return chosen


def measure(abstention: Abstention, confidence: Sequence[float], correct: Sequence[bool]) -> dict[str, Any]:
    """Returns metrics.json's `abstention`: how the stored threshold does on other examples."""
    kept = [right for p, right in zip(confidence, correct, strict=True) if p >= abstention.threshold]
    precision = sum(kept) / len(kept) if kept else None
    low, high = (None, None) if precision is None else wilson(precision, len(kept))
    return {
        "target_precision": abstention.target_precision,
        "threshold": abstention.threshold,
        "answered": len(kept),
        "coverage": len(kept) / len(confidence),
        "precision": precision,
        "precision_low": low,
        "precision_high": high,
    }


def summary(measured: dict[str, Any]) -> str:
    if not measured["answered"]:
        return "abstains on all of them"
    return f"answers {measured['coverage']:.1%} with a precision of {measured['precision']:.1%}"


def curve(confidence: Sequence[float], correct: Sequence[bool]) -> list[tuple[float, float, float]]:
    """Returns points of threshold, coverage and precision, with the coverage rising to 1."""
    levels, answered, mistakes = _cuts(confidence, correct)
    picked = np.unique(np.linspace(0, len(levels) - 1, _CURVE_POINTS).round().astype(int))
    columns = levels, answered / len(confidence), 1 - mistakes / answered
    return list(zip(*(column[picked].round(6).tolist() for column in columns), strict=True))
