"""The table that every format is read into, and the limits on it."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from regraft.data.listing import MAX_ROWS
from regraft.errors import RegraftError
from regraft.spool import Spool
from regraft.storage.text import Decoded

# For what cannot be streamed: a workbook, or one value of JSON.
MAX_WHOLE_BYTES = 512 << 20
MAX_COLUMNS = 2_000
# The column by which a reader knows to_label.csv.
HINT_COLUMN = "model_says"

_BLANKS = " \t\r\n\xa0\u3000\u200b\u200e\u200f\u202a\u202c\ufeff\x1a\0"
LINE_END = re.compile(r"\r\n|\r|\n")

Line = tuple[int, list[str]]
Rows = Sequence[Line]


@dataclass(frozen=True)
class Table:
    rows: Rows  # each with its line number; none is blank
    about: str  # how it was read, for the user
    header: list[str] | None = None  # where the format itself has one
    separator: str = ""  # of CSV whose cells are kept as they were written
    is_sheet: bool = False  # so cells beside the table are notes, not the spill of an unquoted separator
    decoded: Decoded | None = None  # for the formats that are text
    skipped: tuple[str, ...] = ()  # warnings about lines that are not in `rows`
    odd: Sequence[tuple[int, str]] = ()  # the lines that hold no row that can be read, each with its problem
    unit: str = "line"  # what its rows' numbers count

    def warnings(self, samples: Iterable[str] = ()) -> list[str]:
        """Returns the warnings about how it was read. `samples` are its labels, to show a guess at work."""
        return [*(self.decoded.warnings(samples) if self.decoded else ()), *self.skipped]

    def refuse_odd(self, display_name: str) -> None:
        for line, problem in self.odd:
            raise RegraftError(f"{display_name}, line {line} {problem}.")


def spooled(rows: Iterable[Line] = ()) -> Spool[Line]:
    """Keeps rows on disk, however long their cells are."""
    return Spool(rows, size_of=lambda row: sum(map(len, row[1])))


def clean(cell: str) -> str:
    """Strips the blanks and invisible characters that typing and pasting leave at its ends."""
    return cell.strip(_BLANKS)


def key(name: str) -> str:
    """Normalises a column's name, dropping case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def too_many_rows(display_name: str, limit: int = MAX_ROWS) -> RegraftError:
    return RegraftError(f"{display_name} has over {limit:,} rows, which is the limit. Use a part of it.")
