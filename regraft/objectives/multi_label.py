"""The objective where an example may have any number of labels."""

import base64
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from regraft.data import label_sets
from regraft.data.accounting import Account
from regraft.data.splits import TEST, TRAIN
from regraft.errors import RegraftError
from regraft.evaluation.explanation import Explanation
from regraft.evaluation.measures import MACRO_F1, MICRO_F1, Measure
from regraft.evaluation.metrics import Evaluation, Marks
from regraft.evaluation.reference import Observations
from regraft.model_card import Abstention, ModelCard
from regraft.objectives import label_thresholds, linear_losses
from regraft.objectives.calibration import Calibration
from regraft.objectives.classifier import ClassifierObjective
from regraft.objectives.formatters import SeveralLabels
from regraft.objectives.label_scores import MEAN_AVERAGE_PRECISION, LabelRows
from regraft.objectives.results import MultiLabelResults, refuse_too_many_scores


@dataclass(frozen=True)
class MultiLabelPrediction:
    labels: list[str]  # those that reach their thresholds, the likeliest first
    probabilities: dict[str, float]
    unfamiliarity: float | None = None
    truncated: bool = False
    explanation: Explanation | None = None  # if it was asked for


class MultiLabel(ClassifierObjective):
    """Targets have a column for each label, which says whether the example has it."""

    problem_type = "multi_label_classification"
    description = "any number of "
    measures = (MACRO_F1, MICRO_F1, MEAN_AVERAGE_PRECISION)
    formatter = SeveralLabels
    results = MultiLabelResults
    linear_losses = {"hinge": linear_losses.hinge_of_each, "log": linear_losses.log_loss_of_each}  # noqa: RUF012
    initial_logit_scale = 1.0
    needs_whole_input = True
    has_scope = False

    def made(self, card: ModelCard) -> bool:
        return card.multi_label

    def _refuse_unlearnable(self, account: Account) -> None:
        if all(count == len(account.splits[TRAIN]) for count in account.per_label(TRAIN).values()):
            raise RegraftError("Every training example has the same labels. Check --label-column.")
        if not (account.per_label(TEST) or account.cross_validated):
            raise RegraftError("No test example has a label. Leave out test data that has not been labelled.")
        refuse_too_many_scores(len(account.splits[TEST]), len(account.labels))

    def targets(self, labels: Sequence[Sequence[int]], classes: int) -> np.ndarray:
        matrix = np.zeros((len(labels), classes), bool)
        for row, indices in zip(matrix, labels, strict=True):
            row[list(indices)] = True
        return matrix

    def memberships(self, targets: np.ndarray, classes: int) -> "scipy.sparse.csr_array":
        return scipy.sparse.csr_array(targets, dtype=float)

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Returns each example's rarest label, or one past the last if it has none."""
        rarity = targets / np.maximum(targets.sum(axis=0), 1).astype(np.float32)
        return np.c_[rarity, ~targets.any(axis=1)].argmax(axis=1)

    def without_absent(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(targets.shape[1]), targets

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
        return scipy.special.expit(logits.astype(np.float64))

    def distributions(self, probabilities: np.ndarray) -> np.ndarray:
        return np.c_[probabilities.ravel(), 1 - probabilities.ravel()]

    def calibrate(
        self, logits: np.ndarray, targets: np.ndarray, balanced: bool, measure: Measure
    ) -> Calibration:
        return label_thresholds.calibrate(logits, targets, measure)

    def scored(self, logits: np.ndarray, targets: np.ndarray) -> tuple[LabelRows, np.ndarray]:
        return label_thresholds.rows_of(logits, targets), label_thresholds.log_losses(logits, targets).mean(
            axis=1
        )

    def observe(
        self,
        features: tuple[np.ndarray, np.ndarray],
        logits: np.ndarray,
        targets: np.ndarray,
        rules: Sequence[Abstention] = (),
    ) -> Observations:
        probabilities = self.probabilities(logits)
        thresholds = np.array([rule.threshold for rule in rules] or self.usual_thresholds(logits, targets))
        predicted = probabilities >= thresholds
        confidence = LabelRows.of([""] * len(thresholds), targets, predicted, probabilities).confidence
        times_predicted = [*predicted.sum(axis=0).tolist(), int((~predicted.any(axis=1)).sum())]
        return Observations(*features, confidence, times_predicted, thresholds.tolist())

    def answers(
        self, logits: np.ndarray, targets: np.ndarray, apart: Sequence[int] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.probabilities(logits), targets

    def usual_thresholds(self, logits: np.ndarray, targets: np.ndarray) -> Sequence[float]:
        return label_thresholds.by_f1(logits, targets).tolist()

    def evidence_for(self, logits: Any, label: Any) -> Any:
        return logits[label]

    def thresholded(self, labels: Sequence[str]) -> Sequence[str]:
        return labels

    def card_fields(self, rules: Sequence[Abstention], thresholds: list[float] | None) -> dict[str, Any]:
        return {"thresholds": thresholds, "label_targets": list(rules)}

    def prediction(
        self, card: ModelCard, row: np.ndarray, unfamiliarity: float | None
    ) -> MultiLabelPrediction:
        given = sorted(np.flatnonzero(row >= np.array(card.thresholds)), key=lambda n: -row[n])
        probabilities = dict(zip(card.labels, row.tolist(), strict=True))
        return MultiLabelPrediction([card.labels[n] for n in given], probabilities, unfamiliarity)

    def served(self, probabilities: Any, names: Sequence[str], thresholds: list[float] | None) -> dict:
        given = probabilities >= np.array(thresholds, np.float32)
        return super().served(probabilities, names, thresholds) | {"given": given}

    def with_confidence(self, evaluation: Evaluation, card: ModelCard) -> Evaluation:
        """Adds nothing: each label has a threshold of its own, so the model never abstains."""
        return evaluation

    def to_marks(self, rows: LabelRows, measure: str) -> Marks:
        def as_sets(matrix: np.ndarray) -> list[Any]:
            return [label_sets.of(itertools.compress(rows.names, row)) for row in matrix]

        return Marks(
            format_version=2,
            measure=measure,
            points=(100 * rows.scores).tolist(),
            confidence=rows.confidence.tolist(),
            labels=as_sets(rows.truth),
            predicted=as_sets(rows.predicted),
            label_names=list(rows.names),
            probabilities=[base64.b64encode(row.astype("<f4")).decode() for row in rows.probabilities],
        )

    def from_marks(self, marks: Marks) -> LabelRows:
        columns = {name: number for number, name in enumerate(marks.label_names)}

        def as_matrix(sets: Sequence[str | None]) -> np.ndarray:
            indices = [[columns[name] for name in label_sets.members(labels or "")] for labels in sets]
            return self.targets(indices, len(columns))

        values = np.frombuffer(b"".join(map(base64.b64decode, marks.probabilities)), "<f4")
        probabilities = values.reshape(-1, len(columns))
        return LabelRows.of(
            marks.label_names, as_matrix(marks.labels), as_matrix(marks.predicted), probabilities
        )

    def vertex_metrics(self, metrics: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        # The schema's other figures are at one threshold for all labels.
        return "classification", {"auPrc": metrics["mean_average_precision"]}
