"""What the steps take for a task that reads text with an encoder. docs/performance.md has the rates."""

from typing import NamedTuple

from regraft.backbones.text.config import read_config
from regraft.data.label_names import files_beside
from regraft.data.listing import Listing
from regraft.settings import CommonSettings
from regraft.tasks.base import DataSize, Need

GB = 1e9
BYTES_PER_TOKEN = 4.5
_TENSORFLOW_MEMORY = 1.2 * GB
# The files of rows in the scratch folder, and their copies on the launcher.
_DISK_PER_ROW = 2500
# The parsed table, the chunks, the packs and the shards.
_COPIES = 4
_SECONDS_PER_ROW = 0.0003
_BYTES_PER_CORE_SECOND = 2e6
# An assumption, like docs/performance.md's.
_GPU_SPEEDUP = 300
_OPERATIONS_PER_CORE_SECOND = 60e9
_USUAL_LENGTH = 64


class EncoderCost(NamedTuple):
    """That of a task's default model."""

    core_seconds_per_token: float
    training_memory: float

    def to_run(self, tokens: float, disk: float = 0) -> Need:
        seconds = tokens * self.core_seconds_per_token
        return Need(_TENSORFLOW_MEMORY, disk, 0, seconds, seconds / _GPU_SPEEDUP)

    def to_train(self, tokens: float) -> Need:
        """A step takes about three forward passes."""
        seconds = 3 * tokens * self.core_seconds_per_token
        return Need(_TENSORFLOW_MEMORY + self.training_memory, 0, 0, seconds, seconds / _GPU_SPEEDUP)


def relative_work(core_seconds_per_token: float, folder: str, size: int) -> float:
    """Goes by the layers, since most of a small encoder's weights may be its vocabulary."""
    operations = read_config(folder, folder).operations(_USUAL_LENGTH)
    return operations / _OPERATIONS_PER_CORE_SECOND / core_seconds_per_token


def size_of(listing: Listing) -> DataSize:
    archived = any(source.archive for source in listing.sources)
    return DataSize(listing.rows(), listing.size(unknown=0), 0, archived)


def to_preprocess(data: DataSize) -> Need:
    disk = _COPIES * data.bytes + data.rows * _DISK_PER_ROW
    return Need(0.6 * GB, disk, data.rows * _SECONDS_PER_ROW, data.bytes / _BYTES_PER_CORE_SECOND)


def shares_of(settings: CommonSettings) -> list[float]:
    """Returns those of train, validation and test."""
    return [float(part) / 100 for part in settings.percentages.replace("none", "100/0/0").split("/")]


def side_files(folder: str) -> list[str]:
    return files_beside(folder)


def portable_list(listing: Listing, index: int, options: object) -> None:
    """Such data lists no local files."""
