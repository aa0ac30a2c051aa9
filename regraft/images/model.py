"""A trained image classifier, as `regraft.load` returns it."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from regraft import storage
from regraft.errors import RegraftError
from regraft.images import decoding, export
from regraft.images.network import Forward, inference_batch_size, uses_xla
from regraft.images.pixels import centre_view
from regraft.model_card import ModelCard
from regraft.parallel import batched, ordered_map

ImageInput = str | os.PathLike[str] | bytes


@dataclass(frozen=True)
class Prediction:
    label: str
    probability: float
    probabilities: dict[str, float]


class ImageModel:
    def __init__(self, folder: str) -> None:
        self.card = ModelCard.read(folder)
        self._network = export.read_network(folder, self.card)
        self._forwards = {xla: Forward(self._network.model, xla) for xla in (False, True)}

    @property
    def labels(self) -> list[str]:
        return self.card.labels

    def predict(self, inputs: ImageInput | Iterable[ImageInput]) -> list[Prediction]:
        """A prediction for each image, given as a path or as a file's bytes."""
        images = [inputs] if isinstance(inputs, str | bytes | os.PathLike) else list(inputs)
        return list(self.predict_stored(ordered_map(_stored, enumerate(images)), len(images)))

    def predict_stored(self, images: Iterable[bytes], count: int) -> Iterator[Prediction]:
        """The same, for images as records hold them."""
        architecture = self._network.architecture
        forward = self._forwards[uses_xla(architecture, count)]
        views = ordered_map(lambda data: centre_view(data, architecture.preprocessing), images)
        for batch in batched(views, inference_batch_size()):
            for row in special.softmax(forward(np.stack(batch)).astype(np.float64), axis=1):
                best = int(row.argmax())
                yield Prediction(
                    self.labels[best], float(row[best]), dict(zip(self.labels, row.tolist(), strict=True))
                )


def _stored(numbered: tuple[int, ImageInput]) -> bytes:
    index, image = numbered
    try:
        return decoding.normalise(
            image if isinstance(image, bytes) else decoding.read_file(storage.resolve(image))
        ).data
    except decoding.UnreadableImageError as error:
        name = f"Image {index + 1}" if isinstance(image, bytes) else os.fspath(image)
        raise RegraftError(f"{name}: {error}.") from None
