"""Runs sequences through a network in batches of about one length, which leaves little padding."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from regraft.backbones.text.encoder import Encoder
from regraft.parallel import batched
from regraft.tokens.padding import round_up
from regraft.training.devices import has_gpu
from regraft.training.memory import BatchLimit, batch_tokens
from regraft.training.precision import overflowed

# In training, sequences are sorted within this many batches. More would save little, and shuffle less.
SORTED_BATCHES = 50

Output = TypeVar("Output")


def grouped_by_length(positions: Sequence[int], lengths: Sequence[int], size: int) -> list[list[int]]:
    """Cuts some positions into batches, after sorting them by the lengths at those positions."""
    return list(batched(sorted(positions, key=lengths.__getitem__), size))


class BatchRunner:
    """Runs a function of an encoder, in batches that are halved if memory runs out.

    Args:
        network: The encoder.
        function: Takes the network and a batch. Returns tensors that each have a row for each sequence.
        signature: That of a batch.
        length: The most tokens in a sequence.
        noun: What messages call a sequence.
    """

    def __init__(
        self,
        network: Encoder,
        function: Callable[[Any, Any], Sequence],
        signature: dict,
        length: int,
        noun: str,
    ) -> None:
        self._precision = network.precision
        self._limit = BatchLimit(batch_tokens(network.config.widest(length), has_gpu()), noun)
        self._forward = {
            xla: tf.function(lambda x: function(network, x), [signature], autograph=False, jit_compile=xla)
            for xla in (False, True)
        }
        self._float32 = tf.function(lambda x: function(network.in_float32(), x), [signature], autograph=False)

    def forward(self, batch: dict[str, np.ndarray], xla: bool = False) -> list[np.ndarray]:
        """Runs one batch. The rows that overflow the network's precision run again in float32."""
        outputs = [tensor.numpy() for tensor in self._forward[xla](batch)]
        if again := overflowed(outputs[0], self._precision):
            exact = self._float32({name: rows[again] for name, rows in batch.items()})
            for array, tensor in zip(outputs, exact, strict=True):
                array[again] = tensor.numpy()
        return outputs

    def each(
        self, lengths: Sequence[int], run: Callable[[list[int], int], Sequence[Output]], multiple: int = 1
    ) -> list[Output]:
        """Returns an output for each sequence.

        Args:
            lengths: Each sequence's.
            run: Takes a batch's positions, the shortest first, and how many would fit. Returns their outputs.
            multiple: What `run` rounds a batch's length up to.
        """
        pending = sorted(range(len(lengths)), key=lengths.__getitem__)
        outputs: dict[int, Output] = {}
        while pending:
            length = round_up(lengths[pending[-1]], multiple)
            room = self._limit.rows(length)
            chosen = pending[-room:]
            with self._limit.halving(len(chosen), length):
                outputs.update(zip(chosen, run(chosen, room), strict=True))
                del pending[-room:]
        return [outputs[position] for position in range(len(lengths))]
