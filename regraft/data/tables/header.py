"""Tells a list's header from its titles, its comments and its rows."""

import collections
import itertools
import re
from dataclasses import dataclass

from regraft.data.tables.table import Rows, key

# In order of preference.
LABEL_HEADERS = (
    *("classificationannotationdisplayname", "classificationannotationsdisplayname", "labelname"),
    *("classname", "categoryname", "label", "labels", "class", "classes", "category", "target", "classlabel"),
    *("tag", "tags", "labelid", "classid", "categoryid", "breed", "species", "diagnosis"),
)
SAMPLE = 1000
_TITLE_ROWS = 30


@dataclass(frozen=True)
class InputColumn:
    """How a task recognises the column that holds its model's input.

    Attributes:
        role: What the column holds, as messages and its --ROLE-column flag name it.
        headers: Its usual names as `table.key` spells them, in order of preference.
        pattern: Matches most of its cells, and no header.
        example: A row to show to the user.
        selected: The name or number that the user gave, if any.
    """

    role: str
    headers: tuple[str, ...]
    pattern: re.Pattern[str]
    example: str
    selected: str | None


def cell(cells: list[str], place: int) -> str:
    return cells[place] if 0 <= place < len(cells) else ""


def split_header(rows: Rows, column: InputColumn, label_column: str | None) -> tuple[list[str], Rows]:
    """The header, if there is one, and the rows of data: no titles, comments or repeated headers."""

    def has_file(cells: list[str]) -> bool:
        return any(map(column.pattern.search, cells))

    def is_comment(cells: list[str]) -> bool:
        return cells[0].startswith(("#", "```")) and (cells[0].startswith("# ") or not has_file(cells))

    top = rows[:_TITLE_ROWS]
    first = next(
        (n for n, (_, c) in enumerate(top) if _filled(c) > 1 and has_file(c) and not is_comment(c)), None
    )
    wanted = {key(name) for name in (column.selected, label_column) if name and not name.isdecimal()}
    usual = (
        collections.Counter(_filled(cells) for _, cells in rows[:SAMPLE]).most_common(1)[0][0] if rows else 0
    )

    def is_title(cells: list[str]) -> bool:
        is_id = len(cells) > 1 and re.fullmatch(r"\S*\d\S*", cells[0])  # a row that only lacks its label
        return _filled(cells) < min(2, usual) and not has_file(cells) and not is_id

    def fit(place: int) -> int:
        names = set(map(key, top[place][1]))
        return bool(names & {*column.headers, *wanted}) + bool(names & {*LABEL_HEADERS, *wanted})

    above = [n for n in range(len(top) if first is None else first) if _filled(top[n][1]) >= min(2, usual)]
    above = [n for n in above if not is_comment(top[n][1]) or _filled(top[n][1]) == usual]
    # With no file names to go by, a label that reads like a column's name does not make a header.
    above = [n for n in above if first is not None or fit(n) > 1 or (fit(n) and n == above[0])]
    named = max(above, key=lambda n: (fit(n), n), default=None)
    if named is not None and not fit(named) and (is_comment(top[named][1]) or _shares_a_label(rows, named)):
        named = None
    if named is None:
        start = next((n for n, (_, cells) in enumerate(top) if not is_title(cells)), 0)
        return [], [row for row in rows[start:] if not is_comment(row[1])]
    header = top[named][1]
    return header, [row for row in rows[named + 1 :] if row[1] != header and not is_comment(row[1])]


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _shares_a_label(rows: Rows, place: int) -> bool:
    """A first row whose file has no extension is still data if its label comes again."""
    cells = rows[place][1]
    below = itertools.islice(rows, place + 1, None)
    return any(
        text and cell(other, n) == text
        for _, other in below
        if other != cells
        for n, text in enumerate(cells)
    )
