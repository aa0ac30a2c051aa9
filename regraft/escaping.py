"""Escapes users' file names and labels for terminals and CSV files."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import BinaryIO

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# What follows the backslash in the escape of a control code, or of a backslash.
_CODE = r"x(0[0-8b-f]|[189][0-9a-f]|7f|5c)"
# A cell that a spreadsheet would run, after any apostrophes. A plain number is harmless.
_FORMULA = re.compile(r"(?![-+][0-9]+(\.[0-9]+)?\Z)'*[=+\-@\t]")
# Stops a formula as an apostrophe does. Readers strip it as a blank, wherever its row has been pasted.
ZERO_WIDTH_SPACE = "\u200b"


def printable(text: str) -> str:
    """Escapes terminal control codes, and the bytes of a file name that is not UTF-8."""
    valid = text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", valid)


def write_csv(
    file: BinaryIO, header: Sequence[str], rows: Iterable[Sequence[object]], guard: str = "'"
) -> None:
    """Writes a UTF-8 CSV file. `guard` precedes each cell that could run as a spreadsheet formula."""
    writer = csv.writer(codecs.getwriter("utf-8")(file), lineterminator="\n")
    writer.writerow(header)
    writer.writerows([_cell(value, guard) for value in row] for row in rows)


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    write_csv(buffer := io.BytesIO(), header, rows)
    return buffer.getvalue()


def _cell(value: object, guard: str) -> object:
    if not isinstance(value, str):
        return value
    text = printable(re.sub(rf"\\(?={_CODE})", r"\\x5c", value))
    return guard + text if _FORMULA.match(text) else text


def unescape_cell(text: str) -> str:
    """Returns the text that `write_csv` was given for a cell."""
    text = re.sub(rf"^['{ZERO_WIDTH_SPACE}](?='*[=+\-@\t])", "", text)
    return re.sub(rf"\\{_CODE}", lambda code: chr(int(code[1], 16)), text)
