from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from regraft.model_card import Provenance, Score
from regraft.parallel import batched
from regraft.records.manifest import Manifest
from regraft.training.optimizer import adamw
from regraft.training.protocol import Batch, Devices, Job, Recipe, Start

from .data.examples import read_split
from .model import score
from .objective import LABELS, OBJECTIVES
from .settings import SignSettings


class SignJob(Job):
    """Logistic regression with one weight. It starts with the wrong sign, so it must be trained."""

    def __init__(
        self, records: str, start: Start, options: SignSettings, devices: Devices, work: str
    ) -> None:
        self._train = read_split(records, "train")
        self._validation = read_split(records, "validation")
        self._border = options.border
        self._measure = OBJECTIVES[0].measure(options.measure)
        self.measure = self._measure.name
        self.examples = len(self._train[0])
        self.recipe = Recipe.from_options(
            options, epochs=2, batch_size=8, learning_rate=0.5, weight_decay=0, patience=2
        )
        self.made_from = Provenance(
            data_fingerprint=Manifest.read(records).fingerprint,
            checkpoint="",
            checkpoint_fingerprint="",
            seed=options.seed,
            settings={"fine_tune": self.recipe.model_dump() | {"border": options.border}},
        ).with_versions()
        self._slope = keras.Variable(-1.0)
        self.trainable = self.state = [self._slope]

    def optimizer(self, steps: int) -> keras.Optimizer:
        return adamw(self.recipe, steps, self.trainable)

    def batches(self, epoch: int, skip: int) -> Iterator[Batch]:
        numbers, labels = self._train
        for rows in list(batched(range(self.examples), self.recipe.batch_size))[skip:]:
            yield {"numbers": numbers[rows], "labels": labels[rows]}

    def losses(self, batch: Batch) -> tf.Tensor:
        logits = self._slope * (batch["numbers"] - self._border)
        return tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(batch["labels"], tf.float32), logits)

    def validate(self) -> Score:
        numbers, labels = self._validation
        loss = np.mean(self.losses({"numbers": numbers, "labels": labels}))
        rows = score(tf.sigmoid(self._slope * (numbers - self._border)).numpy(), labels).rows
        assert rows
        return Score(value=self._measure(rows), loss=float(loss))

    def export(self, folder: str) -> tuple[list[str], dict[str, Any]]:
        return LABELS, {"slope": float(self._slope.numpy()), "border": self._border}
