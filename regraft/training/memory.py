"""Sizes batches to a device's memory, and says what to do when it runs out."""

import contextlib
import math
from collections.abc import Iterator

import tensorflow as tf

from regraft import progress
from regraft.errors import RegraftError, plural
from regraft.training.devices import is_from_peer

# The most values in one tensor of an inference batch on a GPU. That is 2 GiB in float32, so that the few
# such tensors that are alive at once fit a T4's 16 GB.
GPU_TENSOR_VALUES = 2**29
_CPU_BATCH_TOKENS = 1024
_MAX_GPU_BATCH_TOKENS = 32_768
# Two errors of other types mean the same: XLA's autotuner wraps the first, and a failed copy to a GPU
# gives the second.
_OUT_OF_MEMORY = ("RESOURCE_EXHAUSTED", "Dst tensor is not initialized")
_MORE_MEMORY = "use a smaller model or input, or a GPU or machine with more memory"


def is_out_of_memory(error: tf.errors.OpError) -> bool:
    named = any(text in error.message for text in _OUT_OF_MEMORY)
    return (named or isinstance(error, tf.errors.ResourceExhaustedError)) and not is_from_peer(error)


@contextlib.contextmanager
def explaining_out_of_memory(message: str) -> Iterator[None]:
    """Turns TensorFlow's error for exhausted memory into a RegraftError."""
    try:
        yield
    except tf.errors.OpError as error:
        if is_out_of_memory(error):
            raise RegraftError(message) from None
        raise


def allocating_weights() -> contextlib.AbstractContextManager[None]:
    """Explains running out of memory before any batch, where a smaller one would not help."""
    return explaining_out_of_memory(
        "The network's weights do not fit in memory.\n"
        "Stop other programs that use the GPU, or use a smaller model, or a GPU or machine with more memory."
    )


def training_advice(per_device: int, accumulation_steps: int) -> str:
    """Returns the error for a training step that ran out of memory, given each device's share of a batch."""
    at_once = per_device // accumulation_steps
    cause = f"Training ran out of memory with {plural(at_once, 'example')} at a time on each device."
    if at_once == 1:
        return (
            f"{cause}\nA higher --accumulation-steps cannot help. "
            f"Train fewer blocks with --trainable-blocks, or {_MORE_MEMORY}."
        )
    half = math.ceil(at_once / 2)
    return (
        f"{cause}\nRun again with --accumulation-steps {math.ceil(per_device / half)}, "
        f"which keeps the batch size and takes at most {half:,} at a time."
    )


def batch_tokens(values_per_token: int, gpu: bool) -> int:
    """Chooses how many tokens a batch for inference holds, given a token's share of the largest tensor."""
    return min(GPU_TENSOR_VALUES // values_per_token, _MAX_GPU_BATCH_TOKENS) if gpu else _CPU_BATCH_TOKENS


class BatchLimit:
    """The size of an inference batch, which halves whenever memory runs out and never grows again."""

    def __init__(self, size: int, noun: str) -> None:
        """`noun` is what a row is. `size` counts rows, or their tokens if rows differ in length."""
        self.size = size
        self._noun = noun

    def rows(self, length: int = 1) -> int:
        return max(1, self.size // length)

    @contextlib.contextmanager
    def halving(self, rows: int, length: int = 1) -> Iterator[None]:
        """Surrounds the run of a batch. If memory runs out, it swallows the error for the caller to retry."""
        try:
            yield
        except tf.errors.OpError as error:
            if not is_out_of_memory(error):
                raise
            if rows == 1:
                raise RegraftError(
                    f"The network ran out of memory on a single {self._noun}.\n"
                    f"Stop other programs that use the GPU, or {_MORE_MEMORY}."
                ) from None
            self.size = min(self.size, rows // 2 * length)
            progress.note(f"Out of memory with {rows:,} {self._noun}s at a time; going on with {rows // 2:,}")
