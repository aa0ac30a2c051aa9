"""The precision of inference, and what happens when float16 overflows."""

import numpy as np

from regraft.training.devices import has_gpu

FLOAT16 = "mixed_float16"


def inference_precision(wanted: str = "mixed") -> str:
    """Returns the Keras dtype policy for inference on this machine, given --precision.

    Every GPU takes float16, even one that trains in bfloat16: with three more bits, it is much closer to the
    float32 that a CPU serves. What overflows its range is computed again in float32.
    """
    return FLOAT16 if wanted == "mixed" and has_gpu() else "float32"


def overflowed(outputs: np.ndarray, precision: str) -> list[int]:
    """Lists the rows of a network's output that must be computed again in float32."""
    if precision != FLOAT16:
        return []
    return np.flatnonzero(~np.isfinite(outputs).reshape(len(outputs), -1).all(axis=1)).tolist()
