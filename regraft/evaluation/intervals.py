"""Confidence intervals, two-sided at 95%, and calibration error."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

_Z = 1.959963984540054
_RESAMPLES = 10_000
_BINS = 10


def wilson(p: float, n: int) -> tuple[float, float]:
    """Returns the Wilson interval of a proportion `p` of `n`. It is conservative for a mean of fractions."""
    shift = _Z**2 / n
    centre, margin = p + shift / 2, math.sqrt(max(shift * p * (1 - p), 0) + shift**2 / 4)
    return max(0.0, (centre - margin) / (1 + shift)), min(1.0, (centre + margin) / (1 + shift))


def bootstrap(values: np.ndarray) -> tuple[float, float]:
    """Returns the mean's percentile bootstrap interval. Resampling counts of distinct values is cheaper."""
    distinct, counts = np.unique(values, return_counts=True)
    rng = np.random.default_rng(0)
    means = [rng.multinomial(len(values), counts / len(values)) @ distinct for _ in range(_RESAMPLES)]
    low, high = np.quantile(means, [0.025, 0.975]) / len(values)
    return float(low), float(high)


def reliability(confidence: Sequence[float], correct: Sequence[bool]) -> dict[str, Any]:
    """Returns the expected calibration error, and the bins of the reliability diagram."""
    scores, hits = np.array(confidence), np.array(correct)
    bin_ids = np.minimum(scores * _BINS, _BINS - 1).astype(int)
    masks = {index: bin_ids == index for index in np.unique(bin_ids).tolist()}
    bins = [
        {
            "from": index / _BINS,
            "to": (index + 1) / _BINS,
            "examples": int(mask.sum()),
            "confidence": float(scores[mask].mean()),
            "right": float(hits[mask].mean()),
        }
        for index, mask in masks.items()
    ]
    error = sum(part["examples"] * abs(part["confidence"] - part["right"]) for part in bins) / len(scores)
    return {"calibration_error": error, "calibration": bins}
