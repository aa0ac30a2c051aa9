"""Computes the feature vectors of stored images, for extraction, scoring and prediction alike."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from regraft import progress
from regraft.parallel import batched, ordered_map
from regraft.storage import fingerprints
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.images.data.records import ImageRecord
from regraft.tasks.images.data.transforms import center_crop
from regraft.tasks.images.model.activation_cache import ActivationCache
from regraft.tasks.images.model.forward import Forward, parallel_batches, uses_xla
from regraft.tasks.images.model.network import Network
from regraft.training.devices import has_gpu

# Large enough for the few uncached images among them to fill the network's batches.
CACHE_LOOKUP_SIZE = 512
# The code that a vector depends on.
_SOURCE_FOLDERS = ("backbones/vision", "tasks/images")


class Embedder:
    def __init__(self, network: Network, images: int, cache: FeatureCache, activations: str = "") -> None:
        """Prepares a network for inference.

        Args:
            network: The network whose features are computed.
            images: How many images will be asked for.
            cache: Where vectors are looked up and stored.
            activations: A work folder for the lower blocks' activations, if fine-tuning follows.
        """
        architecture = network.architecture
        self._spec = architecture.preprocessing
        key = fingerprints.of_values(
            fingerprints.of_weights(network.features.weights if cache else ()),
            architecture.model_dump(include={"family", "config", "preprocessing", "joined_blocks"}),
            # Precisions differ in the third digit, and a result must not depend on who filled the cache.
            network.precision,
            fingerprints.of_code(*_SOURCE_FOLDERS),
        )
        self._cache = cache.for_network(key, network.features.output_shape[-1], images)
        xla = uses_xla(architecture, images - self._cache.size)
        self._activations: ActivationCache | None = None
        if activations and architecture.traits.caches_activations and not has_gpu():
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

    def __call__(self, records: Sequence[ImageRecord]) -> tuple[np.ndarray, int]:
        """Returns the vectors, and how many of them were not in the cache."""
        vectors: list[Any] = self._cache.get_many([record.digest for record in records])
        missing = [index for index, vector in enumerate(vectors) if vector is None]
        progress.advance(len(records) - len(missing))
        computed = self.compute(records[index].data for index in missing)
        for index, vector in zip(missing, computed, strict=True):
            vectors[index] = vector
            progress.advance()
        self._cache.put_many([(records[index].digest, vectors[index]) for index in missing])
        return np.array(vectors), len(missing)


def log_cache_use(computed: int, images: int) -> None:
    cached = "; the rest were cached" if computed < images else ""
    progress.note(f"{computed:,} of {images:,} images passed through the network{cached}")
