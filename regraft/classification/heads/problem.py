"""What a head is fitted on, and what each kind of head provides."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
from scipy import sparse

from regraft.classification.heads.head import Head, sketch_of
from regraft.classification.heads.room import HeadRoom
from regraft.classification.heads.vector_file import Vectors, chunks, collect
from regraft.objectives import SINGLE_LABEL
from regraft.objectives.calibration import weights_for_counts
from regraft.objectives.classifier import ClassifierObjective


@dataclass(frozen=True)
class Problem:
    vectors: Vectors
    labels: np.ndarray  # an objective's targets
    classes: int
    block_width: int  # the length of one block's features; the last block's end each vector
    balanced: bool = False
    seed: int = 0
    objective: ClassifierObjective = SINGLE_LABEL
    ngrams: sparse.csr_array | None = None  # from `ngram_rows`
    guided: Sequence["HeadKind"] = ()  # the kinds that use the classes' names, which are tried too
    only_guided: bool = False
    room: HeadRoom = field(default_factory=HeadRoom)

    def memberships(self) -> sparse.csr_array:
        return self.objective.memberships(self.labels, self.classes)

    def last_block(self) -> "Problem":
        if self.vectors.shape[1] == self.block_width:
            return self
        return replace(self, vectors=self.mapped(lambda part: part[:, -self.block_width :]))

    def only(self, chosen: np.ndarray) -> "Problem":
        """Returns the examples for which `chosen` is true."""
        parts = (self.vectors[rows][chosen[rows]] for rows in chunks(self.vectors))
        ngrams = None if self.ngrams is None else self.ngrams[np.flatnonzero(chosen)]
        return replace(self, vectors=collect(parts), labels=self.labels[chosen], ngrams=ngrams)

    def sketched(self) -> "Problem":
        """Returns the examples with the features that a model of their n-grams alone has."""
        assert self.ngrams is not None
        vectors = collect(map(sketch_of, np.split(self.ngrams.indices, self.ngrams.indptr[1:-1])))
        return replace(self, vectors=vectors, block_width=vectors.shape[1])

    def mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> Vectors:
        """Returns a function of the vectors, which must treat each row alone."""
        if isinstance(self.vectors, np.ndarray):
            return function(self.vectors)
        return collect(function(self.vectors[rows]) for rows in chunks(self.vectors))

    def weights(self) -> np.ndarray:
        """Returns each example's weight: the mean of its labels', or 1 if it has none."""
        if not self.balanced:
            return np.ones(len(self.labels), np.float32)
        members = self.memberships()
        totals = members @ weights_for_counts(members.sum(axis=0))
        counts = members.sum(axis=1)
        return np.where(counts > 0, totals / np.maximum(counts, 1), 1).astype(np.float32)

    def standardisation(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns each feature's mean and scale."""
        totals = (self.vectors[rows].sum(axis=0, dtype=np.float64) for rows in chunks(self.vectors))
        mean = (np.sum(list(totals), axis=0) / len(self.vectors)).astype(np.float32)
        parts = (np.square(self.vectors[rows] - mean) for rows in chunks(self.vectors))
        squares = np.sum([part.sum(axis=0, dtype=np.float64) for part in parts], axis=0)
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
