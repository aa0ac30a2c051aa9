"""BERT with a span head, in TensorFlow's own operations.

keras-hub's BERT has a fixed approximate GELU, so it does not give PyTorch's outputs. Nor can its dropout be
seeded by the batch, which is what makes replicas differ and a resumed run repeat.
"""

import itertools
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from regraft.backbones.text.config import EncoderConfig
from regraft.backbones.text.weights import HEAD, Weights

INPUTS = ("input_ids", "input_mask", "segment_ids")
_MASKED = -1e4

Dropout = Callable[[tf.Tensor, float], tf.Tensor]


def new_head(sizes: EncoderConfig, seed: int) -> Weights:
    weight = np.random.default_rng(seed).normal(0, 0.02, (2, sizes.hidden_size))
    return {f"{HEAD}.weight": weight.astype(np.float32), f"{HEAD}.bias": np.zeros(2, np.float32)}


def _turned(name: str, value: np.ndarray) -> np.ndarray:
    """Between PyTorch's layout of a dense layer and TensorFlow's, in which it multiplies faster."""
    return value if name.startswith("embeddings") else value.T


class SpanNetwork:
    def __init__(self, sizes: EncoderConfig, weights: Weights, precision: str = "float32") -> None:
        self._sizes, self._dtype = sizes, precision.removeprefix("mixed_")
        # The optimizer decays what is called "kernel", which by BERT's recipe includes the embeddings.
        self.variables = {
            name: keras.Variable(_turned(name, value), name="kernel" if value.ndim > 1 else "bias")
            for name, value in weights.items()
        }

    def weights(self) -> Weights:
        return {name: _turned(name, variable.numpy()) for name, variable in self.variables.items()}

    def __call__(self, inputs: dict[str, tf.Tensor], seed: tf.Tensor | None = None) -> tf.Tensor:
        """Logits of shape (2, windows, tokens): for the start, and for the end. A seed turns dropout on."""
        sizes, draws = self._sizes, itertools.count()

        def dropout(values: tf.Tensor, rate: float) -> tf.Tensor:
            if seed is None or not rate:
                return values
            return tf.nn.experimental.stateless_dropout(values, rate, tf.stack([seed, next(draws)]))

        ids = inputs["input_ids"]
        rows, length = tf.shape(ids)[0], tf.shape(ids)[1]
        hidden = self._looked_up("word", ids) + self._looked_up("position", tf.range(length))
        if sizes.model_type == "bert":
            hidden += self._looked_up(
                "token_type", tf.minimum(inputs["segment_ids"], sizes.type_vocab_size - 1)
            )
        hidden = self._normed("embeddings.LayerNorm", tf.reshape(hidden, (-1, sizes.hidden_size)))
        hidden = dropout(hidden, sizes.hidden_dropout_prob)
        padding = _MASKED * (1 - tf.cast(inputs["input_mask"], tf.float32))
        for number in range(sizes.num_hidden_layers):
            hidden = self._block(f"encoder.layer.{number}", hidden, padding, dropout)
        logits = tf.cast(self._dense(HEAD, dropout(hidden, sizes.qa_dropout)), tf.float32)
        # Masked, so that a window's loss does not depend on the others in its batch.
        return tf.reshape(tf.transpose(logits), (2, rows, length)) + padding

    def _looked_up(self, table: str, places: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.variables[f"embeddings.{table}_embeddings.weight"].value, places)

    def _dense(self, name: str, values: tf.Tensor) -> tf.Tensor:
        weight, bias = (
            tf.cast(self.variables[f"{name}.{part}"].value, self._dtype) for part in ("weight", "bias")
        )
        return tf.nn.bias_add(tf.matmul(values, weight), bias)

    def _normed(self, name: str, values: tf.Tensor) -> tf.Tensor:
        values = tf.cast(values, tf.float32)
        centred = values - tf.reduce_mean(values, -1, keepdims=True)
        scale = tf.math.rsqrt(
            tf.reduce_mean(tf.square(centred), -1, keepdims=True) + self._sizes.layer_norm_eps
        )
        weight, bias = (self.variables[f"{name}.{part}"].value for part in ("weight", "bias"))
        return tf.cast(centred * scale * weight + bias, self._dtype)

    def _block(self, name: str, hidden: tf.Tensor, padding: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        sizes = self._sizes
        depth = sizes.hidden_size // sizes.num_attention_heads
        by_head = (tf.shape(padding)[0], tf.shape(padding)[1], sizes.num_attention_heads, depth)
        query, key, value = (
            tf.transpose(
                tf.reshape(self._dense(f"{name}.attention.self.{part}", hidden), by_head), (0, 2, 1, 3)
            )
            for part in ("query", "key", "value")
        )
        scores = tf.cast(tf.matmul(query * depth**-0.5, key, transpose_b=True), tf.float32)
        shares = tf.cast(tf.nn.softmax(scores + padding[:, None, None]), self._dtype)
        mixed = tf.matmul(dropout(shares, sizes.attention_probs_dropout_prob), value)
        mixed = tf.reshape(tf.transpose(mixed, (0, 2, 1, 3)), (-1, sizes.hidden_size))
        attended = self._dense(f"{name}.attention.output.dense", mixed)
        attended = dropout(attended, sizes.hidden_dropout_prob * (sizes.model_type == "bert"))
        hidden = self._normed(f"{name}.attention.output.LayerNorm", hidden + attended)
        inner = self._dense(f"{name}.intermediate.dense", hidden)
        inner = (
            tf.nn.relu(inner) if sizes.hidden_act == "relu" else tf.nn.gelu(inner, sizes.hidden_act != "gelu")
        )
        outer = dropout(self._dense(f"{name}.output.dense", inner), sizes.hidden_dropout_prob)
        return self._normed(f"{name}.output.LayerNorm", hidden + outer)
