"""A table as every reader gives it, and the limits that they share."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from regraft.errors import RegraftError

MAX_BYTES = 512 << 20
MAX_ROWS = 2_000_000
MAX_LINE = 100_000
MAX_COLUMNS = 2_000
# Joins the values of a JSON list in one cell.
SEVERAL = "\x1f"

_EDGES = " \t\r\n\xa0\u3000\u200b\u200e\u200f\u202a\u202c\ufeff\x1a\0"
LINE_END = re.compile(r"\r\n|\r|\n")


Rows = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Table:
    rows: Rows  # each with its line number; none is blank
    about: str  # how it was read, for the user
    header: list[str] | None = None  # where the format itself has one
    is_sheet: bool = False  # so cells beside the table are notes, not the spill of an unquoted separator


def clean(cell: str) -> str:
    """Without the blanks and invisible marks that typing and pasting leave at its ends."""
    return cell.strip(_EDGES)


def key(name: str) -> str:
    """A column's name, less whatever people spell in several ways."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def too_many_rows(shown: str) -> RegraftError:
    return RegraftError(f"{shown} has over {MAX_ROWS:,} rows, which is the limit. Use a part of it.")


def lines(text: str, shown: str) -> Iterator[str]:
    """Ends a line only at CR and LF: str.splitlines also would at characters that a label may hold."""
    if max(text.count("\n"), text.count("\r\n") or text.count("\r")) > MAX_ROWS + 100:
        raise too_many_rows(shown)
    start = number = 0
    while start < len(text):
        number += 1
        found = LINE_END.search(text, start, start + MAX_LINE + 2)
        end = found.start() if found else len(text)
        if end - start > MAX_LINE:
            raise RegraftError(
                f"{shown}, line {number} is over the limit of {MAX_LINE:,} characters.\n"
                "Check that this is a list with one image on each line."
            )
        yield text[start:end] + "\n"
        start = found.end() if found else end
