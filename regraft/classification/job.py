"""The part of a training `Job` that every classifier shares: its loss, validation and reference."""

import os
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from regraft import progress
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.classification import precision_target
from regraft.classification.heads.blending import SHARES
from regraft.classification.heads.head import Head
from regraft.classification.judging import HeldOut
from regraft.classification.records import Record, RecordFormat
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import TRAIN, VALIDATION
from regraft.evaluation.reference import MAX_VALIDATION_VECTORS, Observations, reference_size
from regraft.model_card import Abstention, Lineage, ModelCard, Score
from regraft.objectives import objective_for
from regraft.objectives.calibration import Calibration, validation_limit, weights_for_counts
from regraft.parallel import batched
from regraft.records.manifest import Manifest
from regraft.records.streaming import ShardReader, Span
from regraft.settings import ClassifierOptions
from regraft.storage import fingerprints
from regraft.training.protocol import Job, Start


class Outputs(NamedTuple):
    logits: np.ndarray
    labels: np.ndarray  # the objective's targets
    features: np.ndarray  # the last block's, of the first examples


class Blend(NamedTuple):
    """The network as it stands, with a side head's logits added to its own."""

    side: Head  # scaled to its share
    calibration: Calibration
    outputs: Outputs


def has_head(start: Start) -> bool:
    return bool(start.folder) and not os.path.exists(f"{start.folder}/{StrippedCheckpoint.FILE}")


class ClassifierJob(Job):
    """A task adds its network, its recipe and its batches.

    Attributes:
        inference_chunk: How many records `infer` is given at once.
        rules: The thresholds that show the target precision, once `keep` has found them.
        frozen_blocks: How many of the network's blocks are not trained.
        block_width: The length of the last block's features.
        deeper: The settings of a dearer recipe, if there is one that a search with time may try next.
        side: A head that `blend` may add. It must be set before training, so that validation runs it too.
    """

    inference_chunk: int
    frozen_blocks: int
    block_width: int
    deeper: Mapping[str, Any] = {}
    side: Head | None = None

    def __init__(self, folder: str, record_format: RecordFormat, options: ClassifierOptions) -> None:
        self._manifest = Manifest.read(folder)
        self._format = record_format
        self._options = options
        self._shards = ShardReader(folder, keep=True)
        labels = self._manifest.labels
        self._train = self._manifest.split(TRAIN)
        validation = self._manifest.split(VALIDATION)
        self.examples = self._train.records
        self._objective = objective_for(self._manifest)
        self._validated = min(validation.records, validation_limit(len(labels)))
        if self._validated < validation.records:
            sample = f"{self._validated:,} of {validation.records:,} {record_format.noun}s"
            progress.note(f"Validating on a sample of {sample}")
        self.scored_examples = self._validated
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
        self._added: Head | None = None
        self._side_logits = list[np.ndarray]()  # on validation data, which no training changes
        self.rules: list[Abstention] = []
        # For a target precision: the start's thresholds and weights, and the validation examples' groups.
        self._start_rules: list[Abstention] = []
        self._start_weights: list[np.ndarray] = []
        self._groups = np.zeros(0, int)

    @abstractmethod
    def infer(self, records: Sequence[Record]) -> np.ndarray:
        """Returns a row for each record: its logits, and then its features."""

    def ngrams_of(self, records: Sequence[Record]) -> sparse.csr_array | None:
        """Returns what a head of n-grams takes, if the task has those."""
        return None

    def adapt_augmentation(self) -> None:
        """Has training use those changes to an input that do not trouble the start, if the task has any."""

    def _parse(self, record: bytes) -> Record:
        return self._format.parse(record, len(self._manifest.labels))

    def _targets(self, records: Sequence[Record]) -> np.ndarray:
        return self._objective.targets([record.labels for record in records], len(self._manifest.labels))

    def _outputs(self, spans: list[Span], text: str, vectors: int) -> Outputs:
        """Runs the network on some records, and keeps the features of the first so many."""
        classes = len(self._manifest.labels)
        logits = []
        labels = []
        features = []
        needs_side = spans is self._validation and not self._side_logits
        with progress.meter(text, sum(span.stop - span.start for span in spans)):
            for records in batched(map(self._parse, self._shards.read(spans)), self.inference_chunk):
                outputs = self.infer(records)
                logits.append(outputs[:, :classes].copy())
                features.append(outputs[: max(vectors, 0), -self.block_width :].copy())
                if self.side and needs_side:
                    self._side_logits.append(self.side.logits(outputs[:, classes:], self.ngrams_of(records)))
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

    def held_out(self) -> HeldOut:
        calibration, outputs = self._calibrated()
        return HeldOut(calibration.apply(outputs.logits), outputs.labels)

    def blend(self) -> Blend:
        """Gives the side head the share that has the lowest loss."""
        own, outputs = self._calibrated()
        side = np.concatenate(self._side_logits)

        def with_share(share: float) -> Blend:
            assert self.side
            weight = share / (1 - share) / float(np.mean(own.factor))
            blended = outputs._replace(logits=outputs.logits + weight * side)
            calibration = self._objective.calibrate(*blended[:2], self._options.class_weights, self._measure)
            return Blend(self.side.scaled(weight), calibration, blended)

        return min(map(with_share, SHARES), key=lambda blend: blend.calibration.score.loss)

    def adopt(self, blend: Blend) -> None:
        """Has `export` write a blend. No more training may follow."""
        self._added = blend.side
        self._best = fingerprints.of_weights(self.state), blend.calibration, blend.outputs

    def _finished(self, head: Head) -> Head:
        """Takes the network's head. Returns it calibrated, with any side head that was adopted."""
        calibration, _ = self._calibrated()
        return (head.plus(self._added) if self._added else head).scaled(calibration.factor, calibration.shift)

    def observe(self) -> Observations:
        """It is kept, since the exported files and the card both need its thresholds."""
        key = fingerprints.of_weights(self.state)
        names = self._manifest.labels
        if not self._observed or self._observed[0] != key:
            calibration, (logits, targets, validation) = self._calibrated()
            count = min(self.examples, reference_size(len(names)))
            train = self._outputs(self._train.spans(0, count), "Keeping a reference", count).features
            held_out = calibration.apply(logits), targets, self.rules
            self._observed = key, self._objective.observe((train, validation), *held_out)
        return self._observed[1]

    def card_fields(self) -> dict[str, Any]:
        return self._objective.card_fields(self.rules, self.observe().thresholds)

    def can_gain(self, records: str, start: Start) -> bool:
        """Prepares for any target precision, and tells whether a trained network could show it.

        A trained network has only the validation split to show the target. A fitted head has more.
        """
        if not (target := self._options.target_precision):
            return True
        card = ModelCard.read(start.folder) if has_head(start) else None
        shown = precision_target.shown_by(card, self._manifest) if card else []
        self._start_rules = shown
        self._start_weights = [variable.numpy() for variable in self.state] if shown else []
        examples = ExampleIndex.read(records)
        lineage = Lineage.inherited(start.folder)
        self._groups = precision_target.group_numbers(examples, VALIDATION, range(self._validated), lineage)
        per_label = precision_target.label_counts(self._manifest, VALIDATION)
        counts = precision_target.Supply(precision_target.count_groups(self._groups), per_label)
        if counts.could_show(target):
            return True
        if not self._start_shows(target):
            raise counts.refusal(target, VALIDATION)
        progress.note(
            f"No fine-tuning, as only the head can show the target: {counts.lack(target, VALIDATION)}"
        )
        return False

    def _start_shows(self, target: float) -> bool:
        return bool(self._start_rules) and self._start_rules[0].target_precision == target

    def keep(self, epoch: int) -> int:
        """Sets `rules`, and goes back to the start if that answers more. Returns the epoch that is kept."""
        if not (target := self._options.target_precision):
            return epoch
        if epoch or not self._start_shows(target):
            calibration, (logits, targets, *_) = self._calibrated()
            held_out = precision_target.Part(calibration.apply(logits), targets, self._groups)
            evidence = precision_target.Evidence(self._objective, self._manifest.labels, held_out)
            self.rules = evidence.rules(target)
            if not (self.rules or self._start_shows(target)):
                lower = self._start_rules[0].target_precision if self._start_rules else 0
                raise evidence.refusal(target, lower)
            to_beat = precision_target.coverage(self._start_rules) if self._start_shows(target) else 0
            if precision_target.coverage(self.rules) >= to_beat:
                progress.note(evidence.describe(self.rules))
                return epoch
            progress.note(
                f"At a precision of {target:g}, the head is shown to answer more than epoch {epoch}"
            )
        for variable, value in zip(self.state, self._start_weights, strict=True):
            variable.assign(value)
        calibration, outputs = self._calibrated()
        # Its thresholds hold for its own calibration, which a second fit would move.
        original = Calibration(1 / self._objective.initial_logit_scale, calibration.score)
        self._best = fingerprints.of_weights(self.state), original, outputs
        self.rules = self._start_rules
        return 0
