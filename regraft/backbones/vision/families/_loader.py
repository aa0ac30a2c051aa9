"""Fills Keras layers with PyTorch's tensors, and keeps count of what is missing or left over."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Hook = Callable[[np.ndarray, list[int]], np.ndarray]

_PYTORCH_NAMES = {
    "kernel": "weight",
    "gamma": "weight",
    "embeddings": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


class StrictLoader:
    """Also takes the place of keras-hub's loader, which matches names loosely and ignores what is left over.

    Args:
        tensors: The checkpoint's tensors.
        scopes: What may precede every name, depending on the class that saved them.
        adapt: Changes a tensor, given its name, before it is used.
    """

    def __init__(
        self,
        tensors: dict[str, np.ndarray],
        scopes: Sequence[str],
        adapt: Callable[[str, np.ndarray], np.ndarray],
    ) -> None:
        self._scopes = scopes
        self._adapt = adapt
        self._tensors = {self._unscoped(name): tensor for name, tensor in tensors.items()}
        self.unused = dict.fromkeys(name for name, tensor in self._tensors.items() if tensor.size)
        self.seen: set[int] = set()
        self.missing: list[str] = []
        self.misshapen: list[str] = []

    def _unscoped(self, name: str) -> str:
        for scope in self._scopes:
            name = name.removeprefix(scope)
        return name

    def port_weight(self, keras_variable: Any, hf_weight_key: str, hook_fn: Hook | None = None) -> None:
        if keras_variable is not None:  # None is a bias that this configuration does without
            self.port_joined(keras_variable, [hf_weight_key], hook_fn)

    def port_joined(self, variable: Any, keys: Sequence[str], hook: Hook | None = None) -> None:
        """Fills a variable with one tensor, or with several that are joined along their first axis."""
        names = list(map(self._unscoped, keys))
        self.seen.add(id(variable))
        for name in names:
            self.unused.pop(name, None)
        if missing := [name for name in names if name not in self._tensors]:
            self.missing += missing
            return
        try:
            parts = [self._adapt(name, self._tensors[name].astype(np.float32)) for name in names]
            tensor = np.concatenate(parts) if parts[1:] else parts[0]
            variable.assign(hook(tensor, list(variable.shape)) if hook else tensor)
        except ValueError:
            self.misshapen += [f"{name} {list(self._tensors[name].shape)}" for name in names]

    def port_layer(self, layer: Any, *names: str) -> None:
        """Fills a convolution, dense layer, embedding or norm. Several names are layers that Keras fuses."""
        is_depthwise = type(layer).__name__ == "DepthwiseConv2D"
        for variable in layer.weights:
            keys = [f"{name}.{_PYTORCH_NAMES.get(variable.name, variable.name)}" for name in names]
            hook = _depthwise_kernel if is_depthwise else _kernel
            self.port_joined(variable, keys, hook if variable.name == "kernel" else None)

    def port_attention(self, layer: Any, inputs: Sequence[str] | str, output: str) -> None:
        """Fills a MultiHeadAttention.

        Args:
            layer: The Keras layer.
            inputs: The query, key and value layers. One string is how a fused layer's tensors begin.
            output: The output layer.
        """
        for number, dense in enumerate((layer.query_dense, layer.key_dense, layer.value_dense)):
            for variable, part in ((dense.kernel, "weight"), (dense.bias, "bias")):
                if isinstance(inputs, str):
                    self.port_weight(variable, inputs + part, _by_head(number, 3))
                else:
                    self.port_weight(variable, f"{inputs[number]}.{part}", _by_head())
        self.port_weight(layer.output_dense.kernel, f"{output}.weight", _by_head())
        self.port_weight(layer.output_dense.bias, f"{output}.bias")


def _kernel(tensor: np.ndarray, shape: list[int]) -> np.ndarray:
    # A dense layer may be stored as a 1x1 convolution.
    return tensor.reshape(len(tensor), -1).T if len(shape) == 2 else tensor.transpose(2, 3, 1, 0)


def _depthwise_kernel(tensor: np.ndarray, shape: list[int]) -> np.ndarray:
    return tensor.transpose(2, 3, 0, 1)


def _by_head(part: int = 0, parts: int = 1) -> Hook:
    return lambda tensor, shape: np.split(tensor, parts)[part].T.reshape(shape)
