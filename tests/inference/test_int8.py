"""The rewriting of ONNX models in int8, on small graphs whose right answers NumPy gives."""

import collections

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from scipy.special import softmax

from regraft.inference.export import int8_choice
from regraft.inference.export.formats import Calibration

RNG = np.random.default_rng(0)


def graph_of(nodes, weights, shape, dtype=onnx.TensorProto.FLOAT):
    graph = helper.make_graph(
        [
            helper.make_node(kind, inputs.split(), [output], **dict(*options))
            for kind, inputs, output, *options in nodes
        ],
        "graph",
        [helper.make_tensor_value_info("x", dtype, shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["batch", "classes"])],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def normal(*shape, scale=0.1):
    return RNG.normal(0, scale, shape).astype(np.float32)


def quantized(model, inputs, folder, **options):
    """Returns the model's function, the operations that ONNX Runtime runs for it, and its layers' counts."""
    calibration = Calibration([{"x": inputs}], True, lambda outputs: softmax(outputs["y"], axis=1), **options)
    model, layers = int8_choice.quantized(model, calibration, str(folder / "trial.onnx"))
    onnx.checker.check_model(model)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "run.onnx")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    operations = collections.Counter(node.op_type for node in onnx.load(folder / "run.onnx").graph.node)
    return lambda x: session.run(None, {"x": x})[0], operations, layers


def test_products_compute_in_int8_and_no_row_depends_on_its_batch(tmp_path):
    weights = {"a": normal(64, 64), "b": normal(32, 64), "bias": normal(32)}
    model = graph_of(
        [("MatMul", "x a", "h"), ("Gemm", "h b bias", "y", {"transB": 1})], weights, ["batch", 64]
    )
    run, operations, layers = quantized(model, inputs := normal(16, 64, scale=1), tmp_path)
    assert (operations["MatMulIntegerToFloat"], layers) == (2, {"computed in int8": 2})
    np.testing.assert_allclose(
        run(inputs), inputs @ weights["a"] @ weights["b"].T + weights["bias"], atol=0.05
    )
    np.testing.assert_array_equal(run(np.r_[inputs[:1], 1000 * inputs[1:]])[0], run(inputs[:1])[0])
    np.testing.assert_array_equal(run(0 * inputs[:1])[0], weights["bias"])


def test_convolutions_and_their_sums_compute_in_int8(tmp_path):
    same = {"pads": [1] * 4}
    nodes = [
        ("Conv", "x a bias", "c", same),
        ("Relu", "c", "r"),
        ("Conv", "r b", "d", same),
        ("Add", "d r", "s"),
    ]
    nodes += [("Relu", "s", "t"), ("ReduceMean", "t", "y", {"axes": [2, 3], "keepdims": 0})]
    weights = {"a": normal(16, 16, 3, 3), "b": normal(16, 16, 3, 3), "bias": normal(16)}
    weights["a"][3] = 0  # a dead channel, which still has its bias
    model = graph_of(nodes, weights, ["batch", 16, 8, 8])
    run, operations, _ = quantized(model, inputs := normal(8, 16, 8, 8, scale=1), tmp_path)
    assert (operations["QLinearConv"], operations["QLinearAdd"]) == (2, 1)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": inputs})
    np.testing.assert_allclose(run(inputs), expected, atol=0.05)


def test_the_rounding_errors_of_a_filter_cancel_on_a_plain_picture(tmp_path):
    weights = {"a": np.full((4, 64, 3, 3), 0.4 / 63, np.float32)}  # each alone would be rounded to zero
    weights["a"][:, 0, 0, 0] = 1
    nodes = [("Conv", "x a", "c"), ("ReduceMean", "c", "y", {"axes": [2, 3], "keepdims": 0})]
    model = graph_of(nodes, weights, ["batch", 64, 4, 4])
    run, _, layers = quantized(model, inputs := np.ones((1, 64, 4, 4), np.float32), tmp_path)
    assert layers == {"computed in int8": 1}
    np.testing.assert_allclose(run(inputs)[0], weights["a"].sum((1, 2, 3)), rtol=0.01)


@pytest.mark.parametrize(
    ("outliers_in", "max_bytes", "spared"),
    [
        ("inputs", np.inf, "stored in int8"),
        ("weights", np.inf, "in float"),
        ("weights", 20_000, "stored in int8"),
    ],
)
def test_only_the_layer_that_int8_harms_is_spared(outliers_in, max_bytes, spared, tmp_path):
    weights = {name: normal(64, 64, scale=0.2) for name in "abc"}
    inputs = normal(16, 64, scale=1)
    # One huge value, which meets only zeros, leaves 8 bits for nothing else.
    inputs[:, 0], weights["a"][0] = (1000, 0) if outliers_in == "inputs" else (0, 1000)
    model = graph_of(
        [("MatMul", "x a", "h"), ("MatMul", "h b", "k"), ("MatMul", "k c", "y")], weights, ["batch", 64]
    )
    run, _, layers = quantized(model, inputs, tmp_path, max_bytes=max_bytes)
    if max_bytes < np.inf:
        assert layers == {spared: 3}
        return
    assert layers == {"computed in int8": 2, spared: 1}
    np.testing.assert_allclose(run(inputs), inputs @ weights["a"] @ weights["b"] @ weights["c"], atol=0.5)


def test_tables_shrink_and_keep_their_rows(tmp_path):
    weights = {"rows": RNG.integers(0, 300, 5000).astype(np.int32), "table": normal(300, 16)}
    model = graph_of(
        [("Gather", "rows x", "n"), ("Gather", "table n", "y")], weights, ["batch"], onnx.TensorProto.INT64
    )
    run, _, _ = quantized(model, inputs := np.arange(0, 5000, 7), tmp_path)
    np.testing.assert_allclose(run(inputs), weights["table"][weights["rows"][inputs]], atol=0.002)
    assert (tmp_path / "trial.onnx").stat().st_size < model.ByteSize() / 2
