"""An encoder with a span head, which scores each token as an answer's start and as its end."""

import numpy as np
import tensorflow as tf

from regraft.backbones.text.encoder import INPUTS, Dropout, Encoder
from regraft.backbones.text.weights import Weights
from regraft.tasks.qa.backbone import HEAD_KERNEL, SPAN_HEAD

SIGNATURE = {name: tf.TensorSpec((None, None), tf.int32, name) for name in INPUTS}


def new_head(hidden_size: int, seed: int) -> Weights:
    kernel = np.random.default_rng(seed).normal(0, 0.02, (2, hidden_size))
    return {HEAD_KERNEL: kernel.astype(np.float32), f"{SPAN_HEAD.name}.bias": np.zeros(2, np.float32)}


class SpanNetwork(Encoder):
    def __call__(self, inputs: dict[str, tf.Tensor], seed: tf.Tensor | None = None) -> tf.Tensor:
        """Returns the start and end logits, of shape (2, windows, tokens). A seed turns dropout on."""
        return self.with_features(inputs, seed)[0]

    def with_features(
        self, inputs: dict[str, tf.Tensor], seed: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the logits, and each window's mean hidden state."""
        dropout = Dropout(seed)
        hidden, mask, shape = self.encode(inputs, dropout)
        logits = tf.cast(self.dense(SPAN_HEAD.name, dropout(hidden, self.config.head_dropout)), tf.float32)
        weights = tf.expand_dims(tf.cast(inputs["input_mask"], tf.float32), -1)
        states = tf.reshape(tf.cast(hidden, tf.float32), (*shape, self.config.hidden_size))
        features = tf.reduce_sum(states * weights, axis=1) / tf.reduce_sum(weights, axis=1)
        # Masked, so that a window's loss does not depend on the others in its batch.
        return tf.reshape(tf.transpose(logits), (2, *shape)) + mask, features


def write_saved_model(network: SpanNetwork, folder: str) -> None:
    @tf.function(input_signature=list(SIGNATURE.values()), autograph=False)
    def serve(input_ids: tf.Tensor, input_mask: tf.Tensor, segment_ids: tf.Tensor) -> dict[str, tf.Tensor]:
        logits = network(dict(zip(INPUTS, (input_ids, input_mask, segment_ids), strict=True)))
        return {"start_logits": logits[0], "end_logits": logits[1]}

    network.save(serve, folder)
