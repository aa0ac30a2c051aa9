"""What each checkpoint format gives strip_head."""

import re
from dataclasses import dataclass, field
from typing import Any, Protocol


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint that has been found. `reference` finds it again, and `files` are all its parts."""

    format: str  # the module in this package that reads it
    path: str  # a file, a TensorFlow prefix, a folder of safetensors, or a keras.applications name
    files: list[str]
    reference: str = ""
    fingerprint: str = ""


@dataclass(frozen=True)
class Tensor:
    """`name` is the key in the file. Where that says little, `path` is its place and `label` its name."""

    name: str
    shape: tuple[int, ...]
    path: str = ""
    label: str = ""

    @property
    def place(self) -> str:
        return self.path or self.name


@dataclass(frozen=True)
class Heads:
    architecture: str = ""
    reasons: dict[str, str] = field(default_factory=dict)  # by tensor name
    classes: int | None = None
    # Layers that may or may not be heads, with their tensors. The user must say.
    unsure: dict[str, list[Tensor]] = field(default_factory=dict)


class Source(Protocol):
    tensors: list[Tensor]

    def heads(self, weights: list[Tensor]) -> Heads:
        """`weights` are the tensors that are not training state."""

    def write(self, kept: dict[str, str], folder: str) -> str:
        """Writes the tensors named by the values under the keys. Returns the result's name in the folder."""


def natural(name: str) -> list[Any]:
    """A sort key by which layer 10 follows layer 9."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]
