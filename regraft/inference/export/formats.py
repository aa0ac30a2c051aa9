"""The table of formats that a model can be exported to."""

import importlib
import importlib.util
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from regraft.errors import RegraftError, join_first
from regraft.tasks.exportable import Arrays, InputSpec


class Calibration(NamedTuple):
    """What int8 is fitted to.

    Attributes:
        batches: Some inputs.
        is_real: Whether those are the user's, and not built in.
        probabilities: Takes a batch's outputs. Without it, every layer computes in int8 whatever that costs.
        max_bytes: No layer is kept in float if the file would then be larger.
    """

    batches: Sequence[Arrays]
    is_real: bool
    probabilities: Callable[[Arrays], Any] | None = None
    max_bytes: float = math.inf

    @property
    def harmless_shift(self) -> float:
        """The share of the probability that may move. It moves more easily where a model is unsure."""
        return 0.025 if self.is_real else 0.06


class Converter(Protocol):
    """A module that writes one format, and runs it.

    Attributes:
        RUNTIME: The distribution that runs it.
        DTYPES: The types of input that it takes in place of the task's.
        KEEPS_FEATURES: Whether the file can give the server a network's features.
        REPLACED: What is traced in place of some functions, each after their module and their name.
    """

    RUNTIME: str
    DTYPES: dict[str, str]
    KEEPS_FEATURES: bool
    REPLACED: Sequence[tuple[Any, str, Callable[..., Any]]]

    def convert(
        self, function: Any, inputs: Mapping[str, InputSpec], path: str, calibration: Calibration | None
    ) -> dict[str, int]:
        """Writes a concrete function, with a calibration in int8. May count its layers by their precision."""

    def load(self, path: str, outputs: Sequence[str]) -> Callable[[Arrays], Arrays]:
        """Opens the file in its runtime."""


class Format(NamedTuple):
    file: str
    module: str
    needs: Sequence[str]  # the modules of the export extra that it imports

    def refuse_if_not_installed(self) -> None:
        if missing := [name for name in self.needs if not importlib.util.find_spec(name)]:
            raise RegraftError(f"This export needs {join_first(missing)}. Run: pip install 'regraft[export]'")

    def converter(self) -> Converter:
        return importlib.import_module(self.module)


FORMATS = {
    "onnx": Format("model.onnx", "regraft.inference.export.to_onnx", ("onnx", "onnxruntime", "tf2onnx")),
    "litert": Format("model.tflite", "regraft.inference.export.to_litert", ("ai_edge_litert",)),
}
