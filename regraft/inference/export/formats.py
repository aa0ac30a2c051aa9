"""The table of formats that a model can be exported to."""

import importlib
import importlib.util
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from regraft.errors import RegraftError, join_first
from regraft.tasks.exportable import Arrays, Exportable


class Converter(Protocol):
    """A module that writes one format, and runs it.

    Attributes:
        RUNTIME: The distribution that runs it.
        DTYPES: The types of input that it takes in place of the task's.
    """

    RUNTIME: str
    DTYPES: dict[str, str]

    def convert(self, function: Any, model: Exportable, path: str, quantize: bool) -> None:
        """Writes a concrete function, whose results are named as the model's `outputs`."""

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
        # ONNX Runtime reads this as it is imported.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        return importlib.import_module(self.module)


FORMATS = {
    "onnx": Format("model.onnx", "regraft.inference.export.to_onnx", ("onnx", "onnxruntime", "tf2onnx")),
    "litert": Format("model.tflite", "regraft.inference.export.to_litert", ("ai_edge_litert",)),
}
