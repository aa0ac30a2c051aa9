"""An encoder with a head that scores each tag for each token."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from regraft.backbones.text.encoder import Dropout, Encoder
from regraft.tasks.entities.backbone import HEAD
from regraft.tasks.entities.tagger import INPUTS, Run, Tagger
from regraft.tokens.batching import BatchRunner
from regraft.tokens.windows import Window

SIGNATURE = {name: tf.TensorSpec((None, None), tf.int32, name) for name in INPUTS}


class TagNetwork(Encoder):
    def __call__(self, inputs: dict[str, tf.Tensor], seed: tf.Tensor | None = None) -> list[tf.Tensor]:
        """Returns logits as (windows, tokens, tags), and each window's mean state. A seed adds dropout."""
        ids, mask = (inputs[name] for name in INPUTS)
        dropout = Dropout(seed)
        encoded = {"input_ids": ids, "input_mask": mask, "segment_ids": tf.zeros_like(ids)}
        hidden, _, shape = self.encode(encoded, dropout)
        hidden = tf.cast(hidden, tf.float32)
        logits = self.in_float32().dense(HEAD, dropout(hidden, self.config.hidden_dropout_prob))
        weights = tf.expand_dims(tf.cast(mask, tf.float32), -1)
        states = tf.reshape(hidden, (*shape, self.config.hidden_size))
        features = tf.reduce_sum(states * weights, axis=1) / tf.reduce_sum(weights, axis=1)
        return [tf.reshape(logits, (*shape, logits.shape[-1])), features]


def runner(network: TagNetwork, tagger: Tagger) -> Run:
    """Returns what runs windows through the network. It raises FloatingPointError if it overflows."""
    batches = BatchRunner(network, TagNetwork.__call__, SIGNATURE, tagger.tagging.max_seq_length, "window")

    def run(windows: Sequence[Window]) -> list[tuple[np.ndarray, np.ndarray]]:
        def run_batch(chosen: list[int], room: int) -> list[tuple[np.ndarray, np.ndarray]]:
            logits, features = batches.forward(tagger.padded([windows[n] for n in chosen]))
            if not np.isfinite(logits).all():
                raise FloatingPointError
            return list(zip(logits, features, strict=True))

        return batches.each([len(window.ids) for window in windows], run_batch)

    return run


def write_saved_model(network: TagNetwork, folder: str) -> None:
    @tf.function(input_signature=list(SIGNATURE.values()), autograph=False)
    def serve(input_ids: tf.Tensor, attention_mask: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"logits": network({"input_ids": input_ids, "attention_mask": attention_mask})[0]}

    network.save(serve, folder)
