"""The input that a network expects, as plain data."""

import math
from typing import Any, Literal

from pydantic import Field

from regraft.storage.documents import Value

IMAGENET_CROP = 0.875
# The fields of `Preprocessing` for each value of --input-scaling.
SCALINGS: dict[str, dict[str, Any]] = {
    "minus-one-to-one": {"mean": [0.5] * 3, "std": [0.5] * 3},
    "zero-to-one": {"mean": [0] * 3, "std": [1] * 3},
    "imagenet": {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},
    "caffe": {"mean": [123.68 / 255, 116.779 / 255, 103.939 / 255], "std": [1 / 255] * 3, "bgr": True},
    "none": {"mean": [0] * 3, "std": [1 / 255] * 3},
}


class Preprocessing(Value):
    """How an image becomes the network's input. It belongs to the weights, and travels with them."""

    size: int
    # The central share of the shorter side that is kept. None squeezes the whole image in.
    crop: float | None
    # Whether the whole image is squeezed into a square before it is cropped.
    squeezed: bool = Field(default=False, exclude_if=lambda squeezed: not squeezed)
    # timm and Transformers place the crop a pixel apart when the margin is odd.
    margin: Literal["floor", "round"] = "floor"
    interpolation: Literal["bilinear", "bicubic"]
    mean: list[float]  # of RGB pixels from 0 to 1
    std: list[float]
    bgr: bool = False  # the channels are reversed after scaling

    @property
    def shorter_side(self) -> int:
        """What the shorter side is scaled to before the crop."""
        return math.floor(self.size / (self.crop or 1) + 1e-6)
