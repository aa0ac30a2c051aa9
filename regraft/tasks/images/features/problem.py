"""What a head is fitted on, and what each kind of head provides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from regraft.evaluation.calibration import class_weights
from regraft.tasks.images.model.head import Head


@dataclass(frozen=True)
class Problem:
    vectors: np.ndarray
    labels: np.ndarray
    classes: int
    block_width: int  # the length of one block's features; the last block's end each vector
    balanced: bool = False
    seed: int = 0

    def last_block(self) -> "Problem":
        return replace(self, vectors=self.vectors[:, -self.block_width :])

    def weights(self) -> np.ndarray:
        """Returns each example's weight. They average 1."""
        weights = class_weights(self.labels, self.classes) if self.balanced else np.ones(self.classes)
        return weights[self.labels].astype(np.float32)

    def standardisation(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns each feature's mean and scale."""
        mean = self.vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
        parts = np.array_split(self.vectors, 1 + self.vectors.size // 2**22)
        squares = np.sum([np.square(part - mean).sum(axis=0, dtype=np.float64) for part in parts], axis=0)
        variance = squares.reshape(-1, self.block_width) / len(self.vectors)
        # The floor keeps a nearly constant feature from a huge weight. Each block has a scale of its own.
        scale = np.sqrt(variance + 0.01 * variance.mean(axis=1, keepdims=True) + 1e-12)
        return mean, scale.ravel().astype(np.float32)


class HeadKind(Protocol):
    """One kind of head. `grid` holds its values of C, the inverse of regularisation, from low to high."""

    name: str
    grid: Sequence[float]

    def fit(self, problem: Problem, grid: Sequence[float]) -> Iterator[Head]:
        """Yields a head for each value of C. A class without examples is never chosen."""
