"""An encoder with pooling and a head, which scores a whole text."""

from typing import Any

import numpy as np
import tensorflow as tf

from regraft.backbones.text.config import EncoderConfig
from regraft.backbones.text.encoder import Dropout, Encoder
from regraft.backbones.text.weights import Weights
from regraft.objectives.classifier import ClassifierObjective
from regraft.tasks.text.checkpoint import TextArchitecture
from regraft.tasks.text.sentence_model import SCOPE

SIGNATURE = {name: tf.TensorSpec((None, None), tf.int32, name) for name in ("input_ids", "attention_mask")}
# Training leaves these alone. Most words are in no batch, and would only lose their place among the others.
_FROZEN = ("embeddings.word_embeddings.", "centres.")
_ACTIVATIONS = {
    "Identity": tf.identity,
    "Tanh": tf.tanh,
    "ReLU": tf.nn.relu,
    "GELU": tf.nn.gelu,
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
        config: EncoderConfig,
        weights: Weights,
        architecture: TextArchitecture,
        precision: str = "float32",
    ) -> None:
        super().__init__(config, weights, precision)
        self.architecture = architecture
        self.width = feature_width(config, weights)

    def trainable_variables(self, top_blocks: int | None) -> list[Any]:
        frozen = {id(variable) for name, variable in self.variables.items() if name.startswith(_FROZEN)}
        return [
            variable for variable in super().trainable_variables(top_blocks) if id(variable) not in frozen
        ]

    def features(self, inputs: dict[str, tf.Tensor], seed: tf.Tensor | None = None) -> tf.Tensor:
        """Takes an array for each key of `SIGNATURE`. A seed turns dropout on."""
        ids = inputs["input_ids"]
        mask = inputs["attention_mask"]
        # Not by multiplying, as LiteRT folds a product with 0 into a constant of no size.
        encoded = {"input_ids": ids, "input_mask": mask, "segment_ids": tf.minimum(mask, 0)}
        hidden, _, shape = self.encode(encoded, Dropout(seed))
        states = tf.reshape(tf.cast(hidden, tf.float32), (*shape, self.config.hidden_size))
        if self.architecture.pooling == "cls":
            pooled = tf.gather(states, 0, axis=1)
        else:
            weights = tf.expand_dims(tf.cast(mask, tf.float32), -1)
            pooled = tf.reduce_sum(states * weights, axis=1) / tf.reduce_sum(weights, axis=1)
        for number, layer in enumerate(self.architecture.sentence_layers):
            if layer == "Normalize":
                pooled = tf.math.l2_normalize(pooled, axis=-1)
            else:
                pooled = _ACTIVATIONS[layer](self.in_float32().dense(f"{SCOPE}{number}", pooled))
        if not self.architecture.normalises:
            return pooled
        pooled -= tf.reduce_mean(pooled, -1, keepdims=True)
        return pooled * tf.math.rsqrt(tf.reduce_mean(tf.square(pooled), -1, keepdims=True) + 1e-12)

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

    def scale_logits(self, factor: Any, shift: Any = 0.0) -> None:
        kernel = self.variables["head.weight"]
        bias = self.variables["head.bias"]
        kernel.assign((kernel.numpy() * factor).astype(np.float32))
        bias.assign((bias.numpy() * factor + shift).astype(np.float32))


def write_saved_model(
    network: TextNetwork,
    objective: ClassifierObjective,
    labels: list[str],
    thresholds: list[float] | None,
    folder: str,
) -> None:

    @tf.function(input_signature=list(SIGNATURE.values()), autograph=False)
    def serve(input_ids: tf.Tensor, attention_mask: tf.Tensor) -> dict[str, tf.Tensor]:
        features = network.features({"input_ids": input_ids, "attention_mask": attention_mask})
        return objective.served(objective.activation(network.classify(features)), labels, thresholds)

    network.save(serve, folder)
