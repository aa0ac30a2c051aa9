"""The one image decoder, for preprocessing, training, evaluation and prediction alike."""

import contextlib
import io
import os
import warnings
from dataclasses import dataclass

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from regraft import storage
from regraft.errors import RegraftError
from regraft.storage.local import NO_SUCH_FILE

MAX_FILE_BYTES = 256 << 20
MAX_PIXELS = 120_000_000
# Larger images are scaled down to this shorter side, which is the largest input a model may have.
_MAX_SHORT_SIDE = 1024
_TOO_LARGE = f"over the limit of {MAX_FILE_BYTES >> 20} MB; save a smaller copy"

# Listed, because some of Pillow's other formats start outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "PPM", "JPEG2000")
_SAME_FORMAT = {"MPO": "JPEG"}
_LOSSY = ("JPEG", "MPO", "HEIF", "AVIF")

pillow_heif.register_heif_opener()
# MAX_PIXELS is the limit, and Pillow would warn below it.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


class UnreadableImageError(RegraftError):
    """The message is the reason alone; the caller knows which file it was."""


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
        raise UnreadableImageError(f"cannot be opened: {error.strerror}") from None


def decode(data: bytes, draft: bool = False) -> Image.Image:
    """Decodes the whole file, so that a truncated one fails here and not during training.

    `draft` decodes a JPEG at an eighth of its size, which still reads every coefficient.
    """
    if not data:
        raise UnreadableImageError("the file is empty")
    if len(data) > MAX_FILE_BYTES:
        raise UnreadableImageError(_TOO_LARGE)
    too_large = f"over the limit of {MAX_PIXELS // 10**6} megapixels; save a smaller copy"
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise UnreadableImageError(too_large)
        if draft:
            image.draft(None, (1, 1))
        image.load()
    except Image.DecompressionBombError:
        raise UnreadableImageError(too_large) from None
    except UnidentifiedImageError:
        raise UnreadableImageError("not an image in a known format; save it as JPEG or PNG") from None
    except (UnreadableImageError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on damaged data
        raise UnreadableImageError(f"damaged image: {error}") from None
    return image


def warning_for(image: Image.Image, name: str) -> str:
    """Returns a warning about a readable image, or "". In it, {} stands for the affected files."""
    if image.mode.startswith("I") and 0 < np.asarray(image).max() < 4096:
        return "16-bit images that use at most 12 of their bits come out dark; rescale them: {}."
    claimed = Image.registered_extensions().get(os.path.splitext(name)[1].lower(), image.format)
    if len({_SAME_FORMAT.get(kind or "", kind) for kind in (claimed, image.format)}) > 1:
        return "Files named for one format but holding another were read by content: {}."
    return ""


def normalise(data: bytes, validated: bool = False) -> StoredImage:
    """Keeps an ordinary JPEG or PNG as it came, and converts anything else to one.

    `validated` says that `decode` has passed these bytes, which saves doing it twice.
    """
    image = Image.open(io.BytesIO(data), formats=_FORMATS) if validated else decode(data)
    orientation = _orientation(image)
    ordinary = (
        image.format in ("JPEG", "PNG")
        and image.mode in ("RGB", "L")
        and not (image.format == "PNG" and data[24] != 8)  # Pillow hides the depth of 16-bit colour
        and not image.has_transparency_data
        and not getattr(image, "is_animated", False)
        and orientation == 1
        and min(image.size) <= 2 * _MAX_SHORT_SIDE
    )
    if ordinary:
        return StoredImage(data, str(image.format), *image.size)
    kind = "JPEG" if image.format in _LOSSY else "PNG"
    image = _to_rgb(ImageOps.exif_transpose(image) if orientation != 1 else image)
    if (scale := _MAX_SHORT_SIDE / min(image.size)) < 1:
        size = (round(image.width * scale), round(image.height * scale))
        image = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=2.0)
    image.info.clear()
    if max(image.size) > 65_500:  # JPEG's own limit
        kind = "PNG"
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=95, subsampling=0, compress_level=3)
    return StoredImage(buffer.getvalue(), kind, *image.size)


def _orientation(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # viewers show a photo with broken EXIF as it is stored
        return 1
    return orientation if orientation in range(1, 9) else 1


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow would clip these at 255, leaving a white picture.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        top = float(values.max())
        full = (1.0 if top <= 1 else max(top, 255.0)) if image.mode == "F" else max(top, 65535.0)
        values[values == image.info.get("transparency", np.nan)] = full
        image = Image.fromarray(np.round(values.clip(0) * (255 / full)).astype(np.uint8))
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        # Inks have no colour without their profile. If it is damaged, Pillow's formula has to do.
        with contextlib.suppress(ImageCms.PyCMSError, OSError):
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")
