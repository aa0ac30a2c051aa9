"""How an image classifier reads what it is sent, and how its export is run."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from regraft import storage
from regraft.backbones.vision.spec import SCALINGS, Preprocessing
from regraft.model_card import ModelCard
from regraft.objectives.formatters import ModelOutput
from regraft.parallel import batched
from regraft.tasks.base import Predictor
from regraft.tasks.exportable import FEATURES, Arrays
from regraft.tasks.images import decoding, in_memory
from regraft.tasks.images.network.augmentation import center_crop
from regraft.tasks.runtime import Runtime

# On a CPU, more would only take more memory.
_BATCH = 4


def stored(image: Any) -> bytes:
    """Returns an image in any form as records hold it."""
    is_path = isinstance(image, str | os.PathLike)
    data = decoding.read_file(storage.resolve(image)) if is_path else in_memory.as_file(image)
    return decoding.normalise(data).data


class ImagePredictor(Predictor):
    fields: Mapping[str, type] = {"image_bytes": bytes}
    example = np.zeros((8, 8, 3), np.uint8)
    _spec: Preprocessing

    def prepare(self, image: Any) -> np.ndarray:
        """Returns the pixels that the network takes. Raises UnreadableImageError."""
        return center_crop(stored(image), self._spec)

    def decoded_size(self, value: bytes) -> int:
        return math.prod(decoding.open_header(value).size)

    def parts_of(self, value: bytes) -> Mapping[str, bytes]:
        """Names the file by the ending that its format has."""
        return {str(decoding.open_header(value).format).lower().replace("jpeg2000", "jp2"): value}


class ImageRuntime(ImagePredictor, Runtime):
    def __init__(self, folder: str, card: ModelCard, run: Callable[[Arrays], Arrays]) -> None:
        super().__init__(folder, card, run)
        told = card.network
        self._spec = Preprocessing(
            size=told["size"],
            crop=told["size"] / told["shorter_side"] if told["center_crop"] else None,
            squeezed=told["center_crop"] and not told["keep_aspect_ratio"],
            margin=told["crop_offset_rounding"],
            interpolation=told["interpolation"],
            **SCALINGS["none"],  # the file scales its own input
        )

    def infer(self, views: Iterable[np.ndarray], expected: int) -> Iterator[ModelOutput]:
        for batch in batched(views, _BATCH):
            outputs = self._run({"pixels": np.array(batch, np.float32)})
            yield from map(
                self._classified, outputs["probabilities"], outputs.get(FEATURES, [None] * len(batch))
            )
