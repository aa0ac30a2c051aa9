"""The part of a classifier's export that does not depend on its input."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from regraft import progress
from regraft.classification.records import RecordFormat
from regraft.evaluation.metrics import Evaluation
from regraft.evaluation.scope import Scope
from regraft.model_card import ModelCard
from regraft.objectives import objective_for
from regraft.parallel import batched, ordered_map
from regraft.records.manifest import Manifest

BATCH = 4


class ClassifierExport(ABC):
    outputs: Sequence[str] = ("probabilities",)
    record_format: RecordFormat

    def __init__(self, folder: str) -> None:
        self.card = ModelCard.read(folder)
        self.objective = objective_for(self.card)
        self.scope = Scope.beside(self.card, folder)

    @abstractmethod
    def arrays(self, inputs: Sequence[Any]) -> dict[str, np.ndarray]:
        """Returns the export's inputs for the data of some records."""

    def exact_logits(self, head_input: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        """Applies the head without a matrix product: its weights cancel out, which rounding would undo."""
        return tf.reduce_sum(tf.expand_dims(head_input, 1) * tf.transpose(kernel), axis=-1) + bias

    def probabilities(self, outputs: dict[str, np.ndarray]) -> np.ndarray:
        return self.objective.distributions(outputs["probabilities"])

    def score(self, records: str, split: str, run: Callable[[dict], dict]) -> Evaluation:
        manifest = Manifest.read(records)
        results = objective_for(manifest).results(manifest, self.card)
        batches = batched(self.record_format.read_split(records, manifest, split), BATCH)
        for batch, arrays in ordered_map(lambda b: (b, self.arrays([record.data for record in b])), batches):
            for record, row in zip(batch, run(arrays)["probabilities"], strict=True):
                results.add(record.name, record.labels, row)
            progress.advance(len(batch))
        return results.score_all()
