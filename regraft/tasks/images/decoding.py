"""The one image decoder, for preprocessing, training, evaluation and prediction alike.

The SavedModel cannot call it, so model/graph_decoding.py follows it in TensorFlow's operations.
"""

import contextlib
import errno
import io
import os
import re
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageOps, UnidentifiedImageError

from regraft import storage
from regraft.data.reasons import Code, Reason
from regraft.errors import BadInputError, RegraftError
from regraft.storage.local import NO_SUCH_FILE

MAX_FILE_BYTES = 256 << 20
MAX_PIXELS = 120_000_000
# Larger images are scaled down to this shorter side, which is the largest input a model may have.
MAX_SHORT_SIDE = 1024
JPEG_QUALITY = 95
_TOO_LARGE = f"over the limit of {MAX_FILE_BYTES >> 20} MB; save a smaller copy"
_TOO_MANY_PIXELS = f"over the limit of {MAX_PIXELS // 10**6} megapixels; save a smaller copy"

# Listed, because some of Pillow's other formats start outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "PPM", "JPEG2000")
_SAME_FORMAT = {"MPO": "JPEG"}
# A smaller file is quick to decode twice.
_LEAST_PHOTO_BYTES = 200_000
_JPEG_START = b"\xff\xd8\xff"
_LOSSY = ("JPEG", "MPO", "HEIF", "AVIF")

# Decoded, an image above this size takes 160 MB or more, so threads work on such images in turn.
_HUGE_PIXELS = 40_000_000
_HUGE_TURN = threading.RLock()
_STRIP_PIXELS = 2_000_000
# An image counts as flattened if conversion leaves it fewer of the 256 levels than this.
_FEW_LEVELS = 16
_DEEP_COLOUR = "regraft_deep_colour"
_DRAFT_BOX = "regraft_draft_box"
MINIATURE_SIDE = 32
_DRAFT_SIDE = 28

pi_heif.register_heif_opener()
# MAX_PIXELS is the limit, and Pillow would warn below it.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


class UnreadableImageError(BadInputError):
    pass


@dataclass(frozen=True)
class StoredImage:
    """An upright 8-bit JPEG or PNG, which any library reads the same way."""

    data: bytes
    format: str
    width: int
    height: int


def read_file(path: str) -> bytes:
    """Returns a file's bytes. Raises UnreadableImageError if it is missing or too large."""
    try:
        return storage.read_bytes(path, MAX_FILE_BYTES)
    except storage.TooLargeError:
        raise UnreadableImageError(_TOO_LARGE) from None
    except OSError as error:
        if error.errno not in NO_SUCH_FILE:  # a fault of the disk says nothing about the image
            raise
        cause = f"cannot be opened: {error.strerror}"
        raise UnreadableImageError(
            Reason(cause, Code.DENIED) if error.errno == errno.EACCES else cause
        ) from None


def open_header(data: bytes) -> ImageFile.ImageFile:
    """Opens a file far enough to know its format and its size."""
    if not data:
        raise UnreadableImageError("the file is empty")
    if len(data) > MAX_FILE_BYTES:
        raise UnreadableImageError(_TOO_LARGE)
    with _explaining():
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise UnreadableImageError(_TOO_MANY_PIXELS)
    return image


def decode(data: bytes, draft: bool = False) -> Image.Image:
    """Decodes the whole file, so that a truncated one fails here and not during training.

    `draft` decodes a JPEG in grey, and just large enough for `tiny_square`. That still reads all of it.
    """
    image = open_header(data)
    with _explaining():
        # Scaling a tiny one as it is decoded would round its faint detail away.
        side = _DRAFT_SIDE if min(image.size) >= 4 * _DRAFT_SIDE else min(image.size)
        if draft and (drafted := image.draft("L", (side, side))):
            image.info[_DRAFT_BOX] = drafted[1]
        # Pillow keeps only the upper byte of 16-bit colour, and once loaded has no trace of it.
        image.info[_DEEP_COLOUR] = any(re.search(";16[BLN]", str(tile.args)) for tile in image.tile)
        with _memory_for(image):
            image.load()
    return image


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise UnreadableImageError(_TOO_MANY_PIXELS) from None
    except UnidentifiedImageError:
        raise UnreadableImageError("not an image in a known format; save it as JPEG or PNG") from None
    except (RegraftError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on damaged data
        raise UnreadableImageError(f"damaged image: {error}") from None


@contextlib.contextmanager
def _memory_for(image: Image.Image) -> Iterator[None]:
    width, height = image.size
    try:
        with _HUGE_TURN if width * height > _HUGE_PIXELS else contextlib.nullcontext():
            yield
    except MemoryError:  # says nothing about the image, so it is not rejected
        raise RegraftError(
            f"There is not enough memory for an image of {width:,} x {height:,} pixels. "
            "Give the step more memory, or save smaller copies of the largest images."
        ) from None


def tiny_square(image: Image.Image) -> bytes:
    """Returns a decoded image as a tiny grey square of float32. It may be mirrored."""
    is_turned = _orientation(image) > 4
    box = image.info.get(_DRAFT_BOX)
    if image.mode not in ("RGB", "L") or image.has_transparency_data or min(image.size) > MAX_SHORT_SIDE:
        with _memory_for(image):
            image = _to_small_rgb(image)
        box = None
    small = image.convert("F").resize((MINIATURE_SIDE, MINIATURE_SIDE), Image.Resampling.BICUBIC, box)
    return (small.transpose(Image.Transpose.TRANSPOSE) if is_turned else small).tobytes()


def why_blank(image: Image.Image) -> str:
    """Says why little is left of a readable image once it is in 8-bit RGB, or returns ""."""
    if _is_flattened(image):
        return (
            "is a 16-bit, 32-bit or floating-point image whose values lie in a narrow band or below 0, so it "
            "loses most of its contrast; rescale it to 8 bits"
        )
    if image.has_transparency_data and not _is_deep_grey(image):
        sample = _sample(image)
        shown = np.asarray(_to_rgb(sample, 255))
        opacity = np.asarray(sample.convert("RGBA").getchannel("A"))
        if shown.min() > 255 - _FEW_LEVELS and np.ptp(opacity) >= _FEW_LEVELS:
            return "is white on transparency, so it is blank once laid over white; give it a background"
    return ""


def _sample(image: Image.Image) -> Image.Image:
    return image.resize((min(image.width, 256), min(image.height, 256)), Image.Resampling.NEAREST)


def warning_for(image: Image.Image, name: str) -> str:
    """Returns a warning about a readable image, or "". In it, {} stands for the affected files."""
    claimed = Image.registered_extensions().get(os.path.splitext(name)[1].lower(), image.format)
    if len({_SAME_FORMAT.get(kind or "", kind) for kind in (claimed, image.format)}) > 1:
        return "Files named for one format but holding another were read by content: {}."
    return ""


def _is_flattened(image: Image.Image) -> bool:
    if not (_is_deep_grey(image) or image.info.get(_DEEP_COLOUR)):
        return False
    sample = _sample(image)
    if not _is_deep_grey(image):
        low, high = np.percentile(np.asarray(sample.convert("RGB")), (0, 100))
        return bool(high - low < _FEW_LEVELS)
    values = _values(sample).astype(np.float64)
    level = _white(image) / 255
    values = values[values != image.info.get("transparency", np.nan)]
    # The second range leaves out stray pixels, one of which would hide a narrow band.
    for low, high in np.percentile(values, [(0, 100), (1, 99)]) if values.size else ():
        kept = max(high, 0) - max(low, 0)
        if low < high and (kept < _FEW_LEVELS * level or kept < 0.75 * (high - low)):
            return True
    return False


def normalise(data: bytes, validated: bool = False) -> StoredImage:
    """Keeps an ordinary JPEG or PNG as it came, and converts anything else to one.

    `validated` says that `decode` has passed these bytes, which saves doing it twice.
    """
    is_jpeg = data.startswith(_JPEG_START)
    checked = None if validated else decode(data, draft=is_jpeg)
    image = checked if checked and not is_jpeg else Image.open(io.BytesIO(data), formats=_FORMATS)
    with _memory_for(image), contextlib.closing(image):
        return _stored(image, data)


def reduce_photo(data: bytes) -> tuple[Image.Image, StoredImage] | None:
    """Returns a large JPEG's header and its stored form, which checks it too, so it is decoded only once.

    Anything else gives None, and so does a damaged one, of which `decode` tells the reason.
    """
    if not data.startswith(_JPEG_START) or not _LEAST_PHOTO_BYTES <= len(data) <= MAX_FILE_BYTES:
        return None
    try:
        header = Image.open(io.BytesIO(data), formats=_FORMATS)
        is_large = min(header.size) > 2 * MAX_SHORT_SIDE and header.width * header.height <= MAX_PIXELS
        return (header, normalise(data, validated=True)) if is_large else None
    except RegraftError:
        raise
    except Exception:  # as in `decode`
        return None


def _stored(image: Image.Image, data: bytes) -> StoredImage:
    orientation = _orientation(image)
    ordinary = (
        image.format in ("JPEG", "PNG")
        and image.mode in ("RGB", "L")
        and not (image.format == "PNG" and data[24] != 8)  # Pillow hides the depth of 16-bit colour
        and not image.has_transparency_data
        and not getattr(image, "is_animated", False)
        and orientation == 1
        and min(image.size) <= 2 * MAX_SHORT_SIDE
    )
    if ordinary:
        return StoredImage(data, str(image.format), *image.size)
    kind = "JPEG" if image.format in _LOSSY else "PNG"
    image = (reduced := _reduced_jpeg(image)) or image
    if orientation != 1:
        ImageOps.exif_transpose(image, in_place=True)
    image = reduced or _to_small_rgb(image)
    image.info.clear()  # or Pillow would write a JPEG's comment again
    if max(image.size) > 65_500:  # JPEG's own limit
        kind = "PNG"
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=JPEG_QUALITY, subsampling=0, compress_level=3)
    return StoredImage(buffer.getvalue(), kind, *image.size)


def _orientation(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # viewers show a photo with broken EXIF as it is stored
        return 1
    return orientation if orientation in range(1, 9) else 1


def _reduced_jpeg(image: Image.Image) -> Image.Image | None:
    """Scales down a large JPEG that is not yet loaded. Its decoder does most of that, for next to nothing."""
    scale = MAX_SHORT_SIDE / min(image.size)
    size = (round(image.width * scale), round(image.height * scale))
    is_plain = image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L")
    if scale > 0.5 or not is_plain or not (drafted := image.draft(None, size)):
        return None
    return image.resize(size, Image.Resampling.HAMMING, drafted[1]).convert("RGB")


def _to_small_rgb(image: Image.Image) -> Image.Image:
    """Gives the pixels of converting the whole and resizing with `reducing_gap=2`, without a whole copy."""
    image.load()  # a TIFF is turned upright as it loads
    width, height = image.size
    scale = min(MAX_SHORT_SIDE / min(width, height), 1)
    size = (round(width * scale), round(height * scale))
    across = int(width / size[0] / 2) or 1
    down = int(height / size[1] / 2) or 1
    white = _white(image) if _is_deep_grey(image) else 255.0
    reduced = Image.new("RGB", (-(-width // across), -(-height // down)))
    for top, strip in _strips(image, down):
        reduced.paste(_to_rgb(strip, white).reduce((across, down)), (0, top // down))
    if reduced.size == size:
        return reduced
    return reduced.resize(size, Image.Resampling.BICUBIC, (0, 0, width / across, height / down))


def _strips(image: Image.Image, multiple: int = 1) -> Iterator[tuple[int, Image.Image]]:
    """Yields bands of rows, each with its offset. Their height is a multiple of `multiple`."""
    rows = multiple * max(_STRIP_PIXELS // (image.width * multiple), 1)
    for top in range(0, image.height, rows):
        yield top, image.crop((0, top, image.width, min(top + rows, image.height)))


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _values(image: Image.Image) -> np.ndarray:
    return np.nan_to_num(np.asarray(image, dtype=np.float32))


def _white(image: Image.Image) -> float:
    """Returns the value that becomes 255, in a grey image of more than 8 bits."""
    top = max(float(_values(strip).max()) for _, strip in _strips(image))
    return (1.0 if top <= 1 else max(top, 255.0)) if image.mode == "F" else max(top, 65535.0)


def _to_rgb(image: Image.Image, white: float) -> Image.Image:
    if _is_deep_grey(image):
        # Pillow would clip these at 255, leaving a white picture.
        values = _values(image)
        values[values == image.info.get("transparency", np.nan)] = white
        image = Image.fromarray(np.round(values.clip(0) * (255 / white)).astype(np.uint8))
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        # Inks have no colour without their profile. If it is damaged, Pillow's formula has to do.
        with contextlib.suppress(ImageCms.PyCMSError, OSError):
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
