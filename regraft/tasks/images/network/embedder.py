"""Computes the feature vectors of stored images, for extraction, scoring and prediction alike."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from regraft.backbones.vision.base import Architecture
from regraft.classification.embedder import CachedEmbedder
from regraft.parallel import batched, ordered_map
from regraft.storage import fingerprints
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.images.network.activation_cache import ActivationCache
from regraft.tasks.images.network.augmentation import center_crop
from regraft.tasks.images.network.classifier import Network
from regraft.tasks.images.network.forward import Forward, parallel_batches, uses_xla
from regraft.training.devices import has_gpu
from regraft.training.precision import inference_precision

# The code that a vector depends on.
_SOURCE_FOLDERS = ("backbones/vision", "tasks/images")


class ImageEmbedder(CachedEmbedder):
    noun = "image"
    lookup_size = 512

    def __init__(self, network: Network, images: int, cache: FeatureCache, activations: str = "") -> None:
        """Prepares a network for inference.

        Args:
            network: The network whose features are computed.
            images: How many images will be asked for.
            cache: Where vectors are looked up.
            activations: A work folder for the lower blocks' activations, if fine-tuning follows.
        """
        architecture = network.architecture
        self._network = network
        self._spec = architecture.preprocessing
        key = fingerprints.of_values(
            fingerprints.of_weights(network.features.weights if cache else ()),
            architecture.model_dump(include={"family", "config", "preprocessing", "joined_blocks", "flips"}),
            # Precisions differ in the third digit, and a result must not depend on who filled the cache.
            network.precision,
            fingerprints.of_code(*_SOURCE_FOLDERS),
        )
        super().__init__(cache.for_network(key, network.features.output_shape[-1], images))
        xla = uses_xla(architecture, images - len(self._cached))
        self._activations: ActivationCache | None = None
        if activations and architecture.traits.caches_activations and not (has_gpu() or architecture.flips):
            blocks = architecture.default_top_blocks
            self._activations = ActivationCache(network, blocks, activations, images, xla)
            self._forward = Forward(network, lambda network, x: network.run_top_blocks(x, blocks), xla)
        else:
            self._forward = Forward(network, lambda network, x: network.features(x, training=False), xla)

    def compute(self, images: Iterable[bytes]) -> Iterator[np.ndarray]:
        """Yields a vector for each image. The next batches are decoded while the network works."""

        def run(batch: list[tuple[bytes, np.ndarray]]) -> np.ndarray:
            stored, views = zip(*batch, strict=True)
            pixels = np.stack(views)
            return self._forward(self._activations.compute(stored, pixels) if self._activations else pixels)

        views = ordered_map(lambda data: (data, center_crop(data, self._spec)), images)
        batches = ordered_map(run, batched(views, self._forward.batch_size), parallel_batches())
        return (vector for batch in batches for vector in batch)

    def compute_views(self, views: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yields a vector for each image that is already cropped. Their activations are not cached."""
        stacked = map(np.stack, batched(views, self._forward.batch_size))
        return (
            vector for batch in ordered_map(self._forward, stacked, parallel_batches()) for vector in batch
        )

    def for_export(
        self, batches: Iterable[Sequence[bytes]]
    ) -> tuple[Callable[[Sequence[Any]], Any], list[dict]]:
        network = self._network if self._network.precision == "float32" else self._network.float32_copy()
        arrays = [
            {"pixels": np.array([center_crop(x, self._spec) for x in one], np.float32)} for one in batches
        ]
        return lambda tensors: network.features(tensors[0], training=False), arrays

    def warm_up(self) -> None:
        """Compiles for whole batches, and for a lone image, which then costs no more than one."""
        self._forward.pads_lone_images = False
        for count in (1, self._forward.batch_size):
            self._forward(np.zeros((count, self._spec.size, self._spec.size, 3), np.uint8))


def frozen_embedder(
    architecture: Architecture,
    backbone: str,
    examples: int,
    cache: FeatureCache,
    activations: str = "",
    precision: str = "mixed",
) -> ImageEmbedder:
    """Builds the embedder of a local backbone, in the precision that suits this machine."""
    network = Network.pretrained(architecture, backbone, classes=1, precision=inference_precision(precision))
    return ImageEmbedder(network, examples, cache, activations)
