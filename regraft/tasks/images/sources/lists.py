"""A list of images and labels: CSV and its kin, JSON lines, or a workbook."""

import os
import unicodedata

from regraft import storage
from regraft.data import splits, tables
from regraft.data.listing import ListedFile, Source
from regraft.data.tables import columns
from regraft.data.tables.columns import Columns
from regraft.data.tables.header import cell
from regraft.errors import RegraftError
from regraft.escaping import printable
from regraft.settings import SourceOptions
from regraft.tasks.images.sources.image_files import IMAGE_CELL, UNLABELLED
from regraft.tasks.images.sources.resolve_paths import Located, locate


def read_columns(
    path: str, shown: str, options: SourceOptions, unlabelled: bool = False
) -> tuple[Columns, str]:
    table = tables.read_table(path, shown, options, IMAGE_CELL)
    found = columns.find(table, shown, options, unlabelled)
    return found, f"{table.about}; {found.describe()}"


def label_of(found: Columns, cells: list[str]) -> str:
    label = cell(cells, found.label).replace(tables.SEVERAL, ", ") if found.label >= 0 else UNLABELLED
    return unicodedata.normalize("NFC", printable(label))


def read(
    path: str, shown: str, options: SourceOptions, unlabelled: bool, role: str = ""
) -> tuple[Source, list[ListedFile]]:
    """`role` is the split that the whole list was given as."""
    found, about = read_columns(path, shown, options, unlabelled)
    role = role or splits.in_file_name(storage.file_name(path))
    wanted = [(cell(cells, found.image), found.split_of(cells) or role) for _, cells in found.rows]
    labels = {label_of(found, cells) for _, cells in found.rows}
    base, places = locate([row for row in wanted if row[0]], labels, path, shown, options.base_dir)
    nowhere = Located("", problem="names no image")
    files = [
        _file(found, line, cells, places.get(row, nowhere), shown)
        for (line, cells), row in zip(found.rows, wanted, strict=True)
    ]
    if all(file.problem for file in files):
        first = next((file for file in files if file.name), files[0])
        remedy = (
            "Paths are relative to the list; use --base-dir to name another folder."
            if first.problem.startswith("was not found")
            else "If a column was misread, name it with --image-column or --label-column."
        )
        raise RegraftError(
            f'{shown}, line {first.line}: "{first.name}" {first.problem}, '
            f"and no other row is usable either.\n"
            f"{remedy}\nThe list was read as: {about}."
        )
    usable = next(file for file in files if not file.problem)
    if usable.version and base != (options.base_dir or os.path.dirname(path)):
        about += f"; files under {base}"
    if usable.version and usable.path:
        about += f'; "{usable.name}" is {usable.path}'
    return Source(location=path, folder=base, about=f"a list; {about}"), files


def _file(found: Columns, line: int, cells: list[str], place: Located, shown: str) -> ListedFile:
    name, label, split = cell(cells, found.image), label_of(found, cells), found.split_of(cells)
    extra = [text for text in cells[found.end :] if text] if found.end else []
    if split is None and not place.problem:
        raise RegraftError(
            f'{shown}, line {line}: the split "{cell(cells, found.split)}" is none of train, validation, '
            f"test "
            "and unassigned.\nChange it, or pass --split-column none."
        )
    if extra and found.header:
        problem = "has more cells than the header; put a cell that holds the separator in quotes"
    elif sum(text.replace(".", "", 1).isdecimal() for text in (label, *extra)) >= 4:
        problem = "has a box, and Regraft labels whole images"
    elif extra or tables.SEVERAL in cell(cells, found.label):
        problem = "has several labels, and Regraft gives each image one"
    else:
        problem = place.problem or "has no label" * (not label)
    entry = place.entry or storage.FileInfo("", 0, "")
    return ListedFile(
        name,
        label,
        split or "",
        entry.size,
        entry.version,
        path="" if place.path == name else place.path,
        group=cell(cells, found.group),
        line=line,
        problem=problem,
    )
