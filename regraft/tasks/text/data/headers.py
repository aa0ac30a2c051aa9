"""Finds the header of a table of texts, and which of its columns hold prose."""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from regraft.data import splits
from regraft.data.tables import Table
from regraft.data.tables.header import LABEL_HEADERS, cell, first_rows
from regraft.data.tables.table import Line, clean, key, spooled
from regraft.tasks.text.settings import TextSettings

# As `key` spells them, in order of preference.
SURE_HEADERS = (
    *("textcontent", "textgcsuri", "text", "texts", "datatext", "commenttext", "reviewtext", "fulltext"),
    *("sentence", "utterance"),
)
TEXT_HEADERS = (*SURE_HEADERS, "content", "review", "message", "comment", "tweet", "body", "document", "sms")
# Usual names that a column of another kind may have as well.
_LIKELY_HEADERS = ("query", "question", "abstract", "description", "headline", "title", "input", "phrase")
_OWN_LABEL_HEADERS = ("labeltext", "sentiment", "intent", "intents", "topic", "topics", "emotion", "accept")
TEXT_LABEL_HEADERS = (*LABEL_HEADERS, *_OWN_LABEL_HEADERS)
_NAMES = {*TEXT_HEADERS, *_LIKELY_HEADERS, *TEXT_LABEL_HEADERS} - {"accept"}
HEADER_CELL = re.compile(rf"(?i)^\W*({'|'.join(sorted(_NAMES))})\W*$")
# Three words; four characters of a script that has no spaces; or the address of a text file.
TEXT_FILE = re.compile(r"(?i)(gs|s3)://\S+\.txt")
PROSE = re.compile(
    r"\S\s++\S++\s++\S*?\w|[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff]{4}|^(gs|s3)://\S+\.txt$"
)
# A word that is no part of a date or a time, as those are written in English.
_WORD = re.compile(
    r"(?<![^\W\d])(?!(?:(?i:(?:mon|tue|wed|thu|fri|sat|sun)(?:[a-z]*day)?|jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?"
    r"|apr(?:il)?|may|june?|july?|aug(?:ust)?|(?:sept?|oct|nov|dec)(?:[eo]m?ber)?|[ap]m|at|st|nd|rd|th|e)"
    r"|UTC|[A-Z]{1,3}T|[TZ])(?![^\W\d]))[^\W\d]"
)
_UNNAMED = re.compile(r"(unnamed\d+)?")
_TITLE_ROWS = 30

Sample = Sequence[list[str]]


def is_prose(text: str) -> bool:
    """Tells a text from a name, a list of numbers and a date."""
    return bool(PROSE.search(text) and _WORD.search(text))


def with_header(table: Table, options: TextSettings) -> Table:
    """Returns a table whose header is [] if it has none. No line is a comment: a text may begin with "#"."""
    if table.header is not None:
        return table
    sample = [list(map(clean, cells)) for cells in first_rows(table.rows)]
    named = [options.text_column, options.label_column]
    named += options.trained.settings.values() if options.trained else ()
    names = {key(name) for given in named if given for name in (given, *given.split(","))}
    start = _header_row(sample, {name for name in names if not name.isdecimal()})
    header = _blank_header(table, sample) if start is None else sample[start]
    first = 0 if start is None else start + 1
    rows: Iterator[Line] = itertools.islice(table.rows, first, None)
    if last := table.separator and _spilling_column(header, sample[first:]):
        rows = ((line, _rejoined(cells, last - 1, table.separator)) for line, cells in rows)
    cleaned = ((line, list(map(clean, cells))) for line, cells in rows)
    return replace(table, header=header, rows=spooled(row for row in cleaned if row[1] != header))


def _spilling_column(header: list[str], sample: Sample) -> int:
    """Returns the number of the last named column, if it is prose and mostly empty ones follow. Or 0."""
    last = max((n for n, name in enumerate(header, start=1) if not _UNNAMED.fullmatch(key(name))), default=0)
    is_sparse = 2 * sum(any(cells[last:]) for cells in sample) < len(sample)
    return last if 0 < last < len(header) and is_sparse and last - 1 in prose_columns(header, sample) else 0


def _rejoined(cells: list[str], index: int, separator: str) -> list[str]:
    """Puts back a text that a spreadsheet cut at its separators. A note further off is no part of it."""
    if not any(map(clean, cells[index + 1 : index + 3])):
        return cells
    return [*cells[:index], separator.join(cells[index:]).rstrip(separator)]


def _blank_header(table: Table, sample: Sample) -> list[str]:
    """Where the label comes before the text, a further cell is the text's rest. A header has it refused."""
    widths = {len(cells) for _, cells in table.rows}
    width = min(widths, default=0)
    if len(widths) < 2 or width < 2 or width - 1 not in prose_columns([], sample):
        return []
    before = {cells[width - 2] for cells in sample}
    return [""] * width if 2 * len(before) <= len(sample) and not any(map(splits.named, before)) else []


def _header_row(sample: Sample, selected: set[str]) -> int | None:
    for number, cells in enumerate(sample[:_TITLE_ROWS]):
        below = sample[number + 1 :]
        if sum(map(bool, cells)) == 1 and below and min(sum(map(bool, row)) for row in below[-5:]) > 1:
            if {key(text) for text in cells} & _NAMES or len(cells[0]) > 200:
                return None
            continue  # a title, or a row that only lacks its label
        # A cell that recurs below it is a label, even if it reads like a column's name.
        unrepeated = [
            text for n, text in enumerate(cells) if all(cell(row, n) != text for row in below if row != cells)
        ]
        if {key(text) for text in unrepeated} & (_NAMES | selected):
            return number
        is_new = len(unrepeated) >= len(list(filter(None, cells))) and not any(
            text.isdecimal() for text in cells
        )
        is_apart = not any(map(PROSE.search, cells)) or _has_closed_column(below, len(cells))
        fits = 1 < len(cells) <= max(map(len, below), default=0)
        return number if is_new and is_apart and fits and prose_columns([], below) else None
    return None


def _has_closed_column(sample: Sample, width: int) -> bool:
    """Tells whether all the values of some column recur so often that a new one can only be its name."""
    counts = (collections.Counter(cell(cells, n) for cells in sample) for n in range(width))
    return any(min(counter.values(), default=0) >= 5 for counter in counts)


def prose_columns(header: list[str], sample: Sample) -> list[int]:
    """Returns the columns whose cells are mostly prose, and do not repeat as labels would."""

    def holds_prose(index: int) -> bool:
        values = [text for cells in sample if (text := cell(cells, index))]
        varies = 3 * len(set(values)) > len(values) > len(sample) / 2
        return varies and 3 * sum(map(is_prose, values)) > len(values)

    columns = range(max([len(header), *map(len, sample)]))
    return [n for n in columns if key(cell(header, n)) not in TEXT_LABEL_HEADERS and holds_prose(n)]
