"""Reads Excel's .xlsx, with each cell as the text that Excel shows."""

import datetime
import io
import itertools
import re
import warnings
import zipfile
from typing import Any

from regraft.data.tables.table import (
    MAX_COLUMNS,
    MAX_ROWS,
    MAX_WHOLE_BYTES,
    Rows,
    Table,
    clean,
    key,
    too_many_rows,
)
from regraft.errors import RegraftError, join_first
from regraft.settings import TableOptions

MAGIC_NUMBER = b"PK\x03\x04"
# With the blanks between them. A workbook within MAX_WHOLE_BYTES has no room to fill this many.
_MAX_CELLS = 100_000_000


def is_workbook(local_file: str) -> bool:
    """Returns whether a zip file is an Excel or OpenDocument workbook."""
    try:
        with zipfile.ZipFile(local_file) as zipped:
            return bool({"xl/workbook.xml", "META-INF/manifest.xml"} & set(zipped.namelist()))
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return False


def read(
    data: bytes, display_name: str, options: TableOptions, key_cell: re.Pattern[str], verbatim: bool
) -> Table:
    sheets = _sheets(data, display_name, options.sheet)
    if not options.sheet and (usual := options.as_trained(["sheet"], sheets).sheet):
        sheets = {usual: sheets[usual]}
    for name, rows in sheets.items():
        sheets[name] = [
            (number, list(map(_unescaped if verbatim else clean, cells))) for number, cells in rows
        ]
    keyed = [name for name, rows in sheets.items() if any(any(map(key_cell.search, c)) for _, c in rows[:50])]
    names = keyed or [name for name, rows in sheets.items() if rows] or [*sheets, ""][:1]
    if len(names) > 1:
        raise RegraftError(
            f"{display_name} has several sheets that could be the list: {join_first(names)}. Give --sheet."
        )
    return Table(sheets.get(names[0], []), f'sheet "{names[0]}"', is_sheet=True)


def first_rows(data: bytes, display_name: str, limit: int) -> list[Table]:
    """Returns the first rows of each visible sheet."""
    sheets = _sheets(data, display_name, None, limit)
    return [Table(rows, f'sheet "{name}"', is_sheet=True) for name, rows in sheets.items()]


def _unescaped(cell: str) -> str:
    return cell.replace("_x000D_", "\r")  # how Excel stores a carriage return


def _sheets(data: bytes, display_name: str, title: str | None, limit: int | None = None) -> dict[str, Rows]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as zipped:
            size = sum(entry.file_size for entry in zipped.infolist() if "media/" not in entry.filename)
        if size > MAX_WHOLE_BYTES:
            raise RegraftError(f"{display_name} unpacks to over {MAX_WHOLE_BYTES >> 20} MB. Save it as CSV.")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            sheets = [
                sheet
                for sheet in book.worksheets
                if (key(sheet.title) == key(title) if title else sheet.sheet_state == "visible")
            ]
            if title and not sheets:
                choices = join_first(book.sheetnames)
                raise RegraftError(f'{display_name} has no sheet "{title}". Give --sheet one of: {choices}.')
            return {sheet.title: _rows(sheet, display_name, limit) for sheet in sheets}
    except (RegraftError, MemoryError):
        raise
    except Exception as error:  # openpyxl raises many kinds on a file that is not its own
        raise RegraftError(
            f"{display_name} cannot be read as a workbook ({error}). Save it as .xlsx or CSV."
        ) from None


def _rows(sheet: Any, display_name: str, limit: int | None) -> Rows:
    from openpyxl.cell.read_only import EMPTY_CELL

    sheet.reset_dimensions()  # some writers state a wrong size, and the rest would be left out
    rows = []
    size = 0
    for number, row in enumerate(itertools.islice(sheet.iter_rows(), limit), start=1):
        if number > MAX_ROWS:
            raise too_many_rows(display_name)
        # openpyxl pads a row as far as its last cell, which may be in column XFD.
        stored = {cell.column - 1: _text(cell) for cell in row[:MAX_COLUMNS] if cell is not EMPTY_CELL}
        if any(map(clean, stored.values())):
            cells = [""] * (max(stored) + 1)
            for index, text in stored.items():
                cells[index] = text
            rows.append((number, cells))
            size += len(cells)
        if size > _MAX_CELLS:
            raise RegraftError(
                f'{display_name}, sheet "{sheet.title}" spans over {_MAX_CELLS:,} cells, the limit.\n'
                "Delete what lies far to the right of the list."
            )
    return rows


def _text(cell: Any) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":  # such as #N/A, from a lookup that found no label
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and float(value).is_integer():
        zeros = cell.number_format if re.fullmatch("0+", cell.number_format or "") else ""
        return str(int(value)).zfill(len(zeros))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value)
