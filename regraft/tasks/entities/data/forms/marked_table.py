"""Reads a table of texts, with their spans as JSON or as marks like [Ann](PER) in a copy of each."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from regraft.data import tables
from regraft.data.reasons import NO_LABEL
from regraft.data.tables.header import cell
from regraft.data.tables.prose import TITLE_LINES
from regraft.data.tables.table import LINE_END, Line, clean, key
from regraft.errors import RegraftError, join_first
from regraft.tasks.entities.data.documents import Span
from regraft.tasks.entities.data.forms import objects, words_table
from regraft.tasks.entities.data.forms.base import HINT, TOO_MANY_CELLS, Asked, Entry
from regraft.tasks.entities.data.forms.objects import TEXT_KEYS

COLUMNS = ("text", "marked")
HEADER_CELL = re.compile(rf"(?i)^\W*({'|'.join(TEXT_KEYS)}|word|token)\W*$")
_CLOSING = re.compile(r"\]\(([^()\n]+)\)")


def marked_up(text: str, spans: Iterable[Span]) -> str:
    parts = []
    done = 0
    for span in spans:
        parts += [text[done : span.start], f"[{text[span.start : span.end]}]({span.label})"]
        done = span.end
    return "".join([*parts, text[done:]])


def spans_in(marked: str, text: str) -> list[Span] | None:
    """Undoes `marked_up`. Returns None unless the rest is the text, which may have brackets of its own."""
    spans = []
    start = None
    at = 0
    position = 0
    while at < len(marked):
        closing = start is not None and _CLOSING.match(marked, at)
        if closing and start is not None and not text.startswith(closing[0], position):
            # The entity's own opening bracket may have been taken for the text's.
            start -= text[start - 1 : start] == "[" and text.count("]", start, position) > text.count(
                "[", start, position
            )
            spans.append(Span(start, position, closing[1].strip()))
            start = None
            at = closing.end()
        elif text.startswith(marked[at], position):
            at += 1
            position += 1
        elif marked[at] == "[" and start is None:
            start = position
            at += 1
        else:
            return None
    return spans if position == len(text) and start is None else None


def _parsed(header: list[str], cells: list[str]) -> dict[str, Any]:
    row: dict[str, Any] = dict(zip(header, cells, strict=False))
    for name, text in row.items():
        with contextlib.suppress(ValueError, RecursionError):
            row[name] = json.loads(text) if text.startswith("[") else text
    return row


def titles_in(rows: Iterable[Line]) -> int:
    """Counts the rows above the header, which have fewer cells than it."""
    widest = 0
    for number, (_, cells) in enumerate(itertools.islice(rows, TITLE_LINES)):
        filled = [one for one in map(clean, cells) if one]
        if len(filled) > widest and any(map(HEADER_CELL.search, filled)):
            return number
        widest = max(widest, len(filled))
    return 0


def read(asked: Asked) -> Iterator[Entry]:
    table = tables.read_prose(asked.path, asked.name, asked.options, HEADER_CELL)
    rows = itertools.islice(table.rows, titles_in(table.rows), None)
    header = list(map(clean, next(rows, (0, []))[1]))
    asked.warnings.extend(table.warnings())
    if columns := words_table.columns_in(header, asked):
        table.refuse_odd(asked.name)
        yield from words_table.sentences(rows, header, columns, asked.labelled)
        return
    names = list(map(key, header))
    options = asked.options.as_trained(["text_column"], header)
    wanted = [options.text_column] if options.text_column else TEXT_KEYS
    column = next((names.index(key(name)) for name in wanted if key(name) in names), None)
    is_marked = COLUMNS[1] in names or any(
        objects.has_spans(_parsed(header, cells)) for _, cells in table.rows
    )
    if asked.labelled and (column is None or not is_marked):
        raise RegraftError(
            f"{asked.name} has no entities in a form that Regraft reads.\n{HINT}, or CoNLL's form."
        )
    if column is None:
        raise RegraftError(
            f"{asked.name} has no column of texts. Give it a header, and --text-column one of: "
            f"{join_first(header, 20)}."
        )
    for line, cells in rows:
        fields = dict(zip(header, map(clean, cells), strict=False))
        if any(map(clean, cells[len(header) :])):
            yield Entry(line, problem=TOO_MANY_CELLS, fields=fields)
        elif not asked.labelled:
            yield Entry(line, cell(cells, column), fields=fields)
        elif COLUMNS[1] not in names:
            yield objects.entry_of(_parsed(header, cells) | {"text": cell(cells, column)}, line, asked)
        else:
            text, marked = (
                LINE_END.sub("\n", clean(cell(cells, n))) for n in (column, names.index(COLUMNS[1]))
            )
            spans = spans_in(marked, text)
            problem = 'is not its text with marks like [Ann](PER) under "marked"' if marked else NO_LABEL
            yield Entry(line, text, spans or (), problem=problem if spans is None else "", fields=fields)
    for line, problem in table.odd:
        yield Entry(line, problem=problem)
