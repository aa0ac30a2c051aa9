"""A reference to one example, and the files in which such rows pass between Beam's workers."""

import json
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from regraft import storage
from regraft.data.reasons import Reason, code_of
from regraft.parallel import ordered_map


class Original(NamedTuple):
    """The row that another is a copy of."""

    name: str
    split: str
    group: str
    leaked: bool  # whether the data has the two in different splits


@dataclass(frozen=True, slots=True)
class Row:
    """One example, without its bytes. `split` is empty until the user or the hash decides it.

    `label` is its class, a set from `label_sets.of`, or any kind by which examples are counted.
    """

    path: str
    name: str
    label: str
    size: int = 0
    split: str = ""
    digest: str = ""
    problem: str = ""
    group: str = ""  # examples of one group share a split
    where: str = ""  # the line of a list, or the record of a file
    offset: int = -1  # of the example's bytes, where `path` holds many
    source_id: int | None = None  # the label's number in the user's data
    warning: str = ""  # {} stands for the examples that have it
    ids: dict[str, str] | None = None  # by their columns: those that may tell which rows belong together
    number: int = 0  # rises through the data, and settles ties alike on every runner
    supplied: str = ""  # the splits that the data names itself, with spaces between
    reduced: tuple[int, str] | None = None  # the size and hash of a converted image that `path` holds instead
    blank: str = ""  # why little is left of it once it is decoded
    sketch: str = ""  # by which its twins are found; its task says what it holds
    records: int = 1  # how many it is written as
    annotation: str = ""  # a hash of what is marked in it besides its label, such as spans
    kept: dict[str, str] | None = None  # by their columns: the cells that the results carry
    former_label: str = ""  # if the label map has changed it
    original: Original | None = None

    def but(self, **changes: object) -> "Row":
        """Returns a copy with some changes, at a fraction of the cost of `dataclasses.replace`."""
        fields = list(_FIELDS(self))
        for name, value in changes.items():
            fields[_POSITIONS[name]] = value
        return Row(*fields)


_FIELDS = operator.attrgetter(*Row.__slots__)
_POSITIONS = {name: position for position, name in enumerate(Row.__slots__)}

# Some rows within a file: its path, their offset, their size in bytes, and the number of their records.
Piece = tuple[str, int, int, int]


def _encode(rows: Iterable[Row]) -> bytes:
    return json.dumps([(*_FIELDS(row), code_of(row.problem)) for row in rows]).encode()


def _decode(data: bytes) -> list[Row]:
    rows = []
    for *fields, original, code in json.loads(data):
        row = Row(*fields, original and Original(*original))  # type: ignore[call-arg]
        rows.append(row.but(problem=Reason(row.problem, code)) if code else row)
    return rows


def save_rows(path: str, rows: Iterable[Row]) -> str:
    """Writes rows to a file. Returns the path."""
    storage.write_bytes(path, _encode(rows))
    return path


def load_rows(path: str) -> list[Row]:
    """Reads the rows that `save_rows` wrote."""
    return _decode(storage.read_bytes(path))


def save_pieces(path: str, groups: Iterable[Sequence[Row]]) -> list[Piece]:
    """Writes groups of rows to one file, from which each can be read alone."""
    with storage.open_write(path) as file:
        return [
            (path, file.tell(), file.write(_encode(rows)), sum(row.records for row in rows))
            for rows in groups
        ]


def load_pieces(pieces: Sequence[Piece]) -> Iterator[Row]:
    """Yields the rows of the pieces, in order."""

    def read(piece: Piece) -> bytes:
        return storage.read_part(*piece[:3])

    is_remote = bool(pieces) and storage.is_remote(pieces[0][0])
    contents = ordered_map(read, pieces, 8) if is_remote else map(read, pieces)
    return (row for data in contents for row in _decode(data))
