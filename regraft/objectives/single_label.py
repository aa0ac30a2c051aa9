"""The objective where each example has one class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from regraft.data.accounting import Account
from regraft.data.splits import TRAIN
from regraft.errors import RegraftError
from regraft.evaluation import abstention
from regraft.evaluation.explanation import Explanation
from regraft.evaluation.measures import Measure
from regraft.evaluation.metrics import Evaluation, Marks
from regraft.evaluation.reference import Observations
from regraft.evaluation.rows import ScoredRows
from regraft.model_card import Abstention, ModelCard
from regraft.objectives import calibration, linear_losses
from regraft.objectives.calibration import Calibration
from regraft.objectives.class_scores import ACCURACY, BALANCED_ACCURACY, CLASS_MACRO_F1, ClassRows
from regraft.objectives.classifier import ClassifierObjective
from regraft.objectives.formatters import OneLabel
from regraft.objectives.results import SingleLabelResults

_LABEL_SMOOTHING = 0.1
# A sample has this many of each class, if there is room.
_LEAST_PER_CLASS = 20
_MAX_VERTEX_MATRIX_CLASSES = 100


@dataclass(frozen=True)
class Prediction:
    label: str | None  # None if the model abstains
    probability: float  # of the likeliest class
    probabilities: dict[str, float]
    unfamiliarity: float | None = None  # None if the model has no reference
    truncated: bool = False  # whether the input was too long to be read to its end
    explanation: Explanation | None = None  # if it was asked for


class SingleLabel(ClassifierObjective):
    """Targets are class indices, with -1 for an example that is out of scope."""

    problem_type = "single_label_classification"
    description = ""
    measures = (ACCURACY, BALANCED_ACCURACY, CLASS_MACRO_F1)
    formatter = OneLabel
    results = SingleLabelResults
    linear_losses = {"hinge": linear_losses.squared_hinge, "log": linear_losses.cross_entropy}  # noqa: RUF012
    # A calibrated head is more confident than smoothed labels allow, which the first steps would undo.
    initial_logit_scale = 0.5
    needs_whole_input = False
    has_scope = True

    def made(self, card: ModelCard) -> bool:
        return not card.multi_label

    def measure(self, name: str | None = None, class_weights: bool = False) -> Measure:
        return BALANCED_ACCURACY if class_weights and not name else super().measure(name)

    def _refuse_unlearnable(self, account: Account) -> None:
        if len(account.per_label(TRAIN)) < 2:
            raise RegraftError("The train split holds only one class. Add examples of at least one more.")

    def targets(self, labels: Sequence[Sequence[int]], classes: int) -> np.ndarray:
        return np.array([indices[0] if len(indices) else -1 for indices in labels], np.int32)

    def memberships(self, targets: np.ndarray, classes: int) -> "scipy.sparse.csr_array":
        count = len(targets)
        return scipy.sparse.csr_array((np.ones(count), (np.arange(count), targets)), (count, classes))

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def without_absent(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(targets, return_inverse=True)

    def sample_quotas(self, class_sizes: np.ndarray, limit: int) -> np.ndarray:
        """Shares the room by the classes' sizes, once each has a few examples, so that none is lost."""
        least = np.minimum(class_sizes, np.clip(limit // (2 * len(class_sizes)), 1, _LEAST_PER_CLASS))
        rest = class_sizes - least
        return least + rest * max(limit - least.sum(), 0) // max(rest.sum(), 1)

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
        return scipy.special.softmax(logits.astype(np.float64), axis=1)

    def distributions(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities

    def calibrate(
        self, logits: np.ndarray, targets: np.ndarray, balanced: bool, measure: Measure
    ) -> Calibration:
        return calibration.calibrate(logits, targets, balanced, measure)

    def scored(self, logits: np.ndarray, targets: np.ndarray) -> tuple[ScoredRows, np.ndarray]:
        losses = -scipy.special.log_softmax(logits, axis=1)[np.arange(len(targets)), targets]
        return calibration.rows_of(logits, targets), losses

    def observe(
        self,
        features: tuple[np.ndarray, np.ndarray],
        logits: np.ndarray,
        targets: np.ndarray,
        rules: Sequence[Abstention] = (),
    ) -> Observations:
        confidence = self.probabilities(logits).max(axis=1)
        times_predicted = np.bincount(logits.argmax(axis=1), minlength=logits.shape[1])
        return Observations(*features, confidence, times_predicted.tolist())

    def answers(
        self, logits: np.ndarray, targets: np.ndarray, apart: Sequence[int] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """The first column has the answers of all other classes."""
        best = logits.argmax(axis=1, keepdims=True)
        own = best == np.array(apart, int)
        columns = np.c_[~own.any(axis=1), own]
        confidence = self.probabilities(logits).max(axis=1, keepdims=True)
        return columns * confidence, columns & (best == targets[:, None])

    def evidence_for(self, logits: Any, label: Any) -> Any:
        import tensorflow as tf

        return logits[label] - tf.reduce_mean(logits)

    def thresholded(self, labels: Sequence[str]) -> Sequence[str]:
        return []

    def card_fields(self, rules: Sequence[Abstention], thresholds: list[float] | None) -> dict[str, Any]:
        return {"abstention": rules[0], "label_targets": list(rules[1:])} if rules else {}

    def prediction(self, card: ModelCard, row: np.ndarray, unfamiliarity: float | None) -> Prediction:
        best = int(row.argmax())
        probabilities = dict(zip(card.labels, row.tolist(), strict=True))
        label = None if card.abstains(card.labels[best], row[best]) else card.labels[best]
        return Prediction(label, float(row[best]), probabilities, unfamiliarity)

    def served(self, probabilities: Any, names: Sequence[str], thresholds: list[float] | None) -> dict:
        import tensorflow as tf

        return super().served(probabilities, names, thresholds) | {
            "label": tf.gather(tf.constant(names), tf.argmax(probabilities, axis=1)),
            "probability": tf.reduce_max(probabilities, axis=1),
        }

    def with_confidence(self, evaluation: Evaluation, card: ModelCard) -> Evaluation:
        assert evaluation.rows
        strangers = evaluation.strangers
        confidence = [*evaluation.rows.confidence.tolist(), *(one.confidence for one in strangers)]
        correct = [*(evaluation.rows.scores == 1).tolist(), *[False] * len(strangers)]
        metrics = super().with_confidence(evaluation, card).metrics
        metrics["precision_by_coverage"] = abstention.curve(confidence, correct)
        summary = evaluation.summary
        if card.abstention:
            metrics["abstention"] = abstention.measure(card, evaluation.given, strangers)
            summary += f"; {abstention.summary(metrics['abstention'])}"
        if strangers:
            metrics["none"] = abstention.recall_of(strangers)
            summary += (
                f"; abstains on {metrics['none']['recall']:.1%} of {len(strangers):,} that are out of scope"
            )
        return replace(evaluation, metrics=metrics, summary=summary)

    def to_marks(self, rows: ClassRows, measure: str) -> Marks:
        classes = {"labels": rows.truth.tolist(), "predicted": rows.predicted.tolist()}
        return super().to_marks(rows, measure).model_copy(update=classes)

    def from_marks(self, marks: Marks) -> ScoredRows:
        if not marks.labels:  # as in the first format, which knew only accuracy
            return super().from_marks(marks)
        return ClassRows.of(marks.labels, marks.predicted, marks.confidence)

    def vertex_metrics(self, metrics: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        # The schema lacks accuracy. With one label per example, that equals recall and precision at 1.
        at_one = dict.fromkeys(("recallAt1", "precisionAt1", "f1ScoreAt1"), metrics["accuracy"])
        figures: dict[str, Any] = {"confidenceMetrics": [{"confidenceThreshold": 0, **at_one}]}
        if len(metrics["labels"]) <= _MAX_VERTEX_MATRIX_CLASSES:
            names = [{"id": str(n), "displayName": label} for n, label in enumerate(metrics["labels"])]
            figures["confusionMatrix"] = {"annotationSpecs": names, "rows": metrics["confusion_matrix"]}
        return "classification", figures
