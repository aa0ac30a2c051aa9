"""Trains an image classifier: the `Job` that the shared training loop runs."""

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from regraft import progress, storage
from regraft.backbones.vision import identify
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.classification.features import continued, provenance
from regraft.classification.job import ClassifierJob, Outputs, has_head
from regraft.classification.records import Record
from regraft.data.splits import TRAIN, VALIDATION
from regraft.errors import RegraftError
from regraft.model_card import ModelCard, Provenance
from regraft.objectives import objective_for
from regraft.parallel import ordered_map
from regraft.records.manifest import Manifest
from regraft.records.streaming import Span
from regraft.tasks.images import recipe
from regraft.tasks.images.data.records import FORMAT
from regraft.tasks.images.network import augmentation, files, symmetries
from regraft.tasks.images.network.activation_cache import ActivationCache
from regraft.tasks.images.network.classifier import Network
from regraft.tasks.images.network.forward import Forward, uses_xla
from regraft.tasks.images.recipe import ImageRecipe
from regraft.tasks.images.settings import ImageSettings
from regraft.training.epochs import record_batches
from regraft.training.optimizer import adamw
from regraft.training.protocol import Batch, Devices, Start

_MAX_CHECKED_RECORDS = 50_000
_MAX_PATCH_TOKENS = 64
_MAX_CROPPED_PATCHES = 128
_MAX_MIRRORED_IMAGES = 160
_MIN_AREA = 0.5
# Where a label may be anywhere in the image, a smaller crop would often lose it.
_NEARLY_WHOLE_AREA = 0.85


class ImageJob(ClassifierJob):
    inference_chunk = 128
    recipe: ImageRecipe

    def __init__(
        self, folder: str, start: Start, options: ImageSettings, devices: Devices, work: str
    ) -> None:
        super().__init__(folder, FORMAT, options)
        self._devices = devices
        if self.examples <= _MAX_CHECKED_RECORDS and not storage.is_remote(folder):
            for split in (TRAIN, VALIDATION):  # parsing checks every label, before any time is spent
                collections.deque(FORMAT.read_split(folder, self._manifest, split), maxlen=0)
        keras.utils.set_random_seed(options.seed)
        with devices.strategy.scope():
            self.network, made_from = build(start, self._manifest, options, devices.precision)
        architecture = self.network.architecture
        from_scratch = not start.folder
        self._spec = architecture.preprocessing
        self.recipe = recipe.decide(options, architecture, self.examples, from_scratch, devices.gpu)
        settings = made_from.settings | {"fine_tune": self.recipe.model_dump()}
        self.made_from = made_from.model_copy(update={"settings": settings}).with_versions()
        self.validate_first = has_head(start)
        self.xla = uses_xla(architecture, self.examples, training=True)

        if from_scratch:
            # The statistics must forget their initial values well within the run.
            steps = self.recipe.epochs * math.ceil(self.examples / self.recipe.batch_size)
            for layer in self.network.batch_norms():
                layer.momentum = min(max(1 - 30 / steps, 0.5), 0.99)
        else:
            self.network.freeze_for_fine_tuning(self.recipe.trainable_blocks)
            self.network.scale_logits(self._objective.initial_logit_scale)
        self.frozen_blocks = architecture.blocks - self.recipe.trainable_blocks
        self.block_width = self.network.features.output_shape[-1] // (len(architecture.joined_blocks) + 1)
        model = self.network.model
        self.trainable: Sequence[keras.Variable] = model.trainable_variables
        self.state = model.variables if architecture.traits.stateful else self.trainable

        self.deeper = recipe.DEEPER if self.frozen_blocks and not options.names_recipe() else {}
        self._mirrors = [] if self.recipe.augmentation == "crop" else [symmetries.MIRRORED]
        self._activations: ActivationCache | None = None
        if self.recipe.augmentation == "tokens":
            blocks = self.recipe.trainable_blocks
            images = self.examples + self._validated
            self._activations = ActivationCache(self.network, blocks, work, images, self.xla)
        self._infer = Forward(self.network, self._logits_and_features, uses_xla(architecture, self.examples))

    def adapt_augmentation(self) -> None:
        spans = self._manifest.split(VALIDATION).spans(0, min(self._validated, _MAX_MIRRORED_IMAGES))
        records = list(map(self._parse, self._shards.read(spans)))

        def losses_of(pixels: np.ndarray) -> np.ndarray:
            logits = self._infer(pixels)[:, : len(self._manifest.labels)]
            calibrated = logits / self._objective.initial_logit_scale
            return self._objective.scored(calibrated, self._targets(records))[1]

        self._mirrors = symmetries.harmless(self._unaugmented([one.data for one in records]), losses_of)
        progress.note(f"Mirror images that keep their labels: {', '.join(self._mirrors) or 'none'}")

    def optimizer(self, steps: int) -> keras.Optimizer:
        return adamw(self.recipe, steps, self.trainable)

    def batches(self, epoch: int, skip: int) -> Iterator[Batch]:
        def prepare(numbered: tuple[int, list[bytes]]) -> Batch:
            step, raw = numbered
            local = self._devices.worker_rows(self.recipe, len(raw))
            rows = [self._parse(raw[index]) for index in local]
            # Seeded by position, so that a resumed run draws what the killed one would have.
            rng = np.random.default_rng([self.recipe.seed, epoch, 1 + step, self._devices.worker])
            inputs = self._augmented([row.data for row in rows], rng)
            arrays = {"inputs": inputs, "labels": self._targets(rows)}
            if self.recipe.augmentation == "patches":
                architecture = self.network.architecture
                shape = len(rows), architecture.traits.token_shape(architecture)[0]
                arrays["kept"] = _some_tokens(shape, architecture.prefix_tokens, _MAX_CROPPED_PATCHES, rng)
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
        return np.stack([augmentation.center_crop(data, self._spec) for data in images])

    def _augmented(self, images: list[bytes], rng: np.random.Generator) -> np.ndarray:
        kind = self.recipe.augmentation
        spec = self._spec
        if kind == "strong":
            return np.stack([augmentation.strongly_augmented_view(data, spec, rng) for data in images])
        if kind in ("crop", "crop-flip", "patches"):
            area = _NEARLY_WHOLE_AREA if self._objective.needs_whole_input or kind == "patches" else _MIN_AREA
            return np.stack(
                [augmentation.random_resized_crop(data, spec, rng, self._mirrors, area) for data in images]
            )
        inputs = self._unaugmented(images)
        if kind == "none":
            return inputs
        # Patch dropout: the prefix tokens and a sample of the patches, so each epoch sees a new, cheap view.
        pooled = self.network.pooled_rows(self.recipe.trainable_blocks)
        prefix = pooled + self.network.architecture.prefix_tokens
        patches = min(_MAX_PATCH_TOKENS, max(1, int((inputs.shape[1] - pooled) * self.recipe.patch_share)))
        kept = _some_tokens(inputs.shape[:2], prefix, patches, rng)
        return np.take_along_axis(inputs, kept[..., None], axis=1)

    def _features(self, network: Network, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if self._activations:
            return network.run_top_blocks(inputs, self.recipe.trainable_blocks)
        return network.features(tf.cast(inputs, tf.float32), training=training)

    def _logits_and_features(self, network: Network, inputs: tf.Tensor) -> tf.Tensor:
        features = self._features(network, inputs)
        return tf.concat([network.classify(features), features], axis=1)

    def losses(self, batch: Batch) -> tf.Tensor:
        if "kept" in batch:
            features = self.network.run_on_patches(tf.cast(batch["inputs"], tf.float32), batch["kept"])
        else:
            features = self._features(self.network, batch["inputs"], training=True)
        return self._objective.losses(self.network.classify(features), batch["labels"], self._class_weights)

    def infer(self, records: Sequence[Record]) -> np.ndarray:
        return self._infer(self._unaugmented([record.data for record in records]))

    def _outputs(self, spans: list[Span], text: str, vectors: int) -> Outputs:
        outputs = super()._outputs(spans, text, vectors)
        self._infer.forget_weights()
        return outputs

    def export(self, folder: str) -> tuple[list[str], dict[str, Any]]:
        # A copy in float32 and outside any strategy, so that the files load on any machine.
        labels = self._manifest.labels
        copy = self.network.float32_copy().with_head(self._finished(self.network.get_head()))
        seen = self.observe()
        files.write_network(copy, labels, folder, True, self._objective, seen.thresholds, seen.scope)
        return labels, copy.architecture.model_dump()


def _some_tokens(shape: Sequence[int], prefix: int, patches: int, rng: np.random.Generator) -> np.ndarray:
    """Takes the numbers of images and of tokens. Returns each image's prefix, and a sample of its patches."""
    draws = rng.random(shape)
    draws[:, :prefix] = np.arange(-prefix, 0)
    return draws.argsort(axis=1)[:, : prefix + patches].astype(np.int32)


def build(
    start: Start, manifest: Manifest, options: ImageSettings, precision: str
) -> tuple[Network, Provenance]:
    """Builds the network that training starts from, and its provenance."""
    if has_head(start):
        card = ModelCard.read(start.folder)
        made_from = continued(card, manifest, options.seed)
        network = files.read_network(start.folder, card, precision)
        if network.architecture.flips:  # which would double the work of training
            network = network.without_flips()
        size = network.architecture.preprocessing.size
        if options.image_size not in (None, size) and "extract_features" not in made_from.settings:
            raise RegraftError(
                f"The starting model takes {size} px, not {options.image_size}. Give every step one size."
            )
        return network, made_from
    native = identify.of_backbone(start.folder) if start.folder else identify.untrained(start.architecture)
    architecture = native.at_size(options.image_size, options.preset)
    classes = len(manifest.labels)
    architecture = architecture.uncropped() if objective_for(manifest).needs_whole_input else architecture
    if not start.folder:
        return Network(architecture, classes, precision), provenance(manifest, None, options.seed)
    network = Network.pretrained(architecture, start.folder, classes, precision)
    return network, provenance(manifest, StrippedCheckpoint.read(start.folder), options.seed)
