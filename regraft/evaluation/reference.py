"""A model's reference: features of some training examples, by which an input is told to be unfamiliar."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol, Self, runtime_checkable

import numpy as np

from regraft import progress, storage
from regraft.errors import DamagedError
from regraft.evaluation.scope import Scope, signals
from regraft.storage.documents import Document

VECTORS = "reference.npy"
# So many validation examples show what the scores of familiar inputs look like.
MAX_VALIDATION_VECTORS = 2000
_NEIGHBOURS = 3
# The share of validation examples whose unfamiliarity is at most 1.
_FAMILIAR_SHARE = 0.99


def reference_size(classes: int) -> int:
    """Returns how many training examples a reference holds, if there are that many."""
    return min(max(1000, 5 * classes), 5000)


@dataclass(frozen=True)
class Observations:
    """What a trained model makes of its own data."""

    train: np.ndarray  # the features of a sample
    validation: np.ndarray  # those of the first examples
    confidence: np.ndarray  # for each validation example
    times_predicted: Sequence[int] = ()  # as `DriftReference.predicted`
    thresholds: list[float] | None = None  # where each label has its own
    scope: Scope | None = None

    def scoped(self, scope: Scope | None, logits: np.ndarray, distances: np.ndarray | None = None) -> Self:
        """Returns those of a model that has a scope. Give `distances` if it sums up these very examples."""
        if not scope:
            return self
        count = len(self.validation)
        distances = scope.subspaces.distances(self.validation) if distances is None else distances
        chance = scope.chance(signals(logits[:count], distances[:count]))
        return replace(self, confidence=self.confidence[:count] * chance, scope=scope)


@runtime_checkable
class Observable(Protocol):
    """A training job whose model gets a reference."""

    def observe(self) -> Observations:
        """Runs the network as it stands, with the confidence that the exported one has."""


class DriftReference(Document):
    """How the model met its validation data, which a later batch is held against."""

    FILE: ClassVar[str] = "reference.json"
    HOLDS: ClassVar[str] = "a model's reference"
    REMEDY: ClassVar[str] = "Copy the whole model folder again."

    unit: float  # the distance at which unfamiliarity is 1
    # Each sorted by itself.
    unfamiliarity: list[float]
    confidence: list[float]
    predicted: list[int]  # how often each class was; with several labels, and last how often none was


class Reference:
    def __init__(self, vectors: np.ndarray, baseline: DriftReference) -> None:
        self.vectors = vectors
        self.baseline = baseline
        self._mean = vectors.mean(axis=0, dtype=np.float32)
        self._directions = self.directions(vectors)

    @classmethod
    def write(cls, seen: Observations, folder: str) -> None:
        if seen.scope:
            seen.scope.write(folder)
        limit = np.finfo(np.float16).max
        vectors = seen.train.clip(-limit, limit).astype(np.float16)
        unscaled = cls(vectors, DriftReference(unit=1, unfamiliarity=[], confidence=[], predicted=[]))
        distances = np.sort(unscaled.unfamiliarity(seen.validation))
        unit = max(float(np.quantile(distances, _FAMILIAR_SHARE, method="higher")), 1e-4)
        baseline = DriftReference(
            unit=unit,
            unfamiliarity=(distances / unit).round(6).tolist(),
            confidence=np.sort(seen.confidence[: len(distances)]).astype(float).round(6).tolist(),
            predicted=list(seen.times_predicted),
        )
        cls(vectors, baseline).copy_to(folder)

    def copy_to(self, folder: str) -> None:
        with storage.open_write(f"{folder}/{VECTORS}") as file:
            np.save(file, self.vectors)
        self.baseline.write(folder)

    @classmethod
    def read(cls, folder: str) -> Self | None:
        """Returns a model folder's reference, or None if it has none. A damaged one gets a warning."""
        if not any(storage.is_file(f"{folder}/{name}") for name in (DriftReference.FILE, VECTORS)):
            return None
        try:
            return cls(
                np.load(io.BytesIO(storage.read_bytes(f"{folder}/{VECTORS}"))), DriftReference.read(folder)
            )
        except (DamagedError, FileNotFoundError, ValueError, EOFError):
            progress.note(
                f"Warning: {VECTORS} or {DriftReference.FILE} in {folder} is missing or damaged, so no "
                f"input is scored for unfamiliarity. {DriftReference.REMEDY}"
            )
            return None

    def directions(self, vectors: np.ndarray) -> np.ndarray:
        """Centres feature vectors, and gives them unit length."""
        centred = vectors.astype(np.float32) - self._mean
        return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-12)

    def unfamiliarity(self, vectors: np.ndarray) -> np.ndarray:
        """Returns each vector's mean cosine distance to its nearest training examples, over the unit."""
        # Not BLAS, whose idle threads would spin on the cores that the network needs.
        distances = 1 - np.einsum("ik,jk->ij", self.directions(vectors), self._directions)
        count = min(_NEIGHBOURS, distances.shape[1])
        nearest = np.partition(distances, count - 1, axis=1)[:, :count]
        return nearest.mean(axis=1, dtype=np.float64).clip(0) / self.baseline.unit
