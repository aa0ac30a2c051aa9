"""A trained text classifier, as `regraft.load` returns it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import special

from regraft.classification.heads.head import Head, ngram_rows
from regraft.classification.model import Classifier, likeliest
from regraft.errors import RegraftError
from regraft.evaluation.explanation import Explanation, Word
from regraft.evaluation.gallery import Gallery, GalleryItem
from regraft.evaluation.scope import Scope
from regraft.model_card import ModelCard
from regraft.objectives.calibration import Calibration
from regraft.objectives.formatters import ModelOutput
from regraft.parallel import batched_by_size
from regraft.records.manifest import Manifest
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.base import Model
from regraft.tasks.inputs import refuse_mapping
from regraft.tasks.plain_texts import prepared
from regraft.tasks.text import occlusion, value
from regraft.tasks.text.checkpoint import TextArchitecture, TextCheckpoint, weights_of
from regraft.tasks.text.data.records import FORMAT
from regraft.tasks.text.embedder import SORTED_CHARACTERS, TextEmbedder
from regraft.tasks.text.network import TextNetwork, write_saved_model
from regraft.tasks.text.runtime import TextPredictor
from regraft.tasks.text.settings import TextSettings
from regraft.tasks.text.value import Text
from regraft.tokens.encoders import reading_model_folder
from regraft.tokens.truncation import Tokens
from regraft.training.memory import allocating_weights
from regraft.training.precision import inference_precision

# Enough texts to sort by length, and few enough that their results come soon.
_AT_ONCE = 512
# For one text's explanation, or for all of a report's. That is a few seconds on two cores.
_OPERATIONS = 600_000_000_000
_OPERATIONS_PER_CHARACTER = 100_000  # what tokenizing takes as long as
_FEWEST_PIECES = 16
_MOST_IN_REPORT = 200
_SHOWN = 400


class TextModel(Classifier, TextPredictor, Model):
    record_format = FORMAT

    def __init__(self, folder: str, options: TextSettings, precision: str | None = None) -> None:
        """Opens a model folder. `precision` is a Keras dtype policy, by default that of this machine."""
        super().__init__(folder)
        with reading_model_folder():
            checkpoint = TextCheckpoint(folder)
            weights = checkpoint.model_weights()
        trained = TextArchitecture.model_validate(self.card.network)
        architecture = checkpoint.resized(trained, options.max_seq_length, options.max_tokens)
        with allocating_weights():
            self.network = TextNetwork(
                checkpoint, weights, architecture, precision or inference_precision(options.precision)
            )
        self.checkpoint = checkpoint
        columns = self.card.made_from.reading.settings.get("text_column", "")
        names = [columns] if columns in self.card.made_from.reading.columns else columns.split(",")
        self._reads(names, architecture.text_pair, architecture.takes_pairs)
        self._uncached = TextEmbedder(self.network)
        vectors = tf.TensorSpec((None, self.network.width))
        self._logits = tf.function(self.network.classify, [vectors], autograph=False)

    def listed(self, inputs: Any) -> list[Any]:
        """An example is a string, which is never taken for a path.

        For a model of several columns, it is a tuple or a dictionary of their texts.
        """
        refuse_mapping(inputs)
        is_pair = self.network.architecture.text_pair and isinstance(inputs, tuple) and _are_texts(inputs)
        is_one = is_pair or isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable)
        return [inputs] if is_one else list(inputs)

    def predict_list(self, inputs: list[Any]) -> list[Any]:
        texts = prepared(inputs, self.prepare)
        return [inferred.prediction for inferred in self.infer(texts, len(texts))]

    def explain(self, given: Any, prediction: Any) -> Explanation:
        label, probability = likeliest(prediction)
        text = self.prepare(given)
        words = self._weighed(text, label, max(_OPERATIONS // self._operations(text), _FEWEST_PIECES))
        return Explanation(label=label, probability=probability, text=str(text), words=words)

    def _operations(self, text: Text) -> int:
        """Returns about how many one pass over a text takes."""
        architecture = self.network.architecture
        tokens = sum(map(len, self.network.tokens_of([text])[0].parts)) + 2
        encoder = self.checkpoint.config.operations(min(tokens, architecture.max_seq_length))
        return int(tokens * encoder * architecture.encoder + value.size_of(text) * _OPERATIONS_PER_CHARACTER)

    def _weighed(self, text: Text, label: str, most: int) -> list[Word]:
        def log_odds(texts: Sequence[Text]) -> np.ndarray:
            batches = batched_by_size(texts, value.size_of, SORTED_CHARACTERS, _AT_ONCE)
            examples = map(self.network.tokens_of, batches)
            logits = np.concatenate([self._head_logits(self._uncached.of_tokens(x), x) for x in examples])
            chances = self.objective.probabilities(logits)[:, self.labels.index(label)]
            return special.logit(chances.clip(1e-15, 1 - 1e-15))

        return occlusion.weighed_words(text, log_odds, most)

    def write_gallery(
        self, records: str, split: str, shown: list[tuple[int, GalleryItem]], folder: str
    ) -> None:
        """Adds their words to as many of the most confident mistakes as a few seconds allow."""
        items = [item for _, item in shown]
        wrong = [(n, position) for n, (position, item) in enumerate(shown) if item.is_wrong(self.labels)]
        positions = (position for _, position in wrong)
        record_at = dict(FORMAT.read_at(records, Manifest.read(records), split, positions))
        left = _OPERATIONS
        for index, position in wrong:
            text = record_at[position].data
            each = self._operations(text)
            pieces = min(occlusion.count_words(text), max(_OPERATIONS // 10 // each, _FEWEST_PIECES // 2))
            if left > 0:
                left -= each * (pieces + 1) + _OPERATIONS // _MOST_IN_REPORT
                words = self._weighed(text, items[index].predicted, pieces)
                explanation = Explanation(label="", probability=0, text=str(text), words=words)
                items[index] = items[index].model_copy(update={"words": list(explanation.pieces(_SHOWN))})
        Gallery(examples=items).write(folder)

    def infer(self, texts: Iterable[Text], expected: int) -> Iterator[ModelOutput]:
        for batch in batched_by_size(texts, value.size_of, SORTED_CHARACTERS, _AT_ONCE):
            examples = self.network.tokens_of(batch)
            features = self._uncached.of_tokens(examples)
            for tokens, output in zip(
                examples, self._answers(self._head_logits(features, examples), features), strict=True
            ):
                yield output._replace(prediction=replace(output.prediction, truncated=tokens.truncated))

    def write_network(
        self, calibration: Calibration, card: ModelCard, scope: Scope | None, folder: str
    ) -> None:
        weights = self.checkpoint.model_weights()
        architecture = TextArchitecture.model_validate(card.network)
        head = Head(weights["head.weight"].T, weights["head.bias"], ngrams=self.network.ngrams)
        weights |= weights_of(head.scaled(calibration.factor, calibration.shift))
        self.checkpoint.write_model(weights, architecture, card.labels, self.objective.problem_type, folder)
        copy = TextNetwork(self.checkpoint, weights, architecture)
        write_saved_model(copy, self.objective, card.labels, card.thresholds, scope, folder)

    def _embedder(self, count: int, cache: FeatureCache) -> TextEmbedder:
        return TextEmbedder(self.network, count, cache)

    def _logits_of(self, vector: np.ndarray, data: Text) -> np.ndarray:
        return self._head_logits(vector[None], self.network.tokens_of([data]) if self.network.ngrams else [])

    def _head_logits(self, vectors: np.ndarray, examples: Sequence[Tokens]) -> np.ndarray:
        logits = self._logits(vectors).numpy()
        if ngrams := self.network.ngrams:
            logits += ngrams.logits(ngram_rows(self.network.ngram_buckets(examples)))
        if not np.isfinite(logits).all():
            raise RegraftError("The model's output is not finite. Check its weights.")
        return logits


def _are_texts(parts: Sequence[object]) -> bool:
    return bool(parts) and all(isinstance(part, str) for part in parts)
