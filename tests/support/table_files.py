"""Writes rows as tables."""

import csv

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq


def write_table(path, rows, encoding="utf-8", **dialect):
    cells = [list(rows[0]), *(list(item.values()) for item in rows)]
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for line in cells:
            book.active.append([c.replace("\r", "_x000D_") if isinstance(c, str) else c for c in line])
        book.save(path)
    else:
        with open(path, "w", newline="", encoding=encoding) as file:
            csv.writer(file, **dialect).writerows(cells)
    return path


def write_parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=7)
    return path
