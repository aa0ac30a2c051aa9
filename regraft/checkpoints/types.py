"""The values and the reader protocol that all checkpoint formats share."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

# The path given to a saved tf.data iterator.
ITERATOR = "(iterator)"
# Raises for a model that is of no use. It takes a folder with the configuration alone, and the name.
ConfigCheck = Callable[[str, str], None]


@dataclass(frozen=True)
class Checkpoint:
    """A located checkpoint. `reference` locates it again, and `files` are all its parts."""

    format: str  # a key of strip.READERS
    path: str  # a file, a TensorFlow prefix, a folder of safetensors, or a keras.applications name
    files: list[str]
    reference: str = ""
    fingerprint: str = ""
    architecture: str = ""  # --architecture: a name or a file


@dataclass(frozen=True)
class StoredTensor:
    """A stored tensor.

    `name` is its key in the file. Where the key says little, `path` is its position in the model, and
    `label` the variable's own name.
    """

    name: str
    shape: tuple[int, ...]
    path: str = ""
    label: str = ""

    @property
    def full_path(self) -> str:
        return self.path or self.name


@dataclass(frozen=True)
class Heads:
    """The heads found in a checkpoint.

    `reasons` says why each tensor is dropped. `ambiguous` holds the layers that may or may not be heads,
    which the user must decide.
    """

    architecture: str = ""
    reasons: dict[str, str] = field(default_factory=dict)
    classes: int | None = None
    ambiguous: dict[str, list[StoredTensor]] = field(default_factory=dict)


class CheckpointReader(Protocol):
    tensors: list[StoredTensor]

    def heads(self, weights: list[StoredTensor]) -> Heads:
        """Finds the heads among `weights`, the tensors that are not training state."""

    def scales_input(self) -> bool:
        """Tells whether the network itself scales raw pixels."""
        return False

    def write(self, kept: dict[str, str], folder: str) -> str:
        """Writes a checkpoint into the folder, and returns its name there.

        `kept` maps each name to write to the name of the tensor that holds its value.
        """


def keras_objects(node: Any) -> Iterator[dict[str, Any]]:
    """Yields everything in a Keras config that names a class, at any depth."""
    if isinstance(node, dict) and "class_name" in node:
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from keras_objects(child)


def natural_key(name: str) -> list[Any]:
    """Returns a sort key by which layer 10 follows layer 9."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]
