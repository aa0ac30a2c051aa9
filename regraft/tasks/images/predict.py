"""A trained image classifier, as `regraft.load` returns it."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from regraft import progress, storage
from regraft.errors import RegraftError
from regraft.evaluation.reference import Reference
from regraft.model_card import ModelCard
from regraft.parallel import batched, ordered_map
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.base import Inferred
from regraft.tasks.images import decoding, in_memory
from regraft.tasks.images.data.records import ImageRecord
from regraft.tasks.images.data.transforms import center_crop
from regraft.tasks.images.model import export
from regraft.tasks.images.model.embedder import CACHE_LOOKUP_SIZE, Embedder, log_cache_use
from regraft.tasks.images.model.forward import uses_xla
from regraft.training.devices import has_gpu
from regraft.training.precision import inference_precision

ImageInput = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

# A kernel head is read from memory once for so many images.
_HEAD_BATCH = 64


@dataclass(frozen=True)
class Prediction:
    label: str | None  # None if the model abstains
    probability: float  # of the likeliest class
    probabilities: dict[str, float]
    unfamiliarity: float | None = None  # None if the model has no reference


class ImageModel:
    def __init__(self, folder: str, precision: str | None = None) -> None:
        """Opens a model folder. `precision` is a Keras dtype policy, by default that of this machine."""
        self.card = ModelCard.read(folder)
        self.network = export.read_network(folder, self.card, precision or inference_precision())
        self._head = self.network.get_head()
        # NumPy's own product would wake BLAS's threads, which then spin on the cores that the network needs.
        vectors = tf.TensorSpec(self.network.features.output_shape)
        self._logits = tf.function(self.network.classify, [vectors], autograph=False)
        self._reference = Reference.read(folder)
        # One with XLA, for many images, and one without.
        self._embedders: dict[bool, Embedder] = {}

    @property
    def labels(self) -> list[str]:
        return self.card.labels

    def predict(self, inputs: ImageInput | Iterable[ImageInput]) -> list[Prediction]:
        """Predicts the class of each image: a path, a file's bytes, a PIL image or an array of pixels."""
        is_one = isinstance(inputs, str | bytes | bytearray | memoryview | os.PathLike | Image.Image) or (
            inputs.ndim < 4 and inputs.dtype.kind in "biuf"
            if isinstance(inputs, np.ndarray)
            else not isinstance(inputs, Iterable)
        )
        images = [inputs] if is_one else list(inputs)  # type: ignore[arg-type]
        views = ordered_map(self._read, enumerate(images, start=1))
        return [inferred.prediction for inferred in self.infer(views, len(images))]

    def _read(self, numbered: tuple[int, object]) -> np.ndarray:
        number, image = numbered
        try:
            return self.view(image)
        except decoding.UnreadableImageError as error:
            name = os.fspath(image) if isinstance(image, str | os.PathLike) else f"Image {number}"
            raise RegraftError(f"{name}: {error}.") from None

    def view(self, image: Any) -> np.ndarray:
        """Returns the pixels that the network takes. Raises UnreadableImageError."""
        is_path = isinstance(image, str | os.PathLike)
        data = decoding.read_file(storage.resolve(image)) if is_path else in_memory.as_file(image)
        return center_crop(decoding.normalise(data).data, self.network.architecture.preprocessing)

    def infer(self, views: Iterable[np.ndarray], expected: int) -> Iterator[Inferred]:
        """Implements `Task.infer`."""
        if (xla := uses_xla(self.network.architecture, expected)) not in self._embedders:
            self._embedders[xla] = Embedder(self.network, expected, FeatureCache())
        threshold = self.card.abstention.threshold if self.card.abstention else 0
        for batch in batched(self._embedders[xla].compute_views(views), _HEAD_BATCH):
            features = self.network.last_block(vectors := np.stack(batch))
            scores: Sequence[float | None] = (
                self._reference.unfamiliarity(features).tolist() if self._reference else [None] * len(batch)
            )
            progress.advance(len(batch))
            for row, score, own in zip(
                _softmax(self._logits(vectors).numpy()), scores, features, strict=True
            ):
                yield Inferred(self._prediction(row, threshold, score), score, own)

    def warm_up(self) -> None:
        """Implements `Task.warm_up`. On a GPU it leaves out XLA, which would pad every batch to 128."""
        embedder = Embedder(self.network, 1 if has_gpu() else sys.maxsize, FeatureCache())
        embedder.warm_up()
        self._embedders = dict.fromkeys((False, True), embedder)
        self.predict(np.zeros((8, 8, 3), np.uint8))

    def predict_records(
        self, records: Iterable[ImageRecord], count: int, cache: FeatureCache
    ) -> Iterator[tuple[ImageRecord, Prediction]]:
        """Predicts for scoring, so it never abstains."""
        embedder, computed = Embedder(self.network, count, cache), 0
        embedder.cache.mark_used()
        with contextlib.closing(embedder.cache.writer()) as writer:
            for batch in batched(records, CACHE_LOOKUP_SIZE):
                vectors, new = embedder(batch)
                writer.put((batch[index].digest, vectors[index]) for index in new)
                computed += len(new)
                # One at a time, so that no score's last digits depend on the other examples.
                rows = (_softmax(self._head.logits(vector[None]))[0] for vector in vectors)
                yield from zip(batch, map(self._prediction, rows), strict=True)
        if cache:
            log_cache_use(computed, count)

    def _prediction(
        self, row: np.ndarray, threshold: float = 0, unfamiliarity: float | None = None
    ) -> Prediction:
        best, probabilities = int(row.argmax()), dict(zip(self.labels, row.tolist(), strict=True))
        label = None if row[best] < threshold else self.labels[best]
        return Prediction(label, float(row[best]), probabilities, unfamiliarity)


def _softmax(logits: np.ndarray) -> np.ndarray:
    logits = logits.astype(np.float64)
    return np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
