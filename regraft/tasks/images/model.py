"""A trained image classifier, as `regraft.load` returns it."""

import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from regraft import progress
from regraft.classification.model import Classifier, likeliest
from regraft.errors import RegraftError
from regraft.evaluation.explanation import Explanation
from regraft.evaluation.gallery import MOST_CONFIDENT, Gallery, GalleryItem
from regraft.evaluation.scope import Scope
from regraft.model_card import ModelCard
from regraft.objectives.calibration import Calibration
from regraft.objectives.formatters import ModelOutput
from regraft.parallel import batched, ordered_map
from regraft.records.manifest import Manifest
from regraft.storage import urls
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.base import Model
from regraft.tasks.images import decoding, thumbnails
from regraft.tasks.images.data.records import FORMAT
from regraft.tasks.images.network import files
from regraft.tasks.images.network.augmentation import center_crop
from regraft.tasks.images.network.embedder import ImageEmbedder
from regraft.tasks.images.network.forward import uses_xla
from regraft.tasks.images.network.heat_maps import HeatMaps
from regraft.tasks.images.runtime import ImagePredictor, stored
from regraft.tasks.images.settings import ImageSettings
from regraft.tasks.inputs import refuse_mapping
from regraft.training.devices import has_gpu
from regraft.training.precision import inference_precision

# A kernel head is read from memory once for so many images.
_HEAD_BATCH = 64


class ImageModel(Classifier, ImagePredictor, Model):
    record_format = FORMAT

    def __init__(self, folder: str, options: ImageSettings, precision: str | None = None) -> None:
        """Opens a model folder. `precision` is a Keras dtype policy, by default that of this machine."""
        super().__init__(folder)
        self.network = files.read_network(
            folder, self.card, precision or inference_precision(options.precision)
        )
        self._spec = self.network.architecture.preprocessing
        self._head = self.network.get_head()
        # NumPy's own product would wake BLAS's threads, which then spin on the cores that the network needs.
        vectors = tf.TensorSpec(self.network.features.output_shape)
        self._logits = tf.function(self.network.classify, [vectors], autograph=False)
        self._heat_maps = HeatMaps(self.network, self.objective)
        # One with XLA, for many images, and one without.
        self._embedders: dict[bool, ImageEmbedder] = {}

    def listed(self, inputs: Any) -> list[Any]:
        """An image is a path, a file's bytes, a PIL image or an array of pixels."""
        refuse_mapping(inputs)
        is_one = isinstance(inputs, str | bytes | bytearray | memoryview | os.PathLike | Image.Image) or (
            inputs.ndim < 4 and inputs.dtype.kind in "biuf"
            if isinstance(inputs, np.ndarray)
            else not isinstance(inputs, Iterable)
        )
        return [inputs] if is_one else list(inputs)

    def predict_list(self, images: list[Any]) -> list[Any]:
        views = ordered_map(self._read, enumerate(images, start=1))
        return [inferred.prediction for inferred in self.infer(views, len(images))]

    def _read(self, numbered: tuple[int, object]) -> np.ndarray:
        number, image = numbered
        try:
            return self.prepare(image)
        except decoding.UnreadableImageError as error:
            name = (
                urls.public_name(os.fspath(image))
                if isinstance(image, str | os.PathLike)
                else f"Image {number}"
            )
            raise RegraftError(f"{name}: {error}.") from None

    def explain(self, given: Any, prediction: Any) -> Explanation:
        label, probability = likeliest(prediction)
        spec = self.network.architecture.preprocessing
        data = stored(given)
        heat = self._heat_maps(center_crop(data, spec), self.labels.index(label)).astype(float).round(3)
        box = thumbnails.seen_box(decoding.open_header(data).size, spec.crop, spec.squeezed)
        picture = thumbnails.with_heat(data, heat, box)
        return Explanation(label=label, probability=probability, heat=heat.tolist(), box=box, picture=picture)

    def infer(self, views: Iterable[np.ndarray], expected: int) -> Iterator[ModelOutput]:
        if (xla := uses_xla(self.network.architecture, expected)) not in self._embedders:
            self._embedders[xla] = ImageEmbedder(self.network, expected, FeatureCache())
        for batch in batched(self._embedders[xla].compute_views(views), _HEAD_BATCH):
            logits = self._logits(vectors := np.stack(batch)).numpy()
            yield from self._answers(logits, self.last_block(vectors))

    def last_block(self, vectors: np.ndarray) -> np.ndarray:
        return self.network.last_block(vectors)

    def write_network(
        self, calibration: Calibration, card: ModelCard, scope: Scope | None, folder: str
    ) -> None:
        copy = self.network.float32_copy().with_head(self._head.scaled(calibration.factor, calibration.shift))
        files.write_network(copy, card.labels, folder, True, self.objective, card.thresholds, scope)

    def warm_up(self) -> ModelOutput:
        """Compiles for serving. On a GPU it leaves out XLA, which would pad every batch to 128."""
        embedder = ImageEmbedder(self.network, 1 if has_gpu() else sys.maxsize, FeatureCache())
        embedder.warm_up()
        self._embedders = dict.fromkeys((False, True), embedder)
        return super().warm_up()

    def write_gallery(
        self, records: str, split: str, shown: list[tuple[int, GalleryItem]], folder: str
    ) -> None:
        """Adds a heat map to each mistake."""
        spec = self.network.architecture.preprocessing
        items = [item for _, item in shown]
        wrong = dict[int, list[int]]()
        for index, (position, item) in enumerate(shown):
            if item.is_wrong(self.labels):
                wrong.setdefault(position, []).append(index)
        if self._folds:  # which has ten times the mistakes of a test split
            wrong = dict(itertools.islice(wrong.items(), MOST_CONFIDENT))
        with progress.meter("Drawing heat maps", len(wrong)):
            for position, record in FORMAT.read_at(records, Manifest.read(records), split, wrong):
                for index in wrong[position]:
                    heat = self._heat_maps(
                        center_crop(record.data, spec), self.labels.index(items[index].predicted)
                    )
                    items[index] = items[index].model_copy(
                        update={"heat": (100 * heat).round().astype(int).tolist()}
                    )
                progress.advance()
        Gallery(examples=items, crop=spec.crop, squeezed=spec.squeezed).write(folder)

    def _embedder(self, count: int, cache: FeatureCache) -> ImageEmbedder:
        return ImageEmbedder(self.network, count, cache)

    def _logits_of(self, vector: np.ndarray, data: bytes) -> np.ndarray:
        return self._head.logits(vector[None])
