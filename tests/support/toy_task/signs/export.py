import numpy as np
import tensorflow as tf

from regraft.model_card import ModelCard
from regraft.tasks.exportable import Exportable, InputSpec

from .data.examples import read_split
from .model import score


class SignExportable(Exportable):
    outputs = ("chance",)

    def __init__(self, folder, options):
        self.inputs = {"numbers": InputSpec(("batch",), "float32")}
        self._network = ModelCard.read(folder).network

    def __call__(self, inputs, for_int8):
        return [tf.sigmoid(self._network["slope"] * (inputs[0] - self._network["border"]))]

    def describe(self):
        return {"steps": "Pass the numbers as they are."}

    def probes(self):
        return ({"numbers": np.linspace(-2, 2, count)} for count in (1, 5))

    def probabilities(self, outputs):
        return np.c_[1 - outputs["chance"], outputs["chance"]]

    def score(self, records, split, run):
        numbers, labels = read_split(records, split)
        return score(run({"numbers": numbers})["chance"], labels)
