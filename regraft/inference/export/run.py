"""Converts a model and checks the result. The output appears only if it passes."""

import contextlib
import importlib.metadata
import math
import os
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from regraft import progress
from regraft.data.splits import TRAIN
from regraft.errors import RegraftError
from regraft.evaluation.reference import Reference
from regraft.inference.export import checks
from regraft.inference.export.description import ExportCard, Scored, Tensor
from regraft.inference.export.formats import FORMATS, Calibration
from regraft.inference.export.tracing import trace
from regraft.inference.load import FoundModel
from regraft.parallel import cores
from regraft.records.manifest import Manifest
from regraft.tasks import task_named
from regraft.tasks.exportable import FEATURES, Arrays
from regraft.tasks.settings import ExportOptions
from regraft.tasks.unseen import unseen_rows

# Both formats are one protocol buffer or flatbuffer, which holds at most this.
_MAX_BYTES = 2**31 - (1 << 24)
_CALIBRATION_ROWS = 64


class _EnoughError(Exception):
    """Ends a pass over the data."""


class Export:
    """A traced model, which is converted into a local folder and then finished there.

    With `records`, it is checked and scored on their `split`.
    """

    def __init__(
        self, trained: FoundModel, folder: str, options: ExportOptions, records: str, split: str
    ) -> None:
        self._trained = trained
        self._folder = folder
        self._options = options
        self._records = records
        self._split = split
        self._task = task_named(trained.card.task)
        self._format = FORMATS[options.format]
        self._converter = converter = self._format.converter()
        self._model = model = self._task.exportable(trained.folder, options)
        self._inputs = {
            name: spec._replace(dtype=converter.DTYPES.get(spec.dtype, spec.dtype))
            for name, spec in model.inputs.items()
        }
        self._reference = Reference.read(trained.folder) if converter.KEEPS_FEATURES else None
        outputs = [*model.outputs, *[FEATURES] * bool(self._reference)]
        self._function = trace(
            lambda tensors: model(tensors, bool(options.quantize)), self._inputs, outputs, converter
        )
        if sum(one.shape.num_elements() * one.dtype.size for one in self._function.variables) > _MAX_BYTES:
            raise RegraftError(
                "This model is over the limit of 2 GB for an export. Serve it with regraft serve."
            )
        self._original = self._typed(
            lambda batch: self._function(**{name: tf.constant(x) for name, x in batch.items()})
        )
        self.path = f"{folder}/{self._format.file}"
        self.outputs = model.outputs
        self._layers: dict[str, int] = {}

    def _cast(self, batch: Arrays) -> Arrays:
        return {name: batch[name].astype(spec.dtype) for name, spec in self._inputs.items()}

    def _typed(self, run: Callable[[Arrays], Any]) -> checks.Run:
        def run_typed(batch: Arrays) -> Arrays:
            outputs = run(self._cast(batch))
            return {name: np.asarray(outputs[name]) for name in self._model.outputs}

        return run_typed

    @contextlib.contextmanager
    def _naming_the_cause(self) -> Iterator[None]:
        try:
            yield
        except (RegraftError, OSError, MemoryError):
            raise
        except Exception as error:  # converters and runtimes raise many kinds for an operation that they lack
            cause = textwrap.shorten(str(error), 600)
            raise RegraftError(
                f"This model cannot be exported to {self._options.format}: {cause}\n"
                "Try the other --format, or serve it with regraft serve."
            ) from error

    def samples(self) -> list[Arrays]:
        """Returns some batches: of the train split if there is one, and without records built-in ones."""
        if not self._records:
            return list(map(self._cast, self._model.probes()))
        splits = Manifest.read(self._records).splits
        batches = list[Arrays]()

        def keeping(batch: Arrays) -> Arrays:
            batches.append(self._cast(batch))
            if sum(len(next(iter(one.values()))) for one in batches) >= _CALIBRATION_ROWS:
                raise _EnoughError
            return self._original(batch)

        with contextlib.suppress(_EnoughError):
            self._model.score(
                self._records, TRAIN if TRAIN in splits and splits[TRAIN].records else self._split, keeping
            )
        return batches

    def convert(self, max_bytes: float = math.inf, spares_layers: bool = True) -> None:
        """Writes the file. In int8, layers that would lose accuracy are spared, within `max_bytes`."""
        calibration = None
        if self._options.quantize:
            probabilities = self._model.probabilities if spares_layers else None
            calibration = Calibration(self.samples(), bool(self._records), probabilities, max_bytes)
        progress.note(f"Converting to {self._format.file}")
        with self._naming_the_cause():
            self._layers = self._converter.convert(self._function, self._inputs, self.path, calibration)

    def finish(self) -> ExportCard:
        """Checks the file, and writes what belongs beside it."""
        model = self._model
        card = self._trained.card
        with self._naming_the_cause():
            exported = self._typed(self._converter.load(self.path, model.outputs))
            agreement = checks.on_probes(model, self._original, exported)
        latency = checks.latency_ms(exported, next(model.probes()))
        is_quantized = bool(self._options.quantize)
        # Int8 is judged by real data where there is any: the built-in inputs are unfamiliar to most models.
        if not (is_quantized and self._records):
            checks.refuse_disagreement(agreement, is_quantized, "built-in inputs")
        score = self._scored(exported) if self._records else None
        model.write_side_files(self._folder)
        has_features = FEATURES in self._function.structured_outputs
        if self._reference and has_features:
            self._reference.copy_to(self._folder)
        runtime = self._converter.RUNTIME
        description = ExportCard(
            format_version=3 if card.class_thresholds else 2 if card.thresholds else 1,
            class_thresholds=card.class_thresholds,
            thresholds=card.thresholds,
            format=self._options.format,
            file=self._format.file,
            quantize=self._options.quantize,
            layers=self._layers,
            task=card.task,
            model_version=self._trained.version,
            labels=card.labels,
            threshold=card.abstention.threshold if card.abstention else None,
            inputs=[
                Tensor(name=name, shape=list(one.shape), dtype=one.dtype)
                for name, one in self._inputs.items()
            ],
            outputs=list(model.outputs),
            features=FEATURES * has_features,
            preprocessing=model.describe(),
            runtime=f"{runtime} {importlib.metadata.version(runtime)}",
            size_bytes=os.path.getsize(self.path),
            latency_ms=latency,
            threads=cores(),
            agreement=agreement,
            score=score,
        )
        description.write(self._folder)
        return description

    def _scored(self, exported: checks.Run) -> Scored:
        records = self._records
        measure = self._task.objective_for(Manifest.read(records)).measure_for(self._trained.card)
        unseen = unseen_rows(self._trained.folder, records, self._split)
        whole, score = checks.on_records(
            self._model, self._original, exported, records, self._split, measure, unseen
        )
        checks.refuse_disagreement(score.agreement, bool(self._options.quantize), "the data")
        if self._options.quantize:
            checks.refuse_lower_score(score if unseen else whole, self._options.max_score_drop)
        return score
