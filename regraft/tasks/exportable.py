"""What a task gives regraft export."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import numpy as np

    from regraft.evaluation.metrics import Evaluation

# Arrays by name, which share their first dimension.
Arrays = dict[str, "np.ndarray"]
# The result that may follow a network's outputs: the vectors by which an input is told to be unfamiliar.
FEATURES = "features"


class InputSpec(NamedTuple):
    shape: tuple[int | str, ...]  # a name stands for any size
    dtype: str


class Exportable(ABC):
    """A model in float32, as a function of plain tensors. It is built from (folder, options).

    Attributes:
        inputs: The function's arguments, in order.
        outputs: The names of its results, in order.
    """

    inputs: Mapping[str, InputSpec]
    outputs: Sequence[str]

    @abstractmethod
    def __call__(self, inputs: Sequence[Any], for_int8: bool) -> Sequence[Any]:
        """Computes the outputs, and after them the features if the task's models have a reference.

        Converters quantize the weights of matrix products and convolutions, so `for_int8` asks that what
        must stay exact be computed in another way.
        """

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Returns export.json's `preprocessing`: all that a user must do before and after the network."""

    def write_side_files(self, folder: str) -> None:
        """Writes what a user needs beside the exported file, such as a tokenizer."""
        return None

    @abstractmethod
    def probes(self) -> Iterator[Arrays]:
        """Yields built-in inputs, in batches of several shapes. The first is one example of a usual size."""

    @abstractmethod
    def probabilities(self, outputs: Arrays) -> np.ndarray:
        """Returns a distribution in each row."""

    @abstractmethod
    def score(self, records: str, split: str, run: Callable[[Arrays], Arrays]) -> Evaluation:
        """Scores a split with `run` in place of the network. It gets the same batches every time."""
