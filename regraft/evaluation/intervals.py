"""Confidence intervals, two-sided at 95%, and calibration error."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Z = 1.959963984540054
_RESAMPLES = 1000, 10_000  # the more, the fewer distinct rows there are
_MAX_DRAWS = 10_000_000
_DRAWS_AT_ONCE = 2_000_000
_BINS = 10


def wilson(p: float, n: float) -> tuple[float, float]:
    """Returns the Wilson interval of a proportion `p` of `n`. It is conservative for a mean of fractions."""
    shift = Z**2 / n
    centre, margin = p + shift / 2, math.sqrt(max(shift * p * (1 - p), 0) + shift**2 / 4)
    return max(0.0, (centre - margin) / (1 + shift)), min(1.0, (centre + margin) / (1 + shift))


def bootstrap(rows: np.ndarray, statistic: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    """Returns a statistic's value in each resample of the rows.

    `statistic` takes the distinct rows, and how often each resample holds each. That is far cheaper.
    """
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    resamples = int(np.clip(_MAX_DRAWS // len(distinct), *_RESAMPLES))
    rng, chunk = np.random.default_rng(0), max(1, _DRAWS_AT_ONCE // distinct[:, :4].size)
    sizes = [min(chunk, resamples - start) for start in range(0, resamples, chunk)]
    weights = (rng.multinomial(len(rows), counts / len(rows), size) for size in sizes)
    return np.concatenate([statistic(distinct, part) for part in weights])


def widened(value: float, resampled: np.ndarray, n: int) -> tuple[float, float]:
    """Returns a share's bootstrap interval, but no less than Wilson's for the `n` examples behind it."""
    low, high = wilson(value, n)
    ends = np.nanquantile(resampled, [0.025, 0.975])
    return min(low, float(ends[0]), value), max(high, float(ends[1]), value)


def paired_mean(gains: Sequence[float]) -> tuple[float, float]:
    """Returns the interval of a mean of differences in points, by Bonett and Price's adjustment.

    It adds one whole gain and one whole loss, so that a few examples which agree prove little.
    """
    padded = [*gains, 100, -100]
    mean = sum(padded) / len(padded)
    margin = Z * math.sqrt(sum((gain - mean) ** 2 for gain in padded)) / len(padded)
    return max(-100.0, mean - margin), min(100.0, mean + margin)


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
