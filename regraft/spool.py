"""Sequences, sorting and sets for more items than memory holds."""

import bisect
import dataclasses
import heapq
import itertools
import operator
import os
import pickle
import tempfile
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO, TypeVar

T = TypeVar("T")

BLOCK_ITEMS = 2048
BLOCK_BYTES = 4 << 20
SORTED_AT_ONCE = 50_000
# Merging holds a block of every run.
_MERGED_BLOCK_ITEMS = 256


class Blocks(Sequence[T]):
    """A sequence that is loaded a block at a time. Iterating is cheap, and jumping about is not."""

    _ends: list[int]  # the index that follows each block
    _loaded: tuple[int, list[T]] = (-1, [])
    _size_of: Callable[[T], int] | None = None

    @abstractmethod
    def _block(self, number: int) -> list[T]: ...

    def __len__(self) -> int:
        return self._ends[-1] if self._ends else 0

    def __iter__(self) -> Iterator[T]:
        return itertools.chain.from_iterable(map(self._block, range(len(self._ends))))

    def between(self, start: int, stop: int) -> Iterator[T]:
        """Yields the items from `start` up to `stop`."""
        number = bisect.bisect_right(self._ends, start)
        items = itertools.chain.from_iterable(map(self._block, range(number, len(self._ends))))
        first = self._ends[number - 1] if number else 0
        return itertools.islice(items, start - first, stop - first)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Spool(map(self.__getitem__, range(len(self))[index]), size_of=self._size_of)
        index = range(len(self))[index]
        number = bisect.bisect_right(self._ends, index)
        loaded = self._loaded
        if loaded[0] != number:
            loaded = self._loaded = number, self._block(number)
        return loaded[1][index - (self._ends[number - 1] if number else 0)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and all(map(operator.eq, self, other))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(itertools.islice(self, 20))} of {len(self)})"


class Spool(Blocks[T]):
    """A list of items of one type that only grows. All but its last block lie in a temporary file.

    Items that may be large need `size_of`, which gives about their bytes.
    """

    def __init__(
        self, items: Iterable[T] = (), block_items: int = 0, size_of: Callable[[T], int] | None = None
    ) -> None:
        self._size_of = size_of
        self._bytes = 0
        self._block_items = block_items or BLOCK_ITEMS
        self._ends = [0]
        self._offsets = [0]
        self._last: list[T] = []
        self._file: BinaryIO | None = None
        self.extend(items)

    def append(self, item: T) -> None:
        if len(self._last) == self._block_items or self._bytes > BLOCK_BYTES:
            self._spill()
        if self._size_of:
            self._bytes += self._size_of(item)
        self._last.append(item)
        self._ends[-1] += 1

    def extend(self, items: Iterable[T]) -> None:
        for item in items:
            self.append(item)

    def _spill(self) -> None:
        if not self._file:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as the spool)
            weakref.finalize(self, self._file.close)
        kind = None
        items = self._last
        if dataclasses.is_dataclass(first := items[0]):  # their fields pickle several times as fast
            fields: Any = operator.attrgetter(*(field.name for field in dataclasses.fields(first)))
            kind = type(first)
            items = list(map(fields, items))
        pickle.dump((kind, items), self._file)
        self._file.flush()
        self._offsets.append(self._file.tell())
        self._ends.append(len(self))
        self._last = []
        self._bytes = 0

    def _block(self, number: int) -> list[T]:
        if not self._file or number == len(self._ends) - 1:
            return self._last
        start, end = self._offsets[number : number + 2]
        kind, items = pickle.loads(os.pread(self._file.fileno(), end - start, start))
        return list(itertools.starmap(kind, items)) if kind else items


def sorted_on_disk(items: Iterable[T], key: Callable[[T], Any] | None = None) -> Iterator[T]:
    """Sorts stably and in bounded memory, by merging sorted runs."""
    items = iter(items)
    spool = Spool[T](block_items=_MERGED_BLOCK_ITEMS)
    starts = [0]
    while run := sorted(itertools.islice(items, SORTED_AT_ONCE), key=key):  # type: ignore[arg-type,type-var]
        spool.extend(run)
        starts.append(len(spool))
    return heapq.merge(*itertools.starmap(spool.between, itertools.pairwise(starts)), key=key)  # type: ignore[arg-type]


class HashedSet:
    """Tells whether a string is one of many, from eight bytes for each."""

    def __init__(self, items: Iterable[str]) -> None:
        import numpy as np

        self._hashes = np.fromiter(map(hash, items), np.int64)
        self._hashes.sort()

    def __contains__(self, item: str) -> bool:
        index = self._hashes.searchsorted(wanted := hash(item))
        return bool(index < len(self._hashes) and self._hashes[index] == wanted)
