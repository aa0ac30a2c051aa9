"""What differs between one label an example and any number: loss, activation, calibration and measures.

Heads, training, scoring, prediction and export ask an `Objective`, for images and for text alike.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from regraft.evaluation import measures
from regraft.evaluation.label_matrices import LabelMatrices
from regraft.evaluation.measures import Measure
from regraft.evaluation.reference import Observations
from regraft.model_card import Abstention, ModelCard
from regraft.objectives import calibration, label_thresholds
from regraft.objectives.calibration import Calibration
from regraft.objectives.predictions import MultiLabelPrediction, Prediction

_LABEL_SMOOTHING = 0.1


class Objective(ABC):
    """Its methods for tensors import TensorFlow themselves, since fitting a head needs none.

    Attributes:
        initial_logit_scale: What a fitted head's logits are multiplied by when fine-tuning starts from it.
    """

    initial_logit_scale: float

    @abstractmethod
    def targets(self, labels: Sequence[Sequence[int]], classes: int) -> np.ndarray:
        """Takes each example's label indices. Returns what the other methods call `targets`."""

    @abstractmethod
    def losses(self, logits: Any, targets: Any, class_weights: np.ndarray) -> Any:
        """Returns each example's training loss, as a tensor."""

    @abstractmethod
    def activation(self, logits: Any) -> Any:
        """Turns a tensor of logits into probabilities."""

    @abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Is `activation`, for an array and in float64."""

    @abstractmethod
    def distributions(self, probabilities: np.ndarray) -> np.ndarray:
        """Returns a row for each decision, which adds up to 1."""

    @abstractmethod
    def measure(self, name: str | None, class_weights: bool = False) -> Measure:
        """Returns the measure that the user named, or else the one that suits the training."""

    @abstractmethod
    def calibrate(
        self, logits: np.ndarray, targets: np.ndarray, balanced: bool, measure: Measure
    ) -> Calibration:
        """Fits the logits' scale on validation data, and scores them. Raises FloatingPointError."""

    @abstractmethod
    def observe(
        self,
        features: tuple[np.ndarray, np.ndarray],
        logits: np.ndarray,
        targets: np.ndarray,
        rules: Sequence[Abstention] = (),
    ) -> Observations:
        """Takes some training and validation examples' features, and the latter's calibrated logits.

        `rules` has the thresholds that show a target precision, if there is one.
        """

    @abstractmethod
    def answers(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns each answer's confidence, and whether it is right. Each threshold has a column of both."""

    @abstractmethod
    def prediction(self, card: ModelCard, row: np.ndarray, unfamiliarity: float | None) -> Any:
        """Returns what users get for one row of probabilities."""

    @abstractmethod
    def served(self, probabilities: Any, names: Sequence[str], thresholds: list[float] | None) -> dict:
        """Returns a SavedModel's outputs, as tensors."""


class SingleLabel(Objective):
    """Targets are class indices."""

    # A calibrated head is more confident than smoothed labels allow, which the first steps would undo.
    initial_logit_scale = 0.5

    def targets(self, labels: Sequence[Sequence[int]], classes: int) -> np.ndarray:
        return np.array([own[0] for own in labels], np.int32)

    def losses(self, logits: Any, targets: Any, class_weights: np.ndarray) -> Any:
        import tensorflow as tf

        classes = len(class_weights)
        smoothed = (1 - _LABEL_SMOOTHING) * tf.one_hot(targets, classes) + _LABEL_SMOOTHING / classes
        return -tf.reduce_sum(smoothed * tf.nn.log_softmax(logits), axis=1) * tf.gather(
            class_weights, targets
        )

    def activation(self, logits: Any) -> Any:
        import tensorflow as tf

        return tf.nn.softmax(logits)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return special.softmax(logits.astype(np.float64), axis=1)

    def distributions(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities

    def measure(self, name: str | None, class_weights: bool = False) -> Measure:
        default = measures.BALANCED_ACCURACY if class_weights else measures.ACCURACY
        return measures.named(name, measures.CLASSIFICATION) if name else default

    def calibrate(
        self, logits: np.ndarray, targets: np.ndarray, balanced: bool, measure: Measure
    ) -> Calibration:
        return calibration.calibrate(logits, targets, balanced, measure)

    def observe(
        self,
        features: tuple[np.ndarray, np.ndarray],
        logits: np.ndarray,
        targets: np.ndarray,
        rules: Sequence[Abstention] = (),
    ) -> Observations:
        return Observations(*features, self.probabilities(logits).max(axis=1), logits.argmax(axis=1), targets)

    def answers(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        confidence = self.probabilities(logits).max(axis=1)
        return confidence[:, None], (logits.argmax(axis=1) == targets)[:, None]

    def prediction(self, card: ModelCard, row: np.ndarray, unfamiliarity: float | None) -> Prediction:
        best, probabilities = int(row.argmax()), dict(zip(card.labels, row.tolist(), strict=True))
        abstains = card.abstention and row[best] < card.abstention.threshold
        return Prediction(
            None if abstains else card.labels[best], float(row[best]), probabilities, unfamiliarity
        )

    def served(self, probabilities: Any, names: Sequence[str], thresholds: list[float] | None) -> dict:
        import tensorflow as tf

        return _served(probabilities, names) | {
            "label": tf.gather(tf.constant(names), tf.argmax(probabilities, axis=1)),
            "probability": tf.reduce_max(probabilities, axis=1),
        }


class MultiLabel(Objective):
    """Targets have a column for each label, which says whether the example has it."""

    initial_logit_scale = 1.0

    def targets(self, labels: Sequence[Sequence[int]], classes: int) -> np.ndarray:
        matrix = np.zeros((len(labels), classes), bool)
        for row, own in zip(matrix, labels, strict=True):
            row[list(own)] = True
        return matrix

    def losses(self, logits: Any, targets: Any, class_weights: np.ndarray) -> Any:
        import tensorflow as tf

        targets = tf.cast(targets, tf.float32)
        counts = tf.reduce_sum(targets, axis=1)
        weights = tf.where(counts > 0, tf.linalg.matvec(targets, class_weights) / tf.maximum(counts, 1), 1.0)
        return tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(targets, logits), axis=1) * weights

    def activation(self, logits: Any) -> Any:
        import tensorflow as tf

        return tf.sigmoid(logits)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return special.expit(logits.astype(np.float64))

    def distributions(self, probabilities: np.ndarray) -> np.ndarray:
        return np.c_[probabilities.ravel(), 1 - probabilities.ravel()]

    def measure(self, name: str | None, class_weights: bool = False) -> Measure:
        return measures.named(name, measures.MULTI_LABEL) if name else measures.SETS_MACRO_F1

    def calibrate(
        self, logits: np.ndarray, targets: np.ndarray, balanced: bool, measure: Measure
    ) -> Calibration:
        return label_thresholds.calibrate(logits, targets, measure)

    def observe(
        self,
        features: tuple[np.ndarray, np.ndarray],
        logits: np.ndarray,
        targets: np.ndarray,
        rules: Sequence[Abstention] = (),
    ) -> Observations:
        probabilities = self.probabilities(logits)
        thresholds = np.array([rule.threshold for rule in rules] or label_thresholds.by_f1(logits, targets))
        found = LabelMatrices(targets, probabilities >= thresholds, probabilities)
        return Observations(*features, found.confidence(), found.predicted, targets, thresholds.tolist())

    def answers(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.probabilities(logits), targets

    def prediction(
        self, card: ModelCard, row: np.ndarray, unfamiliarity: float | None
    ) -> MultiLabelPrediction:
        given = sorted(np.flatnonzero(row >= np.array(card.thresholds)), key=lambda n: -row[n])
        probabilities = dict(zip(card.labels, row.tolist(), strict=True))
        return MultiLabelPrediction([card.labels[n] for n in given], probabilities, unfamiliarity)

    def served(self, probabilities: Any, names: Sequence[str], thresholds: list[float] | None) -> dict:
        return _served(probabilities, names) | {"given": probabilities >= np.array(thresholds, np.float32)}


def _served(probabilities: Any, names: Sequence[str]) -> dict:
    import tensorflow as tf

    # A row per input, as TensorFlow Serving's row format demands.
    labels = tf.tile(tf.constant(names)[None], (tf.shape(probabilities)[0], 1))
    return {"labels": labels, "probabilities": probabilities}


def objective_for(multi_label: bool) -> Objective:
    return MultiLabel() if multi_label else SingleLabel()
