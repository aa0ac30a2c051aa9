"""A look at the start of some data, from which each task says how sure it is that the data is its own."""

import contextlib
import copy
import enum
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from regraft import storage
from regraft.data import parquet, tables
from regraft.data.sources.folders import tables_among
from regraft.data.tables import Table, arrow, json_lines, prose, xlsx
from regraft.data.tables.text_file import MAX_ROW_CHARACTERS, TextFile
from regraft.errors import RegraftError
from regraft.storage import archives
from regraft.storage.text import skim

MAX_NAMES = 3000
MAX_SAMPLE_ROWS = 200
_MAX_TABLES = 5
_ARCHIVE = re.compile(r"(?i)\.(zip|tar|tgz|tar\.\w+)$")


class Match(enum.IntEnum):
    """What speaks for a task, from the weakest evidence to the strongest."""

    NO = 0
    VALUES = 1  # some values could be its inputs
    ADDRESSES = 2  # some values could name its inputs
    COLUMN_NAME = 3  # a column has a usual name for its input
    ANNOTATIONS = 4  # it has marks of the task's kind, which may be only a part of other data
    FILE_COLUMN = 5  # a column's name or ids lead to files of its kind
    ALL_COLUMNS = 6  # every column that it needs is there by name
    FILE_NAMES = 7  # cells name or hold files of its kind
    CERTAIN = 8  # the format or the files are its alone, so no later task is asked


@dataclass(frozen=True)
class TableStart:
    """The first rows of one file. It is empty for one that holds no rows, or cannot be read."""

    text: str = ""  # of CSV and its like
    values: Sequence[Any] = ()  # of JSON, with their nesting
    parsed: Sequence[Table] = ()  # of JSON, Parquet, or each sheet of a workbook
    has_bytes: bool = False  # whether a column of Parquet is binary

    def tables(self, key_cell: re.Pattern[str]) -> Sequence[Table]:
        """Returns its rows. `key_cell` matches a cell that tells the separator, as a column's name does."""
        return [prose.read_leniently(self.text, key_cell)] if self.text else self.parsed


class Sample:
    """Reads no more than is asked for, and raises nothing: listing the data will say what is wrong."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.is_file = storage.is_file(path)
        self.is_archive = self.is_file and bool(_ARCHIVE.search(path))
        (self._names,) = itertools.tee(itertools.islice(self._walk(), MAX_NAMES), 1)

    def _walk(self) -> Iterator[str]:
        with contextlib.suppress(RegraftError, OSError):
            if self.is_archive and not storage.is_remote(self.path) and archives.is_archive(self.path):
                yield from (member.name for member in archives.stream(self.path, self.path))
            elif not self.is_file and storage.is_folder(self.path):
                yield from (entry.name for entry in storage.walk(self.path))

    def names(self) -> Iterator[str]:
        """Yields the first files under a folder or in a local archive."""
        return copy.copy(self._names)

    def start_of(self, name: str, size: int) -> str:
        """Returns the first bytes of one of `names`, as text."""
        with contextlib.suppress(RegraftError, OSError):
            return skim(tables.read_start(self._path_of(name))[:size])
        return ""

    def _path_of(self, name: str) -> str:
        return f"{archives.unpack(self.path) if self.is_archive else self.path}/{name}"

    @cached_property
    def table_starts(self) -> list[TableStart]:
        """Those of the file itself, or of the first tables under a folder."""
        table_starts = []
        for name in (
            [""] if self.is_file and not self.is_archive else tables_among(list(self.names()))[:_MAX_TABLES]
        ):
            with contextlib.suppress(RegraftError, OSError):
                table_starts.append(_table_start(self._path_of(name) if name else self.path))
        return table_starts


def _table_start(path: str) -> TableStart:
    if parquet.is_parquet(path):
        with parquet.opened(path, path, in_part=True) as file:
            if any(arrow.is_bytes(leaf.type) for field in file.schema for leaf in field.flatten()):
                return TableStart(has_bytes=True)
            return TableStart(parsed=[arrow.read(file, named=True, limit=MAX_SAMPLE_ROWS)])
    start = tables.read_start(path)
    if start.startswith(xlsx.MAGIC_NUMBER):
        if not storage.file_name(path).lower().endswith((".xlsx", ".xlsm")):  # any zip file begins so
            return TableStart()
        return TableStart(parsed=xlsx.first_rows(tables.read_uncompressed(path), path, MAX_SAMPLE_ROWS))
    text = skim(start)
    if 100 * text.rstrip("\0").count("\0") > len(text):
        return TableStart()
    if not json_lines.is_json(text):
        return TableStart(text)
    values = json_lines.first_values(text, MAX_SAMPLE_ROWS)
    keys = list(json_lines.keys_in(values))
    # Until a key comes again, one passage or one column of a data frame may hide all the others.
    if len(start) == tables.START_BYTES and len(set(keys)) == len(keys):
        with TextFile(path, path, None).opened() as stream:
            values = json_lines.first_values(stream.read(4 * MAX_ROW_CHARACTERS), MAX_SAMPLE_ROWS)
    try:
        return TableStart(values=values, parsed=[json_lines.table_of(enumerate(values, start=1), path)])
    except RegraftError:  # it has too many keys
        return TableStart(values=values)
