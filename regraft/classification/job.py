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
from regraft.classification.evidence import Evidence, Part, Strangers
from regraft.classification.heads.blending import SHARES
from regraft.classification.heads.head import Head
from regraft.classification.judging import HeldOut
from regraft.classification.records import Record, RecordFormat
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import TRAIN, VALIDATION
from regraft.evaluation import scope
from regraft.evaluation.reference import MAX_VALIDATION_VECTORS, Observations, reference_size
from regraft.evaluation.scope import Scope, Subspaces
from regraft.model_card import Abstention, Lineage, ModelCard, Score
from regraft.objectives import objective_for
from regraft.objectives.calibration import Calibration, validation_limit, weights_for_counts
from regraft.parallel import batched
from regraft.records.manifest import NONE_VALIDATION, Manifest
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


class _Start(NamedTuple):
    """What it takes to go back to a start whose thresholds were shown on these records."""

    rules: list[Abstention]
    scope: Scope | None
    weights: list[np.ndarray]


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
        self._sampled: tuple[str, Outputs] | None = None
        self._added: Head | None = None
        self._side_logits = list[np.ndarray]()  # on validation data, which no training changes
        self.rules: list[Abstention] = []
        self._scope: Scope | None = None
        self._wanted = precision_target.Targets.of(options, self._manifest)
        self._start = _Start([], None, [])
        self._groups = np.zeros(0, int)  # of the validation examples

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
        return self._outputs(
            self._validation, "Validating", self._validated if self._wanted else MAX_VALIDATION_VECTORS
        )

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

    def _sample(self) -> Outputs:
        """Runs the network as it stands on the training examples that its reference and its scope sum up."""
        key = fingerprints.of_weights(self.state)
        if not self._sampled or self._sampled[0] != key:
            size = scope.sample_size if self._wanted and self._objective.has_scope else reference_size
            count = min(self.examples, size(len(self._manifest.labels)))
            self._sampled = key, self._outputs(self._train.spans(0, count), "Keeping a reference", count)
        return self._sampled[1]

    def observe(self) -> Observations:
        calibration, (logits, targets, validation) = self._calibrated()
        logits = calibration.apply(logits)
        features = (
            self._sample().features[: reference_size(len(self._manifest.labels))],
            validation[:MAX_VALIDATION_VECTORS],
        )
        return self._objective.observe(features, logits, targets, self.rules).scoped(self._scope, logits)

    def card_fields(self) -> dict[str, Any]:
        decisions = self._objective.card_fields(self.rules, self.observe().thresholds)
        return decisions | {"scoped": bool(self._scope)}

    def can_gain(self, records: str, start: Start) -> bool:
        """Prepares for any target precision, and tells whether a trained network could show it.

        A trained network has only the validation split to show the target. A fitted head has more.
        """
        if not self._wanted:
            return True
        card = ModelCard.read(start.folder) if has_head(start) else None
        if card and (shown := precision_target.shown_by(card, self._manifest)):
            weights = [variable.numpy() for variable in self.state]
            self._start = _Start(shown, Scope.beside(card, start.folder), weights)
        examples = ExampleIndex.read(records)
        lineage = Lineage.inherited(start.folder)
        self._groups = precision_target.group_numbers(examples, VALIDATION, range(self._validated), lineage)
        per_label = precision_target.label_counts(self._manifest, VALIDATION)
        counts = precision_target.Supply(precision_target.count_groups(self._groups), per_label)
        if not (target := self._wanted.overall) or counts.could_show(target):
            return True
        if not self._wanted.are_shown_by(self._start.rules):
            raise counts.refusal(target, VALIDATION)
        progress.note(
            f"No fine-tuning, as only the head can show the target: {counts.lack(target, VALIDATION)}"
        )
        return False

    def _evidence(self, by_class: Mapping[str, float]) -> Evidence:
        calibration, (logits, targets, features) = self._calibrated()
        labels = self._manifest.labels
        held_out = Part(calibration.apply(logits), targets, self._groups)
        if not self._objective.has_scope:
            return Evidence(self._objective, labels, held_out, by_class=by_class)
        subspaces = Subspaces.of(self._sample().features, self._sample().labels, len(labels))
        strangers = None
        if split := self._manifest.splits.get(NONE_VALIDATION):
            count = min(split.records, self._validated)
            theirs = self._outputs(split.spans(0, count), "Reading what is out of scope", count)
            share = precision_target.share_of_strangers(self._manifest)
            strangers = Strangers(calibration.apply(theirs.logits), theirs.features, share)
        held_out = held_out._replace(distances=subspaces.distances(features, targets))
        return Evidence(
            self._objective, labels, held_out, by_class=by_class, subspaces=subspaces, strangers=strangers
        )

    def keep(self, epoch: int) -> int:
        """Sets `rules`, and goes back to the start if that answers more. Returns the epoch that is kept."""
        if not (wanted := self._wanted):
            return epoch
        start = self._start
        start_shows = wanted.are_shown_by(start.rules)
        if epoch or not start_shows:
            evidence = self._evidence(wanted.by_class)
            self.rules = evidence.rules(wanted.overall)
            self._scope = evidence.scope
            if not (self.rules or start_shows):
                raise evidence.refusal(
                    wanted.overall, (start.rules[0].target_precision or 0) if start.rules else 0
                )
            to_beat = precision_target.coverage(start.rules) if start_shows else 0
            if self.rules and precision_target.coverage(self.rules) >= to_beat:
                progress.note(evidence.describe(self.rules))
                return epoch
            progress.note(
                f"At a precision of {wanted.highest:g}, the head is shown to answer more than epoch {epoch}"
            )
        for variable, value in zip(self.state, start.weights, strict=True):
            variable.assign(value)
        calibration, outputs = self._calibrated()
        # Its thresholds hold for its own calibration, which a second fit would move.
        original = Calibration(1 / self._objective.initial_logit_scale, calibration.score)
        self._best = fingerprints.of_weights(self.state), original, outputs
        self.rules = start.rules
        self._scope = start.scope
        return 0
