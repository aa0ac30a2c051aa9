"""Gives records their feature vectors: from the cache, or else from a task's network."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from regraft import progress
from regraft.classification.records import Record
from regraft.parallel import batched
from regraft.storage.feature_cache import EmbeddingCache


class CachedEmbedder(ABC):
    """Looks vectors up in `cache`. The caller stores new ones there.

    Attributes:
        lookup_size: Enough records for the few uncached ones among them to fill the network's batches.
    """

    noun: str
    lookup_size: int

    def __init__(self, cache: EmbeddingCache) -> None:
        self.cache = cache
        self._cached = cache.reader()

    @abstractmethod
    def compute(self, inputs: Iterable[Any], /) -> Iterator[np.ndarray]:
        """Yields a vector for the data of each record."""

    @abstractmethod
    def for_export(
        self, batches: Iterable[Sequence[Any]]
    ) -> tuple[Callable[[Sequence[Any]], Any], list[dict]]:
        """Returns its network in float32, as a function of tensors, and those for some batches of data."""

    def key_of(self, record: Record) -> str:
        """Returns the hash under which a record's vector is cached."""
        return record.digest

    def ngrams_of(self, inputs: Sequence[Any]) -> Sequence[np.ndarray | None]:
        """Returns the buckets of each input's n-grams, if it was asked for those."""
        return [None] * len(inputs)

    def reopen_cache(self) -> None:
        self._cached = self.cache.reader()

    def missing_share(self, records: Sequence[Record]) -> float:
        """Returns the share of some records that the cache lacks."""
        return len(self._cached.fetch(list(map(self.key_of, records)))[0]) / len(records)

    def __call__(self, records: Sequence[Record]) -> tuple[np.ndarray, list[int]]:
        """Returns the vectors, and the positions of those that were not in the cache."""

        def computed(positions: list[int]) -> Iterator[tuple[int, np.ndarray]]:
            for pair in zip(positions, self.compute(records[index].data for index in positions), strict=True):
                progress.advance()
                yield pair

        # The network works on what is missing while the rest is fetched.
        missing, fetching = self._cached.fetch([self.key_of(record) for record in records])
        vectors = dict(computed(missing)) | fetching.result()
        progress.advance(len(vectors) - len(missing))
        damaged = [index for index in range(len(records)) if index not in vectors]
        vectors.update(computed(damaged))
        return np.array([vectors[index] for index in range(len(records))]), missing + damaged

    def each(self, records: Iterable[Record], logs: bool = True) -> Iterator[tuple[Record, np.ndarray]]:
        """Yields each record with its vector, and stores the new ones."""
        computed = total = 0
        self.cache.mark_used()
        with contextlib.closing(self.cache.writer()) as writer:
            for batch in batched(records, self.lookup_size):
                vectors, new = self(batch)
                writer.put((self.key_of(batch[index]), vectors[index]) for index in new)
                computed += len(new)
                total += len(batch)
                yield from zip(batch, vectors, strict=True)
        if self.cache.folder and logs and total:
            log_cache_use(computed, total, self.noun)


def log_cache_use(computed: int, total: int, noun: str) -> None:
    cached = "; the rest were cached" if computed < total else ""
    progress.note(f"{computed:,} of {total:,} {noun}s passed through the network{cached}")
