"""What heads, training, scoring, prediction and export ask of a classifier's objective."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy

from regraft.data.accounting import Account
from regraft.evaluation.measures import MACRO_F1, Measure
from regraft.evaluation.reference import Observations
from regraft.evaluation.rows import ScoredRows
from regraft.evaluation.scope import Scope
from regraft.model_card import Abstention, ModelCard
from regraft.objectives.base import Objective
from regraft.objectives.calibration import Calibration
from regraft.objectives.linear_losses import Loss
from regraft.objectives.results import Results
from regraft.settings import RecordOptions


class ClassifierObjective(Objective, ABC):
    """Its methods for tensors import TensorFlow themselves, since fitting a head needs none.

    Attributes:
        problem_type: What Transformers calls it.
        description: Stands before a list of labels in a message.
        results: Collects and scores a split's probabilities, where the data is of this kind.
        linear_losses: The "hinge" and the "log" loss, for a linear head.
        initial_logit_scale: What a fitted head's logits are multiplied by when fine-tuning starts from it.
        needs_whole_input: Whether a label may rest on any part of an input, so that little may be cut off.
        has_scope: Whether a model with thresholds also tells inputs of no class, and abstains on them.
    """

    problem_type: str
    description: str
    results: type[Results]
    linear_losses: Mapping[str, Loss]
    initial_logit_scale: float
    needs_whole_input: bool
    has_scope: bool

    @abstractmethod
    def made(self, card: ModelCard) -> bool:
        """Tells whether a model was trained with this objective."""

    def measure_for(self, card: ModelCard) -> Measure:
        """Returns a model's own measure, or for one of the other kind macro F1, which both kinds have."""
        return self.measure(card.measure if self.made(card) else MACRO_F1.name)

    def refuse_untrainable(self, account: Account, options: RecordOptions) -> None:
        if account.classes and account.cross_validated:  # their names will do
            return
        super().refuse_untrainable(account, options)
        self._refuse_unlearnable(account)

    @abstractmethod
    def _refuse_unlearnable(self, account: Account) -> None:
        """Raises if the labels of splits that all have examples cannot be learnt or scored."""

    @abstractmethod
    def targets(self, labels: Sequence[Sequence[int]], classes: int) -> np.ndarray:
        """Takes each example's label indices. Returns what the other methods call `targets`."""

    @abstractmethod
    def memberships(self, targets: np.ndarray, classes: int) -> "scipy.sparse.csr_array":
        """Returns a row for each example, with a 1 for each of its labels."""

    @abstractmethod
    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Returns one class for each example, by which a sample can be drawn evenly."""

    @abstractmethod
    def without_absent(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the classes that a head can be fitted for, and the targets among those."""

    def sample_quotas(self, class_sizes: np.ndarray, limit: int) -> np.ndarray | None:
        """Returns how many of each class a training sample takes, or None if any examples will do."""
        return None

    @abstractmethod
    def losses(self, logits: Any, targets: Any, class_weights: np.ndarray) -> Any:
        """Returns each example's training loss, as a tensor."""

    @abstractmethod
    def activation(self, logits: Any) -> Any:
        """Turns a tensor of logits into probabilities."""

    @abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Turns an array of logits into probabilities, in float64."""

    @abstractmethod
    def distributions(self, probabilities: np.ndarray) -> np.ndarray:
        """Returns a row for each decision, which adds up to 1."""

    @abstractmethod
    def calibrate(
        self, logits: np.ndarray, targets: np.ndarray, balanced: bool, measure: Measure
    ) -> Calibration:
        """Fits the logits' scale on validation data, and scores them. Raises FloatingPointError."""

    @abstractmethod
    def scored(self, logits: np.ndarray, targets: np.ndarray) -> tuple[ScoredRows, np.ndarray]:
        """Takes calibrated logits. Returns the rows that a measure takes, and each example's log loss."""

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
    def answers(
        self, logits: np.ndarray, targets: np.ndarray, apart: Sequence[int] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns each answer's confidence, and whether it is right. Each threshold has a column of both.

        `apart` are the classes that have a target of their own. An answer that a column lacks has 0 there.
        """

    def usual_thresholds(self, logits: np.ndarray, targets: np.ndarray) -> Sequence[float]:
        """Returns each label's threshold where it has no target, if the labels are `thresholded`."""
        return ()

    @abstractmethod
    def evidence_for(self, logits: Any, label: Any) -> Any:
        """Returns how much one example's logits speak for a label, as a tensor."""

    @abstractmethod
    def thresholded(self, labels: Sequence[str]) -> Sequence[str]:
        """Returns the labels that each have a threshold of their own."""

    @abstractmethod
    def card_fields(self, rules: Sequence[Abstention], thresholds: list[float] | None) -> dict[str, Any]:
        """Returns what model.json says of when the model answers."""

    @abstractmethod
    def prediction(self, card: ModelCard, row: np.ndarray, unfamiliarity: float | None) -> Any:
        """Returns what users get for one row of probabilities."""

    def probabilities_in_graph(self, logits: Any, features: Any, scope: Scope | None) -> Any:
        probabilities = self.activation(logits)
        return probabilities * scope.chance_in_graph(logits, features) if scope else probabilities

    def served(self, probabilities: Any, names: Sequence[str], thresholds: list[float] | None) -> dict:
        """Returns a SavedModel's outputs, as tensors."""
        import tensorflow as tf

        # A row per input, as TensorFlow Serving's row format demands.
        labels = tf.tile(tf.constant(names)[None], (tf.shape(probabilities)[0], 1))
        return {"labels": labels, "probabilities": probabilities}
