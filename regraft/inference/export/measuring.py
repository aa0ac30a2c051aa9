"""Measures a network in ONNX, for --max-size-mb and --max-latency-ms."""

import os
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

from regraft.evaluation.footprint import Footprint
from regraft.inference.export import checks
from regraft.inference.export.formats import FORMATS, Calibration
from regraft.tasks.exportable import Arrays, InputSpec

_OUTPUT = "vectors"
_CALIBRATION_BATCHES = 2


def of_file(path: str, outputs: Sequence[str], batches: Sequence[Arrays]) -> Footprint:
    """Times the input of the median length among some batches."""
    from regraft.inference.export import onnx_session

    inputs = [_row(batch, n) for batch in batches for n in range(len(next(iter(batch.values()))))]
    inputs.sort(key=lambda one: sum(array.size for array in one.values()))
    latency = checks.latency_ms(onnx_session.load(path, outputs, threads=1), inputs[len(inputs) // 2])
    return Footprint(os.path.getsize(path) / 1e6, latency)


def _row(batch: Arrays, number: int) -> Arrays:
    """Returns one input of a batch, without its padding."""
    length = batch["attention_mask"][number].sum() if "attention_mask" in batch else None
    return {name: array[number : number + 1, :length] for name, array in batch.items()}


def of_network(network: Callable[[Sequence[Any]], Any], batches: Sequence[Arrays]) -> Footprint:
    """Converts a function of a batch's tensors, with every layer in int8."""
    from regraft.inference.export.tracing import trace

    converter = FORMATS["onnx"].converter()
    inputs = {
        name: InputSpec(
            ("batch", "tokens") if array.ndim == 2 else ("batch", *array.shape[1:]), str(array.dtype)
        )
        for name, array in batches[0].items()
    }
    function = trace(lambda tensors: [network(tensors)], inputs, [_OUTPUT], converter)
    with tempfile.TemporaryDirectory() as scratch:
        path = f"{scratch}/model.onnx"
        converter.convert(function, inputs, path, Calibration(batches[:_CALIBRATION_BATCHES], is_real=True))
        return of_file(path, [_OUTPUT], batches)
