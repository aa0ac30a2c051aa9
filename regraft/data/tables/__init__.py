"""Reads CSV, TSV, space-separated text, JSON lines and .xlsx as rows of text. No cell is ever a number."""

import contextlib
import dataclasses
import io
import re

from regraft import storage
from regraft.data.label_sets import SEVERAL
from regraft.data.tables import delimited, json_lines, prose, xlsx
from regraft.data.tables.table import HINT_COLUMN, MAX_BYTES, Table
from regraft.data.tables.xlsx import is_workbook
from regraft.errors import RegraftError
from regraft.escaping import unescape_cell
from regraft.settings import TableOptions
from regraft.spool import Spool
from regraft.storage import compression
from regraft.storage.text import decode

__all__ = ["SEVERAL", "START_BYTES", "Table", "is_workbook", "read_start", "read_table", "read_uncompressed"]
START_BYTES = 1 << 17
_OWN_COLUMNS = {HINT_COLUMN, "unfamiliarity"}


def read_uncompressed(path: str) -> bytes:
    """Returns a file's content, decompressed if it is compressed, and at most MAX_BYTES bytes long."""
    stored = io.BytesIO(storage.read_bytes(path, MAX_BYTES))
    try:
        data = compression.decompressed(stored).read(MAX_BYTES + 1)
    except (OSError, *compression.DAMAGE_ERRORS):
        raise RegraftError(f"{path} is a truncated or damaged compressed file. Copy it again.") from None
    if len(data) > MAX_BYTES:
        raise storage.TooLargeError(path, MAX_BYTES)
    return data


def read_start(path: str) -> bytes:
    """Returns up to START_BYTES of what `read_uncompressed` would, without fetching the rest."""
    stream = compression.decompressed(io.BytesIO(storage.read_part(path, 0, START_BYTES)))
    start = b""
    with contextlib.suppress(OSError, *compression.DAMAGE_ERRORS):  # it is cut short on purpose
        while part := stream.read(min(4096, START_BYTES - len(start))):
            start += part
    return start


def read_table(
    path: str, display_name: str, options: TableOptions, key_cell: re.Pattern[str], verbatim: bool = False
) -> Table:
    """Reads a table in any of the formats, which is told from the content.

    Args:
        path: A local or remote file, which may be gzipped.
        display_name: Its name in messages.
        options: The sheet, encoding and separator, if the user gave them.
        key_cell: Matches a cell that most rows have, such as a file name. It tells separators apart.
        verbatim: Keeps each cell's blanks and line breaks. `key_cell` then matches a cell of the header.

    Returns:
        The rows that are not blank.
    """
    data = read_uncompressed(path)
    if data.startswith(xlsx.MAGIC_NUMBER):
        return _as_before_escaping(xlsx.read(data, display_name, options, key_cell, verbatim))
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise RegraftError(
            f"{display_name} is an old or password-protected Excel file. Save it as .xlsx or CSV."
        )
    decoded = decode(data, display_name, options.encoding)
    text = decoded.text
    if re.match(r"\s*<(!doctype|html|\?xml)", text, re.IGNORECASE):
        raise RegraftError(
            f"{display_name} is a web page or XML, not a list. Name the file itself, or save it as CSV."
        )
    if json_lines.is_json(text):
        table = json_lines.read(text, display_name)
    elif verbatim:
        table = prose.read(text, display_name, decoded.encoding, options.separator, key_cell)
    else:
        table = delimited.read(text, display_name, decoded.encoding, options.separator, key_cell)
    return _as_before_escaping(dataclasses.replace(table, decoded=decoded))


def _as_before_escaping(table: Table) -> Table:
    """Undoes the escapes in a table that Regraft wrote, which its own columns give away."""
    if table.header is not None or not table.rows or not _OWN_COLUMNS & set(table.rows[0][1]):
        return table
    rows = Spool((line, list(map(unescape_cell, cells))) for line, cells in table.rows)
    return dataclasses.replace(table, rows=rows)
