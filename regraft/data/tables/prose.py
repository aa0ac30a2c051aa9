"""Reads CSV and TSV whose cells are prose: each is kept as written, since offsets may point into it."""

import collections
import contextlib
import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from regraft.data.tables.table import Table, clean, spooled, too_many_rows
from regraft.data.tables.text_file import MAX_ROW_CHARACTERS, START_CHARACTERS, TextFile
from regraft.spool import Spool

_SEPARATORS = {"tab": "\t", "semicolon": ";", "comma": ",", "bar": "|", "space": " "}
TITLE_LINES = 30
_MOST_ROWS = 0.75
_NEARLY_ALL = 0.9
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_GAP = re.compile(" {2,}")
_BAD_QUOTE = (
    'has a quote that is not closed; put the whole cell in quotes, and write each one inside it as ""'
)

# A row's first line, its cells, and its text as it is in the file. Cells that cannot be told are None.
Record = tuple[int, list[str] | None, str]


def find_header(text: str, key_cell: re.Pattern[str], separator: str | None = None) -> tuple[str, list[str]]:
    """Returns the separator and the cells, with their blanks, of the first line that has the key cell."""
    start = text[:START_CHARACTERS]
    lines = [line.rstrip("\n") for line in io.StringIO(start, newline=None) if line.strip()]
    choices = [_SEPARATORS.get(separator, separator)] if separator else list("\t;,|")
    if not separator and (not lines or (key_cell.search(lines[0]) and not set(choices) & set(lines[0]))):
        return "\t", []  # one column, whose commas belong to the text
    for number, line in enumerate(lines[:TITLE_LINES]):
        # Prose is full of commas, so the header tells the separator best.
        for char in sorted(choices, key=line.count, reverse=True):
            cells = line.split(char)
            is_named = len(cells) > 1 and any(key_cell.search(clean(cell).strip("\"'")) for cell in cells)
            if is_named and (not number or _regularity("\n".join(lines[number:]), char) >= _MOST_ROWS):
                return char, cells
    if separator:
        return choices[0], []
    if _is_aligned(lines):
        return " ", []
    best = max(choices, key=lambda char: _regularity(start, char))
    return best if _regularity(start, best) >= _MOST_ROWS else "\t", []


def _leniently(start: str, char: str) -> list[tuple[int, list[str]]]:
    """Reads a file's first lines, though the last may be cut short."""
    if char == " ":
        return [(n, _aligned_cells(line)) for n, line in enumerate(io.StringIO(start, newline=None), start=1)]
    reader = csv.reader(io.StringIO(start, newline=""), delimiter=char)
    rows = list[tuple[int, list[str]]]()
    with contextlib.suppress(csv.Error):
        rows.extend((reader.line_num, cells) for cells in reader if any(map(clean, cells)))
    return rows


def _regularity(start: str, char: str) -> float:
    """Rates a separator by the share of rows that it cuts, and by how alike it cuts them."""
    rows = [cells for _, cells in _leniently(start, char)]
    cut = [cells for cells in rows if len(cells) > 1]
    alike = max(collections.Counter(map(len, cut)).values(), default=0)
    spaced = sum(all(cell.startswith(" ") for cell in cells[1:]) for cells in cut)
    is_punctuation = char != "\t" and spaced > _NEARLY_ALL * len(cut) and alike < _NEARLY_ALL * len(cut)
    return 0 if is_punctuation else (len(cut) + alike / 10) / max(len(rows), 1)


def _aligned_cells(line: str) -> list[str]:
    return _GAP.split(line.strip())


def _is_aligned(lines: list[str]) -> bool:
    """Tells whether runs of spaces cut the lines alike, and not only after the ends of sentences."""
    rows = [_aligned_cells(line) for line in lines if "\t" not in line]
    widths = collections.Counter(len(cells) for cells in rows if len(cells) > 1)
    unfinished = sum(not cells[0].endswith((".", "?", "!")) for cells in rows)
    is_short = all(len(cells[0].split()) < 3 for cells in rows)
    alike = max(widths.values(), default=0)
    return len(lines) > 2 and alike > _NEARLY_ALL * len(lines) and (is_short or 2 * unfinished > len(rows))


def read_leniently(start: str, key_cell: re.Pattern[str]) -> Table:
    """Reads a file's first lines well enough to tell what it holds."""
    return Table([row for row in _leniently(start, find_header(start, key_cell)[0]) if any(row[1])], "")


def read(file: TextFile, separator: str | None, key_cell: re.Pattern[str], max_rows: int) -> Table:
    char, header = find_header(file.start, key_cell, separator)
    names = {char: f"{name}s" for name, char in _SEPARATORS.items()}
    about = f"separated by {names.get(char, repr(char))}"
    padded = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    if char == " ":
        return by_lines(file, about, _aligned_cells, max_rows)
    if char == "\t" and _is_unquoted(file, padded):
        return by_lines(file, f"{about}, unquoted", lambda line: line.split(char), max_rows)
    records = _records(file.lines(), _row_test(file.start, char), delimiter=char, skipinitialspace=padded)
    return replace(_table(file, about, records, max_rows), separator=char)


def by_lines(file: TextFile, about: str, cells_of: Callable[[str], list[str]], max_rows: int) -> Table:
    """Reads a file in which each line is a row, and quotes are only text."""
    lines = enumerate(file.lines(), start=1)
    return _table(file, about, ((n, cells_of(line.rstrip("\r\n")), line) for n, line in lines), max_rows)


def _table(file: TextFile, about: str, records: Iterable[Record], max_rows: int) -> Table:
    rows = spooled()
    odd = Spool[tuple[int, str]]()
    count = 0
    for line, cells, text in records:
        if (problem := file.problem_in(text)) or cells is None:
            odd.append((line, problem or _BAD_QUOTE))
        elif any(map(clean, cells)):
            rows.append((line, cells))
        else:
            continue
        count += 1
        if count > max_rows + TITLE_LINES:
            raise too_many_rows(file.name, max_rows)
    return Table(rows, f"{file.decoded.encoding}, {about}", decoded=file.decoded, odd=odd)


def _is_unquoted(file: TextFile, padded: bool) -> bool:
    """TSV proper has no quoting, so a cell may begin with a quotation. pandas and Excel do quote."""
    if not any('"' in line for line in file.lines()):
        return False
    widths = set[int]()
    has_stray = has_doubled = has_bare_comma = is_inside = False
    for line in filter(clean, file.lines()):
        cells = line.rstrip("\r\n").split("\t")
        widths.add(len(cells))
        # What quotes a cell puts every quote inside such a cell, and doubles it.
        has_stray |= any('"' in cell and not _QUOTED.fullmatch(cell.lstrip(" ")) for cell in cells)
        has_doubled |= '""' in line
        has_bare_comma |= "," in line and '"' not in line and not is_inside
        is_inside ^= line.count('"') % 2 == 1
    if has_stray and len(widths) == 1:
        # In one column, the lines of a quoted cell look like rows too.
        is_csv = ".csv" in file.name.lower() and not has_bare_comma
        if widths != {1} or not (has_doubled or is_csv):
            return True
    records = _records(file.lines(), lambda line: False, delimiter="\t", skipinitialspace=padded)
    return not has_doubled and any(cells is None for _, cells, _ in records)


def _row_test(start: str, char: str) -> Callable[[str], bool]:
    """Returns what tells whether a line is a row as it stands: it has the usual cells, and a usual label."""
    rows = [cells for _, cells in _leniently(start, char)]
    ((width, _),) = collections.Counter(map(len, rows) if rows else [0]).most_common(1)
    counts = collections.Counter(pair for cells in rows for pair in enumerate(cells) if pair[1])
    recurring = {pair for pair, count in counts.items() if count > 1}

    def is_row(line: str) -> bool:
        cells = line.rstrip("\r\n").split(char)
        return len(cells) == width > 1 and (
            cells[0].isdecimal() or not recurring.isdisjoint(enumerate(cells))
        )

    return is_row


def _records(lines: Iterator[str], is_row: Callable[[str], bool], **dialect: Any) -> Iterator[Record]:
    """Parses CSV. A stray quote would swallow the rows after it, so those are read again."""
    again = collections.deque[str]()
    taken = list[str]()

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, ""):
            taken.append(line)
            yield line

    number = 1
    while True:
        with contextlib.suppress(csv.Error):
            for cells in csv.reader(feed(), strict=True, **dialect):
                if len(taken) > 1 and all(map(is_row, filter(clean, taken))):
                    break
                yield number, cells, "".join(taken)
                number += len(taken)
                taken.clear()
        if not taken:
            return
        first, *rest = taken
        yield number, first.rstrip("\r\n").split(dialect["delimiter"]) if is_row(first) else None, first
        number += 1
        again.extendleft(reversed(rest))
        taken.clear()
