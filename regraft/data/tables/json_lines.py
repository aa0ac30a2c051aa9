"""Reads JSON objects, one on each line or in one array. Nested keys become columns named like a.b."""

import collections
import contextlib
import dataclasses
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
    Table,
    clean,
    split_lines,
    too_many_rows,
)
from regraft.errors import RegraftError, join_first
from regraft.spool import Spool

_BETWEEN = re.compile(r"(?:[\s,\[\]\ufeff\x1e]+|(?:#|//|```)[^\r\n]*)*+")
_NUMBERS_AS_TEXT = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
_CONTROLS_AS_SPACES = dict.fromkeys(range(32), " ")
_COMMENTED_OBJECT = re.compile(r"""(?:#|//)[ \t]*\{[ \t]*["'\r\n]""")


def is_json(text: str) -> bool:
    """Returns whether the text starts with a JSON object, alone or in an array."""
    start = _BETWEEN.match(text)
    return bool(start and re.match(r'\{\s*["}\']', text[start.end() :][:100]))


def objects(text: str, display_name: str, decoder: json.JSONDecoder) -> Iterator[tuple[int, Any]]:
    """Yields each top-level value with the line that it starts on."""
    position = 0
    line = 1
    while (between := _BETWEEN.match(text, position)) and between.end() < len(text):
        line += len(LINE_END.findall(between[0]))
        try:
            value, position = decoder.raw_decode(text, between.end())
        except (ValueError, RecursionError) as error:
            line += len(LINE_END.findall(text, between.end(), getattr(error, "pos", 0)))
            cause = getattr(error, "msg", "it is nested too deeply")
            raise RegraftError(
                f"{display_name}, line {line} is not valid JSON: {cause}. Fix or remove it."
            ) from None
        yield line, value
        line += len(LINE_END.findall(text, between.end(), position))


def first_values(start: str, limit: int) -> list[Any]:
    """Returns the top-level values at the start of a file, and as much of the next as is there."""
    values: list[Any] = []
    position = 0
    while len(values) < limit and (between := _BETWEEN.match(start, position)) and between.end() < len(start):
        try:
            value, position = _NUMBERS_AS_TEXT.raw_decode(start, between.end())
        except (ValueError, RecursionError):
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


def comment_warnings(text: str, display_name: str) -> list[str]:
    """Returns a warning if some of the comments that `objects` skips look like rows."""
    lines = []
    line = 1
    position = 0
    for match in _COMMENTED_OBJECT.finditer(text):
        # Anything else before it on its line means that it is inside a value.
        before = text[max(match.start() - 100, 0) : match.start()].rstrip("#/ \t")
        if before[-1:] in "\r\n":
            line += len(LINE_END.findall(text, position, position := match.start()))
            lines.append(str(line))
    if not lines:
        return []
    return [
        f"Lines of {display_name} that look like rows were skipped, as they are comments: "
        f'{join_first(lines)}. To have one read, remove its "#" or "//".'
    ]


def read(text: str, display_name: str) -> Table:
    # An array may lie on one line, so there only the file's size is limited.
    if not text.lstrip().startswith("[") and "\n" in text.strip():
        collections.deque(split_lines(text, display_name), maxlen=0)
    table = table_of(objects(text, display_name, _NUMBERS_AS_TEXT), display_name)
    return dataclasses.replace(table, skipped=tuple(comment_warnings(text, display_name)))


def table_of(values: Iterator[tuple[int, Any]], display_name: str) -> Table:
    """Flattens objects, each given with its line, into rows."""
    columns: dict[str, int] = {}
    rows = Spool[tuple[int, list[str]]]()
    for line, value in _unwrapped(values):
        if not isinstance(value, dict):
            raise RegraftError(
                f'{display_name}, line {line} is not an object like {{"id": "1", "label": "cat"}}.'
            )
        cells: dict[int, list[str]] = {}
        for name, leaf in _leaves(value, "", 0):
            cells.setdefault(columns.setdefault(name, len(columns)), []).append(leaf)
        if len(columns) > MAX_COLUMNS:
            raise RegraftError(
                f"{display_name} has over {MAX_COLUMNS:,} keys ({join_first(columns, 3)}). "
                "Write one object for each example."
            )
        rows.append((line, [SEVERAL.join(cells.get(n, ())) for n in range(max(cells, default=-1) + 1)]))
        if len(rows) > MAX_ROWS:
            raise too_many_rows(display_name)
    return Table(Spool(row for row in rows if any(row[1])), "JSON", list(columns))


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
