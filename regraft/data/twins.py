"""Twins: examples that share a label, and differ only as two copies of one example do."""

import functools
import itertools
import operator
import string
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from regraft.data import label_sets
from regraft.data.rows import Row
from regraft.spool import sorted_on_disk
from regraft.storage import fingerprints

Key = TypeVar("Key", str, int)


class Pair(NamedTuple):
    """Two twins, by their hashes."""

    one: str
    other: str
    similarity: float


class Sketched(NamedTuple):
    """What is kept of an example, so that its twins are known when it is gone."""

    label: str
    sketch: str


class DisjointSets(Generic[Key]):
    """Sets that can be joined. Each is known by its least member, whatever the order of joining."""

    def __init__(self) -> None:
        self._parents: dict[Key, Key] = {}

    def leader(self, member: Key) -> Key:
        while (parent := self._parents.get(member, member)) != member:
            self._parents[member] = self._parents.get(parent, parent)
            member = self._parents[member]
        return member

    def join(self, one: Key, other: Key) -> bool:
        """Joins the sets of two members. Returns whether they were apart."""
        least, most = sorted((self.leader(one), self.leader(other)))
        if least != most:
            self._parents[most] = least
        return least != most


def classes_of(label: str) -> list[str]:
    """Returns the labels that an example may share with a twin. Having none is something to share, too."""
    return label_sets.members(label) or [""]


@functools.cache
def _is_content(character: str) -> bool:
    is_layout = unicodedata.category(character).startswith(("P", "Z", "Cc", "Cf"))
    return not (is_layout or character in string.punctuation)


def sketch_of_text(*parts: str) -> str:
    """Returns a hash that ignores case, spacing and punctuation, unless a text is nothing else."""
    folded = (unicodedata.normalize("NFKC", part).casefold() for part in parts)
    bare = (
        text.translate({ord(c): None for c in set(text) if not _is_content(c)}) or text for text in folded
    )
    return fingerprints.of_values(*bare)[:24]


def with_equal_sketches(rows: Iterable[Row]) -> Iterator[Pair]:
    """Pairs each row with the first that has its sketch and a label of its own."""
    keyed = (
        (row.sketch, name, position, row.digest)
        for position, row in enumerate(rows)
        for name in (classes_of(row.label) if row.sketch else ())
    )
    for _, same in itertools.groupby(sorted_on_disk(keyed), operator.itemgetter(0, 1)):
        digests = (digest for *_, digest in same)
        first = next(digests)
        yield from (Pair(digest, first, 1.0) for digest in digests if digest != first)


def among_equal(examples: Sequence[Sketched], known: Iterable[Sketched]) -> set[int]:
    """Returns the positions of the examples that have the sketch, and a label, of a known one."""
    keys = [{(name, sketch) for name in classes_of(label)} for label, sketch in examples]
    shared = set[tuple[str, str]]().union(*keys)
    shared = shared.intersection((name, sketch) for label, sketch in known for name in classes_of(label))
    return {position for position, own in enumerate(keys) if own & shared}
