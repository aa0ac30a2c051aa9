"""LiteRT, with built-in operations only."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from regraft import storage
from regraft.inference.export.formats import Calibration
from regraft.parallel import cores
from regraft.tasks.exportable import Arrays, InputSpec

RUNTIME = "ai-edge-litert"
# Its delegates for phones take no 64-bit integers.
DTYPES = {"int64": "int32"}
KEEPS_FEATURES = False
REPLACED = ()


def convert(
    function: Any, inputs: Mapping[str, InputSpec], path: str, calibration: Calibration | None
) -> dict[str, int]:
    # The object that holds the variables is what gives the file a signature, with names for its tensors.
    module = tf.Module()
    module.weights = list(function.variables)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], module)
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if calibration else []
    storage.write_bytes(path, converter.convert())
    return {}


def load(path: str, outputs: Sequence[str]) -> Callable[[Arrays], Arrays]:
    runner = Interpreter(path, num_threads=cores()).get_signature_runner()
    return lambda inputs: runner(**inputs)
