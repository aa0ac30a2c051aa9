"""Groups tensors into the fully connected layers that could be heads."""

import collections
import re
from dataclasses import dataclass

from regraft.checkpoints.types import Tensor, natural_key

_PARAMETER = re.compile(
    r"^(?:weights|biases)/|(?:^|[/._]+)(?:kernel|weights?|w|W|bias|biases|b)(\d*)(?::0)?$"
)


@dataclass(frozen=True)
class Dense:
    """A fully connected layer, or the 1x1 convolution that stands for one."""

    name: str
    inputs: int
    outputs: int
    tensors: list[Tensor]
    is_flat: bool  # not a convolution
    is_last: bool  # no other layer could take its output

    @property
    def display_name(self) -> str:
        return layer_of(self.tensors[0].label) or self.name

    def name_matches(self, word: re.Pattern[str]) -> bool:
        return any(word.fullmatch(part) for part in re.split(r"[/.]", f"{self.name}/{self.display_name}"))


def layer_of(name: str) -> str:
    return _PARAMETER.sub(r"\1", name)


def dense_layers(weights: list[Tensor], pytorch: bool) -> list[Dense]:
    groups = collections.defaultdict(list)
    for tensor in weights:
        groups[layer_of(tensor.full_path)].append(tensor)
    kernels: dict[str, tuple[int, ...]] = {}
    for name, tensors in groups.items():
        # A set, as a SavedModel holds each weight twice.
        shapes = {tensor.shape for tensor in tensors if len(tensor.shape) > 1}
        if len(shapes) == 1 and "embed" not in name.lower():
            (shape,) = shapes
            # BERT stores its output_weights as PyTorch does.
            transposed = pytorch or any(tensor.full_path.endswith("output_weights") for tensor in tensors)
            kernels[name] = shape[::-1] if transposed else shape
    widths = collections.Counter((shape[-2], len(shape) == 2) for shape in kernels.values())
    layers = []
    for name, (*window, inputs, outputs) in kernels.items():
        # A convolution without a bias has a norm after it, and a vector never goes back into one.
        has_bias = any(len(tensor.shape) == 1 for tensor in groups[name])
        users = widths[outputs, True] + (widths[outputs, False] if window else 0) - (inputs == outputs)
        if not window or (window == [1, 1] and has_bias):
            layers.append(Dense(name, inputs, outputs, groups[name], is_flat=not window, is_last=not users))
    return sorted(layers, key=lambda layer: natural_key(layer.name))
