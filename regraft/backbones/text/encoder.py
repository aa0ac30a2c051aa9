"""A BERT-like encoder, in TensorFlow's own operations.

keras-hub's BERT has a fixed approximate GELU, so it does not give PyTorch's outputs. Nor can its dropout be
seeded by the batch, which is what makes replicas differ and a resumed run repeat.
"""

import copy
import itertools
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from regraft.backbones.text.config import EncoderConfig
from regraft.backbones.text.tokenizer import Template
from regraft.backbones.text.weights import DISTANCE_BIAS, DISTANCE_BUCKETS, Weights

INPUTS = ("input_ids", "input_mask", "segment_ids")
_MASKED = -1e4


class Dropout:
    """Applies stateless dropout in one forward pass, with another mask at each call. No seed turns it off."""

    def __init__(self, seed: tf.Tensor | None) -> None:
        self._seed = seed
        self._calls = itertools.count()

    def __call__(self, x: tf.Tensor, rate: float) -> tf.Tensor:
        if self._seed is None or not rate:
            return x
        return tf.nn.experimental.stateless_dropout(x, rate, tf.stack([self._seed, next(self._calls)]))


def segments_of(ids: tf.Tensor, mask: tf.Tensor, template: Template) -> tf.Tensor:
    """Returns each token's type, which follows from the separators, as no text can spell one."""
    separators = tf.cast(tf.equal(ids, template.closing), tf.float32)
    is_second = tf.cumsum(separators, axis=1) - separators >= len(template.between)
    # Not by multiplying, as LiteRT folds a product with 0 into a constant of no size.
    return tf.minimum(tf.cast(is_second, tf.int32) * mask, template.second_segment)


def _bucket_of(offsets: np.ndarray) -> np.ndarray:
    """Takes keys' positions less the query's. From a distance of 8 on, two buckets span a doubling."""
    distances = abs(offsets)
    half = DISTANCE_BUCKETS // 2
    far = np.minimum(2 + np.log2(np.maximum(distances, 1) ** 2).astype(int), half - 1)
    return (np.where(distances < 8, distances, far) + half * (offsets > 0)).astype(np.int32)


def _transpose(name: str, value: np.ndarray) -> np.ndarray:
    """Converts a dense kernel between PyTorch's layout and TensorFlow's, in which it multiplies faster."""
    return value if name.startswith("embeddings") else value.T


class Encoder:
    """Runs any family's encoder. A task subclasses it, and applies its head with `dense`.

    Args:
        config: The encoder's configuration.
        weights: The encoder's weights and the head's, named as `EncoderCheckpoint.weights` names them.
        precision: A Keras dtype policy.
    """

    def __init__(self, config: EncoderConfig, weights: Weights, precision: str = "float32") -> None:
        self.config = config
        self.precision = precision
        # The optimizer decays what is called "kernel", which by BERT's recipe includes the embeddings.
        self.variables = {
            name: keras.Variable(_transpose(name, value), name="kernel" if value.ndim > 1 else "bias")
            for name, value in weights.items()
        }

    @property
    def _dtype(self) -> str:
        return self.precision.removeprefix("mixed_")

    def in_float32(self) -> Self:
        """Returns an encoder that computes in float32 with these same variables."""
        other = copy.copy(self)
        other.precision = "float32"
        return other

    def weights(self) -> Weights:
        return {name: _transpose(name, variable.numpy()) for name, variable in self.variables.items()}

    def save(self, serve: Any, folder: str) -> None:
        """Writes a SavedModel with a function of these variables as its signature."""
        module = tf.Module()
        module.weights = [variable.value for variable in self.variables.values()]
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, f"{folder}/saved_model", serve, options)

    def trainable_variables(self, top_blocks: int | None) -> list[keras.Variable]:
        """Lists the variables of the head and the top blocks. The embeddings go with the lowest block."""
        count = self.config.num_hidden_layers - top_blocks if top_blocks else 0
        frozen = (
            ("embeddings.", DISTANCE_BIAS, *(f"encoder.layer.{n}." for n in range(count))) if count else ()
        )
        return [variable for name, variable in self.variables.items() if not name.startswith(frozen)]

    def encode(self, inputs: dict[str, tf.Tensor], dropout: Dropout) -> tuple[tf.Tensor, tf.Tensor, tuple]:
        """Runs the encoder on a batch, which has an array of shape (rows, length) for each of `INPUTS`.

        Returns:
            The last hidden states, flattened to (rows * length, hidden_size); the additive mask, which is 0
            for a token and very negative for padding; and (rows, length).
        """
        config = self.config
        ids = inputs["input_ids"]
        rows = tf.shape(ids)[0]
        length = tf.shape(ids)[1]
        x = self._embed("word", ids) + self._embed("position", config.first_position + tf.range(length))
        if config.family.segment_embeddings:
            x += self._embed("token_type", tf.minimum(inputs["segment_ids"], config.type_vocab_size - 1))
        x = self._layer_norm("embeddings.LayerNorm", tf.reshape(x, (-1, config.hidden_size)))
        x = dropout(x, config.hidden_dropout_prob)
        mask = _MASKED * (1 - tf.cast(inputs["input_mask"], tf.float32))
        # Not by indexing, which LiteRT cannot convert when two sizes are open.
        bias = tf.expand_dims(tf.expand_dims(mask, 1), 1)
        if config.family.relative_positions:
            bias += self._distance_bias(length)
        for number in range(config.num_hidden_layers):
            x = self._attention(f"encoder.layer.{number}.attention", x, bias, (rows, length), dropout)
            x = self._feed_forward(f"encoder.layer.{number}", x, dropout)
        return x, mask, (rows, length)

    def dense(self, name: str, x: tf.Tensor) -> tf.Tensor:
        weight, bias = (tf.cast(value, self._dtype) for value in self._layer(name))
        return tf.nn.bias_add(tf.matmul(x, weight), bias)

    def _layer(self, name: str) -> list[tf.Variable]:
        return [self.variables[f"{name}.{part}"].value for part in ("weight", "bias")]

    def _embed(self, table: str, ids: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.variables[f"embeddings.{table}_embeddings.weight"].value, ids)

    def _layer_norm(self, name: str, x: tf.Tensor) -> tf.Tensor:
        x = tf.cast(x, tf.float32)
        x -= tf.reduce_mean(x, -1, keepdims=True)
        scale = tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + self.config.layer_norm_eps)
        weight, bias = self._layer(name)
        return tf.cast(x * scale * weight + bias, self._dtype)

    def _distance_bias(self, length: tf.Tensor) -> tf.Tensor:
        """Returns what is added to the attention's scores, of shape (heads, length, length)."""
        reach = self.config.max_tokens
        positions = tf.range(length)
        offsets = tf.expand_dims(positions, 0) - tf.expand_dims(positions, 1)
        buckets = tf.gather(_bucket_of(np.arange(-reach, reach)), offsets + reach)
        return tf.gather(self.variables[DISTANCE_BIAS].value, buckets, axis=1)

    def _attention(
        self, name: str, x: tf.Tensor, bias: tf.Tensor, shape: tuple, dropout: Dropout
    ) -> tf.Tensor:
        config = self.config
        head_size = config.hidden_size // config.num_attention_heads
        by_head = (*shape, config.num_attention_heads, head_size)
        query, key, value = (
            tf.transpose(tf.reshape(self.dense(f"{name}.self.{part}", x), by_head), (0, 2, 1, 3))
            for part in ("query", "key", "value")
        )
        scores = tf.cast(tf.matmul(query * head_size**-0.5, key, transpose_b=True), tf.float32)
        probs = tf.cast(tf.nn.softmax(scores + bias), self._dtype)
        y = tf.matmul(dropout(probs, config.attention_probs_dropout_prob), value)
        y = tf.reshape(tf.transpose(y, (0, 2, 1, 3)), (-1, config.hidden_size))
        y = self.dense(f"{name}.output.dense", y)
        if config.family.attention_output_dropout:
            y = dropout(y, config.hidden_dropout_prob)
        return self._layer_norm(f"{name}.output.LayerNorm", x + y)

    def _feed_forward(self, name: str, x: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        y = self.dense(f"{name}.intermediate.dense", x)
        activation = self.config.hidden_act
        y = tf.nn.relu(y) if activation == "relu" else tf.nn.gelu(y, approximate=activation != "gelu")
        y = dropout(self.dense(f"{name}.output.dense", y), self.config.hidden_dropout_prob)
        return self._layer_norm(f"{name}.output.LayerNorm", x + y)
