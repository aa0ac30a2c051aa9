"""Finds several labels in the text of one cell."""

import collections
import contextlib
import json
import re
from collections.abc import Collection, Sequence

from regraft.data.label_sets import JOINER, SEVERAL
from regraft.data.tables import one_hot
from regraft.data.tables.table import clean

SEPARATORS = {"bar": "|", "semicolon": ";", "comma": ",", "space": " ", "none": ""}
# As Python, NumPy, JSON and PostgreSQL print a list, and Python a set or a tuple.
_BRACKETED = re.compile(r"""\[.*\]|\{.*\}|set\(\)|\((['"].*['"],?|[\d, ]*)\)""", re.DOTALL)
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,'"]+)""")


def is_list(text: str) -> bool:
    return bool(_BRACKETED.fullmatch(text))


def split(text: str, separator: str) -> list[str]:
    """Returns the values in a cell: those of a list, or those between separators."""
    if SEVERAL in text:
        parts = text.split(SEVERAL)
    elif is_list(text):
        parts = _items(text)
    else:
        parts = text.split(separator) if separator else [text]
    return list(filter(None, map(clean, parts)))


def _items(text: str) -> list[str]:
    with contextlib.suppress(ValueError, RecursionError):
        items = json.loads(text, parse_int=str, parse_float=str)
        items = items.get("choices") if isinstance(items, dict) else items  # as in Label Studio's CSV
        if isinstance(items, list):
            return list(map(str, items))
    inner = text.removeprefix("set")[1:-1]
    if re.search("['\"]", inner) or re.fullmatch(r"[\d\s.]*", inner):
        return ["".join(groups) for groups in _QUOTED.findall(inner)]
    return inner.split(",")


def are_vectors(rows: Collection[Sequence[str]]) -> bool:
    """Tells whether the rows' values are a 0 or a 1 for each label, and not the labels' numbers."""
    if len(lengths := set(map(len, rows))) != 1 or min(lengths) < 2:
        return False
    flags = {tuple(map(one_hot.flag, row)) for row in rows}
    return flags != {(False, True)} and not any(None in row for row in flags)


def positions(vector: Sequence[str]) -> list[str]:
    return [str(number) for number, text in enumerate(vector) if one_hot.flag(text)]


def likeliest_separator(cells: Collection[str], rows_repeat: bool) -> str:
    """Chooses what separates the labels, in data that is known to have several.

    Args:
        cells: The distinct cells.
        rows_repeat: Whether an example has a row for each label, so that a cell may well be one label.
    """
    if any(SEVERAL in text for text in cells):
        return ""
    if any(map(is_list, cells)):  # as Regraft itself writes the sets that bars cannot hold
        return JOINER if any(JOINER in text and not is_list(text) for text in cells) else ""
    for char in "|;," if rows_repeat else "|;, ":
        joined = [split(text, char) for text in cells if char in text]
        counts = collections.Counter(part for text in cells for part in set(split(text, char)))
        recurring = sum(all(counts[part] > 1 for part in parts) for parts in joined)
        # A label may hold a space, like "hot dog", or even a comma.
        needs_proof = char == " " or (char == "," and rows_repeat)
        if joined and (not needs_proof or 2 * recurring > len(joined)):
            return char
    return plain_separator(cells, "#/+&")


def plain_separator(cells: Collection[str], choices: str = "|;,#") -> str:
    """Returns a separator only if it leaves no doubt: nearly all that it separates is also a whole cell."""
    for char in choices:
        joined = [parts for text in cells if len(parts := split(text, char)) > 1]
        parts = [part for cell_parts in joined for part in cell_parts]
        # 1,5 and 2,5 are numbers with a decimal comma.
        varies = len({cell_parts[-1] for cell_parts in joined}) > 1
        is_told_apart = varies or not all(map(str.isdecimal, parts))
        if is_told_apart and sum(part in cells for part in parts) >= 0.8 * len(parts):
            return char
    return ""
