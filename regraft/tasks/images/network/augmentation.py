"""Resizes, crops and augments a stored image into the square of pixels that a network takes."""

import io
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageEnhance

from regraft.backbones.vision.spec import Preprocessing
from regraft.tasks.images.network import symmetries


def _open(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data), formats=("JPEG", "PNG")).convert("RGB")


def _resize(image: Image.Image, box: tuple[float, float, float, float], spec: Preprocessing) -> np.ndarray:
    return np.asarray(image.resize((spec.size, spec.size), Image.Resampling[spec.interpolation.upper()], box))


def center_crop(data: bytes, spec: Preprocessing) -> np.ndarray:
    """Resizes and centre-crops as the source library does, in one pass so that long strips cost no memory."""
    image = _open(data)
    if spec.crop is None:
        return _resize(image, (0, 0, image.width, image.height), spec)

    def span(side: int) -> tuple[float, float]:
        scaled = spec.shorter_side * side // (side if spec.squeezed else min(image.size))
        margin = (scaled - spec.size) / 2
        start = round(margin) if spec.margin == "round" else math.floor(margin)
        return start * side / scaled, (start + spec.size) * side / scaled

    left, right = span(image.width)
    top, bottom = span(image.height)
    return _resize(image, (left, top, right, bottom), spec)


def random_resized_crop(
    data: bytes, spec: Preprocessing, rng: np.random.Generator, mirrors: Sequence[str], min_area: float = 0.5
) -> np.ndarray:
    """Takes a random resized crop of at least `min_area` of the largest view, in some of the `mirrors`."""
    image = _open(data)
    full = image.size if spec.crop is None or spec.squeezed else (min(image.size),) * 2
    zoom = math.sqrt(rng.uniform(min_area, 1))
    stretch = math.exp(rng.uniform(-0.14, 0.14))
    width = min(full[0] * zoom * stretch, image.width)
    height = min(full[1] * zoom / stretch, image.height)
    left = rng.uniform(0, image.width - width)
    top = rng.uniform(0, image.height - height)
    view = _resize(image, (left, top, min(left + width, image.width), min(top + height, image.height)), spec)
    return symmetries.some_of(mirrors, view, rng)


def strongly_augmented_view(data: bytes, spec: Preprocessing, rng: np.random.Generator) -> np.ndarray:
    """Applies a smaller random crop, a random flip, colour jitter and random erasing."""
    image = Image.fromarray(random_resized_crop(data, spec, rng, [symmetries.MIRRORED], min_area=0.3))
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = enhancer(image).enhance(rng.uniform(0.7, 1.3))
    view = np.array(image)
    if rng.random() < 0.25:
        height, width = (spec.size * rng.uniform(0.15, 0.45, 2)).astype(int)
        top = rng.integers(spec.size - height)
        left = rng.integers(spec.size - width)
        view[top : top + height, left : left + width] = view.mean(axis=(0, 1))
    return view
