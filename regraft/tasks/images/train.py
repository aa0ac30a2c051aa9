"""Trains an image classifier: the `Job` that the shared training loop runs."""

import collections
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from scipy import special

from regraft import progress, storage
from regraft.backbones.vision import identify
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.data.splits import TRAIN, VALIDATION
from regraft.errors import RegraftError, join_first
from regraft.evaluation import measures
from regraft.evaluation.calibration import Calibration, calibrate, validation_limit, weights_for_counts
from regraft.evaluation.reference import MAX_VALIDATION_VECTORS, Observations, reference_size
from regraft.model_card import ModelCard, Provenance, Score
from regraft.parallel import batched, ordered_map
from regraft.records.manifest import Manifest
from regraft.records.streaming import ShardReader, Span
from regraft.settings import TrainingOptions
from regraft.storage import fingerprints
from regraft.tasks.images import recipe
from regraft.tasks.images.data import records, transforms
from regraft.tasks.images.features.dataset import provenance
from regraft.tasks.images.model import export
from regraft.tasks.images.model.activation_cache import ActivationCache
from regraft.tasks.images.model.forward import Forward, uses_xla
from regraft.tasks.images.model.network import Network
from regraft.training.epochs import record_batches
from regraft.training.optimizer import adamw
from regraft.training.protocol import Batch, Devices, Start

_LABEL_SMOOTHING = 0.1
_VALIDATION_CHUNK = 128
_MAX_CHECKED_RECORDS = 50_000
_MAX_PATCH_TOKENS = 64
# Twice the warm-up.
_TRIAL_SHARE = 1 / 5
# A calibrated head is more confident than smoothed labels allow, which the first steps would have to undo.
_INITIAL_LOGIT_SCALE = 0.5


class _Outputs(NamedTuple):
    logits: np.ndarray
    labels: np.ndarray
    features: np.ndarray  # the last block's, of the first images


class ImageJob:
    variable_length: Sequence[str] = ()

    def __init__(
        self, folder: str, start: Start, options: TrainingOptions, devices: Devices, work: str
    ) -> None:
        self._manifest, self._devices = Manifest.read(folder), devices
        self._shards, classes = ShardReader(folder, keep=True), len(self._manifest.labels)
        self._train, validation = self._manifest.split(TRAIN), self._manifest.split(VALIDATION)
        self.examples = self._train.records
        self._validated = min(validation.records, validation_limit(classes))
        if self._validated < validation.records:
            progress.note(f"Validating on a sample of {self._validated:,} of {validation.records:,} images")
        if self.examples <= _MAX_CHECKED_RECORDS and not storage.is_remote(folder):
            for split in (TRAIN, VALIDATION):  # parsing checks every label, before any time is spent
                collections.deque(records.read_split(folder, self._manifest, split), maxlen=0)
        # The records' order is random.
        self._validation = validation.spans(0, self._validated)
        keras.utils.set_random_seed(options.seed)
        with devices.strategy.scope():
            self.network, made_from = build(start, self._manifest, options, devices.precision)
        architecture, from_scratch = self.network.architecture, not start.folder
        self._spec = architecture.preprocessing
        self.recipe = recipe.decide(options, architecture, self.examples, from_scratch, devices.gpu)
        settings = made_from.settings | {"fine_tune": self.recipe.model_dump()}
        self.made_from = made_from.model_copy(update={"settings": settings}).with_versions()
        self._measure = measures.for_classifier(options.measure, options.class_weights)
        self.measure = self._measure.name
        self.validate_first = has_head(start)
        self.trial_epochs = 0 if options.patience else math.ceil(self.recipe.epochs * _TRIAL_SHARE)
        self.xla = uses_xla(architecture, self.examples, training=True)

        if from_scratch:
            # The statistics must forget their initial values well within the run.
            steps = self.recipe.epochs * math.ceil(self.examples / self.recipe.batch_size)
            for layer in self.network.batch_norms():
                layer.momentum = min(max(1 - 30 / steps, 0.5), 0.99)
        else:
            self.network.freeze_for_fine_tuning(self.recipe.trainable_blocks)
            self.network.scale_logits(_INITIAL_LOGIT_SCALE)
        model = self.network.model
        self.trainable: Sequence[keras.Variable] = model.trainable_variables
        self.state = model.variables if architecture.traits.stateful else self.trainable

        counts = np.array([self._train.per_label.get(label, 0) for label in self._manifest.labels])
        weights = weights_for_counts(counts) if options.class_weights else np.ones(classes)
        self._class_weights = weights.astype(np.float32)
        self._activations: ActivationCache | None = None
        if self.recipe.augmentation == "tokens":
            blocks, images = self.recipe.trainable_blocks, self.examples + self._validated
            self._activations = ActivationCache(self.network, blocks, work, images, self.xla)
        self._infer = Forward(self.network, self._logits_and_features, uses_xla(architecture, self.examples))
        # The best epoch's, and the weights' hash, so that export need not validate it again.
        self._best: tuple[str, Calibration, _Outputs] | None = None

    def optimizer(self, steps: int) -> keras.Optimizer:
        return adamw(self.recipe, steps, self.trainable)

    def batches(self, epoch: int, skip: int) -> Iterator[Batch]:
        def prepare(numbered: tuple[int, list[bytes]]) -> Batch:
            step, raw = numbered
            local = self._devices.worker_rows(self.recipe, len(raw))
            rows = [records.parse(raw[index], len(self._manifest.labels)) for index in local]
            # Seeded by position, so that a resumed run draws what the killed one would have.
            rng = np.random.default_rng([self.recipe.seed, epoch, 1 + step, self._devices.worker])
            inputs = self._augmented([row.data for row in rows], rng)
            arrays = {"inputs": inputs, "labels": np.array([row.label for row in rows], np.int32)}
            if len(local) == len(raw):
                return arrays
            # Other machines' rows are never looked at, so any will do in their place.
            positions = np.searchsorted(local, range(len(raw))) % len(local)
            return {name: values[positions] for name, values in arrays.items()}

        raw = record_batches(self._shards, self._train, self.recipe, self._devices, epoch)
        numbered = itertools.islice(enumerate(raw), skip, None)
        # The activation cache uses every core by itself.
        return map(prepare, numbered) if self._activations else ordered_map(prepare, numbered)

    def _unaugmented(self, images: list[bytes]) -> np.ndarray:
        if self._activations:
            return self._activations(images)
        return np.stack([transforms.center_crop(data, self._spec) for data in images])

    def _augmented(self, images: list[bytes], rng: np.random.Generator) -> np.ndarray:
        kind, spec = self.recipe.augmentation, self._spec
        if kind == "strong":
            return np.stack([transforms.strongly_augmented_view(data, spec, rng) for data in images])
        if kind in ("crop", "crop-flip"):
            flip = kind == "crop-flip"
            return np.stack([transforms.random_resized_crop(data, spec, rng, flip) for data in images])
        inputs = self._unaugmented(images)
        if kind == "none":
            return inputs
        # Patch dropout: the prefix tokens and a sample of the patches, so each epoch sees a new, cheap view.
        pooled = self.network.pooled_rows(self.recipe.trainable_blocks)
        prefix = pooled + self.network.architecture.prefix_tokens
        draws = rng.random(inputs.shape[:2])
        draws[:, :prefix] = np.arange(-prefix, 0)
        patches = min(_MAX_PATCH_TOKENS, max(1, int((inputs.shape[1] - pooled) * self.recipe.patch_share)))
        kept = draws.argsort(axis=1)[:, : prefix + patches]
        return np.take_along_axis(inputs, kept[..., None], axis=1)

    def _features(self, network: Network, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if self._activations:
            return network.run_top_blocks(inputs, self.recipe.trainable_blocks)
        return network.features(tf.cast(inputs, tf.float32), training=training)

    def _logits_and_features(self, network: Network, inputs: tf.Tensor) -> tf.Tensor:
        features = self._features(network, inputs)
        return tf.concat([network.classify(features), network.last_block(features)], axis=1)

    def losses(self, batch: Batch) -> tf.Tensor:
        features = self._features(self.network, batch["inputs"], training=True)
        neg_log_probs = -tf.nn.log_softmax(self.network.classify(features))
        classes = len(self._class_weights)
        targets = (1 - _LABEL_SMOOTHING) * tf.one_hot(batch["labels"], classes) + _LABEL_SMOOTHING / classes
        weights = tf.gather(self._class_weights, batch["labels"])
        return tf.reduce_sum(targets * neg_log_probs, axis=1) * weights

    def _outputs(self, spans: list[Span], text: str, vectors: int) -> _Outputs:
        """Runs the network on some records, and keeps the features of the first so many."""
        classes, logits, labels, features = len(self._manifest.labels), [], list[int](), []
        with progress.meter(text, sum(span.stop - span.start for span in spans)):
            for raw in batched(self._shards.read(spans), _VALIDATION_CHUNK):
                rows = [records.parse(record, classes) for record in raw]
                outputs = self._infer(self._unaugmented([row.data for row in rows]))
                logits.append(outputs[:, :classes].copy())
                features.append(outputs[: max(vectors - len(labels), 0), classes:].copy())
                labels += [row.label for row in rows]
                progress.advance(len(rows))
        self._infer.forget_weights()
        return _Outputs(np.concatenate(logits), np.array(labels), np.concatenate(features))

    def validation_logits(self) -> _Outputs:
        return self._outputs(self._validation, "Validating", MAX_VALIDATION_VECTORS)

    def _calibrated(self) -> tuple[Calibration, _Outputs]:
        key = fingerprints.of_weights(self.state)
        if self._best and self._best[0] == key:
            return self._best[1:]
        outputs = self.validation_logits()
        calibration = calibrate(outputs.logits, outputs.labels, self.recipe.class_weights, self._measure)
        if not self._best or calibration.score.beats(self._best[1].score):
            self._best = key, calibration, outputs
        return calibration, outputs

    def validate(self) -> Score:
        return self._calibrated()[0].score

    def observe(self) -> Observations:
        calibration, (logits, labels, features) = self._calibrated()
        count = min(self.examples, reference_size(len(self._manifest.labels)))
        train = self._outputs(self._train.spans(0, count), "Keeping a reference", count).features
        confidence = special.softmax(logits.astype(np.float64) * calibration.factor, axis=1).max(axis=1)
        return Observations(train, features, confidence, logits.argmax(axis=1), labels)

    def export(self, folder: str) -> tuple[list[str], dict[str, Any]]:
        # A copy in float32 and outside any strategy, so that the files load on any machine.
        labels, copy = self._manifest.labels, self.network.float32_copy()
        copy.scale_logits(self._calibrated()[0].factor)
        export.write_network(copy, labels, folder)
        return labels, copy.architecture.model_dump()


def has_head(start: Start) -> bool:
    return bool(start.folder) and not os.path.exists(f"{start.folder}/{StrippedCheckpoint.FILE}")


def build(
    start: Start, manifest: Manifest, options: TrainingOptions, precision: str
) -> tuple[Network, Provenance]:
    """Builds the network that training starts from, and its provenance."""
    if has_head(start):
        card = ModelCard.read(start.folder)
        network = export.read_network(start.folder, card, precision)
        _check_start(card, network, manifest, options)
        made_from = provenance(manifest, None, options.seed)
        inherited = card.made_from.model_dump(include={"checkpoint", "checkpoint_fingerprint"})
        inherited["settings"] = card.made_from.settings | made_from.settings
        return network, made_from.model_copy(update=inherited)
    native = identify.of_backbone(start.folder) if start.folder else identify.untrained(start.architecture)
    architecture, classes = native.at_size(options.image_size, options.preset), len(manifest.labels)
    if not start.folder:
        return Network(architecture, classes, precision), provenance(manifest, None, options.seed)
    network = Network.pretrained(architecture, start.folder, classes, precision)
    return network, provenance(manifest, StrippedCheckpoint.read(start.folder), options.seed)


def _check_start(card: ModelCard, network: Network, manifest: Manifest, options: TrainingOptions) -> None:
    if card.labels != manifest.labels:
        raise RegraftError(
            f"The starting model knows {join_first(card.labels)}, "
            f"but the records hold {join_first(manifest.labels)}.\n"
            "Fit the classifier on these records, or start from the backbone."
        )
    size = network.architecture.preprocessing.size
    if options.image_size not in (None, size):
        raise RegraftError(
            f"The starting model takes {size} px, not {options.image_size}. Give every step one size."
        )
