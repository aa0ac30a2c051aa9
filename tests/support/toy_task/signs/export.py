from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from regraft.evaluation.metrics import Evaluation
from regraft.model_card import ModelCard
from regraft.tasks.exportable import Arrays, Exportable, InputSpec

from .data.examples import read_split
from .model import score
from .settings import SignSettings


class SignExportable(Exportable):
    outputs = ("chance",)

    def __init__(self, folder: str, options: SignSettings) -> None:
        self.inputs = {"numbers": InputSpec(("batch",), "float32")}
        self._network = ModelCard.read(folder).network

    def __call__(self, inputs: Sequence[Any], for_int8: bool) -> Sequence[Any]:
        return [tf.sigmoid(self._network["slope"] * (inputs[0] - self._network["border"]))]

    def describe(self) -> dict[str, Any]:
        return {"steps": "Pass the numbers as they are."}

    def probes(self) -> Iterator[Arrays]:
        return ({"numbers": np.linspace(-2, 2, count)} for count in (1, 5))

    def probabilities(self, outputs: Arrays) -> np.ndarray:
        return np.c_[1 - outputs["chance"], outputs["chance"]]

    def score(self, records: str, split: str, run: Callable[[Arrays], Arrays]) -> Evaluation:
        numbers, labels = read_split(records, split)
        return score(run({"numbers": numbers})["chance"], labels)
