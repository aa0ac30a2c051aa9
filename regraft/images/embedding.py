"""Stored images to feature vectors. Extraction, scoring and prediction all go through here."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from regraft import fingerprints, progress
from regraft.feature_cache import FeatureCache
from regraft.images.network import Forward, Network, batches_at_once, inference_batch_size, uses_xla
from regraft.images.pixels import centre_view
from regraft.images.recipe import default_top_blocks
from regraft.images.records import ImageRecord
from regraft.images.trunk import Trunk
from regraft.parallel import batched, ordered_map
from regraft.training.devices import has_gpu

# So many are looked up at once, so that a few new ones among them still fill the network's batches.
IMAGES_AT_ONCE = 512
# All that lies between a file and its vector.
_MODULES = (
    "decoding",
    "pixels",
    "architecture",
    "network",
    "hub_bodies",
    "keras_bodies",
    "trunk",
    "embedding",
)


class Embedder:
    def __init__(self, network: Network, images: int, cache: FeatureCache, activations: str = "") -> None:
        """`images` is how many will be asked for. `activations` is a work folder, if fine-tuning follows."""
        architecture = network.architecture
        self._spec, self._size = architecture.preprocessing, inference_batch_size(architecture)
        key = fingerprints.of_values(
            fingerprints.of_weights(network.features.weights if cache else ()),
            architecture.model_dump(include={"family", "config", "preprocessing"}),
            fingerprints.of_code(*(f"images/{name}.py" for name in _MODULES)),
        )
        self._shelf = cache.shelf(key, network.features.output_shape[-1], images)
        xla = uses_xla(architecture, images - self._shelf.held)
        self._trunk: Trunk | None = None
        if activations and architecture.is_transformer and not has_gpu():
            blocks = default_top_blocks(architecture)
            self._trunk = Trunk(network, blocks, activations, images, xla)
            self._forward = Forward(lambda tokens: network.top(tokens, blocks), architecture, xla)
        else:
            self._forward = Forward(network.features, architecture, xla)

    def compute(self, images: Iterable[bytes]) -> Iterator[np.ndarray]:
        """A vector for each. The next batches are decoded while the network works."""

        def run(batch: list[tuple[bytes, np.ndarray]]) -> np.ndarray:
            stored, views = zip(*batch, strict=True)
            pixels = np.stack(views)
            return self._forward(self._trunk.compute(stored, pixels) if self._trunk else pixels)

        views = ordered_map(lambda data: (data, centre_view(data, self._spec)), images)
        return itertools.chain.from_iterable(ordered_map(run, batched(views, self._size), batches_at_once()))

    def __call__(self, records: Sequence[ImageRecord]) -> tuple[np.ndarray, int]:
        """The vectors, and how many of them were not in the cache."""
        vectors: list[Any] = self._shelf.recall([record.digest for record in records])
        missing = [index for index, vector in enumerate(vectors) if vector is None]
        progress.advance(len(records) - len(missing))
        for index, vector in zip(
            missing, self.compute(records[index].data for index in missing), strict=True
        ):
            vectors[index] = vector
            progress.advance()
        self._shelf.remember([(records[index].digest, vectors[index]) for index in missing])
        return np.array(vectors), len(missing)


def announce(computed: int, images: int) -> None:
    cached = "; the rest were cached" * (computed < images)
    progress.note(f"{computed:,} of {images:,} images passed through the network{cached}")
