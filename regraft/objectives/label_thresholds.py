"""Calibrates each label's probability, and chooses the threshold from which the label is given."""

import numpy as np
import scipy

from regraft.evaluation.measures import Measure
from regraft.model_card import Score
from regraft.objectives.calibration import Calibration
from regraft.objectives.label_scores import LabelRows

# The logits that a threshold may have, which are probabilities from 5% to 95%.
_GRID = np.linspace(-3, 3, 61)
# Decisions are softened by this much, in logits, so that no single example sets a threshold.
_SOFTNESS = 0.15
# With this many examples, a label's own F1 counts as much as that of all labels.
_HALF_TRUST = 20
# How firmly a label's calibration is held to that of all labels, and that to leaving the logits alone.
_OWN_PRIOR = 4.0
_SHARED_PRIOR = 1e-3
_NEWTON_STEPS = 50


def calibrate(logits: np.ndarray, truth: np.ndarray, measure: Measure) -> Calibration:
    """Fits Platt's scaling for each label on validation data, and scores it at the chosen thresholds."""
    if not np.isfinite(logits).all():
        raise FloatingPointError
    logits = logits.astype(np.float64)
    # Platt's label smoothing: without it, perfect accuracy gives infinite confidence.
    targets = np.where(truth, 1 - 1 / (truth.sum() + 2), 1 / ((~truth).sum() + 2))
    shared = _platt(logits.reshape(-1, 1), targets.reshape(-1, 1), np.array([[1.0, 0.0]]), _SHARED_PRIOR)[0]
    slope = max(shared[0], 1e-3)
    scaled = logits * slope + shared[1]
    factor, shift = _platt(scaled, targets, np.tile([1.0, 0.0], (truth.shape[1], 1)), _OWN_PRIOR).T
    factor = factor.clip(0.1)
    calibrated = scaled * factor + shift
    value = measure(rows_of(calibrated, truth))
    score = Score(value=round(value, 12), loss=float(log_losses(calibrated, truth).mean()))
    return Calibration(slope * factor, score, shared[1] * factor + shift)


def rows_of(logits: np.ndarray, truth: np.ndarray) -> LabelRows:
    """Takes calibrated logits, and decides by the thresholds that suit them."""
    predicted = scipy.special.expit(logits) >= by_f1(logits, truth)
    # Logits rank the examples as probabilities would, and do not round to a tie.
    return LabelRows.of([""] * truth.shape[1], truth, predicted, logits)


def log_losses(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, logits) - targets * logits


def _platt(x: np.ndarray, targets: np.ndarray, prior: np.ndarray, firmness: float) -> np.ndarray:
    """Returns a slope and an intercept for each column, by Newton's method with a halving step."""

    def losses(fit: np.ndarray) -> np.ndarray:
        penalty = firmness / 2 * np.square(fit - prior).sum(axis=1)
        return log_losses(x * fit[:, 0] + fit[:, 1], targets).sum(axis=0) + penalty

    fit = prior
    steps = np.ones((len(prior), 1))
    loss = losses(prior)
    for _ in range(_NEWTON_STEPS):
        p = scipy.special.expit(x * fit[:, 0] + fit[:, 1])
        error = p - targets
        spread = p * (1 - p)
        gradient = np.c_[(error * x).sum(axis=0), error.sum(axis=0)] + firmness * (fit - prior)
        xx, x1, ones = ((spread * x**power).sum(axis=0) for power in (2, 1, 0))
        hessian = np.c_[xx, x1, x1, ones].reshape(-1, 2, 2) + firmness * np.eye(2)
        move = steps * np.linalg.solve(hessian, gradient[..., None])[..., 0]
        if abs(move).max() < 1e-4:
            break
        is_better = ((tried := losses(fit - move)) <= loss)[:, None]
        fit = np.where(is_better, fit - move, fit)
        loss = np.minimum(tried, loss)
        steps = np.where(is_better, np.minimum(2 * steps, 1), steps / 4)
    return fit


def by_f1(logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Returns each label's threshold. The fewer examples a label has, the more all labels decide it."""
    sizes = truth.sum(axis=0)
    edges = np.linspace(-5, 5, 201)
    cells = np.searchsorted(edges, logits).clip(0, len(edges) - 1) + len(edges) * np.arange(len(sizes))
    given = scipy.special.expit((edges[:, None] - (edges[1] - edges[0]) / 2 - _GRID) / _SOFTNESS)
    hits, answers = (
        np.bincount(chosen, minlength=len(edges) * len(sizes)).reshape(len(sizes), -1) @ given
        for chosen in (cells[truth], cells.ravel())
    )
    f1 = 2 * hits / (sizes[:, None] + answers + 1e-9)
    trust = (sizes / (sizes + _HALF_TRUST))[:, None]
    in_all = (trust * f1).sum(axis=0) / max(trust.sum(), 1e-9)
    # Of thresholds that do equally well, the nearest to a half.
    return scipy.special.expit(
        _GRID[np.argmax(trust * f1 + (1 - trust) * in_all - 1e-3 * abs(_GRID), axis=1)]
    )
