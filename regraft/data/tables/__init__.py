"""Reads CSV, TSV, space-separated text, JSON lines and .xlsx as rows of text. No cell is ever a number."""

import gzip
import io
import re
import zlib

from regraft import storage
from regraft.data.tables import delimited, json_lines, table, xlsx
from regraft.data.tables.table import MAX_BYTES, SEVERAL, Table
from regraft.errors import RegraftError
from regraft.settings import SourceOptions

__all__ = ["SEVERAL", "Table", "is_workbook", "parse_table", "read_table", "read_uncompressed"]

is_workbook = xlsx.is_workbook


def read_uncompressed(path: str, limit: int = MAX_BYTES) -> bytes:
    data = storage.read_bytes(path, limit)
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit + 1)
        except (OSError, EOFError, zlib.error):
            raise RegraftError(
                f"{path} is a gzip file that is cut short or damaged. Copy it again."
            ) from None
    if len(data) > limit:
        raise storage.TooLargeError(path, limit)
    return data


def read_table(path: str, shown: str, options: SourceOptions, key_cell: re.Pattern[str]) -> Table:
    return parse_table(read_uncompressed(path), shown, options, key_cell)


def parse_table(data: bytes, shown: str, options: SourceOptions, key_cell: re.Pattern[str]) -> Table:
    """`key_cell` matches a cell that most rows have, such as a file name. It tells separators apart."""
    if data.startswith(b"PK\x03\x04"):
        return xlsx.read(data, shown, options.sheet, key_cell)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise RegraftError(f"{shown} is an old or password-protected Excel file. Save it as .xlsx or CSV.")
    text, encoding = table.decode(data, shown, options.encoding)
    if re.match(r"\s*<(!doctype|html|\?xml)", text, re.IGNORECASE):
        raise RegraftError(
            f"{shown} is a web page or XML, not a list. Name the file itself, or save it as CSV."
        )
    if json_lines.is_json(text):
        return json_lines.read(text, shown)
    return delimited.read(text, shown, encoding, options.separator, key_cell)
