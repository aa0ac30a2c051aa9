"""Small generated images, and folders of them."""

import io

import numpy as np
from PIL import Image
from support.paths import FIXTURES

COLOURS = {"blue": (30, 30, 220), "green": (30, 220, 30), "red": (220, 30, 30)}
# 16 x 16 pixels of pure red. It is stored, as the HEIC decoder cannot write.
RED_HEIC = (FIXTURES / "red.heic").read_bytes()


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def speckled(seed, colour=(128, 128, 128), size=(40, 32), spread=30, kind="PNG"):
    noise = np.random.default_rng(seed).normal(colour, spread, (size[1], size[0], 3))
    return encoded(Image.fromarray(noise.clip(0, 255).astype(np.uint8)), kind)


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def write_classes(folder, sizes, **style):
    """A folder per class. A class named for a colour has that colour."""
    files = {
        f"{label}/{index:03}.png": speckled([*label.encode(), index], COLOURS.get(label, (128,) * 3), **style)
        for label, count in sizes.items()
        for index in range(count)
    }
    return write_files(folder, files)


def scene(seed, tint=(128, 128, 128), size=(160, 120)):
    """Returns a picture with detail at every scale, as a photo has."""
    rng = np.random.default_rng(seed)
    layers = (Image.fromarray(rng.normal(0, 22, (side, side)).astype(np.float32)) for side in (4, 8, 16, 32))
    detail = sum(np.asarray(layer.resize(size, Image.Resampling.BICUBIC)) for layer in layers)
    return Image.fromarray((detail[..., None] + np.array(tint)).clip(0, 255).astype(np.uint8))
