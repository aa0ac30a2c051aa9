"""The part of a training `Job` that every classifier shares: its loss, validation and reference."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from regraft import progress
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.classification.objectives import objective_for
from regraft.classification.records import Record, RecordFormat
from regraft.data.splits import TRAIN, VALIDATION
from regraft.evaluation.calibration import Calibration, validation_limit, weights_for_counts
from regraft.evaluation.reference import MAX_VALIDATION_VECTORS, Observations, reference_size
from regraft.model_card import Score
from regraft.parallel import batched
from regraft.records.manifest import Manifest
from regraft.records.streaming import ShardReader, Span
from regraft.settings import TrainingOptions
from regraft.storage import fingerprints
from regraft.training.protocol import Start


class Outputs(NamedTuple):
    logits: np.ndarray
    labels: np.ndarray  # the objective's targets
    features: np.ndarray  # the last block's, of the first examples


def has_head(start: Start) -> bool:
    return bool(start.folder) and not os.path.exists(f"{start.folder}/{StrippedCheckpoint.FILE}")


class ClassifierJob(ABC):
    """A task adds its network, its recipe and its batches.

    Attributes:
        inference_chunk: How many records `infer` is given at once.
    """

    inference_chunk: int
    state: Sequence[Any]

    def __init__(self, folder: str, record_format: RecordFormat, options: TrainingOptions) -> None:
        self._manifest, self._format, self._options = Manifest.read(folder), record_format, options
        self._shards, labels = ShardReader(folder, keep=True), self._manifest.labels
        self._train, validation = self._manifest.split(TRAIN), self._manifest.split(VALIDATION)
        self.examples, self._objective = self._train.records, objective_for(self._manifest.multi_label)
        self._validated = min(validation.records, validation_limit(len(labels)))
        if self._validated < validation.records:
            sample = f"{self._validated:,} of {validation.records:,} {record_format.noun}s"
            progress.note(f"Validating on a sample of {sample}")
        # The records' order is random.
        self._validation = validation.spans(0, self._validated)
        self._measure = self._objective.measure(options.measure, options.class_weights)
        self.measure = self._measure.name
        counts = np.array([self._train.per_label.get(label, 0) for label in labels])
        weights = weights_for_counts(counts) if options.class_weights else np.ones(len(labels))
        self._class_weights = weights.astype(np.float32)
        # The best epoch's, and the weights' hash, so that export need not validate it again.
        self._best: tuple[str, Calibration, Outputs] | None = None
        self._observed: tuple[str, Observations] | None = None

    @abstractmethod
    def infer(self, records: Sequence[Record]) -> np.ndarray:
        """Returns a row for each record: its logits, and then its last block's features."""

    def _parse(self, record: bytes) -> Record:
        return self._format.parse(record, len(self._manifest.labels))

    def _targets(self, records: Sequence[Record]) -> np.ndarray:
        return self._objective.targets([record.labels for record in records], len(self._manifest.labels))

    def _outputs(self, spans: list[Span], text: str, vectors: int) -> Outputs:
        """Runs the network on some records, and keeps the features of the first so many."""
        classes, logits, labels, features = len(self._manifest.labels), [], [], []
        with progress.meter(text, sum(span.stop - span.start for span in spans)):
            for records in batched(map(self._parse, self._shards.read(spans)), self.inference_chunk):
                outputs = self.infer(records)
                logits.append(outputs[:, :classes].copy())
                features.append(outputs[: max(vectors, 0), classes:].copy())
                labels.append(self._targets(records))
                vectors -= len(records)
                progress.advance(len(records))
        return Outputs(*map(np.concatenate, (logits, labels, features)))

    def validation_logits(self) -> Outputs:
        return self._outputs(self._validation, "Validating", MAX_VALIDATION_VECTORS)

    def _calibrated(self) -> tuple[Calibration, Outputs]:
        key = fingerprints.of_weights(self.state)
        if self._best and self._best[0] == key:
            return self._best[1:]
        outputs = self.validation_logits()
        calibration = self._objective.calibrate(*outputs[:2], self._options.class_weights, self._measure)
        if not self._best or calibration.score.beats(self._best[1].score):
            self._best = key, calibration, outputs
        return calibration, outputs

    def validate(self) -> Score:
        return self._calibrated()[0].score

    def observe(self) -> Observations:
        """It is kept, since the exported files and the card both need its thresholds."""
        key, names = fingerprints.of_weights(self.state), self._manifest.labels
        if not self._observed or self._observed[0] != key:
            calibration, (logits, targets, validation) = self._calibrated()
            count = min(self.examples, reference_size(len(names)))
            train = self._outputs(self._train.spans(0, count), "Keeping a reference", count).features
            held_out = calibration.apply(logits), targets, names, self._options.target_precision
            self._observed = key, self._objective.observe((train, validation), *held_out)
        return self._observed[1]
