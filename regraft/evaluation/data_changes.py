"""Compares two versions of the data."""

import collections
import heapq
import itertools
import operator
from collections.abc import Iterator

from regraft.data import label_sets
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import TRAIN
from regraft.errors import join_first
from regraft.evaluation.verdict import Change, Changes
from regraft.spool import Spool, sorted_on_disk

_MAX_NAMES = 10
_RELABELLED_WARNING_SHARE = 0.1
_Row = collections.namedtuple("_Row", "name label split")


def changes(before: ExampleIndex, now: ExampleIndex) -> Changes:
    """Lists what was added, removed, relabelled or moved. Examples match by content, not by name."""
    names = {kind: Spool[str]() for kind in ("added", "removed", "relabelled", "in another split")}
    old_counts, new_counts = collections.Counter[str](), collections.Counter[str]()
    for old, new in _matched(before, now):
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


def warnings(before: ExampleIndex, now: ExampleIndex, found: Changes) -> list[str]:
    """Warns of the changes that the gate's scores may not show."""
    messages = []
    # Both models are judged by today's labels, so the gate cannot tell corrections from a mix-up.
    count, examples = found.kinds["relabelled"].count, sum(map(len, now.splits.values()))
    if count > _RELABELLED_WARNING_SHARE * examples:
        messages.append(
            f"Warning: {count:,} of {examples:,} examples have new labels. "
            "Check that no classes were swapped."
        )
    old, new = (
        collections.Counter(
            label for row in data.splits.get(TRAIN, ()) for label in label_sets.members(row[1])
        )
        for data in (before, now)
    )
    if shrunk := [
        f"{label} ({old[label]:,} to {new[label]:,})" for label in sorted(old) if new[label] < old[label] / 2
    ]:
        messages.append(f"Warning: these classes lost most of their training examples: {join_first(shrunk)}.")
    return messages


def _matched(before: ExampleIndex, now: ExampleIndex) -> Iterator[tuple[_Row | None, _Row | None]]:
    """Yields what each hash was, and what it is."""
    rows = (
        (digest, is_new, name, label, split)
        for is_new, index in enumerate((before, now))
        for split, entries in index.splits.items()
        for name, label, digest in entries
    )
    by_digest = operator.itemgetter(0)
    for _, same in itertools.groupby(sorted_on_disk(rows, by_digest), by_digest):
        sides = {is_new: _Row(*fields) for _, is_new, *fields in same}
        yield sides.get(0), sides.get(1)
