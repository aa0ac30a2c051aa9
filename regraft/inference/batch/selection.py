"""Picks inputs out of a batch as it streams by: the most unfamiliar, and those worth labelling."""

import heapq
import itertools
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from regraft.evaluation import worth_labelling
from regraft.evaluation.worth_labelling import MAX_CANDIDATES
from regraft.inference.batch.parts import Outcome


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
    """Rates what a label would teach, by the chance that the model is wrong. Of a new kind it may be sure."""
    return max(1 - outcome.confidence, 0.25 * _is_unfamiliar(outcome), 1e-3)


def priority(outcome: Outcome) -> float:
    """The highest of these are a sample, in which an input's chance is in proportion to its worth."""
    if not outcome.sketch:  # without features, only the doubt can be told
        return worth(outcome)
    return worth(outcome) * 2**32 / (1 + zlib.crc32(outcome.digest.encode()))


def _is_unfamiliar(outcome: Outcome) -> bool:
    return (outcome.unfamiliarity or 0) > 1


def reason(outcome: Outcome) -> str:
    if _is_unfamiliar(outcome):
        return "unfamiliar"
    return "uncertain" if outcome.confidence < 0.9 else "adds variety"


def to_label(sample: list[Picked], size: int, every_class: bool) -> list[Picked]:
    """Chooses among the inputs of the highest `priority`. `every_class` first takes one for each answer."""
    outcomes = [picked.outcome for picked in sample]
    if not size or not outcomes or not outcomes[0].sketch:
        return sample[:size]
    vectors = np.stack([np.frombuffer(bytes.fromhex(one.sketch), "<f2") for one in outcomes])
    # In a full sample, an input of little worth stands for all those like it that were not drawn.
    least = priority(outcomes[-1]) if len(sample) == MAX_CANDIDATES else 0
    answers = np.array([one.answer for one in outcomes])
    positions = worth_labelling.choose(
        vectors.astype(np.float32),
        np.maximum(list(map(worth, outcomes)), least, dtype=np.float32),
        size,
        classes=(answers == answer for answer in np.unique(answers) if every_class),
        unfamiliar=np.array(list(map(_is_unfamiliar, outcomes))),
    )
    return [sample[position] for position in positions]
