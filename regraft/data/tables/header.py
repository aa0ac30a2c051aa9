"""Tells a list's header from its titles, its comments and its rows."""

import collections
import itertools
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass

from regraft.data.tables.table import Rows, key
from regraft.spool import Spool

# In order of preference.
LABEL_HEADERS = (
    *("classificationannotationdisplayname", "classificationannotationsdisplayname", "labelname"),
    *("classname", "categoryname", "label", "labels", "class", "classes", "category", "target", "classlabel"),
    *("tag", "tags", "labelid", "classid", "categoryid", "breed", "species", "diagnosis"),
)
# The columns that annotation tools add of their own.
BOOKKEEPING = {"id", "annotationid", "annotator", "createdat", "updatedat", "leadtime", "agreement"}
SAMPLE = 1000
_SAMPLED_CHARACTERS = 20_000
_TITLE_ROWS = 30
_NUMBER = re.compile(r"-?\d+([.,]\d*)?([eE][-+]?\d+)?")


@dataclass(frozen=True)
class InputColumn:
    """How a task recognises the column that holds its model's input.

    Attributes:
        role: What the column holds, as messages and its --ROLE-column flag name it.
        headers: Its usual names as `table.key` spells them, in order of preference.
        pattern: Matches most of its cells, and no header.
        example: A row to show to the user.
        selected: The name or number that the user gave, if any.
        more: Those of any further columns that the input is made of.
    """

    role: str
    headers: tuple[str, ...]
    pattern: re.Pattern[str]
    example: str
    selected: str | None
    more: tuple[str, ...] = ()


def cell(cells: list[str], index: int) -> str:
    """Returns the cell at an index, or "" if the row has none there."""
    return cells[index] if 0 <= index < len(cells) else ""


def split_header(rows: Rows, column: InputColumn, label_column: str | None) -> tuple[list[str], Rows, Rows]:
    """Sorts a table's lines. Titles, repeated headers and plain comments are left out.

    Returns:
        The header, if there is one; the rows of data; and the comments that look like rows.
    """

    def has_input(cells: list[str]) -> bool:
        return any(map(column.pattern.search, cells))

    def is_comment(cells: list[str]) -> bool:
        return cells[0].startswith(("#", "```")) and (cells[0].startswith("# ") or not has_input(cells))

    top = rows[:_TITLE_ROWS]
    with_input = (n for n, (_, row) in enumerate(top) if _filled(row) > 1 and has_input(row))
    first = next((n for n in with_input if not is_comment(top[n][1])), None)
    named = (column.selected, label_column, *(label_column or "").split(","))
    selected = {key(name) for name in named if name and not name.isdecimal()}
    widths = collections.Counter(_filled(cells) for _, cells in rows[:SAMPLE])
    width = widths.most_common(1)[0][0] if rows else 0

    def is_title(cells: list[str]) -> bool:
        is_id = len(cells) > 1 and re.fullmatch(r"\S*\d\S*", cells[0])  # a row that only lacks its label
        return _filled(cells) < min(2, width) and not has_input(cells) and not is_id

    def looks_like_row(cells: list[str]) -> bool:
        # Ids match no pattern, so there only the shape tells. Split at spaces, any comment may have it.
        return has_input(cells) or (first is None and _filled(cells) == width and cells[0].strip("#") != "")

    def score(index: int) -> int:
        names = set(map(key, top[index][1]))
        return bool(names & {*column.headers, *selected}) + bool(names & {*LABEL_HEADERS, *selected})

    above = [n for n in range(len(top) if first is None else first) if _filled(top[n][1]) >= min(2, width)]
    above = [n for n in above if not is_comment(top[n][1]) or _filled(top[n][1]) == width]
    # With no input cells to go by, a label that reads like a column's name does not make a header.
    above = [n for n in above if first is not None or score(n) > 1 or (score(n) and n == above[0])]
    best = max(above, key=lambda n: (score(n), n), default=None)
    if best is not None and not score(best) and (is_comment(top[best][1]) or _shares_a_label(rows, best)):
        best = None
    if best is None and first is None and top and not is_comment(top[0][1]) and _heads_numbers(rows):
        best = 0
    header = [] if best is None else top[best][1]
    commented = Spool(
        row for row in rows if row[1] != header and is_comment(row[1]) and looks_like_row(row[1])
    )
    if best is None:
        start = next((n for n, (_, cells) in enumerate(top) if not is_title(cells)), 0)
        return (
            [],
            Spool(row for row in itertools.islice(rows, start, None) if not is_comment(row[1])),
            commented,
        )
    below = itertools.islice(rows, best + 1, None)
    return header, Spool(row for row in below if row[1] != header and not is_comment(row[1])), commented


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _heads_numbers(rows: Rows) -> bool:
    """Returns whether the first row has a word above each column of numbers, and there is such a column."""
    first, *below = (cells for _, cells in rows[:SAMPLE])

    def holds_numbers(index: int) -> bool:
        return sum(bool(_NUMBER.fullmatch(cell(cells, index))) for cells in below) > 0.95 * len(below)

    heads = [text for index, text in enumerate(first) if holds_numbers(index)]
    return len(below) > 2 and any(heads) and not any(map(_NUMBER.fullmatch, heads))


def _shares_a_label(rows: Rows, index: int) -> bool:
    """Returns whether a row's cell recurs below it, which makes it data and not a header."""
    cells = rows[index][1]
    below = (other for _, other in itertools.islice(rows, index + 1, None) if other != cells)
    return any(text and cell(other, n) == text for other in below for n, text in enumerate(cells))


def first_rows(rows: Rows) -> list[list[str]]:
    """Returns the cells of the first rows, of which very long ones are cut short."""
    return [[text[:_SAMPLED_CHARACTERS] for text in cells] for _, cells in itertools.islice(rows, SAMPLE)]


def spread_rows(rows: Rows, count: int = SAMPLE) -> Iterator[list[str]]:
    """Yields rows from all over a table, likewise. A fixed step could miss alternating classes."""
    chosen = set(random.Random(0).sample(range(len(rows)), min(count, len(rows))))
    picked = (cells for position, (_, cells) in enumerate(rows) if position in chosen)
    return ([text[:_SAMPLED_CHARACTERS] for text in cells] for cells in picked)
