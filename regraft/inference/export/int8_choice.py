"""Chooses which layers of an ONNX model compute in int8, by how far each moves its probabilities."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from regraft import progress
from regraft.inference.export import int8, onnx_session
from regraft.inference.export.checks import AgreementTally
from regraft.inference.export.formats import Calibration
from regraft.inference.export.int8 import Level, Ranges
from regraft.parallel import batched

# Neighbouring layers are tried together, in so many groups.
_GROUPS = 12
# Each group's own damage is measured on so many batches.
_FEW_BATCHES = 4
# Real photos were seen to reach twice the activations of the built-in ones.
_HEADROOM = 2


def quantized(model: Any, calibration: Calibration, path: str) -> tuple[Any, dict[str, int]]:
    """Returns a model in int8, and how many of its layers have each level. Trials are written to `path`."""
    sizes = int8.layer_sizes(model.graph)
    ranges = _ranges(model, calibration, path)
    levels = dict.fromkeys(sizes, Level.COMPUTED)
    if sizes and calibration.probabilities:
        levels = _sparing_the_sensitive(_Trials(model, ranges, calibration, path), sizes, calibration)
    counts = collections.Counter(levels.values())
    return int8.rewritten(model, levels, ranges), {one.value: counts[one] for one in Level if counts[one]}


def _ranges(model: Any, calibration: Calibration, path: str) -> Ranges:
    if not (names := int8.calibrated_tensors(model.graph)):
        return {}
    ends = {f"{name}/{end}": (end, name) for name in names for end in ("ReduceMin", "ReduceMax")}
    measuring = onnx.ModelProto()
    for output, (end, name) in ends.items():
        measuring.graph.node.append(helper.make_node(end, [name], [output], keepdims=0))
        measuring.graph.output.add(name=output)
    with open(path, "wb") as file:  # a reader merges the two
        file.write(model.SerializeToString())
        file.write(measuring.SerializeToString())
    run = onnx_session.load(path, list(ends))
    seen = np.array([list(run(batch).values()) for batch in calibration.batches]).reshape(-1, len(names), 2)
    seen *= 1 if calibration.is_real else _HEADROOM
    return {name: (float(seen[:, n, 0].min()), float(seen[:, n, 1].max())) for n, name in enumerate(names)}


class _Trials:
    def __init__(self, model: Any, ranges: Ranges, calibration: Calibration, path: str) -> None:
        self._model = model
        self._ranges = ranges
        self._calibration = calibration
        self._path = path
        self._expected = self._probabilities({}, None)
        self.bytes = 0

    def _probabilities(self, levels: Mapping[str, Level], batches: int | None) -> list[np.ndarray]:
        assert self._calibration.probabilities
        with open(self._path, "wb") as file:
            self.bytes = file.write(int8.rewritten(self._model, levels, self._ranges).SerializeToString())
        run = onnx_session.load(self._path, [output.name for output in self._model.graph.output])
        return [self._calibration.probabilities(run(batch)) for batch in self._calibration.batches[:batches]]

    def shift(self, levels: Mapping[str, Level], batches: int | None = None) -> float:
        """Returns the share of the probability that moves. Layers without a level stay in float."""
        tally = AgreementTally()
        for expected, actual in zip(self._expected, self._probabilities(levels, batches), strict=False):
            tally.add(expected, np.nan_to_num(actual))
        return tally.result().mean_shift


def _sparing_the_sensitive(
    trials: _Trials, sizes: Mapping[str, int], calibration: Calibration
) -> dict[str, Level]:
    """Takes the most harmful groups of layers out of int8, until the rest do no harm."""
    levels = dict.fromkeys(sizes, Level.COMPUTED)
    if trials.shift(levels) <= calibration.harmless_shift:
        return levels
    spare = calibration.max_bytes - trials.bytes
    groups = list(batched(sizes, -(-len(sizes) // _GROUPS)))

    def damage(group: Sequence[str], level: Level) -> float:
        progress.advance(level is Level.COMPUTED)
        return trials.shift(dict.fromkeys(group, level), _FEW_BATCHES)

    with progress.meter("Finding the layers that int8 harms", len(groups)):
        groups.sort(key=lambda group: -damage(group, Level.COMPUTED))
    for group in groups:
        added = 3 * sum(sizes[name] for name in group)
        needs_float = added <= spare and damage(group, Level.STORED) > calibration.harmless_shift / 2
        spare -= added * needs_float
        levels |= dict.fromkeys(group, Level.FLOAT if needs_float else Level.STORED)
        if trials.shift(levels) <= calibration.harmless_shift:
            break
    return levels
