"""How far a score can be trusted. Intervals are two-sided, at 95%."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

_Z = 1.959963984540054
_RESAMPLES = 10_000
_BINS = 10


def wilson(share: float, count: int) -> tuple[float, float]:
    """For a mean of values between 0 and 1 it errs on the wide side."""
    pull = _Z**2 / count
    centre, reach = share + pull / 2, math.sqrt(max(pull * share * (1 - share), 0) + pull**2 / 4)
    return max(0.0, (centre - reach) / (1 + pull)), min(1.0, (centre + reach) / (1 + pull))


def bootstrap(values: np.ndarray) -> tuple[float, float]:
    """For the mean. Drawing how often each distinct value occurs is resampling, at a fraction of the cost."""
    distinct, counts = np.unique(values, return_counts=True)
    rng = np.random.default_rng(0)
    means = [rng.multinomial(len(values), counts / len(values)) @ distinct for _ in range(_RESAMPLES)]
    low, high = np.quantile(means, [0.025, 0.975]) / len(values)
    return float(low), float(high)


def reliability(confidence: Sequence[float], right: Sequence[bool]) -> dict[str, Any]:
    """How often a model is right, by how sure it says it is; and the mean gap between the two."""
    sure, hits = np.array(confidence), np.array(right)
    places = np.minimum(sure * _BINS, _BINS - 1).astype(int)
    bins = [
        {
            "from": place / _BINS,
            "to": (place + 1) / _BINS,
            "examples": int(np.sum(places == place)),
            "confidence": float(sure[places == place].mean()),
            "right": float(hits[places == place].mean()),
        }
        for place in np.unique(places).tolist()
    ]
    gap = sum(part["examples"] * abs(part["confidence"] - part["right"]) for part in bins) / len(sure)
    return {"calibration_error": gap, "calibration": bins}
