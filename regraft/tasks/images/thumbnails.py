"""Small pictures for a page, as data URIs."""

import io

import numpy as np
from PIL import Image

from regraft.evaluation import html

_SIDE = 240
_GLOW = (255, 60, 0)
# Left, top, right and bottom, from 0 to 1.
Box = tuple[float, float, float, float]


def _small(data: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(data), formats=("JPEG", "PNG"))
    image.thumbnail((_SIDE, _SIDE))
    return image.convert("RGB")


def _uri(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=80)
    return html.data_uri(buffer.getvalue(), "image/jpeg")


def plain(data: bytes) -> str:
    """Takes a stored image."""
    return _uri(_small(data))


def seen_box(size: tuple[int, int], crop: float | None, squeezed: bool) -> Box:
    """Returns the part of an image of this size that a network sees."""
    seen = size if crop is None or squeezed else (min(size),) * 2
    left, top = (
        round((1 - min(crop or 1, 1) * part / whole) / 2, 4) for part, whole in zip(seen, size, strict=True)
    )
    return left, top, 1 - left, 1 - top


def with_heat(data: bytes, heat: np.ndarray, box: Box) -> str:
    """Draws a heat map from 0 to 1 over a part of the image in grey. The rest is darkened."""
    grey = _small(data).convert("L").convert("RGB")
    left, top, right, bottom = np.multiply(box, grey.size * 2).round().astype(int).tolist()
    seen = grey.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
    strength = Image.fromarray((heat * 220).astype(np.uint8)).resize(seen.size, Image.Resampling.BICUBIC)
    seen.paste(_GLOW, mask=strength)
    picture = grey.point(lambda value: value // 3)
    picture.paste(seen, (left, top))
    return _uri(picture)
