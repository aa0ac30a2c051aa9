"""A model of label noise, which tells wrong labels from a classifier's own mistakes.

A classifier's held-out scores give the probabilities of an example's true class. Its label is that class,
except at some rate, when it is any other. The classifier's mistakes thin out as its confidence grows and
wrong labels do not, which is what identifies the rate.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

# The rate's prior is uniform up to here. Beyond it, two classes could not be told from their swapped names.
MAX_RATE = 0.5
_MAX_LOG_FACTOR = 9
# Ridge scores have lighter tails than a softmax assumes. This value gave clean data the highest likelihood.
_CURVATURE = 0.05
# Ridge regression misjudges rare classes, so probabilities are weighted by a power of the class's size.
_POWERS = np.linspace(-2.5, 1.5, 9)
# An example counts towards its own class's size, which among tiny classes would give its label away.
_SIZE_SMOOTHING = 10
_FACTOR_STEPS = 12
_RATE_STEPS = 24
_ZOOMS = 3


@dataclass(frozen=True)
class LabelNoise:
    factor: float  # the scores' inverse temperature
    class_bias: np.ndarray  # added to the logits
    rate: float
    rate_interval: tuple[float, float]  # 95% credible

    def log_odds(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Returns the log odds that each label is wrong."""
        logits = _logits(scores, self.factor) + self.class_bias
        classes = scores.shape[1]
        is_label = labels[:, None] == np.arange(classes)
        against = special.logsumexp(np.where(is_label, -np.inf, logits), axis=1) - logits[is_label]
        return special.logit(self.rate) - np.log(classes - 1) + against


def fit_noise(scores: np.ndarray, labels: np.ndarray, class_sizes: np.ndarray) -> LabelNoise:
    """Fits the rate of wrong labels together with the scores' calibration, as posterior means.

    The likeliest rate would not do: with weak scores it is often 0, although far higher ones fit as well.

    Args:
        scores: A row for each example, from a classifier that did not see its label. Two classes or more.
        labels: The index of each example's class.
        class_sizes: How many examples have each label.
    """
    log_sizes = np.log(class_sizes + _SIZE_SMOOTHING)
    # Rates are spaced by their square roots, to resolve small ones.
    factor_span = (0.0, float(_MAX_LOG_FACTOR))
    root_span = (0.0, MAX_RATE**0.5)
    for _ in range(_ZOOMS):
        factor_edges = np.linspace(*factor_span, _FACTOR_STEPS + 1)
        root_edges = np.linspace(*root_span, _RATE_STEPS + 1)
        log_factors = _middles(factor_edges)
        rates = _middles(root_edges**2)
        log_posterior = np.stack(
            [_log_likelihood(_logits(scores, f), labels, log_sizes, rates) for f in np.exp(log_factors)]
        )
        log_posterior += np.log(np.diff(root_edges**2)) - _POWERS[:, None] ** 2 / 2
        posterior = special.softmax(log_posterior)
        of_factors, of_powers, of_rates = (posterior.sum(axes) for axes in ((1, 2), (0, 2), (0, 1)))
        factor_span = _support(factor_edges, of_factors)
        root_span = _support(root_edges, of_rates)
    low, high = np.interp([0.025, 0.975], np.r_[0, of_rates.cumsum()], root_edges**2)
    return LabelNoise(
        factor=float(np.exp(of_factors @ log_factors)),
        class_bias=of_powers @ _POWERS * log_sizes,
        rate=float(of_rates @ rates),
        rate_interval=(float(low), float(high)),
    )


def _logits(scores: np.ndarray, factor: float) -> np.ndarray:
    gaps = factor * (scores.max(axis=1, keepdims=True) - scores)
    return -gaps * (1 + _CURVATURE * gaps)


def _log_likelihood(
    logits: np.ndarray, labels: np.ndarray, log_sizes: np.ndarray, rates: np.ndarray
) -> np.ndarray:
    """Returns the labels' log likelihood, with a row for each of `_POWERS` and a column for each rate."""
    odds = np.exp(logits)
    weights = np.exp(np.outer(log_sizes, _POWERS))
    right = odds[np.arange(len(labels)), labels, None] * weights[labels] / (odds @ weights)
    wrong = (1 - right) / (len(log_sizes) - 1)
    return np.stack([np.log((1 - rate) * right + rate * wrong).sum(axis=0) for rate in rates], axis=1)


def _middles(edges: np.ndarray) -> np.ndarray:
    return (edges[:-1] + edges[1:]) / 2


def _support(edges: np.ndarray, masses: np.ndarray) -> tuple[float, float]:
    """Returns the span of the cells that hold any mass to speak of, and one more on each side."""
    cells = np.flatnonzero(masses > 1e-4)
    return float(edges[max(cells[0] - 1, 0)]), float(edges[min(cells[-1] + 2, len(masses))])
