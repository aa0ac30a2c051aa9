"""An encoder with pooling and a head, which scores a whole text."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from regraft.backbones.text.config import EncoderConfig
from regraft.backbones.text.encoder import Dropout, Encoder, segments_of
from regraft.backbones.text.weights import Weights
from regraft.classification.heads.head import SKETCH_WIDTH
from regraft.evaluation.scope import Scope
from regraft.objectives.classifier import ClassifierObjective
from regraft.tasks.text import ngrams, windows
from regraft.tasks.text.checkpoint import NGRAMS, TextArchitecture, TextCheckpoint, ngrams_in
from regraft.tasks.text.sentence_model import SCOPE
from regraft.tasks.text.value import JOINER, Text, parts_of
from regraft.tokens import truncation
from regraft.tokens.padding import pad
from regraft.tokens.truncation import Tokens

SIGNATURE = {name: tf.TensorSpec((None, None), tf.int32, name) for name in ("input_ids", "attention_mask")}
# Training leaves these alone. Most words are in no batch, and would only lose their place among the others.
_FROZEN = ("embeddings.word_embeddings.", "centres.")
_ACTIVATIONS = {
    "Identity": tf.identity,
    "Tanh": tf.tanh,
    "ReLU": tf.nn.relu,
    "GELU": lambda x: tf.nn.gelu(x),  # looked up late, as an export replaces it
    "Sigmoid": tf.sigmoid,
}


def feature_width(config: EncoderConfig, weights: Weights) -> int:
    """Returns the length of a text's features: that of the last layer after the pooling, if there is one."""
    layers = sorted(name for name in weights if name.startswith(SCOPE))
    return len(weights[layers[-1]]) if layers else config.hidden_size


class TextNetwork(Encoder):
    """The head is optional, and computes in float32 whatever the precision."""

    def __init__(
        self,
        checkpoint: TextCheckpoint,
        weights: Weights,
        architecture: TextArchitecture,
        precision: str = "float32",
    ) -> None:
        trained = {name: value for name, value in weights.items() if not name.startswith(NGRAMS)}
        super().__init__(checkpoint.config, trained, precision)
        self.ngrams = ngrams_in(weights) if architecture.ngrams else None
        self.architecture = architecture
        self.tokenizer = checkpoint.tokenizer
        self.width = feature_width(checkpoint.config, weights) if architecture.encoder else SKETCH_WIDTH
        self._prompt_tokens = len(self.tokenizer.encode([architecture.prompt.rstrip()])[0].ids)

    def tokens_of(self, texts: Sequence[Text]) -> list[Tokens]:
        """Tokenizes examples. A model of single texts reads a pair as one document."""
        architecture = self.architecture
        if not architecture.takes_pairs:
            texts = [JOINER.join(parts_of(text)) for text in texts]
        return truncation.encode(
            list(map(parts_of, texts)), self.tokenizer, architecture.reach, architecture.prompt
        )

    def padded(self, examples: Sequence[Tokens], multiple: int = 1) -> dict[str, np.ndarray]:
        """Returns the arrays of `SIGNATURE`. Rounding up to a multiple adds no window."""
        template = self.tokenizer.template
        sequences = [tokens.wrapped(template) for tokens in examples]
        limit = max(self.architecture.max_seq_length, *map(len, sequences))
        return dict(zip(SIGNATURE, pad(sequences, template.pad, multiple, limit), strict=True))

    def trainable_variables(self, top_blocks: int | None) -> list[Any]:
        frozen = {id(variable) for name, variable in self.variables.items() if name.startswith(_FROZEN)}
        return [
            variable for variable in super().trainable_variables(top_blocks) if id(variable) not in frozen
        ]

    def features(self, inputs: dict[str, tf.Tensor], seed: tf.Tensor | None = None) -> tf.Tensor:
        """Takes an array for each key of `SIGNATURE`. A seed turns dropout on."""
        ids = inputs["input_ids"]
        mask = inputs["attention_mask"]
        architecture = self.architecture
        if architecture.max_tokens:
            sizes = architecture.max_seq_length, self._prompt_tokens
            ids, mask, shares = windows.cut(
                ids, mask, self.tokenizer.template, *sizes, architecture.takes_pairs
            )
            each = self._pooled(ids, mask, seed)
            each = tf.reshape(each, (tf.shape(shares)[0], tf.shape(shares)[1], self.config.hidden_size))
            pooled = tf.reduce_sum(each * shares, axis=1)
        else:
            pooled = self._pooled(ids, mask, seed)
        for number, layer in enumerate(self.architecture.sentence_layers):
            if layer == "Normalize":
                pooled = tf.math.l2_normalize(pooled, axis=-1)
            else:
                pooled = _ACTIVATIONS[layer](self.in_float32().dense(f"{SCOPE}{number}", pooled))
        if not self.architecture.normalises:
            return pooled
        pooled -= tf.reduce_mean(pooled, -1, keepdims=True)
        return pooled * tf.math.rsqrt(tf.reduce_mean(tf.square(pooled), -1, keepdims=True) + 1e-12)

    def _pooled(self, ids: tf.Tensor, mask: tf.Tensor, seed: tf.Tensor | None) -> tf.Tensor:
        segments = segments_of(ids, mask, self.tokenizer.template)
        hidden, _, shape = self.encode(
            {"input_ids": ids, "input_mask": mask, "segment_ids": segments}, Dropout(seed)
        )
        states = tf.reshape(tf.cast(hidden, tf.float32), (*shape, self.config.hidden_size))
        if self.architecture.pooling == "cls":
            return tf.gather(states, 0, axis=1)
        weights = tf.expand_dims(tf.cast(mask, tf.float32), -1)
        return tf.reduce_sum(states * weights, axis=1) / tf.reduce_sum(weights, axis=1)

    def head_input(self, features: tf.Tensor) -> tf.Tensor:
        if (hidden := self.architecture.hidden) == "kernel":
            mean, scale, directions = (
                self.variables[f"centres.{x}"].value for x in ("mean", "scale", "weight")
            )
            return tf.exp(tf.matmul(tf.math.l2_normalize((features - mean) / scale, axis=-1), directions) - 1)
        if hidden == "none":
            return features
        return {"tanh": tf.tanh, "relu": tf.nn.relu}[hidden](self.in_float32().dense("hidden", features))

    def classify(self, features: tf.Tensor) -> tf.Tensor:
        return self.in_float32().dense("head", self.head_input(features))

    def ngram_buckets(self, examples: Sequence[Tokens]) -> list[np.ndarray]:
        return [ngrams.buckets_in(tokens.wrapped(self.tokenizer.template)) for tokens in examples]

    def outputs(
        self,
        inputs: dict[str, tf.Tensor],
        objective: ClassifierObjective,
        scope: Scope | None,
        head: Callable[[tf.Tensor], tf.Tensor] | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Computes the probabilities and the features. `head` takes the latter, in place of `classify`."""
        tokens = inputs["input_ids"], inputs["attention_mask"]
        if self.architecture.encoder:
            features = self.features(inputs)
            logits = (head or self.classify)(features)
        else:
            features = ngrams.sketch_in_graph(*tokens)
            logits = self.variables["head.bias"].value
        if self.ngrams:
            logits = logits + ngrams.logits_in_graph(*tokens, self.ngrams)
        return objective.probabilities_in_graph(logits, features, scope), features

    def scale_logits(self, factor: float) -> None:
        for name in ("head.weight", "head.bias"):
            self.variables[name].assign(self.variables[name].numpy() * factor)


def write_saved_model(
    network: TextNetwork,
    objective: ClassifierObjective,
    labels: list[str],
    thresholds: list[float] | None,
    scope: Scope | None,
    folder: str,
) -> None:
    @tf.function(input_signature=list(SIGNATURE.values()), autograph=False)
    def serve(input_ids: tf.Tensor, attention_mask: tf.Tensor) -> dict[str, tf.Tensor]:
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask}
        return objective.served(network.outputs(inputs, objective, scope)[0], labels, thresholds)

    network.save(serve, folder)
