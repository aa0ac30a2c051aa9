"""Finds which column of a list holds the input, the label, the split and the group."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from regraft.data import splits
from regraft.data.tables import Table
from regraft.data.tables.header import LABEL_HEADERS, SAMPLE, InputColumn, cell, split_header
from regraft.data.tables.table import Rows, key
from regraft.errors import RegraftError, join_first
from regraft.settings import SourceOptions

_SPLIT = (
    "dataitemresourcelabelsaiplatformgoogleapiscommluse",
    "mluse",
    "split",
    "subset",
    "partition",
    "set",
    "isvalid",
)
_GROUP = ("group", "groupid")
_UNASSIGNED = ("", "unassigned")


@dataclass(frozen=True)
class Columns:
    """Places in a row. -1 stands for a column that the list does not have."""

    header: list[str]
    rows: Rows
    input: int
    label: int
    split: int
    group: int
    # Cells from here on should be empty; if not, the row has several labels or a box.
    end: int | None

    def describe(self, input_role: str) -> str:
        def name(place: int) -> str:
            return f'"{self.header[place]}"' if cell(self.header, place) else f"column {place + 1}"

        places = {input_role: self.input, "label": self.label, "split": self.split, "group": self.group}
        found = ", ".join(f"{role} from {name(place)}" for role, place in places.items() if place >= 0)
        return "no header; " * (not self.header) + found

    def split_of(self, cells: list[str]) -> str | None:
        """None for a word that means no split that we know."""
        word = key(cell(cells, self.split))
        if self.split >= 0 and key(cell(self.header, self.split)) == "isvalid":  # as fastai writes it
            word = {"true": "valid", "1": "valid", "false": "train", "0": "train"}.get(word, word)
        return "" if word in _UNASSIGNED else splits.named(word) or None


def find_columns(
    table: Table, shown: str, column: InputColumn, options: SourceOptions, unlabelled: bool
) -> Columns:
    """Finds a table's header and the role of each column.

    Args:
        table: The rows, as `read_table` returns them.
        shown: The file's name in messages.
        column: How to recognise the input column.
        options: The label, split and group columns that the user selected.
        unlabelled: Whether the label column may be missing.

    Returns:
        The columns, and the rows of data.
    """
    header, rows = table.header, table.rows
    if header is None:
        header, rows = split_header(rows, column, options.label_column)
    if not rows:
        raise RegraftError(f"{shown} lists no {column.role}s. Write one on each line, like: {column.example}")
    if not header:
        rows = _aligned(rows, column.pattern)
    elif all(
        len(cells) == len(header) + 1 and cells[-1] and cells[0].isdecimal() for _, cells in rows[:SAMPLE]
    ):
        header = ["", *header]  # R gives its row numbers no name
    names = [key(name) for name in header]
    sample = [cells for _, cells in rows[:: max(1, len(rows) // SAMPLE)]]
    width = max(len(header), *map(len, sample))
    # A column that the sample finds empty may still say "test" on a few rows.
    values = [
        _filled_in(sample, place) or _filled_in((cells for _, cells in rows), place) for place in range(width)
    ]
    listed = join_first((name for name in header if name), 20) or f"1 to {width}, with no header"

    def given(flag: str, wanted: str | None) -> int | None:
        if wanted is None:
            return None
        if wanted in header or (key(wanted) and key(wanted) in names):
            return header.index(wanted) if wanted in header else names.index(key(wanted))
        if wanted.isdecimal() and 1 <= int(wanted) <= width:
            return int(wanted) - 1
        if wanted == "none" and flag in ("split", "group"):
            return -1
        raise RegraftError(f'{shown} has no column "{wanted}". Give --{flag}-column one of: {listed}.')

    chosen = {"input": given(column.role, column.selected)}
    chosen |= {role: given(role, getattr(options, f"{role}_column")) for role in ("label", "split", "group")}

    def free() -> list[int]:
        row_numbers = names[:1] in ([""], ["unnamed0"]) and _counts_up(values[0])
        return [p for p in range(row_numbers, width) if values[p] and p not in chosen.values()]

    def known(role: str, choices: tuple[str, ...], among: list[int]) -> None:
        if chosen[role] is None:
            chosen[role] = next((p for name in choices for p in among if cell(names, p) == name), None)

    with_files = [
        p for p in free() if sum(bool(column.pattern.search(v)) for v in values[p]) * 2 > len(values[p])
    ]
    known("input", column.headers, with_files or free())
    known("label", LABEL_HEADERS, free() + [place for place in range(width) if not values[place]])
    known("split", _SPLIT, [p for p in free() if cell(names, p) != "set" or _holds_splits(values[p])])
    if chosen["split"] is None and len(free()) > [chosen["input"], chosen["label"]].count(None):
        chosen["split"] = next((place for place in free() if _holds_splits(values[place])), None)
    if chosen["input"] is None:
        chosen["input"] = next((p for p in (with_files or free()) if p in free()), None)
    if len(free()) > (chosen["label"] is None):
        known("group", _GROUP, free())
    if chosen["label"] is None:
        # A row number, as pandas writes one, is no label.
        rest = [p for p in free() if not _counts_up([cell(cells, p) for _, cells in rows[:SAMPLE]])] or free()
        rest = [p for p in rest if p < len(header) or not header]
        if len(rest) == 1 or (rest and not header):
            chosen["label"] = next((place for place in rest if place > (chosen["input"] or 0)), rest[-1])
    if chosen["input"] is None or (chosen["label"] is None and not unlabelled):
        raise RegraftError(
            f"{shown} ({table.about}) does not make plain which column is the label. Its columns are: "
            f"{listed}.\n"
            f"Name them with --{column.role}-column and --label-column, or the separator with --separator."
        )
    places = [-1 if place is None else place for place in chosen.values()]
    input_place, label, split, group = places
    end = len(header) or (None if options.label_column else max(places) + 1)
    return Columns(header, rows, input_place, label, split, group, None if header and table.is_sheet else end)


def _filled_in(rows: Iterable[list[str]], place: int) -> list[str]:
    return [text for cells in rows if (text := cell(cells, place))]


def _holds_splits(values: list[str]) -> bool:
    return sum(bool(splits.named(v)) or v.lower() in _UNASSIGNED for v in values) > 0.6 * len(values)


def _counts_up(values: list[str]) -> bool:
    return len(values) > 2 and all(map(str.isdecimal, values)) and len(set(values)) == len(values)


def _aligned(rows: Rows, pattern: re.Pattern[str]) -> Rows:
    """AutoML lets each row have or lack the leading split."""
    if not any(len(cells) > 1 and _holds_splits(cells[:1]) and pattern.search(cells[1]) for _, cells in rows):
        return rows
    return [(line, ["", *cells] if pattern.search(cells[0]) else cells) for line, cells in rows]
