"""Reads JSON objects, one on each line or in one array. Nested keys become columns named like a.b."""

import contextlib
import dataclasses
import heapq
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import pydantic_core

from regraft.data.label_sets import SEVERAL
from regraft.data.tables.table import (
    LINE_END,
    MAX_COLUMNS,
    MAX_ROWS,
    MAX_WHOLE_BYTES,
    Table,
    clean,
    spooled,
    too_many_rows,
)
from regraft.data.tables.text_file import MAX_ROW_CHARACTERS, TextFile
from regraft.errors import RegraftError, join_first
from regraft.spool import Spool

_BETWEEN = re.compile(r"(?:[\s,\[\]\ufeff\x1e\x1a\0]+|(?:#|//|```)[^\r\n]*)*+")
_LINE_START = re.compile(r"[\r\n][ \t]*\Z")
_OWN_LINE = re.compile(r"(?P<row>[^\r\n]*+)\s*+(\{[^\r\n]*+\s*+|\]?\s*+\Z)")
_AFTER_ODD_LINE = re.compile(r'\s*+[^\r\n]++(\s++\{"[^\r\n]*\}(?=[\r\n])){2}')
_READ_AHEAD = 1 << 16
_NUMBERS_AS_TEXT = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
_CONTROLS_AS_SPACES = dict.fromkeys(range(32), " ")
_COMMENTED_OBJECT = re.compile(r"""(?:#|//)[ \t]*\{[ \t]*["'\r\n]""")


def is_json(text: str) -> bool:
    """Returns whether the text starts with a JSON object, alone, in an array or after one odd line."""
    start = _BETWEEN.match(text)
    is_first = start and re.match(r'\{\s*["}\']', text[start.end() :][:100])
    return bool(is_first or _AFTER_ODD_LINE.match(text) or re.match(r'\s*\[\s*\[\s*["\d]', text))


class Objects:
    """The top-level values of a file, each with the line that it starts on.

    Attributes:
        odd: The lines so far that hold a broken value of their own, each with its problem.
    """

    def __init__(self, file: TextFile, decoder: json.JSONDecoder = _NUMBERS_AS_TEXT) -> None:
        self._file = file
        self._decoder = decoder
        self.odd = Spool[tuple[int, str]]()
        self._commented = Spool[str]()

    def refuse_over(self, max_rows: int) -> None:
        """Raises at once for too many JSON lines, which would take long to parse."""
        starts = (line for line in self._file.lines() if line[:1] == "{")
        if next(itertools.islice(starts, max_rows, None), None):
            raise too_many_rows(self._file.name, max_rows)

    def warnings(self) -> list[str]:
        """Returns a warning if some of the comments that were skipped look like rows."""
        if not self._commented:
            return []
        return [
            f"Lines of {self._file.name} that look like rows were skipped, as they are comments: "
            f'{join_first(self._commented)}. To have one read, remove its "#" or "//".'
        ]

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        text = ""
        position = 0
        line = 1
        wanted = _READ_AHEAD
        is_whole = False
        with self._file.opened() as stream:
            while True:
                if not is_whole and len(text) - position < wanted:
                    more = stream.read(2 * wanted)
                    is_whole = len(more) < 2 * wanted
                    text = text[position:] + more
                    position = 0
                start = _BETWEEN.match(text, position).end()  # type: ignore[union-attr]
                if is_whole and start == len(text):
                    self._pass(text[position:], line)
                    return
                first = line + len(LINE_END.findall(text, position, start))
                begins_line = _LINE_START.search(text, position, start) or (first, start) == (1, 0)
                parsed = self._parse(text, start, first, bool(begins_line), is_whole)
                if not parsed:
                    wanted = self._more_than(len(text) - position, first)
                    continue
                value, end, problem = parsed
                self._pass(text[position:start], line)
                if problem := problem or self._file.problem_in(text[start:end]):
                    self.odd.append((first, problem))
                else:
                    yield first, value
                line = first + len(LINE_END.findall(text, start, end))
                position = end
                wanted = _READ_AHEAD

    def _pass(self, between: str, line: int) -> None:
        for match in _COMMENTED_OBJECT.finditer(between):
            self._commented.append(str(line + len(LINE_END.findall(between, 0, match.start()))))

    def _parse(
        self, text: str, start: int, line: int, begins_line: bool, is_whole: bool
    ) -> tuple[Any, int, str] | None:
        """Returns a value or else its line's problem, and where it ends. None asks for more of the text."""
        try:
            return *self._decoder.raw_decode(text, start), ""
        except (ValueError, RecursionError) as error:
            at = getattr(error, "pos", start)
            problem = f"is not valid JSON: {getattr(error, 'msg', 'it is nested too deeply')}"
        own = begins_line and _OWN_LINE.match(text, start)
        # It is a row of its own if the next line begins another, and the parser got no further than that.
        if own and at <= own.end() and (is_whole or own.end() < len(text)):
            return None, own.end("row"), problem
        if not is_whole:
            return None
        line += len(LINE_END.findall(text, start, at))
        raise RegraftError(f"{self._file.name}, line {line} {problem}. Fix or remove it.")

    def _more_than(self, tried: int, line: int) -> int:
        if tried > MAX_ROW_CHARACTERS and self._file.size > MAX_WHOLE_BYTES:
            raise RegraftError(
                f"{self._file.name}, line {line} is not valid JSON, or begins one value of a file over "
                f"{MAX_WHOLE_BYTES >> 20} MB, the limit for that. Write one object on each line."
            )
        return 2 * tried


def first_values(start: str, limit: int) -> list[Any]:
    """Returns the top-level values at the start of a file, and as much of the next as is there."""
    values: list[Any] = []
    position = 0
    while len(values) < limit and (between := _BETWEEN.match(start, position)) and between.end() < len(start):
        try:
            value, position = _NUMBERS_AS_TEXT.raw_decode(start, between.end())
        except (ValueError, RecursionError):
            if (own := _OWN_LINE.match(start, between.end())) and own[2].startswith("{"):
                position = own.end("row")
                continue
            with contextlib.suppress(ValueError):
                rest = start[between.end() :].translate(_CONTROLS_AS_SPACES)
                values.append(pydantic_core.from_json(rest, allow_partial="trailing-strings"))
            break
        values.append(value)
    return values


def keys_in(value: Any) -> Iterator[str]:
    """Yields the keys of every object in a value, at any depth."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield from item
            pending += item.values()
        elif isinstance(item, list):
            pending += item


def read(file: TextFile, max_rows: int) -> Table:
    objects = Objects(file)
    objects.refuse_over(max_rows)
    table = table_of(iter(objects), file.name, max_rows)
    odd = Spool(heapq.merge(objects.odd, table.odd))
    return dataclasses.replace(table, decoded=file.decoded, skipped=tuple(objects.warnings()), odd=odd)


def table_of(values: Iterator[tuple[int, Any]], display_name: str, max_rows: int = MAX_ROWS) -> Table:
    """Flattens objects, each given with its line, into rows."""
    columns: dict[str, int] = {}
    rows = spooled()
    odd = Spool[tuple[int, str]]()
    for line, value in _unwrapped(values):
        if not isinstance(value, dict):
            odd.append((line, 'is not an object like {"id": "1", "label": "cat"}'))
            continue
        cells: dict[int, list[str]] = {}
        for name, leaf in _leaves(value, "", 0):
            cells.setdefault(columns.setdefault(name, len(columns)), []).append(leaf)
        if len(columns) > MAX_COLUMNS:
            raise RegraftError(
                f"{display_name} has over {MAX_COLUMNS:,} keys ({join_first(columns, 3)}). "
                "Write one object for each example."
            )
        row = [SEVERAL.join(cells.get(n, ())) for n in range(max(cells, default=-1) + 1)]
        if any(row):
            rows.append((line, row))
        if len(rows) > max_rows:
            raise too_many_rows(display_name, max_rows)
    return Table(rows, "JSON", list(columns), odd=odd)


def _unwrapped(values: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """Yields the values, or the list's items if the file is one object around one list of objects."""
    first = list(itertools.islice(values, 2))
    if len(first) == 1 and isinstance(whole := first[0][1], dict):
        lists = [v for v in whole.values() if isinstance(v, list) and len(v) > 1 and isinstance(v[0], dict)]
        first = [(first[0][0], item) for item in lists[0]] if len(lists) == 1 else first
    return itertools.chain(first, values)


def _leaves(value: Any, name: str, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and depth < 8:
        for inner, item in value.items():
            yield from _leaves(item, f"{name}.{inner}" if name else inner, depth + 1)
    elif isinstance(value, list) and depth < 8:
        for item in value:
            yield from _leaves(item, name, depth + 1)
    elif isinstance(value, str):
        # An escape can name half of a surrogate pair, which no file can hold.
        yield name, clean(value.encode(errors="replace").decode())
    elif isinstance(value, bool):
        yield name, json.dumps(value)
    else:
        yield name, ""
