"""ONNX, through tf2onnx."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
import tf2onnx
from onnx import helper, numpy_helper
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from regraft.parallel import cores
from regraft.tasks.exportable import Arrays, Exportable

RUNTIME = "onnxruntime"
DTYPES: dict[str, str] = {}
_OPSET = 17
_LEAST_QUANTIZED = 1024
# For each operation: which input is its weight, and which of that one's axes has a scale for each index.
_WEIGHTS = {"MatMul": (1, 1), "Gemm": (1, 1), "Conv": (1, 0), "Gather": (0, 0)}


def convert(function: Any, model: Exportable, path: str, quantize: bool) -> None:
    frozen = convert_variables_to_constants_v2(function)
    # A dictionary of results is flattened in the order of its keys.
    results = dict(zip(sorted(model.outputs), frozen.outputs, strict=True))
    inputs = {tensor.name: name for tensor, name in zip(frozen.inputs, model.inputs, strict=True)}
    outputs = {results[name].name: name for name in model.outputs}
    converted, _ = tf2onnx.convert.from_graph_def(
        frozen.graph.as_graph_def(),
        input_names=list(inputs),
        output_names=list(outputs),
        tensors_to_rename=inputs | outputs,
        opset=_OPSET,
        custom_op_handlers={"Erfc": (_erfc, [])},
    )
    for value in converted.graph.input:
        for dimension, size in zip(
            value.type.tensor_type.shape.dim, model.inputs[value.name].shape, strict=True
        ):
            if isinstance(size, str):
                dimension.dim_param = size
    if quantize:
        _quantize_weights(converted.graph)
    onnx.save(converted, path)
    # tf2onnx only logs an operation that it lacks, and leaves it in the file.
    onnx.checker.check_model(path)


def _erfc(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """ONNX has no Erfc, which an exact GELU uses."""
    one = graph.make_const(tf2onnx.utils.make_name("one"), np.float32(1))
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], graph.make_node("Erf", node.input).output[0]])


def _quantize_weights(graph: Any) -> None:
    """Stores weights in int8, with a scale for each channel. Activations stay in float32."""
    weights = {
        tensor.name: tensor for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT
    }
    restoring = []
    for node in graph.node:
        position, axis = _WEIGHTS.get(node.op_type, (0, None))
        if axis is None or not (tensor := weights.pop(node.input[position], None)):
            continue
        values = numpy_helper.to_array(tensor)
        name = tensor.name
        if values.ndim < 2 or values.size < _LEAST_QUANTIZED:
            continue
        others = tuple(n for n in range(values.ndim) if n != axis)
        scale = np.maximum(np.abs(values).max(axis=others, keepdims=True), 1e-30) / 127
        tensor.CopyFrom(numpy_helper.from_array(np.round(values / scale).astype(np.int8), f"{name}/int8"))
        graph.initializer.append(numpy_helper.from_array(scale.ravel(), f"{name}/scale"))
        restoring.append(
            helper.make_node("DequantizeLinear", [f"{name}/int8", f"{name}/scale"], [name], axis=axis)
        )
    nodes = [*restoring, *graph.node]
    graph.ClearField("node")
    graph.node.extend(nodes)


def load(path: str, outputs: Sequence[str]) -> Callable[[Arrays], Arrays]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda inputs: dict(zip(outputs, session.run(list(outputs), inputs), strict=True))
