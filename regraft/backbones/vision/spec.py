"""A network and its input as plain data. No TensorFlow here."""

import math
from typing import Any, Literal

from regraft.errors import RegraftError
from regraft.storage.documents import Value

# keras-hub builds the first three from their source library's config.
RESNET, VIT, DINOV2 = "resnet", "vit", "dinov2"
APPLICATION = "application"  # one of keras.applications, by name
KERAS = "keras"  # any Keras model, by its own config

# The fast preset's input side, as a share of the weights' own: about a third of the work. A backbone that
# stays frozen gets more, since it cannot learn to make do with less.
_FAST_SIZE, _FAST_FROZEN_SIZE = 4 / 7, 5 / 8


class Preprocessing(Value):
    """How an image becomes the network's input. It belongs to the weights, and travels with them."""

    size: int
    # The central share of the shorter side that is kept. None squeezes the whole image in.
    crop: float | None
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


class Architecture(Value):
    family: str
    config: dict[str, Any]  # the source library's
    preprocessing: Preprocessing
    smallest_size: int = 1
    fixed_size: bool = False

    @property
    def is_transformer(self) -> bool:
        return self.family in (VIT, DINOV2)

    @property
    def blocks(self) -> int:
        """A ResNet's blocks are its four stages; those of other networks are quarters of their layers."""
        return int(self.config["num_hidden_layers"]) if self.is_transformer else 4

    def at_size(self, size: int | None, preset: str = "default", frozen: bool = False) -> "Architecture":
        own = self.preprocessing.size
        step = self.config["patch_size"] if self.is_transformer else 1
        if not size and preset == "fast" and own and not self.fixed_size:
            share = _FAST_FROZEN_SIZE if frozen else _FAST_SIZE
            size = max(max(2, round(own * share / step)) * step, self.smallest_size)
        size = size or own
        if not size:
            raise RegraftError("This model takes any size. Give --image-size the one that it was trained at.")
        if self.fixed_size and size != own:
            raise RegraftError(f"This model takes only {own} px. Leave out --image-size.")
        if size < self.smallest_size:
            raise RegraftError(f"This model needs an --image-size of at least {self.smallest_size}.")
        if size % step:
            below = max(size // step, 1) * step
            raise RegraftError(
                f"This model cuts images into {step} px patches, so --image-size {size} does not fit. "
                f"Use {below} or {below + step}."
            )
        return self.model_copy(update={"preprocessing": self.preprocessing.model_copy(update={"size": size})})


def default_top_blocks(architecture: Architecture) -> int:
    return max(1, architecture.blocks // 3)
