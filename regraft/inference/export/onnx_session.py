"""Runs an ONNX file in ONNX Runtime. It needs neither TensorFlow nor the onnx package."""

from collections.abc import Callable, Sequence
from typing import Any

import onnxruntime

from regraft.parallel import cores
from regraft.tasks.exportable import Arrays

_ERRORS_ONLY = 3


def _options(threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _ERRORS_ONLY
    return options


def load(
    path: str, outputs: Sequence[str], threads: int = 0, for_server: bool = False
) -> Callable[[Arrays], Arrays]:
    """Opens a file, by default for every core."""
    options = _options(threads or cores())
    if for_server:
        # Idle threads would hold the cores that decode requests, and an arena the largest batch's memory.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.enable_cpu_mem_arena = False
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda inputs: dict(zip(outputs, session.run(list(outputs), inputs), strict=True))


def simplify(path: str, simplified: str) -> None:
    """Writes a copy with its constants folded and its layers fused, in standard operations only."""
    options = _options(cores())
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = simplified
    options.add_session_config_entry("session.disable_prepacking", "1")
    onnxruntime.InferenceSession(
        path, options, providers=["CPUExecutionProvider"], disabled_optimizers=["SimplifiedLayerNormFusion"]
    )


def add_output(path: str, tensor: str) -> None:
    """Makes one of a file's inner tensors an output.

    Protocol buffers merge what is appended to them, and this is {graph: {output: {name: tensor}}}.
    """
    message = tensor.encode()
    for field in (1, 12, 7):
        message = bytes([field << 3 | 2, len(message)]) + message
    with open(path, "ab") as file:
        file.write(message)
