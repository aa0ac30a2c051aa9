"""Confidence intervals, two-sided at 95%, and calibration error."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy

Z = 1.959963984540054
# The chance that lies beyond each end.
ALPHA = 0.025
# The more, the fewer distinct rows there are.
_LEAST_RESAMPLES = 1000
_MOST_RESAMPLES = 10_000
_MOST_SWAPS = 4000
_MAX_DRAWS = 10_000_000
_DRAWS_AT_ONCE = 2_000_000
_BINS = 10


def wilson(p: float, n: float) -> tuple[float, float]:
    """Returns the Wilson interval of a proportion `p` of `n`. It is conservative for a mean of fractions."""
    shift = Z**2 / n
    centre = p + shift / 2
    margin = math.sqrt(max(shift * p * (1 - p), 0) + shift**2 / 4)
    return max(0.0, (centre - margin) / (1 + shift)), min(1.0, (centre + margin) / (1 + shift))


def exact(p: float, n: float) -> tuple[float, float]:
    """Returns Clopper and Pearson's interval of a proportion. Unlike Wilson's, it holds for any `n`."""
    hits = p * n
    misses = (1 - p) * n
    low = scipy.special.betaincinv(hits, misses + 1, 0.025) if hits > 1e-9 else 0
    high = scipy.special.betaincinv(hits + 1, misses, 0.975) if misses > 1e-9 else 1
    return float(low), float(high)


def shifted(value: float, low: float, high: float, gain: float) -> tuple[float, float]:
    """Moves an interval by a gain that is only expected: the leading end by all of it, the other by half."""
    least, most = sorted((gain, gain / 2))
    return float(np.clip(low + least, 0, value)), float(np.clip(high + most, value, 1))


def unseen_share(examples: float) -> float:
    """Returns the share on which two models can differ, although they agree on so many examples."""
    return exact(0, examples)[1]


def bootstrap(rows: np.ndarray, statistic: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    """Returns a statistic's value in each resample of the rows.

    `statistic` takes the distinct rows, and how often each resample holds each. That is far cheaper.
    """
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    rng = np.random.default_rng(0)
    weights = (
        rng.multinomial(len(rows), counts / len(rows), size)
        for size in _chunk_sizes(distinct, _MOST_RESAMPLES)
    )
    return np.concatenate([statistic(distinct, part) for part in weights])


def swapped(
    first: np.ndarray,
    second: np.ndarray,
    groups: np.ndarray,
    statistic: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Returns the differences in a statistic that luck gives, if a coin says whose each group's rows are."""
    # Examples that are alike, and alone in their groups, are tossed for at once.
    shared = np.where(np.bincount(groups)[groups] > 1, groups, -1)
    pairs, kinds = np.unique(np.hstack([first, second]), axis=0, return_inverse=True)
    (coins, kinds), counts = np.unique([shared, kinds.ravel()], axis=1, return_counts=True)
    rows = np.vstack(np.hsplit(pairs[kinds], 2))
    numbers = np.unique(coins, return_inverse=True)[1]
    rng = np.random.default_rng(0)
    differences = []
    for size in _chunk_sizes(rows, _MOST_SWAPS):
        together = counts * rng.integers(2, size=(size, numbers.max() + 1))[:, numbers]
        kept = np.where(coins < 0, rng.binomial(counts, 0.5, together.shape), together)
        ours = np.hstack([kept, counts - kept])
        theirs = np.hstack([counts - kept, kept])
        differences.append(statistic(rows, ours) - statistic(rows, theirs))
    return np.concatenate(differences)


def _chunk_sizes(rows: np.ndarray, most: int) -> list[int]:
    resamples = int(np.clip(_MAX_DRAWS // len(rows), _LEAST_RESAMPLES, most))
    chunk = max(1, _DRAWS_AT_ONCE // rows[:, :4].size)
    return [min(chunk, resamples - start) for start in range(0, resamples, chunk)]


def widened(value: float, resampled: np.ndarray, n: int) -> tuple[float, float]:
    """Returns a share's bootstrap interval, but no less than Wilson's for the `n` examples behind it."""
    low, high = wilson(value, n)
    ends = np.nanquantile(resampled, [0.025, 0.975])
    return min(low, float(ends[0]), value), max(high, float(ends[1]), value)


def paired_mean(gains: Sequence[float]) -> tuple[float, float]:
    """Returns the interval of a mean of differences from -1 to 1, by Bonett and Price's adjustment.

    It adds one whole gain and one whole loss, so that a few examples which agree prove little.
    """
    padded = [*gains, 1, -1]
    mean = sum(padded) / len(padded)
    margin = Z * math.sqrt(sum((gain - mean) ** 2 for gain in padded)) / len(padded)
    return max(-1.0, mean - margin), min(1.0, mean + margin)


def reliability(confidence: Sequence[float], correct: Sequence[bool]) -> dict[str, Any]:
    """Returns the expected calibration error, and the bins of the reliability diagram."""
    scores = np.array(confidence)
    hits = np.array(correct)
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
