"""--corrections: labels that replace those in the data, as a report saves them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple, Self

from regraft import storage
from regraft.data import label_sets, tables
from regraft.data.listing import Correction
from regraft.data.rows import Row
from regraft.data.tables import label_cells
from regraft.data.tables.header import cell
from regraft.data.tables.table import clean, key
from regraft.errors import RegraftError, join_first, plural
from regraft.escaping import printable, unescape_cell
from regraft.settings import TableOptions
from regraft.storage import urls
from regraft.storage.documents import Document

MAX_CORRECTIONS = 100_000
_HEADER_CELL = re.compile(r"(?i)^\W*label\W*$")
_TITLE_ROWS = 30


class Corrections(Document):
    """Lies beside the records, so that the next report's file holds these corrections too."""

    FILE: ClassVar[str] = "corrections.json"
    HOLDS: ClassVar[str] = "corrections"

    corrections: list[Correction]

    @classmethod
    def beside(cls, records: str) -> Self:
        return cls.read(records) if storage.is_file(f"{records}/{cls.FILE}") else cls(corrections=[])


def read(name: str, skip_unlabelled: bool = False) -> list[Correction]:
    """Reads a table with the columns `label`, and `file` or `sha256`."""
    if not storage.is_file(path := storage.resolve(name)):
        raise RegraftError(f"--corrections {name} was not found. Check the path.")
    # The separator and the sheet that the user gave are the data's.
    table = tables.read_prose(path, name, TableOptions(), _HEADER_CELL)
    table.refuse_odd(name)
    rows = [(0, table.header), *table.rows] if table.header else table.rows
    headers = ([key(text) for text in cells] for _, cells in rows[:_TITLE_ROWS])
    candidates = (
        (n, names) for n, names in enumerate(headers) if "label" in names and {"file", "sha256"} & {*names}
    )
    start, header = next(candidates, (-1, []))
    if not header:
        raise RegraftError(
            f'{name} needs a header with the columns "file" and "label". Save it from a report, or write '
            "lines like: cat/1.jpg,dog"
        )
    if len(rows) - start - 1 > MAX_CORRECTIONS:
        raise RegraftError(f"{name} has over {MAX_CORRECTIONS:,} corrections. Make them in the data itself.")
    columns = {role: header.index(role) for role in Correction.model_fields if role in header}
    corrections: dict[str, Correction] = {}
    for line, cells in rows[start + 1 :]:
        texts = {role: printable(unescape_cell(clean(cell(cells, n)))) for role, n in columns.items()}
        file, label, digest = (_composed(texts.get(role, "")) for role in Correction.model_fields)
        file = urls.public_name(file)
        if [key(text) for text in cells] == header:  # as files that were joined have
            continue
        if skip_unlabelled and not label:
            continue
        if not label or not (file or digest):
            raise RegraftError(
                f"{name}, line {line} lacks a file or a label. Fill it in, or remove the line."
            )
        if digest and not re.fullmatch(r"(?i)[0-9a-f]{64}", digest):
            raise RegraftError(f'{name}, line {line}: "{digest[:70]}" is no SHA-256. Empty it to go by name.')
        new = Correction(file=file, label=label, sha256=digest.lower())
        if (earlier := corrections.setdefault(new.sha256 or file, new)).label != label:
            raise RegraftError(
                f'{name}, line {line} calls {file or digest} "{label}", and an earlier line '
                f'"{earlier.label}". Remove one of them.'
            )
    return list(corrections.values())


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def by_key(corrections: Iterable[Correction]) -> dict[str, str]:
    """Returns each label by what finds its example."""
    return {correction.sha256 or correction.file: correction.label for correction in corrections}


def _keys(row: Row) -> tuple[str, str]:
    return row.digest, _composed(printable(row.name))


def with_bars(labels: Iterable[str]) -> list[str]:
    """Returns the classes whose own names hold a bar, which a correction must not be split at."""
    names = {name for label in labels if label_sets.JOINER in label for name in label_sets.members(label)}
    return sorted((name for name in names if label_sets.JOINER in name), key=len, reverse=True)


def corrected(row: Row, labels: dict[str, str], whole: Sequence[str] = ()) -> Row:
    """Returns the row with its correction, if it has one. `whole` is from `with_bars`."""
    label = next((labels[name] for name in _keys(row) if name in labels), row.label)
    if label_sets.is_set(row.label) and label != row.label:
        label = label_sets.of(_names_in(label, [*with_bars([row.label]), *whole]))
    return row if label == row.label else row.but(label=label, source_id=None)


def _names_in(text: str, whole: Sequence[str]) -> list[str]:
    if label_cells.is_list(text):
        return label_cells.split(text, "")
    one_name = "|".join([*(rf"\s*{re.escape(name)}\s*(?![^|])" for name in whole), r"[^|]+"])
    return list(map(clean, re.findall(one_name, text)))


class Review(NamedTuple):
    note: str  # of what was applied
    warnings: list[str]
    objections: list[str]


def review(corrections: list[Correction], rows: Iterable[Row]) -> Review:
    """Takes all the corrected rows, and tells what became of the corrections."""
    labels = by_key(corrections)
    matched = set[str]()
    classes = set[str]()
    given = set[str]()
    for row in rows:
        if names := labels.keys() & _keys(row):
            matched |= names
            given.update(label_sets.members(row.label) if row.digest else ())
        else:
            classes.update(label_sets.members(row.label))
    result = Review(f"Applied {len(matched):,} of {plural(len(corrections), 'correction')}", [], [])
    # A hash that matches nothing is of an example that has gone. A name may just be written otherwise.
    if unmatched := [c.file for c in corrections if not c.sha256 and c.file not in matched]:
        result.objections.append(
            f"--corrections names files that are not in the data: {join_first(unmatched, 3)}.\n"
            "Name each file as the report does, or remove its line."
        )
    if new := sorted(given - classes):
        result.warnings.append(
            f"Only corrected examples have these labels; check their spelling: {join_first(new)}."
        )
    return result
