"""Settings for a first run that needs no data of the user's."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from regraft import progress, storage
from regraft.checkpoints.hub import HubUnreachableError
from regraft.checkpoints.locate import locate
from regraft.errors import RegraftError
from regraft.storage import outputs
from regraft.tasks.settings import Settings

_MODEL = "timm/resnet18.a1_in1k"


def prepare_demo(out: str) -> Settings:
    """Writes the digits under `out` and fetches a small backbone."""
    data = f"{storage.resolve(out)}/digits"
    write_digits(data)
    # A mirrored digit is not the same digit, so there is no flipping.
    common: dict[str, Any] = {"image_size": 32, "data": data, "out": out, "augmentation": "crop"}
    try:
        locate(_MODEL)
    except HubUnreachableError:
        progress.note(
            f"The Hugging Face Hub cannot be reached for {_MODEL}, so the demo trains from scratch."
        )
        return Settings(**common, mode="scratch", epochs=4)
    return Settings(**common, model=_MODEL, epochs=2, batch_size=64)


def write_digits(folder: str) -> None:
    """Writes scikit-learn's digits as PNG files. An earlier copy stays, so that cached steps are reused."""
    marker = ".complete"
    if Path(folder, marker).exists():
        return
    try:
        from sklearn.datasets import load_digits
    except ModuleNotFoundError:
        raise RegraftError("The demo needs scikit-learn's digits. Run: pip install 'regraft[demo]'") from None
    digits = load_digits()
    with outputs.staged(folder, marker) as staging:
        for index, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
            image = Image.fromarray((255 - pixels * 255 / 16).astype(np.uint8))
            buffer = io.BytesIO()
            image.resize((64, 64), Image.Resampling.BICUBIC).save(buffer, "PNG")
            storage.write_bytes(f"{staging}/{label}/{index:04}.png", buffer.getvalue())
        storage.write_bytes(f"{staging}/{marker}", b"")
