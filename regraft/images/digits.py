"""The demo's data: scikit-learn's handwritten digits, as a folder per class."""

import io
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from regraft import outputs, storage


def write_digits(folder: str) -> None:
    """Leaves an earlier copy as it is, so that a second demo reuses the first one's steps."""
    done = ".complete"
    if Path(folder, done).exists():
        return
    digits = load_digits()
    with outputs.staged(folder, done) as staging:
        for index, (ink, label) in enumerate(zip(digits.images, digits.target, strict=True)):
            image = Image.fromarray((255 - ink * 255 / 16).astype(np.uint8))
            buffer = io.BytesIO()
            image.resize((64, 64), Image.Resampling.BICUBIC).save(buffer, "PNG")
            storage.write_bytes(f"{staging}/{label}/{index:04}.png", buffer.getvalue())
        storage.write_bytes(f"{staging}/{done}", b"")
