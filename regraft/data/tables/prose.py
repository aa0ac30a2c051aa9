"""Reads CSV and TSV whose cells are prose: each is kept as written, since offsets may point into it."""

import collections
import contextlib
import csv
import io
import itertools
import re
from typing import Any

from regraft.data.tables.table import MAX_BYTES, MAX_ROWS, Rows, Table, clean, too_many_rows
from regraft.errors import RegraftError

_SEPARATORS = {"tab": "\t", "semicolon": ";", "comma": ",", "bar": "|"}
_TITLE_LINES = 30
_MOST_ROWS = 0.75
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')


def find_header(text: str, key_cell: re.Pattern[str], separator: str | None = None) -> tuple[str, list[str]]:
    """Returns the separator and the cells, with their blanks, of the first line that has the key cell."""
    choices = [_SEPARATORS.get(separator, separator[0])] if separator else list(_SEPARATORS.values())
    for line in itertools.islice(io.StringIO(text[: 1 << 16], newline=None), _TITLE_LINES):
        # Prose is full of commas, so the header tells the separator best.
        for char in sorted(choices, key=line.count, reverse=True):
            cells = line.rstrip("\n").split(char)
            if len(cells) > 1 and any(key_cell.search(clean(cell).strip("\"'")) for cell in cells):
                return char, cells
    best = max(choices, key=lambda char: _regularity(text[: 1 << 16], char))
    is_named = key_cell.search(text[:100].partition("\n")[0])
    if not separator and (is_named or _regularity(text[: 1 << 16], best) < _MOST_ROWS):
        return "\t", []  # one column, whose commas belong to the text
    return best, []


def _regularity(start: str, char: str) -> float:
    """Rates a separator by the share of rows that it cuts, and by how alike it cuts them."""
    widths = collections.Counter[int]()
    with contextlib.suppress(csv.Error):
        widths.update(map(len, filter(None, csv.reader(io.StringIO(start, newline=""), delimiter=char))))
    cut = [count for width, count in widths.items() if width > 1]
    return (sum(cut) + max(cut, default=0) / 10) / max(widths.total(), 1)


def read(
    text: str, display_name: str, encoding: str, separator: str | None, key_cell: re.Pattern[str]
) -> Table:
    char, header = find_header(text, key_cell, separator)
    names = {char: f"{name}s" for name, char in _SEPARATORS.items()}
    about = f"{encoding}, separated by {names.get(char, repr(char))}"
    padded = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    csv.field_size_limit(MAX_BYTES)
    if char == "\t" and '"' in text and _is_unquoted(text, display_name, padded):
        return Table(_rows(text, display_name, delimiter=char, quoting=csv.QUOTE_NONE), f"{about}, unquoted")
    return Table(_rows(text, display_name, delimiter=char, skipinitialspace=padded), about)


def read_leniently(start: str, key_cell: re.Pattern[str]) -> Table:
    """Reads a file's first lines well enough to tell what it holds, though the last may be cut short."""
    reader = csv.reader(io.StringIO(start, newline=""), delimiter=find_header(start, key_cell)[0])
    rows = list[tuple[int, list[str]]]()
    with contextlib.suppress(csv.Error):
        rows.extend((reader.line_num, cells) for cells in reader if any(map(clean, cells)))
    return Table(rows, "")


def _is_unquoted(text: str, display_name: str, padded: bool) -> bool:
    """TSV proper has no quoting, so a cell may begin with a quotation. pandas and Excel do quote."""
    lines = _rows(text, display_name, delimiter="\t", quoting=csv.QUOTE_NONE)
    is_regular = len({len(cells) for _, cells in lines}) == 1
    cells = [cell for _, cells in lines for cell in cells if '"' in cell]
    # What quotes a cell puts every quote inside such a cell, and doubles it.
    if is_regular and any(not _QUOTED.fullmatch(cell.lstrip(" ")) for cell in cells) and len(lines[0][1]) > 1:
        return True
    try:
        _rows(text, display_name, delimiter="\t", skipinitialspace=padded)
    except _QuoteError:
        return '""' not in text
    return False


class _QuoteError(RegraftError):
    pass


def _rows(text: str, display_name: str, **dialect: Any) -> Rows:
    # Strict, since a stray quote would swallow the rows after it silently.
    reader = csv.reader(io.StringIO(text, newline=""), strict=True, **dialect)
    rows = []
    done = 0
    try:
        for cells in reader:
            if any(map(clean, cells)):
                rows.append((done + 1, cells))
            if len(rows) > MAX_ROWS + _TITLE_LINES:
                raise too_many_rows(display_name)
            done = reader.line_num
    except csv.Error:
        raise _QuoteError(
            f"{display_name}, line {done + 1}: a quote is not closed, or text follows the closing one.\n"
            'Put the whole cell in quotes, and write each quote inside it as "".'
        ) from None
    return rows
