"""A trained text classifier, as `regraft.load` returns it."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from regraft.classification.model import Classifier
from regraft.errors import BadInputError, RegraftError
from regraft.objectives.formatters import ModelOutput
from regraft.parallel import batched
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.base import Model
from regraft.tasks.inputs import refuse_table
from regraft.tasks.text.checkpoint import TextArchitecture, TextCheckpoint
from regraft.tasks.text.data.records import FORMAT
from regraft.tasks.text.data.rows import tidied
from regraft.tasks.text.embedder import TextEmbedder
from regraft.tasks.text.network import TextNetwork
from regraft.tasks.text.settings import TextSettings
from regraft.tokens.encoders import reading_model_folder
from regraft.training.memory import allocating_weights
from regraft.training.precision import inference_precision

# Enough texts to sort by length, and few enough that their results come soon.
_AT_ONCE = 512


class TextModel(Classifier, Model):
    record_format = FORMAT

    def __init__(self, folder: str, options: TextSettings, precision: str | None = None) -> None:
        """Opens a model folder. `precision` is a Keras dtype policy, by default that of this machine."""
        super().__init__(folder)
        with reading_model_folder():
            checkpoint = TextCheckpoint(folder)
            weights = checkpoint.model_weights()
        length = checkpoint.length(options.max_seq_length or self.card.network["max_seq_length"])
        architecture = TextArchitecture.model_validate(self.card.network | {"max_seq_length": length})
        with allocating_weights():
            self.network = TextNetwork(
                checkpoint.config, weights, architecture, precision or inference_precision()
            )
        self.tokenizer = checkpoint.tokenizer
        self._uncached = TextEmbedder(self.network, self.tokenizer)
        vectors = tf.TensorSpec((None, self.network.width))
        self._logits = tf.function(self.network.classify, [vectors], autograph=False)

    def predict(self, inputs: str | Iterable[str]) -> list[Any]:
        """Predicts the labels of each text. A string is never taken for a path."""
        refuse_table(inputs, 'model.predict(frame["text"])')
        texts = list[str]()
        is_one = isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable)
        for number, given in enumerate([inputs] if is_one else inputs, start=1):
            try:
                texts.append(self.prepare(given))
            except BadInputError as error:
                raise RegraftError(f"Text {number}: {error}.") from None
        return [inferred.prediction for inferred in self.infer(texts, len(texts))]

    def prepare(self, given: object) -> str:
        if not isinstance(given, str):
            raise BadInputError(f"it is of type {type(given).__name__}, and the model takes strings")
        if not (text := tidied(given)):
            raise BadInputError("it is empty")
        return text

    def infer(self, texts: Iterable[str], expected: int) -> Iterator[ModelOutput]:
        for batch in batched(texts, _AT_ONCE):
            features = self._uncached.vectors(batch)
            yield from self._answers(self._head_logits(features), features)

    def warm_up(self) -> None:
        self.predict("Ready?")

    def _embedder(self, count: int, cache: FeatureCache) -> TextEmbedder:
        return TextEmbedder(self.network, self.tokenizer, count, cache)

    def _head_logits(self, vectors: np.ndarray) -> np.ndarray:
        if not np.isfinite(logits := self._logits(vectors).numpy()).all():
            raise RegraftError("The model's output is not finite. Check its weights.")
        return logits
