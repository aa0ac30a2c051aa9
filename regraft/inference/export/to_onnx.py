"""ONNX, through tf2onnx."""

import math
import os
import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from onnx import numpy_helper
from tensorflow.python.framework import convert_to_constants

from regraft.inference.export import int8_choice, onnx_session
from regraft.inference.export.formats import Calibration
from regraft.inference.export.onnx_session import load
from regraft.tasks.exportable import FEATURES, InputSpec

__all__ = ["DTYPES", "KEEPS_FEATURES", "REPLACED", "RUNTIME", "convert", "load"]

RUNTIME = "onnxruntime"
DTYPES: dict[str, str] = {}
KEEPS_FEATURES = True
_OPSET = 17
_LARGE_BYTES = 1 << 14
_tensorflow_gelu = tf.nn.gelu


def _gelu(x: tf.Tensor, approximate: bool = False, name: str | None = None) -> tf.Tensor:
    """TensorFlow's exact one needs Erfc, which ONNX lacks. This form ONNX Runtime fuses."""
    return _tensorflow_gelu(x, True) if approximate else x * (tf.math.erf(x / math.sqrt(2)) + 1.0) * 0.5


REPLACED = [(tf.nn, "gelu", _gelu)]


def convert(
    function: Any, inputs: Mapping[str, InputSpec], path: str, calibration: Calibration | None
) -> dict[str, int]:
    with tempfile.TemporaryDirectory(dir=os.path.dirname(path)) as scratch:
        _write_unsimplified(function, inputs, unsimplified := f"{scratch}/unsimplified.onnx")
        onnx_session.simplify(unsimplified, path)
        model = onnx.load(path)
        # It names every domain that ONNX Runtime knows, for which other runtimes would refuse the file.
        del model.opset_import[:]
        model.opset_import.add(version=_OPSET)
        layers: dict[str, int] = {}
        if calibration:
            model, layers = int8_choice.quantized(model, calibration, f"{scratch}/trial.onnx")
    # Programs unpack the outputs, so the features stay an inner tensor.
    for output in [output for output in model.graph.output if output.name == FEATURES]:
        model.graph.output.remove(output)
    onnx.save(model, path)
    return layers


def _write_unsimplified(function: Any, inputs: Mapping[str, InputSpec], path: str) -> None:
    graph, constants = _without_constants(function)
    named = {tensor.name: name for tensor, name in zip(function.inputs, inputs, strict=False)}
    outputs = {
        tensor.name: name
        for name, tensor in zip(sorted(function.structured_outputs), function.outputs, strict=True)
    }
    model, _ = tf2onnx.convert.from_graph_def(
        graph,
        input_names=[*named, *constants],
        output_names=sorted(outputs, key=lambda name: list(function.structured_outputs).index(outputs[name])),
        tensors_to_rename=named | outputs,
        opset=_OPSET,
        custom_op_handlers={"Square": (_as_power, []), "Rsqrt": (_as_division, [])},
    )
    for value in list(model.graph.input):
        if value.name in constants:
            model.graph.initializer.append(numpy_helper.from_array(constants.pop(value.name), value.name))
            model.graph.input.remove(value)
            continue
        for dimension, size in zip(value.type.tensor_type.shape.dim, inputs[value.name].shape, strict=True):
            if isinstance(size, str):
                dimension.dim_param = size
    onnx.save(model, path)


def _without_constants(function: Any) -> tuple[Any, dict[str, np.ndarray]]:
    """Returns a function's graph with inputs in place of its weights and other numbers, and their values.

    tf2onnx would copy the weights some forty times, and regroup the arithmetic so that nothing is fused.
    """
    # The public function for this builds a second graph with the weights in it.
    variables = convert_to_constants._FunctionConverterDataInEager(function, True, False)
    frozen, _ = convert_to_constants._replace_variables_by_constants(variables)
    del variables
    graph = tf.compat.v1.GraphDef(versions=frozen.versions, library=frozen.library)
    constants = {}
    for node in frozen.node:
        value = node.attr["value"].tensor if node.op == "Const" else None
        if value and (value.dtype == tf.float32.as_datatype_enum or value.ByteSize() > _LARGE_BYTES):
            constants[f"{node.name}:0"] = tf.make_ndarray(value)
            placeholder = graph.node.add(name=node.name, op="Placeholder")
            placeholder.attr["dtype"].type = value.dtype
            placeholder.attr["shape"].shape.CopyFrom(value.tensor_shape)
        else:
            graph.node.append(node)
    return graph, constants


def _constant(graph: Any, node: Any, number: int) -> str:
    dtype = tf2onnx.utils.map_onnx_to_numpy_type(graph.get_dtype(node.input[0]))
    return graph.make_const(tf2onnx.utils.make_name("number"), np.array(number, dtype)).output[0]


# ONNX Runtime knows a layer norm only in these forms.
def _as_power(graph: Any, node: Any, name: str, arguments: Any) -> None:
    node.type = "Pow"
    graph.replace_inputs(node, [node.input[0], _constant(graph, node, 2)])


def _as_division(graph: Any, node: Any, name: str, arguments: Any) -> None:
    node.type = "Div"
    graph.replace_inputs(node, [_constant(graph, node, 1), graph.make_node("Sqrt", node.input).output[0]])
