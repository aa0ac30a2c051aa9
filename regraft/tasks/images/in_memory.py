"""Turns a PIL image or an array into a file's bytes, so that it passes through the one decoder."""

import io

import numpy as np
from PIL import Image

from regraft.tasks.images.decoding import MAX_PIXELS, UnreadableImageError

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")


def as_file(image: object) -> bytes:
    """Encodes an image without loss. Raises UnreadableImageError for anything that is not one."""
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if not isinstance(image, Image.Image):
        if not hasattr(image, "__array__"):
            raise UnreadableImageError(
                f"it is of the type {type(image).__name__}; give a path, bytes, a PIL image or an array"
            )
        image = _from_array(np.asarray(image))
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise UnreadableImageError(f"it must have from 1 pixel to {MAX_PIXELS // 10**6} megapixels")
    buffer = io.BytesIO()
    try:
        image.load()  # a TIFF is turned upright as it loads
        exif = Image.Exif()
        exif[0x0112] = image.getexif().get(0x0112, 1)  # the orientation
        if image.mode in _PNG_MODES:
            image.save(buffer, "PNG", compress_level=1, exif=exif)
        else:
            deep = image.mode == "CMYK" or image.mode.startswith(("I", "F"))
            (image if deep else image.convert("RGB")).save(buffer, "TIFF", compression="raw", exif=exif)
    except (OSError, ValueError) as error:
        raise UnreadableImageError(f"damaged or closed image: {error}") from None
    return buffer.getvalue()


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise UnreadableImageError(
            f"the array has the shape {array.shape}; give (height, width) or (height, width, channels), "
            "with 1, 3 or 4 channels last, and a batch as a list or with four dimensions"
        )
    if array.dtype.kind not in "biuf":
        raise UnreadableImageError(f"the array holds {array.dtype}, and not numbers")
    if array.dtype != np.uint8:
        low = array.min()
        high = array.max()
        is_share = array.dtype.kind in "bf" and high <= 1
        white = 65535 if array.dtype == np.uint16 else 1 if is_share else 255
        if not 0 <= low <= high <= white:
            raise UnreadableImageError(
                f"the array's values run from {low:g} to {high:g}; give plain pixels, from 0 to 255 or as "
                "floats from 0 to 1, since the model scales them itself"
            )
        array = np.round(array * np.float32(255 / white)).astype(np.uint8)
    return Image.fromarray(array)
