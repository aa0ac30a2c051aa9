"""Converts records that hold an array of pixels, in place of an image file, to PNG."""

import base64
import contextlib
import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from regraft.errors import RegraftError
from regraft.records import tf_example
from regraft.storage.documents import Value
from regraft.tasks.images import decoding
from regraft.tasks.images.settings import ImageSettings

Features = dict[str, list[Any]]

_DIM_KEYS = (
    ("image/height", "height", "image_height", "img_height", "rows"),
    ("image/width", "width", "image_width", "img_width", "cols"),
    ("image/channels", "depth", "image_channels", "channels", "channel", "image/depth"),
)
_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))
_REMEDY = "Give the shape and type that were written, like --raw-shape 28x28x1 --raw-dtype float32."


class Pixels(Value):
    shape: list[int]  # empty where each record has its own
    dtype: str  # empty where the record says, or has one byte for each value
    # The values for black and white, taken from many records: one dark image could not tell them.
    low: float = 0.0
    high: float = 255.0

    def array(self, features: Features, key: str) -> np.ndarray:
        """Returns a record's pixels. Raises ValueError, whose text completes "the record ..."."""
        values = features.get(key) or [b""]
        dims = self.shape or [_dim(features, keys) for keys in _DIM_KEYS]
        if not isinstance(values[0], bytes):
            return _reshape(np.array(values), dims, "values")
        data = values[0]
        if tensor := tf_example.decode_tensor(data):
            dtype, shape, content = tensor
            return _reshape(np.frombuffer(content, dtype), self.shape or [*shape, 1][:3], "values")
        if "image_channels" in features and re.fullmatch(rb"[\w-]+=*", data):  # TFRecorder's base64
            with contextlib.suppress(ValueError):
                return _reshape(np.frombuffer(base64.urlsafe_b64decode(data), np.uint8), dims, "bytes")
        if self.dtype:
            return _reshape(np.frombuffer(data, self.dtype), dims, f"{self.dtype} values")
        array = _reshape(np.frombuffer(data, np.uint8), dims, "bytes")
        if array.shape[2] == 4 and not dims[2]:
            raise ValueError("has 4 bytes for each pixel, which could be four channels or one float32")
        return array

    def png(self, features: Features, key: str) -> bytes:
        array = self.array(features, key)
        if array.dtype != np.uint8:
            if not _within(array, self.low, self.high):
                raise ValueError(
                    f"has values outside {self.low:g} to {self.high:g}, unlike the first records"
                )
            scaled = (array.astype(np.float32) - self.low) * (255 / (self.high - self.low))
            array = scaled.clip(0, 255).round().astype(np.uint8)
        buffer = io.BytesIO()
        Image.fromarray(array[..., 0] if array.shape[2] == 1 else array).save(buffer, "PNG", compress_level=1)
        return buffer.getvalue()


def _dim(features: Features, keys: Sequence[str]) -> int:
    return next((value for key in keys for value in features.get(key, []) if isinstance(value, int)), 0)


def _reshape(flat: np.ndarray, dims: Sequence[int], unit: str) -> np.ndarray:
    height, width, channels = [*dims, 0, 0, 0][:3]
    if min(height, width) <= 0:
        raise ValueError(f"has {flat.size:,} {unit} that are not an image file, and no height and width")
    channels = channels or flat.size // (height * width)
    if flat.size != height * width * channels or channels not in (1, 3, 4):
        shape = "x".join(str(dim) for dim in dims if dim)
        raise ValueError(f"has {flat.size:,} {unit} that are neither an image file nor {shape} pixels")
    return flat.reshape(height, width, channels)


def _within(array: np.ndarray, low: float, high: float) -> bool:
    slack = (high - low) / 10  # bicubic resizing overshoots
    return bool(low - slack <= array.min() and array.max() <= high + slack)


def _is_image_file(values: list[Any]) -> bool:
    try:
        return bool(values and isinstance(values[0], bytes) and decoding.decode(values[0]))
    except decoding.UnreadableImageError:
        return False


def are_encoded(sample: Sequence[Features], key: str) -> bool:
    """Returns whether a feature holds image files, and not raw pixels."""
    return any(_is_image_file(features.get(key, [])) for features in sample)


def infer_pixels(
    sample: Sequence[Features], key: str, display_name: str, options: ImageSettings
) -> Pixels | None:
    """Infers the shape, type and range of the pixels in `key`. Returns None if it holds image files."""
    if not options.raw_shape and are_encoded(sample, key):
        return None
    shape = [int(dim) for dim in re.findall(r"\d+", options.raw_shape or "")]
    pixels = Pixels(shape=shape, dtype=options.raw_dtype or "")
    arrays = []
    errors = []
    for features in sample:
        try:
            arrays.append(pixels.array(features, key))
        except ValueError as error:
            errors.append(error)
    if len(errors) >= len(arrays):
        raise RegraftError(f'In {display_name}, "{key}" {errors[0]}.\n{_REMEDY}')
    floats = arrays[0].dtype.kind == "f"
    for low, high in _RANGES if floats else ((0.0, 65535.0 if arrays[0].dtype == np.uint16 else 255.0),):
        if all(_within(array, low, high) for array in arrays):
            return pixels.model_copy(update={"low": low, "high": high})
    raise RegraftError(
        f'In {display_name}, "{key}" has values that run neither 0 to 1, -1 to 1 nor 0 to 255, so the '
        "images cannot be restored.\nCheck --raw-dtype, or use the images that the records were made from."
    )
