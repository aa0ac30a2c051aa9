"""Temperature scaling, and the shift towards rare classes that a measure over classes rewards."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from regraft.evaluation.measures import Measure
from regraft.model_card import Score
from regraft.objectives.class_scores import ACCURACY, ClassRows

# Choosing and calibrating hold a score for each example and class. More examples would change little.
MAX_VALIDATION_EXAMPLES = 50_000
_MAX_SCORES = 2**24
_LEAST_EXAMPLES = 2500
# How far probabilities may be divided by the classes' shares. At 1, every class is taken to be as common.
_POWERS = (0, 0.25, 0.5, 0.75, 1)


@dataclass(frozen=True)
class Calibration:
    factor: Any  # to multiply the logits by: one number, or one for each label
    score: Score  # the measure from 0 to 1, and the log loss once calibrated
    shift: Any = 0.0  # likewise, to add to them then

    def apply(self, logits: np.ndarray) -> np.ndarray:
        return logits.astype(np.float64) * self.factor + self.shift


def validation_limit(classes: int) -> int:
    """Returns how many validation examples are used at most."""
    return min(MAX_VALIDATION_EXAMPLES, max(_MAX_SCORES // classes, _LEAST_EXAMPLES))


def class_weights(labels: np.ndarray, classes: int) -> np.ndarray:
    """Returns balanced class weights: each class present has the same total, and examples average 1."""
    return weights_for_counts(np.bincount(labels, minlength=classes))


def weights_for_counts(counts: np.ndarray) -> np.ndarray:
    return counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))


def calibrate(
    logits: np.ndarray, labels: np.ndarray, balanced: bool = False, measure: Measure = ACCURACY
) -> Calibration:
    """Fits the inverse temperature on validation data, and then the shift that does best by the measure.

    Args:
        logits: A row for each example. FloatingPointError is raised unless all are finite.
        labels: The index of each example's class.
        balanced: Whether every class counts equally, in the factor and in the loss.
        measure: One of a classifier's measures, for the score.
    """
    if not np.isfinite(logits).all():
        raise FloatingPointError
    logits = logits.astype(np.float64)
    count, classes = logits.shape
    weights = class_weights(labels, classes)[labels] if balanced else np.ones(count)
    # Platt's label smoothing: without it, perfect accuracy gives infinite confidence.
    smoothing = 1 / (count + 2)

    def losses(log_factor: float) -> tuple[float, float]:
        neg_log_probs = -scipy.special.log_softmax(logits * np.exp(log_factor), axis=1)
        log_loss = float(np.average(neg_log_probs[np.arange(count), labels], weights=weights))
        return log_loss, (1 - smoothing) * log_loss + smoothing * float(neg_log_probs.mean())

    best = scipy.optimize.minimize_scalar(lambda x: losses(x)[1], bounds=(-7, 7), method="bounded").x
    factor = float(np.exp(best))
    # With weights for the classes, the head has allowed for their sizes already.
    powers = _POWERS[:1] if measure.is_mean or balanced else _POWERS
    rarity = -np.log(np.bincount(labels, minlength=classes) + 1.0)
    rarity -= rarity.mean()
    # Rounded, so that equal scores tie whatever the order of their sums.
    values = [round(measure(rows_of(factor * logits + power * rarity, labels)), 12) for power in powers]
    power = powers[int(np.argmax(values))]
    return Calibration(
        factor, Score(value=max(values), loss=losses(best)[0]), power * rarity if power else 0.0
    )


def rows_of(logits: np.ndarray, labels: np.ndarray) -> ClassRows:
    truth, predicted = (list(map(str, ids.tolist())) for ids in (labels, logits.argmax(axis=1)))
    return ClassRows.of(truth, predicted)
