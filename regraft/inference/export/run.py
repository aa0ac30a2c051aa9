"""Converts a model and checks the result. The output appears only if it passes."""

import importlib.metadata
import os
import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from regraft import progress
from regraft.errors import RegraftError
from regraft.inference.export import checks
from regraft.inference.export.description import ExportCard, Tensor
from regraft.inference.export.formats import FORMATS
from regraft.inference.load import FoundModel
from regraft.parallel import cores
from regraft.records.manifest import Manifest
from regraft.tasks import task_named
from regraft.tasks.exportable import Arrays, Exportable
from regraft.tasks.settings import ExportOptions
from regraft.tasks.unseen import unseen_rows

# Both formats are one protocol buffer or flatbuffer, which holds at most this.
_MAX_BYTES = 2**31 - (1 << 24)


def write_export(
    trained: FoundModel, folder: str, options: ExportOptions, records: str, split: str
) -> ExportCard:
    """Writes the files in a local folder. With `records`, the export is checked and scored on their split."""
    task = task_named(trained.card.task)
    chosen = FORMATS[options.format]
    is_quantized = bool(options.quantize)
    model = task.exportable(trained.folder, options)
    converter = chosen.converter()
    inputs = [
        Tensor(name=name, shape=list(spec.shape), dtype=converter.DTYPES.get(spec.dtype, spec.dtype))
        for name, spec in model.inputs.items()
    ]
    function = _trace(model, inputs, is_quantized)
    path = f"{folder}/{chosen.file}"
    if (
        sum(variable.shape.num_elements() * variable.dtype.size for variable in function.variables)
        > _MAX_BYTES
    ):
        raise RegraftError("This model is over the limit of 2 GB for an export. Serve it with regraft serve.")

    def typed(run: Callable[[Arrays], Any]) -> checks.Run:
        def run_typed(batch: Arrays) -> Arrays:
            outputs = run({tensor.name: batch[tensor.name].astype(tensor.dtype) for tensor in inputs})
            return {name: np.asarray(outputs[name]) for name in model.outputs}

        return run_typed

    progress.note(f"Converting to {chosen.file}")
    original = typed(lambda batch: function(**{name: tf.constant(array) for name, array in batch.items()}))
    try:
        converter.convert(function, model, path, is_quantized)
        exported = typed(converter.load(path, model.outputs))
        agreement = checks.on_probes(model, original, exported)
    except (RegraftError, OSError, MemoryError):
        raise
    except Exception as error:  # converters and runtimes raise many kinds for an operation that they lack
        cause = textwrap.shorten(str(error), 600)
        raise RegraftError(
            f"This model cannot be exported to {options.format}: {cause}\n"
            "Try the other --format, or serve it with regraft serve."
        ) from error
    latency = checks.latency_ms(exported, next(model.probes()))
    score = None
    # Int8 is judged by real data where there is any: the built-in inputs are unfamiliar to most models.
    if not (is_quantized and records):
        checks.refuse_disagreement(agreement, is_quantized, "built-in inputs")
    if records:
        measure = task.objective_for(Manifest.read(records)).measure_for(trained.card)
        unseen = unseen_rows(trained.folder, records, split)
        whole, score = checks.on_records(model, original, exported, records, split, measure, unseen)
        checks.refuse_disagreement(score.agreement, is_quantized, "the data")
        if is_quantized:
            checks.refuse_lower_score(score if unseen else whole, options.max_score_drop)
    model.write_side_files(folder)
    card = ExportCard(
        format_version=3 if trained.card.class_thresholds else 2 if trained.card.thresholds else 1,
        class_thresholds=trained.card.class_thresholds,
        thresholds=trained.card.thresholds,
        format=options.format,
        file=chosen.file,
        quantize=options.quantize,
        task=trained.card.task,
        model_version=trained.version,
        labels=trained.card.labels,
        threshold=trained.card.abstention.threshold if trained.card.abstention else None,
        inputs=inputs,
        outputs=list(model.outputs),
        preprocessing=model.describe(),
        runtime=f"{converter.RUNTIME} {importlib.metadata.version(converter.RUNTIME)}",
        size_bytes=os.path.getsize(path),
        latency_ms=latency,
        threads=cores(),
        agreement=agreement,
        score=score,
    )
    card.write(folder)
    return card


def _trace(model: Exportable, inputs: list[Tensor], for_int8: bool) -> Any:
    def named(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        return dict(zip(model.outputs, model(tensors, for_int8), strict=True))

    specs = [
        tf.TensorSpec(
            [None if isinstance(size, str) else size for size in tensor.shape], tensor.dtype, tensor.name
        )
        for tensor in inputs
    ]
    original = tf.roll
    tf.roll = _roll
    try:
        return tf.function(named, autograph=False).get_concrete_function(*specs)
    finally:
        tf.roll = original


def _roll(tensor: tf.Tensor, shift: Any, axis: Any) -> tf.Tensor:
    """Is tf.roll, which shifts Swin's windows and which LiteRT lacks, for axes of a known size."""
    for places, along in np.broadcast(shift, axis):
        size = tensor.shape[along]
        first, last = tf.split(tensor, [size - places % size, places % size], int(along))
        tensor = tf.concat([last, first], int(along))
    return tensor
