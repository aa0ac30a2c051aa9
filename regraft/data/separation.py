"""Keeps each set of twins, and each group, on one side of every split.

Twins that may move go where the first of them by hash would go alone. The user's held-out rows never move,
and a group moves only whole, so a row that would leak into either is left out.
"""

import collections
import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from regraft.data import deduplication, twins
from regraft.data.doubts import Doubt, of_kind
from regraft.data.reasons import Code, Reason
from regraft.data.rows import Row
from regraft.data.splits import TEST, TRAIN, VALIDATION
from regraft.escaping import printable
from regraft.records.manifest import Leaks, TwinPair
from regraft.settings import RecordOptions
from regraft.settings.data import DoubtKind
from regraft.spool import Spool, sorted_on_disk


class _Place(NamedTuple):
    """Where a row is, and whether it is held there."""

    name: str
    split: str
    group: str
    is_named: bool  # whether the user gave it that split
    problem: str = ""

    @classmethod
    def of(cls, row: Row) -> "_Place":
        return cls(row.name, sys.intern(row.split), row.group, row.split in row.supplied.split())

    def source(self) -> str:
        return self.split if self.is_named else TRAIN

    def rank(self) -> tuple[bool, bool, bool, bool]:
        """Sorts first the row that its twins must yield to."""
        is_fixed = self.is_named or bool(self.group)
        return (
            not self.is_named,
            not is_fixed,
            is_fixed and self.split != TEST,
            is_fixed and self.split != VALIDATION,
        )


@dataclass(frozen=True)
class Separation:
    """What was done. Rows are known by their hashes.

    Attributes:
        changes: The new place of each row that moved or was left out.
        links: For each twin, a key that its set shares. For a row left out for its group, that group.
        pairs: Enough twins to join every set.
    """

    changes: dict[str, _Place] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    pairs: Sequence[TwinPair] = ()
    leaks: Leaks = field(default_factory=Leaks)
    doubts: Sequence[Doubt] = ()

    def applied(self, row: Row, keep_duplicates: bool) -> Row:
        place = self.changes.get(row.digest)
        if not place or not deduplication.destination(row, keep_duplicates):
            return row
        original = row.original and row.original._replace(group=place.group)
        return row.but(split=place.split, group=place.group, problem=place.problem, original=original)


def inseparable(examples: Iterable[tuple[str, str]], links: Mapping[str, str]) -> list[str]:
    """Takes hashes with their groups. Returns a key for each, the same where groups and twins tie them."""
    sets = twins.DisjointSets[str]()
    digests = []
    for digest, group in examples:
        digests.append(digest)
        for key in filter(None, (group, links.get(digest))):
            sets.join(digest, key)
    return list(map(sets.leader, digests))


def separate(
    rows: Callable[[], Iterable[Row]],
    find_twins: Callable[[Iterable[Row]], Iterable[twins.Pair]],
    options: RecordOptions,
) -> Separation:
    """Decides which rows must move or be left out.

    Args:
        rows: Gives every row, with its split by the user or by its hash.
        find_twins: The task's.
        options: What the user allows.
    """

    def unique() -> Iterable[Row]:
        return (row for row in rows() if not (row.problem or row.original))

    strays, doubts = ({}, []) if options.allows(DoubtKind.SHARED_GROUPS) else _in_held_out_groups(unique)
    kept = (row for row in unique() if row.digest not in strays)
    pairs, links = _linked(() if options.allows(DoubtKind.TWINS) else find_twins(kept))
    twinned = (row for row in (unique() if links else ()) if row.digest in links)
    by_set = sorted_on_disk((links[row.digest], row.digest, _Place.of(row)) for row in twinned)
    changes = dict[str, _Place]()
    written = dict[str, tuple[str, str]]()  # each twin's name, and its split unless it is left out
    counts = collections.Counter[str]()
    for _, members in itertools.groupby(by_set, operator.itemgetter(0)):
        _, digests, places = zip(*members, strict=True)
        counts["sets"] += 1
        for digest, old, new in zip(digests, places, _together(places), strict=True):
            counts.update(moved=new.split != old.split, left_out=bool(new.problem))
            digest = sys.intern(digest)
            written[digest] = printable(new.name), "" if new.problem else new.split
            if new != old:
                changes[digest] = new
    ordered = sorted_on_disk((sorted((written[one], written[other])), alike) for one, other, alike in pairs)
    listed = Spool(TwinPair(*one, *other, round(alike, 2)) for (one, other), alike in ordered)
    leaks = Leaks(twins=len(links), **counts, left_out_by_group=len(strays))
    links |= {digest: place.group for digest, place in strays.items()}
    return Separation(changes | strays, links, listed, leaks, doubts)


def _linked(found: Iterable[twins.Pair]) -> tuple[Sequence[twins.Pair], dict[str, str]]:
    """Returns the pairs that join two sets, and each twin's leader. Interning keeps one copy of a hash."""
    sets = twins.DisjointSets[str]()
    pairs = Spool(pair for pair in found if sets.join(sys.intern(pair.one), sys.intern(pair.other)))
    return pairs, {digest: sets.leader(digest) for pair in pairs for digest in map(sys.intern, pair[:2])}


def _in_held_out_groups(rows: Callable[[], Iterable[Row]]) -> tuple[dict[str, _Place], list[Doubt]]:
    """Leaves out the other rows of each group that the user holds out, unless that is most of a split."""
    held = dict[str, str]()
    # By the split that the user named. The rest count as train.
    sizes = collections.Counter[str]()
    for row in rows():
        if not row.supplied:
            return {}, []
        place = _Place.of(row)
        sizes[place.source()] += 1
        if place.is_named and row.group and held.get(row.group) != TEST:
            held[row.group] = row.split
    strays = {
        row.digest: _left_out(_Place.of(row), f'is of the group "{row.group}", which is in the {split} data')
        for row in (rows() if held else ())
        if (split := held.get(row.group, row.split)) != row.split
    }
    lost = collections.Counter(place.source() for place in strays.values())
    findings = [
        f"{count:,} of the {sizes[split]:,} {split} examples share a group or a passage with other "
        f"held-out data, like {next(p.group for p in strays.values() if p.source() == split)}. The score "
        "would not hold for new ones.\n"
        "Split the data by group, or give it all as DATA, with --split-column none."
        for split, count in sorted(lost.items())
        if 2 * count > sizes[split]
    ]
    return {} if findings else strays, of_kind(DoubtKind.SHARED_GROUPS, *findings)


def _together(places: Sequence[_Place]) -> Iterable[_Place]:
    """Yields the new place of each twin of one set. They come in the order of their hashes."""
    leader = min(places, key=_Place.rank)
    for place in places:
        is_free = not (place.group or place.is_named or leader.is_named)
        if is_free:
            yield place._replace(split=leader.split, group=leader.group)
        elif place.split == leader.split:
            yield place
        else:
            yield _left_out(place, f"is a twin of {leader.name}, which is in the {leader.split} split")


def _left_out(place: _Place, reason: str) -> _Place:
    return place._replace(problem=Reason(reason, Code.WOULD_LEAK))
