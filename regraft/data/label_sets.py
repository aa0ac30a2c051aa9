"""The labels of an example that may have any number of them, as one string.

So rows, listings and indexes carry a set of labels just as they carry a single one. A set begins with
`SEVERAL`, which no label holds, and so the empty set is not the same as a missing label.
"""

import json
from collections.abc import Iterable, Sequence

# Also joins the values of a JSON or Parquet list in a table's cell.
SEVERAL = "\x1f"
# Joins labels in the files and messages that users read.
JOINER = "|"
ADVICE = "If an example can have several labels, or none, give --multi-label."
# A row with several labels may be a slip. So many times the rows that may be rejected are no slip.
_BEYOND_DOUBT = 5


def of(names: Iterable[str]) -> str:
    return SEVERAL + SEVERAL.join(sorted(set(names) - {""}))


def is_set(label: str) -> bool:
    return label.startswith(SEVERAL)


def members(label: str) -> list[str]:
    """Returns the labels in a set. Anything else is one label, unless it is empty."""
    return [name for name in (label.split(SEVERAL) if is_set(label) else [label]) if name]


def union(labels: Iterable[str]) -> str:
    return of(name for label in labels for name in members(label))


def shown(label: str) -> str:
    """Returns a label, or a set of them, as users read it."""
    return joined(members(label)) if is_set(label) else label


def joined(names: Sequence[str]) -> str:
    """Returns labels as one cell: between bars or, if that would be ambiguous, as a JSON list."""
    is_plain = not any(JOINER in name or name.startswith(("[", "{", "(", "set(")) for name in names)
    return JOINER.join(names) if is_plain else json.dumps(list(names), ensure_ascii=False)


def leave_no_doubt(several: int, rows: int, max_rejected: float) -> bool:
    """Tells whether so many rows have several labels that the data could never train with one label each."""
    return several > max(2, _BEYOND_DOUBT * max(max_rejected, 0.01) * rows)
