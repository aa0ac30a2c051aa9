"""What became of the examples between two versions of the data."""

import collections

from regraft.data.example_index import Examples
from regraft.evaluation.verdict import Change, Changes

_NAMED = 10


def changes(before: Examples, now: Examples) -> Changes:
    """Examples are known by their content, so renaming a file changes nothing."""
    old, new = (
        {digest: (name, label, split) for split, rows in side.splits.items() for name, label, digest in rows}
        for side in (before, now)
    )
    both = [(old[digest], row) for digest, row in new.items() if digest in old]
    kinds = {
        "added": [row[0] for digest, row in new.items() if digest not in old],
        "removed": [row[0] for digest, row in old.items() if digest not in new],
        "relabelled": [f"{row[0]} ({was[1]} → {row[1]})" for was, row in both if was[1] != row[1]],
        "in another split": [f"{row[0]} ({was[2]} → {row[2]})" for was, row in both if was[2] != row[2]],
    }
    then, today = (collections.Counter(row[1] for row in side.values()) for side in (old, new))
    return Changes(
        kinds={kind: Change(count=len(names), first=sorted(names)[:_NAMED]) for kind, names in kinds.items()},
        per_label={
            label: (then[label], today[label])
            for label in sorted(then | today)
            if then[label] != today[label]
        },
    )
