from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy import special

from regraft.evaluation.metrics import Evaluation, Scorer
from regraft.evaluation.rows import MeanRows
from regraft.model_card import ModelCard
from regraft.objectives.formatters import ModelOutput
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.base import Model

from .data.examples import read_split
from .objective import LABELS
from .runtime import SignPredictor
from .settings import SignSettings


class SignModel(SignPredictor, Model):
    def __init__(self, folder: str, options: SignSettings) -> None:
        self.card = ModelCard.read(folder)

    def predict_list(self, inputs: list[Any]) -> list[float]:
        network = self.card.network
        return special.expit(network["slope"] * (np.array(inputs, float) - network["border"])).tolist()

    def infer(self, prepared: Iterable[float], expected: int) -> Iterator[ModelOutput]:
        return map(ModelOutput, self.predict(list(prepared)))

    def evaluate(self, records: str, split: str, out: str, cache: FeatureCache) -> Scorer:
        numbers, labels = read_split(records, split)
        chances = np.array(self.predict(numbers))
        return lambda rows: score(chances[list(rows)], labels[list(rows)])


def score(chances: np.ndarray, labels: np.ndarray) -> Evaluation:
    commonest = np.bincount(labels).argmax()
    rows = MeanRows(
        scores=1.0 * ((chances > 0.5) == labels),
        confidence=np.maximum(chances, 1 - chances),
        baseline_name=f'always answering "{LABELS[commonest]}"',
        baseline_scores=1.0 * (labels == commonest),
    )
    accuracy = rows.scores.mean()
    return Evaluation({"examples": len(rows), "accuracy": accuracy}, f"accuracy {accuracy:.1%}", rows=rows)
