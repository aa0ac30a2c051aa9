"""Small pictures for a page, as data URIs."""

import io

import numpy as np
from PIL import Image

from regraft.evaluation import html

_SIDE = 240
_GLOW = (255, 60, 0)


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


def with_heat(data: bytes, heat: list[list[int]], crop: float | None, squeezed: bool = False) -> str:
    """Draws a heat map in percent over the image in grey. What the network never sees is darkened."""
    grey = _small(data).convert("L").convert("RGB")
    width, height = grey.size if crop is None or squeezed else (min(grey.size),) * 2
    size = max(1, round(width * (crop or 1))), max(1, round(height * (crop or 1)))
    left = (grey.width - size[0]) // 2
    top = (grey.height - size[1]) // 2
    seen = grey.crop((left, top, left + size[0], top + size[1]))
    strength = Image.fromarray((np.array(heat) * 2.2).astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)
    seen.paste(_GLOW, mask=strength)
    picture = grey.point(lambda value: value // 3)
    picture.paste(seen, (left, top))
    return _uri(picture)
