"""The table that every format is read into, and the limits on it."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from regraft.data.listing import MAX_ROWS
from regraft.errors import RegraftError
from regraft.storage.text import Decoded

MAX_BYTES = 512 << 20
MAX_LINE = 100_000
MAX_COLUMNS = 2_000
# The column by which a reader knows to_label.csv.
HINT_COLUMN = "model_says"

_BLANKS = " \t\r\n\xa0\u3000\u200b\u200e\u200f\u202a\u202c\ufeff\x1a\0"
LINE_END = re.compile(r"\r\n|\r|\n")

Rows = Sequence[tuple[int, list[str]]]


@dataclass(frozen=True)
class Table:
    rows: Rows  # each with its line number; none is blank
    about: str  # how it was read, for the user
    header: list[str] | None = None  # where the format itself has one
    is_sheet: bool = False  # so cells beside the table are notes, not the spill of an unquoted separator
    decoded: Decoded | None = None  # for the formats that are text
    skipped: tuple[str, ...] = ()  # warnings about lines that are not in `rows`

    def warnings(self, samples: Iterable[str] = ()) -> list[str]:
        """Returns the warnings about how it was read. `samples` are its labels, to show a guess at work."""
        return [*(self.decoded.warnings(samples) if self.decoded else ()), *self.skipped]


def clean(cell: str) -> str:
    """Strips the blanks and invisible characters that typing and pasting leave at its ends."""
    return cell.strip(_BLANKS)


def key(name: str) -> str:
    """Normalises a column's name, dropping case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def too_many_rows(display_name: str) -> RegraftError:
    return RegraftError(f"{display_name} has over {MAX_ROWS:,} rows, which is the limit. Use a part of it.")


def split_lines(text: str, display_name: str) -> Iterator[str]:
    """Yields lines split only at CR and LF: str.splitlines also splits at characters that labels hold."""
    if max(text.count("\n"), text.count("\r\n") or text.count("\r")) > MAX_ROWS + 100:
        raise too_many_rows(display_name)
    start = number = 0
    while start < len(text):
        number += 1
        match = LINE_END.search(text, start, start + MAX_LINE + 2)
        end = match.start() if match else len(text)
        if end - start > MAX_LINE:
            raise RegraftError(
                f"{display_name}, line {number} is over the limit of {MAX_LINE:,} characters.\n"
                "Check that this is a list with one example on each line."
            )
        yield text[start:end] + "\n"
        start = match.end() if match else end
