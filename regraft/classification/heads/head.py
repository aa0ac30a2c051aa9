"""A fitted head, as arrays. It needs no TensorFlow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

# How many buckets an input's n-grams are hashed into. It is a prime.
BUCKETS = 2_097_143
SKETCH_WIDTH = 512
MOST_TOKENS = 260_000


@dataclass(frozen=True)
class Centres:
    """The centres of an RBF kernel: exp(cos - 1) of standardised features, which is exp(-distance² / 2).

    They may cover only the end of a feature vector, which is the last block's part, or if `lower` its start.
    """

    mean: np.ndarray
    scale: np.ndarray
    directions: np.ndarray  # a column of unit length for each centre
    lower: bool = False

    def similarities(self, vectors: np.ndarray) -> np.ndarray:
        read = vectors[:, : len(self.mean)] if self.lower else vectors[:, -len(self.mean) :]
        return np.exp(unit_rows((read - self.mean) / self.scale) @ self.directions - 1)


@dataclass(frozen=True)
class Ngrams:
    """A dense layer on a vector of unit length, in which each n-gram that is present has its own weight."""

    buckets: np.ndarray  # those that have a row below, sorted
    squares: np.ndarray  # of their weights
    kernel: np.ndarray  # times their weights

    def logits(self, ngrams: sparse.csr_array) -> np.ndarray:
        known = columns_of(ngrams, self.buckets)
        return known @ self.kernel / np.sqrt(known @ self.squares + 1e-12)[:, None]


@dataclass(frozen=True)
class Head:
    """A dense layer on the features, their similarities to some centres, or both; and one on any n-grams."""

    kernel: np.ndarray
    bias: np.ndarray
    centres: Centres | None = None
    ngrams: Ngrams | None = None

    def logits(self, vectors: np.ndarray, ngrams: sparse.csr_array | None = None) -> np.ndarray:
        # The layer reads the end of these, as far back as it is wide.
        inputs = np.c_[vectors, self.centres.similarities(vectors)] if self.centres else vectors
        dense = inputs[:, -len(self.kernel) :] @ self.kernel + self.bias
        return dense + (self.ngrams.logits(ngrams) if self.ngrams else 0)

    def scaled(self, factor: float | np.ndarray, shift: float | np.ndarray = 0.0) -> "Head":
        kernel = (self.kernel * factor).astype(self.kernel.dtype)
        bias = (self.bias * factor + shift).astype(self.bias.dtype)
        ngrams = self.ngrams and replace(self.ngrams, kernel=(self.ngrams.kernel * factor).astype(np.float32))
        return replace(self, kernel=kernel, bias=bias, ngrams=ngrams)

    def plus(self, other: "Head") -> "Head":
        """Adds the logits of a head that reads only n-grams, or to a linear head those of a kernel head."""
        if other.centres:
            return Head(np.r_[self.kernel, other.kernel], self.bias + other.bias, other.centres)
        return replace(self, bias=self.bias + other.bias, ngrams=other.ngrams)

    def megabytes(self) -> float:
        values = self.kernel.size + (self.centres.directions.size if self.centres else 0)
        return 4 * (values + (self.ngrams.kernel.size + BUCKETS if self.ngrams else 0)) / 1e6


def ngram_rows(examples: Sequence[np.ndarray]) -> sparse.csr_array:
    """Takes each example's distinct buckets. Returns a row for each, with a 1 in those columns."""
    starts = np.cumsum([0, *map(len, examples)], dtype=np.int32)
    ones = np.ones(starts[-1], np.float32)
    return sparse.csr_array((ones, np.concatenate(examples), starts), (len(examples), BUCKETS))


def sketch_of(buckets: np.ndarray) -> np.ndarray:
    """Returns features for a model without an encoder: their cosine is about the share of common tokens."""
    # A lone token's bucket is its id plus one. The few longer runs that fall among those do no harm.
    vector = np.bincount(*places_and_signs(buckets[buckets <= MOST_TOKENS]), SKETCH_WIDTH)
    return (vector / max(float(np.linalg.norm(vector)), 1)).astype(np.float32)


def places_and_signs(buckets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns where in a sketch each bucket counts, and whether as 1 or as -1."""
    mixed = buckets.astype(np.int64) * 2_654_435_761 % 2**32
    return (mixed >> 23) % SKETCH_WIDTH, (mixed >> 12) % 2 * 2 - 1


def columns_of(ngrams: sparse.csr_array, buckets: np.ndarray) -> sparse.csr_array:
    """Returns some sorted columns. SciPy's indexing passes over every column, however few the rows are."""
    if ngrams.nnz > BUCKETS // 100:
        return ngrams[:, buckets]
    places = np.searchsorted(buckets, ngrams.indices).clip(0, len(buckets) - 1)
    present = (buckets[places] == ngrams.indices).astype(np.float32)
    known = sparse.csr_array((present, places, ngrams.indptr.copy()), (ngrams.shape[0], len(buckets)))
    known.eliminate_zeros()
    return known


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
