"""The Beam transform that passes batches of images through a frozen backbone, with RunInference."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from apache_beam.ml.inference.base import ModelHandler, RunInference

from regraft.backbones.vision.base import Architecture
from regraft.data.beam import beam, count
from regraft.errors import RegraftError
from regraft.storage.cache import local_folder
from regraft.storage.feature_cache import EmbeddingCache, FeatureCache
from regraft.storage.feature_packs import PackWriter
from regraft.tasks.images.data.records import ImageRecord
from regraft.tasks.images.model.embedder import Embedder
from regraft.tasks.images.model.network import Network
from regraft.training.precision import inference_precision

# Whatever the caller wants back with the vectors, and the images.
Batch = tuple[Any, list[ImageRecord]]


@dataclass(frozen=True)
class Embedded:
    key: Any
    vectors: np.ndarray
    computed: dict[int, str]  # the hash of each image that was not in the cache, by its position
    cache: EmbeddingCache


class EmbedBatches(beam.PTransform):
    """Turns each `Batch` into an `Embedded`. The arguments after `backbone` are those of `Embedder`."""

    def __init__(
        self,
        architecture: Architecture,
        backbone: str,
        images: int,
        cache: FeatureCache = FeatureCache(),
        activations: str = "",
    ) -> None:
        super().__init__()
        self._handler = _Handler(architecture, backbone, images=images, cache=cache, activations=activations)

    def expand(self, batches: Any) -> Any:
        return batches | RunInference(self._handler) | "Cache" >> beam.ParDo(_Store())


class _Handler(ModelHandler):
    def __init__(self, architecture: Architecture, backbone: str, **embedder_options: Any) -> None:
        super().__init__()
        self._architecture, self._backbone, self._options = architecture, backbone, embedder_options

    def batch_elements_kwargs(self) -> dict[str, int]:
        return {"max_batch_size": 1}

    def load_model(self) -> Embedder:
        # The precision is chosen here, by the worker, whose devices may not be the launcher's.
        backbone, precision = local_folder(self._backbone), inference_precision()
        network = Network.pretrained(self._architecture, backbone, classes=1, precision=precision)
        return Embedder(network, **self._options)

    def run_inference(
        self, batches: Sequence[Batch], model: Embedder, inference_args: Any = None
    ) -> list[Embedded]:
        ((key, images),) = batches
        vectors, computed = model(images)
        if len(bad := np.flatnonzero(~np.isfinite(vectors).all(axis=1))):
            raise RegraftError(
                f"The backbone's features for {images[bad[0]].name} are not finite. "
                "Check the checkpoint's weights."
            )
        count("images_computed", len(computed))
        return [Embedded(key, vectors, {index: images[index].digest for index in computed}, model.cache)]

    def get_num_bytes(self, batches: Sequence[Batch]) -> int:
        return sum(len(image.data) for _, images in batches for image in images)


class _Store(beam.DoFn):
    def start_bundle(self) -> None:
        self._writer: PackWriter | None = None

    def process(self, batch: Embedded) -> Iterator[Any]:
        self._writer = self._writer or batch.cache.writer()
        self._writer.put((digest, batch.vectors[index]) for index, digest in batch.computed.items())
        yield batch

    def finish_bundle(self) -> None:
        if self._writer:
            self._writer.close()
