"""Settings for a first run that needs no data of the user's."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from regraft import progress, storage
from regraft.checkpoints.hub import HubUnreachableError
from regraft.checkpoints.locate import locate
from regraft.settings import Settings
from regraft.storage import outputs

_MODEL = "timm/resnet18.a1_in1k"


def prepare_demo(out: str) -> Settings:
    """Writes the digits under `out` and fetches a small backbone."""
    data = f"{storage.resolve(out)}/digits"
    write_digits(data)
    # A mirrored digit is not the same digit, so there is no flipping.
    shared: dict[str, Any] = {"data": data, "out": out, "augmentation": "crop"}
    try:
        locate(_MODEL)
    except HubUnreachableError:
        progress.note(
            f"The Hugging Face Hub cannot be reached for {_MODEL}, so the demo trains from scratch."
        )
        return Settings(**shared, mode="scratch", image_size=32, epochs=4)
    return Settings(**shared, model=_MODEL, image_size=64, epochs=3)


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
