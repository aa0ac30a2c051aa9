"""Reads CSV, TSV, space-separated text, JSON lines and .xlsx as rows of text. No cell is ever a number."""

import contextlib
import dataclasses
import io
import re

from regraft import storage
from regraft.data.label_sets import SEVERAL
from regraft.data.listing import MAX_PACKED_ROWS, MAX_ROWS
from regraft.data.tables import delimited, json_lines, prose, xlsx
from regraft.data.tables.table import HINT_COLUMN, MAX_WHOLE_BYTES, Table, spooled
from regraft.data.tables.text_file import TextFile
from regraft.data.tables.xlsx import is_workbook
from regraft.errors import RegraftError
from regraft.escaping import unescape_cell
from regraft.settings import TableOptions
from regraft.storage import compression

__all__ = [
    "SEVERAL",
    "START_BYTES",
    "Table",
    "is_workbook",
    "open_table",
    "read_prose",
    "read_start",
    "read_table",
    "read_uncompressed",
]
START_BYTES = 1 << 17
_OWN_COLUMNS = {HINT_COLUMN, "unfamiliarity"}


def read_uncompressed(path: str, limit: int = MAX_WHOLE_BYTES) -> bytes:
    """Returns a file's content, decompressed if it is compressed, and at most `limit` bytes long."""
    stored = io.BytesIO(storage.read_bytes(path, limit))
    with compression.explaining_damage(path):
        data = compression.decompressed(stored).read(limit + 1)
    if len(data) > limit:
        raise storage.TooLargeError(path, limit)
    return data


def read_start(path: str) -> bytes:
    """Returns up to START_BYTES of what `read_uncompressed` would, without fetching the rest."""
    stream = compression.decompressed(io.BytesIO(storage.read_part(path, 0, START_BYTES)))
    start = b""
    with contextlib.suppress(OSError, *compression.DAMAGE_ERRORS):  # it is cut short on purpose
        while part := stream.read(min(4096, START_BYTES - len(start))):
            start += part
    return start


def read_table(path: str, display_name: str, options: TableOptions, key_cell: re.Pattern[str]) -> Table:
    """Reads a list in any of the formats, which is told from the content. An odd line is an error.

    Args:
        path: A local or remote file, which may be gzipped.
        display_name: Its name in messages.
        options: The sheet, encoding and separator, if the user gave them.
        key_cell: Matches a cell that most rows have, such as a file name. It tells separators apart.

    Returns:
        The rows that are not blank.
    """
    file = open_table(path, display_name, options)
    if not file:
        table = xlsx.read(read_uncompressed(path), display_name, options, key_cell, verbatim=False)
    elif json_lines.is_json(file.start):
        table = json_lines.read(file, MAX_ROWS)
    else:
        table = dataclasses.replace(delimited.read(file, options.separator, key_cell), decoded=file.decoded)
    table.refuse_odd(display_name)
    return _as_before_escaping(table)


def read_prose(
    path: str,
    display_name: str,
    options: TableOptions,
    header_cell: re.Pattern[str],
) -> Table:
    """Reads a table as `read_table` does, but keeps each cell's blanks and line breaks, and its odd lines.

    `header_cell` matches a cell of its header.
    """
    file = open_table(path, display_name, options)
    if not file:
        table = xlsx.read(read_uncompressed(path), display_name, options, header_cell, verbatim=True)
    elif json_lines.is_json(file.start):
        table = json_lines.read(file, MAX_PACKED_ROWS)
    else:
        table = prose.read(file, options.separator, header_cell, MAX_PACKED_ROWS)
    if len(table.odd) > len(table.rows):
        table.refuse_odd(display_name)
    return _as_before_escaping(table)


def open_table(path: str, display_name: str, options: TableOptions) -> TextFile | None:
    """Opens a table that is text. Returns None for a workbook."""
    start = read_start(path)
    if start.startswith(xlsx.MAGIC_NUMBER):
        return None
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise RegraftError(
            f"{display_name} is an old or password-protected Excel file. Save it as .xlsx or CSV."
        )
    file = TextFile(path, display_name, options.encoding)
    if re.match(r"\s*<(!doctype|html|\?xml)", file.start, re.IGNORECASE):
        raise RegraftError(
            f"{display_name} is a web page or XML, not a table. Name the file itself, or save it as CSV."
        )
    return file


def _as_before_escaping(table: Table) -> Table:
    """Undoes the escapes in a table that Regraft wrote, which its own columns give away."""
    if table.header is not None or not table.rows or not _OWN_COLUMNS & set(table.rows[0][1]):
        return table
    rows = spooled((line, list(map(unescape_cell, cells))) for line, cells in table.rows)
    return dataclasses.replace(table, rows=rows)
