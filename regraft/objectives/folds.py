"""folds.json: what a cross-validated head predicted for each of its examples, when fitted without it."""

import base64
from typing import ClassVar

import numpy as np

from regraft.model_card import Decisions
from regraft.storage.documents import Document


class Folds(Document):
    FILE: ClassVar[str] = "folds.json"
    HOLDS: ClassVar[str] = "a model's cross-validation"
    REMEDY: ClassVar[str] = "Copy the whole model folder again."

    decisions: list[Decisions]  # of each fold's head
    gain: float  # how much better the model's first measure is expected to be than theirs
    predictions: dict[str, tuple[int, str]]  # by hash: the fold, and from `packed` the probabilities

    @staticmethod
    def packed(probabilities: np.ndarray) -> str:
        return base64.b64encode(probabilities.astype("<f4").tobytes()).decode()

    def prediction(self, digest: str) -> tuple[np.ndarray, Decisions]:
        fold, text = self.predictions[digest]
        return np.frombuffer(base64.b64decode(text), "<f4").astype(np.float64), self.decisions[fold]
