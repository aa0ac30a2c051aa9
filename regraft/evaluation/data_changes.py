"""Compares two versions of the data."""

import collections

from regraft.data.example_index import Examples
from regraft.evaluation.verdict import Change, Changes

_MAX_NAMES = 10


def changes(before: Examples, now: Examples) -> Changes:
    """Lists what was added, removed, relabelled or moved. Examples match by content, not by name."""
    old, new = (
        {digest: (name, label, split) for split, rows in data.splits.items() for name, label, digest in rows}
        for data in (before, now)
    )
    both = [(old[digest], row) for digest, row in new.items() if digest in old]
    kinds = {
        "added": [row[0] for digest, row in new.items() if digest not in old],
        "removed": [row[0] for digest, row in old.items() if digest not in new],
        "relabelled": [f"{row[0]} ({was[1]} → {row[1]})" for was, row in both if was[1] != row[1]],
        "in another split": [f"{row[0]} ({was[2]} → {row[2]})" for was, row in both if was[2] != row[2]],
    }
    old_counts, new_counts = (collections.Counter(row[1] for row in data.values()) for data in (old, new))
    return Changes(
        kinds={
            kind: Change(count=len(names), first=sorted(names)[:_MAX_NAMES]) for kind, names in kinds.items()
        },
        per_label={
            label: (old_counts[label], new_counts[label])
            for label in sorted(old_counts | new_counts)
            if old_counts[label] != new_counts[label]
        },
    )
