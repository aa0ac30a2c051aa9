"""What a task gives regraft serve for an export. None of it may import TensorFlow."""

from collections.abc import Callable

import numpy as np

from regraft.evaluation.reference import Reference
from regraft.model_card import ModelCard
from regraft.objectives import objective_for
from regraft.objectives.formatters import ModelOutput
from regraft.tasks.base import Predictor
from regraft.tasks.exportable import Arrays


class Runtime(Predictor):
    """An exported network with the steps before and after it.

    Args:
        folder: The export's, on this machine. It is gone once this is built.
        card: Its `network` is export.json's `preprocessing`, as any release wrote that.
        run: Runs the file. Its results hold the features if the folder has a reference.
    """

    def __init__(self, folder: str, card: ModelCard, run: Callable[[Arrays], Arrays]) -> None:
        self.card = card
        self._run = run
        self._reference = Reference.read(folder)

    def _unfamiliarity(self, features: np.ndarray | None) -> float | None:
        if not self._reference or features is None:
            return None
        return float(self._reference.unfamiliarity(features[None])[0])

    def _classified(self, probabilities: np.ndarray, features: np.ndarray | None) -> ModelOutput:
        score = self._unfamiliarity(features)
        return ModelOutput(
            objective_for(self.card).prediction(self.card, probabilities.astype(float), score), score
        )
