"""Finds which column of a list holds the image, the label, the split and the group."""

from collections.abc import Iterable
from dataclasses import dataclass

from regraft.data import splits
from regraft.data.tables import Table
from regraft.data.tables.header import IMAGE_NAMES, LABEL_NAMES, SAMPLE, cell, split_off
from regraft.data.tables.table import Rows, key
from regraft.errors import RegraftError, join_first
from regraft.settings import SourceOptions
from regraft.tasks.images.sources.image_files import IMAGE_CELL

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
_BOX = ("xmin", "bbox", "boundingboxannotationsxmin")
_UNASSIGNED = ("", "unassigned")


@dataclass(frozen=True)
class Columns:
    """Places in a row. -1 stands for a column that the list does not have."""

    header: list[str]
    rows: Rows
    image: int
    label: int
    split: int
    group: int
    # Cells from here on should be empty; if not, the row has several labels or a box.
    end: int | None

    def describe(self) -> str:
        def name(place: int) -> str:
            return f'"{self.header[place]}"' if cell(self.header, place) else f"column {place + 1}"

        places = {"image": self.image, "label": self.label, "split": self.split, "group": self.group}
        found = ", ".join(f"{role} from {name(place)}" for role, place in places.items() if place >= 0)
        return "no header; " * (not self.header) + found

    def split_of(self, cells: list[str]) -> str | None:
        """None for a word that means no split that we know."""
        word = key(cell(cells, self.split))
        if self.split >= 0 and key(cell(self.header, self.split)) == "isvalid":  # as fastai writes it
            word = {"true": "valid", "1": "valid", "false": "train", "0": "train"}.get(word, word)
        return "" if word in _UNASSIGNED else splits.named(word) or None


def find(table: Table, shown: str, options: SourceOptions, unlabelled: bool) -> Columns:
    header, rows = (table.header, table.rows) if table.header is not None else split_off(table.rows, options)
    if not rows:
        raise RegraftError(f"{shown} lists no images. Write one on each line, like: cat/1.jpg,cat")
    if not header:
        rows = _aligned(rows)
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

    roles = ("image", "label", "split", "group")
    chosen = {role: given(role, getattr(options, f"{role}_column")) for role in roles}

    def free() -> list[int]:
        row_numbers = names[:1] in ([""], ["unnamed0"]) and _counts_up(values[0])
        return [p for p in range(row_numbers, width) if values[p] and p not in chosen.values()]

    def known(role: str, choices: tuple[str, ...], among: list[int]) -> None:
        if chosen[role] is None:
            chosen[role] = next((p for name in choices for p in among if cell(names, p) == name), None)

    with_files = [
        p for p in free() if sum(bool(IMAGE_CELL.search(v)) for v in values[p]) * 2 > len(values[p])
    ]
    known("image", IMAGE_NAMES, with_files or free())
    known("label", LABEL_NAMES, free() + [place for place in range(width) if not values[place]])
    known("split", _SPLIT, [p for p in free() if cell(names, p) != "set" or _holds_splits(values[p])])
    if chosen["split"] is None and len(free()) > [chosen["image"], chosen["label"]].count(None):
        chosen["split"] = next((place for place in free() if _holds_splits(values[place])), None)
    if chosen["image"] is None:
        chosen["image"] = next((p for p in (with_files or free()) if p in free()), None)
    if len(free()) > (chosen["label"] is None):
        known("group", _GROUP, free())
    if chosen["label"] is None:
        # A row number, as pandas writes one, is no label.
        rest = [p for p in free() if not _counts_up([cell(cells, p) for _, cells in rows[:SAMPLE]])] or free()
        rest = [p for p in rest if p < len(header) or not header]
        if len(rest) == 1 or (rest and not header):
            chosen["label"] = next((place for place in rest if place > (chosen["image"] or 0)), rest[-1])
    if chosen["image"] is None or (chosen["label"] is None and not unlabelled):
        raise RegraftError(
            f"{shown} ({table.about}) does not make plain which column is the label. Its columns are: "
            f"{listed}.\n"
            "Name them with --image-column and --label-column, or the separator with --separator."
        )
    if not options.label_column and set(names) & set(_BOX):
        raise RegraftError(
            f"{shown} lists boxes, and Regraft labels whole images.\n"
            "If each image has one label all the same, name its column with --label-column."
        )
    image, label, split, group = (-1 if (place := chosen[role]) is None else place for role in roles)
    end = (
        None
        if header and table.is_sheet
        else len(header) or (None if options.label_column else max(image, label, split, group) + 1)
    )
    return Columns(header, rows, image, label, split, group, end)


def _filled_in(rows: Iterable[list[str]], place: int) -> list[str]:
    return [text for cells in rows if (text := cell(cells, place))]


def _holds_splits(values: list[str]) -> bool:
    return sum(bool(splits.named(v)) or v.lower() in _UNASSIGNED for v in values) > 0.6 * len(values)


def _counts_up(values: list[str]) -> bool:
    return len(values) > 2 and all(map(str.isdecimal, values)) and len(set(values)) == len(values)


def _aligned(rows: Rows) -> Rows:
    """AutoML lets each row have or lack the leading split."""
    if not any(
        len(cells) > 1 and _holds_splits(cells[:1]) and IMAGE_CELL.search(cells[1]) for _, cells in rows
    ):
        return rows
    return [(line, ["", *cells] if IMAGE_CELL.search(cells[0]) else cells) for line, cells in rows]
