"""Picks inputs out of a batch as it streams by: the most unfamiliar, and a varied set to label."""

import heapq
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from regraft.inference.batch.parts import Outcome

# The set to label is chosen among so many times as many candidates.
CANDIDATES_PER_PICK = 5


class Picked(NamedTuple):
    chunk: str
    position: int
    outcome: Outcome


class Highest:
    """Keeps the inputs that score highest, and of copies only the first."""

    def __init__(self, size: int, score: Callable[[Outcome], float]) -> None:
        self._size = size
        self._score = score
        self._heap: list[tuple[float, int, Picked]] = []
        self._digests: set[str] = set()
        self._order = itertools.count(0, -1)

    def offer(self, picked: Picked) -> None:
        if picked.outcome.digest not in self._digests:
            self._digests.add(picked.outcome.digest)
            heapq.heappush(self._heap, (self._score(picked.outcome), next(self._order), picked))
            if len(self._heap) > self._size:
                self._digests.remove(heapq.heappop(self._heap)[2].outcome.digest)

    def best_first(self) -> list[Picked]:
        return [picked for *_, picked in sorted(self._heap, reverse=True)]


def worth(outcome: Outcome) -> float:
    """Rates what a label would teach: the chance that the model is wrong, and how new the input is."""
    unfamiliarity = outcome.unfamiliarity or 0
    return 1 - outcome.confidence + 0.25 * (unfamiliarity > 1) + 0.05 * min(unfamiliarity, 2) + 1e-6


def reason(outcome: Outcome) -> str:
    if (outcome.unfamiliarity or 0) > 1:
        return "unfamiliar"
    return "uncertain" if outcome.confidence < 0.9 else "adds variety"


def varied(candidates: list[Picked], size: int) -> list[Picked]:
    """Each pick has the most worth times distance from the earlier picks, so look-alikes come last."""
    if not candidates or not candidates[0].outcome.sketch:
        return candidates[:size]
    vectors = np.stack([np.frombuffer(bytes.fromhex(c.outcome.sketch), "<f2") for c in candidates]).astype(
        float
    )
    vectors -= vectors.mean(axis=0)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
    values = np.array([worth(c.outcome) for c in candidates])
    distances = np.ones(len(candidates))
    picks = []
    for _ in range(min(size, len(candidates))):
        picks.append(best := int(np.argmax(values * distances)))
        distances = np.minimum(distances, (1 - vectors @ vectors[best]).clip(1e-9))
        distances[best] = -1
    return [candidates[index] for index in picks]
