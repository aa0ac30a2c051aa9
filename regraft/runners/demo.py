"""Settings for a first run that needs no data of the user's."""

from typing import Any

from regraft import progress, storage
from regraft.checkpoints.hub import HubUnreachableError
from regraft.checkpoints.locate import locate
from regraft.images.digits import write_digits
from regraft.settings import Settings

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
