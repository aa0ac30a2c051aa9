"""A trained image classifier, as `regraft.load` returns it."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from regraft import storage
from regraft.errors import RegraftError
from regraft.model_card import ModelCard
from regraft.parallel import batched, ordered_map
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.images import decoding
from regraft.tasks.images.data.records import ImageRecord
from regraft.tasks.images.model import export
from regraft.tasks.images.model.embedder import CACHE_LOOKUP_SIZE, Embedder, log_cache_use
from regraft.tasks.images.model.forward import uses_xla
from regraft.training.precision import inference_precision

ImageInput = str | os.PathLike[str] | bytes


@dataclass(frozen=True)
class Prediction:
    label: str
    probability: float
    probabilities: dict[str, float]


class ImageModel:
    def __init__(self, folder: str, precision: str | None = None) -> None:
        """Opens a model folder. `precision` is a Keras dtype policy, by default that of this machine."""
        self.card = ModelCard.read(folder)
        self._network = export.read_network(folder, self.card, precision or inference_precision())
        self._head = self._network.get_head()
        # One with XLA, for many images, and one without.
        self._embedders: dict[bool, Embedder] = {}

    @property
    def labels(self) -> list[str]:
        return self.card.labels

    def predict(self, inputs: ImageInput | Iterable[ImageInput]) -> list[Prediction]:
        """Predicts the class of each image, given as a path or as a file's bytes."""
        images = [inputs] if isinstance(inputs, str | bytes | os.PathLike) else list(inputs)
        if (xla := uses_xla(self._network.architecture, len(images))) not in self._embedders:
            self._embedders[xla] = Embedder(self._network, len(images), FeatureCache())
        vectors = self._embedders[xla].compute(ordered_map(_read_image, enumerate(images)))
        return list(map(self._classify, vectors))

    def predict_records(
        self, records: Iterable[ImageRecord], count: int, cache: FeatureCache
    ) -> Iterator[tuple[ImageRecord, Prediction]]:
        embedder, computed = Embedder(self._network, count, cache), 0
        embedder.cache.mark_used()
        with contextlib.closing(embedder.cache.writer()) as writer:
            for batch in batched(records, CACHE_LOOKUP_SIZE):
                vectors, new = embedder(batch)
                writer.put((batch[index].digest, vectors[index]) for index in new)
                computed += len(new)
                yield from zip(batch, map(self._classify, vectors), strict=True)
        if cache:
            log_cache_use(computed, count)

    def _classify(self, vector: np.ndarray) -> Prediction:
        logits = self._head.logits(vector[None])[0].astype(np.float64)
        row = np.exp(logits - np.logaddexp.reduce(logits))
        best, probabilities = int(row.argmax()), dict(zip(self.labels, row.tolist(), strict=True))
        return Prediction(self.labels[best], float(row[best]), probabilities)


def _read_image(numbered: tuple[int, ImageInput]) -> bytes:
    index, image = numbered
    try:
        data = image if isinstance(image, bytes) else decoding.read_file(storage.resolve(image))
        return decoding.normalise(data).data
    except decoding.UnreadableImageError as error:
        name = f"Image {index + 1}" if isinstance(image, bytes) else os.fspath(image)
        raise RegraftError(f"{name}: {error}.") from None
