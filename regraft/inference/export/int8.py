"""Rewrites the layers of an ONNX model in int8, with standard operations only."""

import collections
import enum
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_FEWEST_WEIGHTS = 1024
# Which input of each operation is its weight.
_WEIGHT_POSITIONS = {"MatMul": 1, "Gemm": 1, "Conv": 1, "Gather": 0}
# Processors without VNNI add pairs of products in 16 bits, which weights of 8 bits could overflow.
_COMPUTED_STEPS = 63
_STORED_STEPS = 127
_INTEGERS = (np.int8, np.uint16, np.int32)

# The least and the greatest value of each activation.
Ranges = Mapping[str, tuple[float, float]]


class Level(enum.Enum):
    COMPUTED = "computed in int8"
    STORED = "stored in int8"  # and turned into floats as the file is loaded
    FLOAT = "in float"


def _attribute(node: Any, name: str, default: Any) -> Any:
    return next((helper.get_attribute_value(one) for one in node.attribute if one.name == name), default)


def _weight_of(node: Any) -> str:
    """Returns the name of the input that would be a layer's weight, or "" if the node is no layer."""
    usual = {"alpha": 1, "beta": 1, "transA": 0, "axis": 0}
    is_usual = all(_attribute(node, name, value) == value for name, value in usual.items())
    position = _WEIGHT_POSITIONS.get(node.op_type)
    return node.input[position] if position is not None and is_usual else ""


def layer_sizes(graph: Any) -> dict[str, int]:
    """Returns how many weights each layer has, by their name and in the graph's order."""
    shapes = {one.name: one.dims for one in graph.initializer if one.data_type == onnx.TensorProto.FLOAT}
    sizes = {}
    for node in graph.node:
        shape = shapes.get(name := _weight_of(node), ())
        if len(shape) == (4 if node.op_type == "Conv" else 2) and math.prod(shape) >= _FEWEST_WEIGHTS:
            sizes[name] = math.prod(shape)
    return sizes


def _is_computed_convolution(node: Any, computed: Collection[str]) -> bool:
    """One that cuts an image into patches is cheap, and gives outliers that 8 bits cannot hold."""
    strides = _attribute(node, "strides", [1, 1])
    cuts_patches = strides[0] > 1 and strides == _attribute(node, "kernel_shape", None)
    return node.op_type == "Conv" and _weight_of(node) in computed and not cuts_patches


def _between_convolutions(graph: Any, computed: Collection[str]) -> tuple[set[str], set[str], set[str]]:
    """Finds the convolutions and the sums of them that run in int8.

    Returns:
        Their first outputs, which identify them; the tensors that they take; and those that they give, after
        any activation that is fused into them.
    """
    readers = collections.defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)

    def given(node: Any) -> str:
        first, *others = readers[node.output[0]] or [node]
        return (first if first.op_type in ("Relu", "Clip") and not others else node).output[0]

    nodes = [node for node in graph.node if _is_computed_convolution(node, computed)]
    taken = {node.input[0] for node in nodes}
    gives = set(map(given, nodes))
    for node in graph.node:
        if node.op_type == "Add" and all(name in taken or name in gives for name in node.input):
            nodes.append(node)
            taken.update(node.input)
            gives.add(given(node))
    return {node.output[0] for node in nodes}, taken, gives


def _rounded_filters(filters: np.ndarray) -> np.ndarray:
    """Carries each weight's rounding error to the next. Neighbouring pixels are alike, so the two cancel."""
    sums = filters.reshape(len(filters), -1).cumsum(axis=1, dtype=np.float64)
    return np.diff(np.rint(sums), prepend=0).reshape(filters.shape)


def calibrated_tensors(graph: Any) -> list[str]:
    """Lists the activations whose range `rewritten` may need."""
    _, taken, given = _between_convolutions(graph, layer_sizes(graph))
    return sorted(taken | given)


def rewritten(model: Any, levels: Mapping[str, Level], ranges: Ranges) -> Any:
    """Returns a copy of a model, given a level for each of `layer_sizes`."""
    source = model.graph
    graph = _Rewriter(source, ranges)
    computed = {name for name, level in levels.items() if level is Level.COMPUTED}
    in_int8, taken, given = _between_convolutions(source, computed)
    for original in source.node:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        is_int8 = node.output[0] in in_int8
        # What an int8 layer gives is rounded for every reader, or ONNX Runtime would not fuse the layer.
        rounded = (name in given or (is_int8 and name in taken) for name in original.input)
        node.input[:] = [
            graph.rounded(n) if is_so else n for n, is_so in zip(original.input, rounded, strict=True)
        ]
        level = levels.get(_weight_of(node), Level.FLOAT)
        if node.op_type == "Gather" and (
            level is not Level.FLOAT or graph.is_integer_table(_weight_of(node))
        ):
            graph.look_up(node)
        elif level is Level.COMPUTED and node.op_type != "Conv":
            graph.multiply(node)
        else:
            if level is not Level.FLOAT:
                node.input[1] = graph.weight_for(node, is_int8)
            graph.nodes.append(node)
    copy = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    copy.graph.name = source.name
    copy.graph.input.extend(source.input)
    copy.graph.output.extend(source.output)
    copy.graph.node.extend(graph.nodes)
    copy.graph.initializer.extend(graph.used_constants())
    return copy


class _Rewriter:
    """Collects the new graph. A node or a constant that is asked for twice is made once."""

    def __init__(self, source: Any, ranges: Ranges) -> None:
        self.nodes: list[Any] = []
        self._constants = {tensor.name: tensor for tensor in source.initializer}
        self._ranges = ranges
        self._first_input = source.input[0].name
        self._made: set[str] = set()

    def used_constants(self) -> Iterator[Any]:
        used = {name for node in self.nodes for name in node.input}
        has_subgraphs = any(one.HasField("g") for node in self.nodes for one in node.attribute)
        return (tensor for name, tensor in self._constants.items() if name in used or has_subgraphs)

    def _constant(self, name: str, value: Any) -> str:
        self._constants.setdefault(name, numpy_helper.from_array(np.asarray(value), name))
        return name

    def _node(self, operation: str, inputs: list[str], output: str, **attributes: Any) -> str:
        if output not in self._made:
            self._made.add(output)
            self.nodes.append(helper.make_node(operation, inputs, [output], **attributes))
        return output

    def _quantized(
        self, name: str, axis: int, steps: int, transposed: bool = False
    ) -> tuple[str, np.ndarray]:
        """Returns the name of a weight in int8, and its scale for each index of an axis."""
        values = numpy_helper.to_array(self._constants[name])
        values = values.T if transposed else values
        others = tuple(n for n in range(values.ndim) if n != axis)
        largest = np.maximum(values.max(others, keepdims=True), -values.min(others, keepdims=True))
        # With a floor, since a dead channel's bias is divided by its scale and must fit in 32 bits.
        scale = (np.maximum(largest, 1e-4 * largest.max() + 1e-30) / steps).astype(np.float32)
        rounded = _rounded_filters(values / scale) if values.ndim == 4 else np.rint(values / scale)
        integers = rounded.clip(-steps, steps).astype(np.int8)
        return self._constant(f"{name}/int8/{axis}/{steps}", integers), scale

    def rounded(self, name: str) -> str:
        """Returns an activation that has been through 8 bits."""
        low = min(self._ranges[name][0], 0)
        step = max(self._ranges[name][1] - low, 1e-12) / 255
        scale = self._constant(f"{name}/scale", np.float32(step))
        zero = self._constant(f"{name}/zero", np.uint8(min(round(-low / step), 255)))
        integers = self._node("QuantizeLinear", [name, scale, zero], f"{name}/uint8")
        return self._node("DequantizeLinear", [integers, scale, zero], f"{name}/rounded")

    def weight_for(self, node: Any, is_computed: bool) -> str:
        axis = 0 if node.op_type == "Conv" or _attribute(node, "transB", 0) else 1
        name, scale = self._quantized(node.input[1], axis, _COMPUTED_STEPS if is_computed else _STORED_STEPS)
        if is_computed:
            zero = self._constant(f"{name}/zero", np.zeros(scale.size, np.int8))
            inputs = [name, self._constant(f"{name}/scale", scale.ravel()), zero]
            return self._node("DequantizeLinear", inputs, f"{name}/float", axis=0)
        # Not DequantizeLinear, which ONNX Runtime would run again for every batch.
        floats = self._node("Cast", [name], f"{name}/cast", to=onnx.TensorProto.FLOAT)
        return self._node("Mul", [floats, self._constant(f"{name}/scale", scale)], f"{name}/float")

    def multiply(self, node: Any) -> None:
        """Scales each row by itself, so that it needs no calibration and no answer depends on its batch."""
        rows, weight, *bias = filter(None, node.input)
        out = node.output[0]
        name, scale = self._quantized(weight, 1, _COMPUTED_STEPS, bool(_attribute(node, "transB", 0)))
        step = self._constant("int8/step", np.float32(1 / 127))
        zero = self._constant("int8/zero", np.uint8(128))
        sizes = self._node("Abs", [rows], f"{rows}/sizes")
        largest = self._node("ReduceMax", [sizes], f"{rows}/largest", axes=[-1])
        unit = self._node("Add", [largest, self._constant("int8/tiny", np.float32(1e-30))], f"{rows}/unit")
        shares = self._node("Div", [rows, unit], f"{rows}/shares")
        integers = self._node("QuantizeLinear", [shares, step, zero], f"{rows}/shares/uint8")
        sums = self._node("MatMulInteger", [integers, name, zero], f"{out}/int32")
        floats = self._node("Cast", [sums], f"{out}/float", to=onnx.TensorProto.FLOAT)
        scales = self._node(
            "Mul", [self._unfolded(step), self._constant(f"{name}/scale", scale.ravel())], f"{out}/scales"
        )
        scaled = self._node("Mul", [floats, scales], f"{out}/scaled")
        product = self._node("Mul", [scaled, unit], f"{out}/product" if bias else out)
        if bias:
            self._node("Add", [product, *bias], out)

    def _unfolded(self, share: str) -> str:
        """Returns a constant below 1 as a tensor that depends on the input.

        ONNX Runtime fuses an integer product with its two scales only if it cannot multiply those in advance.
        """
        size = self._node("Size", [self._first_input], "int8/size")
        floats = self._node("Cast", [size], "int8/size/float", to=onnx.TensorProto.FLOAT)
        return self._node("Min", [share, floats], f"{share}/unfolded")

    def is_integer_table(self, name: str) -> bool:
        table = self._constants.get(name)
        is_integer = table is not None and table.data_type == onnx.TensorProto.INT32
        return is_integer and math.prod(self._constants[name].dims) >= _FEWEST_WEIGHTS

    def look_up(self, node: Any) -> None:
        """Widens only the rows that are asked for."""
        table, indices = node.input
        out = node.output[0]
        if self.is_integer_table(table):
            values = numpy_helper.to_array(self._constants[table])
            dtype = next(
                one
                for one in _INTEGERS
                if np.iinfo(one).min <= values.min() <= values.max() <= np.iinfo(one).max
            )
            narrow = self._constant(f"{table}/narrow", values.astype(dtype))
            self._node(
                "Cast",
                [self._node("Gather", [narrow, indices], f"{out}/narrow")],
                out,
                to=onnx.TensorProto.INT32,
            )
            return
        name, scale = self._quantized(table, 0, _STORED_STEPS)
        integers = self._node("Gather", [name, indices], f"{out}/int8")
        floats = self._node("Cast", [integers], f"{out}/float", to=onnx.TensorProto.FLOAT)
        scales = self._node("Gather", [self._constant(f"{name}/scale", scale), indices], f"{out}/scales")
        self._node("Mul", [floats, scales], out)
