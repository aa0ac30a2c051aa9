"""Measures what a view of the examples costs, and foretells the time of the steps that follow it."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from regraft.classification.embedder import CachedEmbedder
from regraft.classification.heads.guided import MOST_UNLABELLED
from regraft.classification.heads.room import HeadRoom
from regraft.classification.records import Record
from regraft.data.splits import FOLDS
from regraft.evaluation.leaderboard import Cost, Leaderboard
from regraft.records.manifest import UNLABELLED_SPLIT, ShardedDocument
from regraft.storage.documents import Document

# A network reaches about this share of the rate of plain matrix products.
_EFFICIENCY = 0.7
_PROBE_SECONDS = 0.4
# Fitting the heads, and the audit.
SECONDS_PER_FITTED_EXAMPLE = 0.0015
_SECONDS_PER_FOLDED_EXAMPLE = 0.025
_SECONDS_PER_UNLABELLED_EXAMPLE = 0.004
# With less time, the heads are fitted on a sample, but of at least so many.
FEWEST_FITTED = 2000


class Extracted(Document):
    """Lies among features. It says what they cost, and what was tried before them."""

    FILE: ClassVar[str] = "search.json"
    HOLDS: ClassVar[str] = "a search for features"

    name: str = "the backbone"
    cost: Cost = Cost()
    ngram_ms: float = 0  # for an example's n-grams
    relative_work: float = 1  # of a backbone that the search chose, over the given one's
    build_seconds: float = 0  # to build and trace the network
    board: Leaderboard = Leaderboard()
    width: int = 0  # of the last block's features
    room: HeadRoom = HeadRoom()

    @classmethod
    def beside(cls, folder: str) -> "Extracted":
        return cls.read(folder) if cls.is_in(folder) else cls()


def to_finish(build_seconds: float, is_gated: bool) -> float:
    """Returns the time to save, open, score and report a model, besides what passes through its network.

    Most of it is tracing, so it follows the time that building the network took on this machine.
    """
    return 6 + build_seconds * (5 if is_gated else 3)


def to_cross_validate(data: ShardedDocument, build_seconds: float) -> float:
    """Returns the time for small data's last head."""
    if not data.cross_validated:
        return 0
    unlabelled = data.splits[UNLABELLED_SPLIT].records if UNLABELLED_SPLIT in data.splits else 0
    pseudo_labelling = min(unlabelled, MOST_UNLABELLED) * _SECONDS_PER_UNLABELLED_EXAMPLE
    labelled = data.split(data.pool).records
    if labelled < 2 * FOLDS:  # then the head is fitted only once
        return pseudo_labelling / FOLDS
    return build_seconds + labelled * _SECONDS_PER_FOLDED_EXAMPLE + pseudo_labelling


@functools.cache
def operations_per_second() -> float:
    """Returns what a network can be expected to do, on the device that it would run on."""
    import tensorflow as tf

    side = 768
    matrix = tf.ones((side, side))
    times = []
    for _ in range(6):
        began = time.monotonic()
        (matrix @ matrix).numpy()
        times.append(time.monotonic() - began)
    return _EFFICIENCY * 2 * side**3 / min(times)


def seconds_for_each(
    embedder: CachedEmbedder, size_of: Callable[[Any], float], records: Sequence[Record]
) -> float:
    """Times a warm embedder on ever more of the records, until that takes long enough to be trusted."""
    count = 4
    while True:
        inputs = [record.data for record in records[:count]]
        began = time.monotonic()
        list(embedder.compute(inputs))
        seconds = time.monotonic() - began
        if seconds > _PROBE_SECONDS or count >= len(records):
            usual = sum(size_of(record.data) for record in records) / len(records)
            return seconds * usual / sum(map(size_of, inputs))
        count *= 4 if seconds < _PROBE_SECONDS / 4 else 2
