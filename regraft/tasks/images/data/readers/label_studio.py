"""Label Studio's exports: CSV, TSV, JSON and JSON-MIN. Each becomes a plain list."""

import contextlib
import json
import re
from dataclasses import replace

from regraft.data.tables import SEVERAL, Table
from regraft.data.tables.header import BOOKKEEPING, cell
from regraft.data.tables.table import key
from regraft.errors import RegraftError, join_first
from regraft.spool import Spool
from regraft.tasks.images.data.readers.image_files import IMAGE_CELL
from regraft.tasks.images.settings import ImageSettings

_FULL_EXPORT = "annotations.result."
_CHOICES = (f"{_FULL_EXPORT}value.choices", f"{_FULL_EXPORT}value.taxonomy")
_REGIONS = re.compile(r"(rectangle|polygon|brush|keypoint|ellipse)labels")


def as_list(table: Table, display_name: str, options: ImageSettings) -> tuple[Table, ImageSettings]:
    """Returns an export with plain labels, and options that name its label. Any other table is unchanged."""
    header = table.header or (table.rows[0][1] if table.rows else [])
    is_full = any(name.startswith(_FULL_EXPORT) for name in header)
    if not is_full and not {"annotationid", "annotator", "leadtime"} <= set(map(key, header)):
        return table, options
    rows = table.rows[table.header is None :]
    label = options.label_column or _label_column(header, [cells for _, cells in rows[:200]], display_name)
    if label in header:
        # In JSON-MIN, a row with several choices has them one level down.
        indices = [header.index(name) for name in (label, f"{label}.choices") if name in header]
        rows = Spool((line, _with_choices(cells, indices)) for line, cells in rows)
    plain = replace(table, rows=rows, header=header, about=f"Label Studio's export, {table.about}")
    return plain, options.model_copy(update={"label_column": label})


def _label_column(header: list[str], sample: list[list[str]], display_name: str) -> str:
    if choices := [name for name in _CHOICES if name in header]:
        return choices[0]

    def holds(index: int, pattern: re.Pattern[str]) -> bool:
        return any(pattern.search(cell(cells, index)) for cells in sample)

    others = [(n, name) for n, name in enumerate(header) if name and key(name) not in BOOKKEEPING]
    drawn = [name for n, name in others if _REGIONS.search(name) or holds(n, _REGIONS)]
    names = [name.removesuffix(".choices") for n, name in others if not holds(n, IMAGE_CELL)]
    if "choice" in names or (len(set(names)) == 1 and not drawn):
        return "choice" if "choice" in names else names[0]
    if drawn:
        raise RegraftError(
            f"{display_name} is Label Studio's export of boxes or other regions, and Regraft labels whole "
            "images.\nExport a project that labels with Choices."
        )
    raise RegraftError(
        f"{display_name} is Label Studio's export, with no obvious column of choices.\n"
        f"Give --label-column one of: {join_first(names, 20) or 'none; export it once tasks are labelled'}."
    )


def _with_choices(cells: list[str], indices: list[int]) -> list[str]:
    """Puts the distinct choices in the first of the columns. Annotators who agree make one."""
    choices = [choice for n in indices for choice in cell(cells, n).split(SEVERAL) if choice]
    if choices and choices[0].startswith("{"):
        with contextlib.suppress(ValueError, KeyError, TypeError):
            choices = list(map(str, json.loads(choices[0])["choices"]))
    padded = cells + [""] * (indices[0] + 1 - len(cells))
    return [*padded[: indices[0]], SEVERAL.join(dict.fromkeys(choices)), *padded[indices[0] + 1 :]]
