"""A fitted head, as arrays. It needs no TensorFlow."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Centres:
    """The centres of an RBF kernel: exp(cos - 1) of standardised features, which is exp(-distance² / 2).

    They may cover only the end of a feature vector, which is the last block's part.
    """

    mean: np.ndarray
    scale: np.ndarray
    directions: np.ndarray  # a column of unit length for each centre

    def similarities(self, vectors: np.ndarray) -> np.ndarray:
        standard = (vectors[:, -len(self.mean) :] - self.mean) / self.scale
        return np.exp(unit_rows(standard) @ self.directions - 1)


@dataclass(frozen=True)
class Head:
    """A dense layer, on the features themselves or on their similarities to some centres."""

    kernel: np.ndarray
    bias: np.ndarray
    centres: Centres | None = None

    def logits(self, vectors: np.ndarray) -> np.ndarray:
        inputs = self.centres.similarities(vectors) if self.centres else vectors[:, -len(self.kernel) :]
        return inputs @ self.kernel + self.bias

    def scaled(self, factor: float | np.ndarray, shift: float | np.ndarray = 0.0) -> "Head":
        kernel = self.kernel * factor
        bias = self.bias * factor + shift
        return replace(self, kernel=kernel.astype(self.kernel.dtype), bias=bias.astype(self.bias.dtype))


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
