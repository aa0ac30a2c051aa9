import numpy as np
from scipy import special

from regraft.errors import BadInputError
from regraft.evaluation.metrics import Evaluation
from regraft.evaluation.rows import MeanRows
from regraft.model_card import ModelCard
from regraft.objectives.formatters import ModelOutput
from regraft.tasks.base import Model

from .data.examples import read_split
from .objective import LABELS


class SignModel(Model):
    def __init__(self, folder, options):
        self.card = ModelCard.read(folder)

    def predict(self, inputs):
        network = self.card.network
        return special.expit(network["slope"] * (np.array(inputs, float) - network["border"])).tolist()

    def prepare(self, value):
        try:
            return float(value)
        except (TypeError, ValueError):
            raise BadInputError("it is not a number") from None

    def infer(self, prepared, expected):
        return map(ModelOutput, self.predict(list(prepared)))

    def evaluate(self, records, split, out, cache):
        numbers, labels = read_split(records, split)
        chances = np.array(self.predict(numbers))
        return lambda rows: score(chances[list(rows)], labels[list(rows)])


def score(chances, labels):
    commonest = np.bincount(labels).argmax()
    rows = MeanRows(
        scores=1.0 * ((chances > 0.5) == labels),
        confidence=np.maximum(chances, 1 - chances),
        baseline_name=f'always answering "{LABELS[commonest]}"',
        baseline_scores=1.0 * (labels == commonest),
    )
    accuracy = rows.scores.mean()
    return Evaluation({"examples": len(rows), "accuracy": accuracy}, f"accuracy {accuracy:.1%}", rows=rows)
