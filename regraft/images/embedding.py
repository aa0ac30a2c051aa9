"""Stored images to feature vectors. Extraction, scoring and prediction all go through here."""

from collections.abc import Sequence

import numpy as np

from regraft import fingerprints, progress
from regraft.feature_cache import FeatureCache
from regraft.images.network import Forward, Network, inference_batch_size, uses_xla
from regraft.images.pixels import centre_view
from regraft.images.recipe import default_top_blocks
from regraft.images.records import ImageRecord
from regraft.images.trunk import Trunk
from regraft.parallel import batched, ordered_map
from regraft.training.devices import has_gpu

# So many are looked up at once, so that a few new ones among them still fill the network's batches.
IMAGES_AT_ONCE = 128


class Embedder:
    def __init__(self, network: Network, images: int, cache: FeatureCache, activations: str = "") -> None:
        """`images` is how many will be asked for. `activations` is a work folder, if fine-tuning follows."""
        architecture = network.architecture
        self._spec = architecture.preprocessing
        key = fingerprints.of_values(
            fingerprints.of_weights(network.features.weights if cache else ()),
            architecture.model_dump(include={"family", "config", "preprocessing"}),
            fingerprints.versions(),
        )
        self._shelf = cache.shelf(key, network.features.output_shape[-1], images)
        new = images - self._shelf.held
        self._trunk: Trunk | None = None
        if activations and architecture.is_transformer and not has_gpu():
            blocks = default_top_blocks(architecture)
            self._trunk = Trunk(network, blocks, activations, images)
            self._forward = Forward(lambda tokens: network.top(tokens, blocks), uses_xla(architecture, new))
        else:
            self._forward = Forward(network.features, uses_xla(architecture, new))

    def compute(self, images: Sequence[bytes]) -> np.ndarray:
        if self._trunk:
            return self._forward(self._trunk.compute(images))
        return self._forward(np.stack(list(ordered_map(lambda data: centre_view(data, self._spec), images))))

    def __call__(self, records: Sequence[ImageRecord]) -> tuple[np.ndarray, int]:
        """The vectors, and how many of them were not in the cache."""
        vectors = self._shelf.recall([record.digest for record in records])
        missing = [index for index, vector in enumerate(vectors) if vector is None]
        progress.advance(len(records) - len(missing))
        for part in batched(missing, inference_batch_size()):
            computed = self.compute([records[index].data for index in part])
            self._shelf.remember([records[index].digest for index in part], computed)
            for index, vector in zip(part, computed, strict=True):
                vectors[index] = vector
            progress.advance(len(part))
        return np.array(vectors), len(missing)


def announce(computed: int, images: int) -> None:
    cached = "; the rest were cached" * (computed < images)
    progress.note(f"{computed:,} of {images:,} images passed through the network{cached}")
