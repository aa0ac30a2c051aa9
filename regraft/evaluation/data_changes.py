"""Compares two versions of the data."""

import collections
import heapq
import itertools
import operator
from collections.abc import Collection, Iterator

from regraft.data import corrections, label_map, label_sets
from regraft.data.corrections import Corrections
from regraft.data.example_index import ExampleIndex
from regraft.data.rows import Row
from regraft.data.splits import TRAIN
from regraft.errors import join_first
from regraft.evaluation.verdict import Change, Changes
from regraft.settings.reading import LabelMap
from regraft.spool import Spool, sorted_on_disk

_MAX_NAMES = 10
_MOVED_SHARE = 0.1
_Row = collections.namedtuple("_Row", "name label split")


def changes(before: ExampleIndex, now: ExampleIndex) -> Changes:
    """Lists what was added, removed, relabelled or moved. Examples match by content, not by name."""
    names = {kind: Spool[str]() for kind in ("added", "removed", "relabelled", "in another split")}
    old_counts = collections.Counter[str]()
    new_counts = collections.Counter[str]()
    for _, old, new in _matched(before, now):
        if old:
            old_counts.update(label_sets.members(old.label))
        if new:
            new_counts.update(label_sets.members(new.label))
        if old and new:
            if label_sets.members(old.label) != label_sets.members(new.label):
                change = " → ".join(label_sets.shown(row.label) or "no label" for row in (old, new))
                names["relabelled"].append(f"{new.name} ({change})")
            if old.split != new.split:
                names["in another split"].append(f"{new.name} ({old.split} → {new.split})")
        elif row := old or new:
            names["removed" if old else "added"].append(row.name)
    counts = {label: (old_counts[label], new_counts[label]) for label in sorted(old_counts | new_counts)}
    return Changes(
        kinds={k: Change(count=len(v), first=heapq.nsmallest(_MAX_NAMES, v)) for k, v in names.items()},
        per_label={label: (a, b) for label, (a, b) in counts.items() if a != b},
    )


def renamed(before: ExampleIndex, new_names: LabelMap) -> ExampleIndex:
    """Returns the examples by today's names for their classes."""
    splits = {
        split: Spool((name, label_map.renamed(label, new_names), digest) for name, label, digest in entries)
        for split, entries in (before.splits if new_names else {}).items()
    }
    return before.model_copy(update={"splits": splits}) if splits else before


def likely_map(before: ExampleIndex, now: ExampleIndex, lost: Collection[str]) -> LabelMap:
    """Maps each class that is gone to the one that holds most of its examples, or to None if none does."""
    sizes = collections.Counter[str]()
    moves = {name: collections.Counter[str]() for name in sorted(lost)}
    for _, old, new in _matched(before, now):
        had, has = (set(label_sets.members(row.label)) if row else set() for row in (old, new))
        for name in had.intersection(lost):
            sizes[name] += bool(new)
            moves[name].update(has - had)
    heirs = {name: targets.most_common(1) for name, targets in moves.items()}
    return {
        name: next((heir for heir, count in heirs[name] if 2 * count > sizes[name]), None) for name in moves
    }


def mix_up(before: ExampleIndex, now: ExampleIndex, classes: Collection[str], corrected: Corrections) -> str:
    """Describes the examples that moved between a model's classes, if so many did that it may be a slip.

    Both models are scored by today's labels, so no score can tell. Corrections are the user's word.
    """
    labels = corrections.by_key(corrected.corrections)
    known_classes = set(classes)
    known = collections.Counter[frozenset[str]]()
    moves = collections.Counter[tuple[str, str]]()
    left = collections.Counter[str]()
    moved = 0
    for digest, old, new in _matched(before, now):
        if not (old and new):
            continue
        had, has = (frozenset(label_sets.members(row.label)) for row in (old, new))
        known[had] += 1
        # With several labels, one that is only added or only removed is no move.
        lost = had - has
        gained = (has - had) & known_classes
        if lost and gained and not _is_corrected(Row("", new.name, old.label, digest=digest), labels):
            moved += 1
            left.update(lost)
            moves.update(itertools.product(lost, gained))
    sizes = collections.Counter(label for had in known.elements() for label in had)

    def is_most(source: str, target: str) -> bool:
        if 2 * left[source] > sizes[source]:
            return True
        if (count := moves[source, target]) <= _MOVED_SHARE * sizes[source]:
            return False
        # An example with both labels looks the same after they are swapped.
        return 2 * count > sum(n for had, n in known.items() if source in had and target not in had)

    if moved <= _MOVED_SHARE * known.total() and not any(is_most(*pair) for pair in moves):
        return ""
    largest = sorted(moves, key=lambda pair: (-moves[pair] / sizes[pair[0]], pair))
    described = join_first(f"{a} → {b} ({moves[a, b]:,} of {sizes[a]:,})" for a, b in largest)
    return f"{moved:,} of its {known.total():,} examples have moved to another of its classes: {described}"


def _is_corrected(row: Row, labels: dict[str, str]) -> bool:
    return corrections.corrected(row, labels).label != row.label


def shrunk_classes(before: ExampleIndex, now: ExampleIndex) -> dict[str, str]:
    """Describes each class that is still there, but has lost most of its training examples."""
    old, new = (
        collections.Counter(
            label for row in data.splits.get(TRAIN, ()) for label in label_sets.members(row[1])
        )
        for data in (before, now)
    )
    shrunk = (label for label in sorted(old) if 0 < new[label] < old[label] / 2)
    return {label: f"{label} ({old[label]:,} to {new[label]:,})" for label in shrunk}


def _matched(before: ExampleIndex, now: ExampleIndex) -> Iterator[tuple[str, _Row | None, _Row | None]]:
    """Yields each hash, what it was, and what it is."""
    rows = (
        (digest, is_new, name, label, split)
        for is_new, index in enumerate((before, now))
        for split, entries in index.splits.items()
        for name, label, digest in entries
    )
    by_digest = operator.itemgetter(0)
    for digest, same in itertools.groupby(sorted_on_disk(rows, by_digest), by_digest):
        sides = {is_new: _Row(*fields) for _, is_new, *fields in same}
        yield digest, sides.get(0), sides.get(1)
