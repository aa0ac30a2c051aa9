"""Turns the rows of a Parquet file into a table's rows of text, with Hugging Face's names for classes."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from regraft import storage
from regraft.data import parquet
from regraft.data.label_sets import SEVERAL
from regraft.data.tables.header import LABEL_HEADERS
from regraft.data.tables.table import MAX_ROWS, Table, clean, key, spooled, too_many_rows
from regraft.data.tables.text_file import MAX_BYTES


def plain_columns(file: parquet.ParquetFile) -> list[str]:
    """Returns the columns that could be a label or a path. One inside a struct is named like image.path."""
    import pyarrow as pa

    usual = [name for name in file.schema.names if key(name) in LABEL_HEADERS]
    vector = usual[0] if len(usual) == 1 else None

    def names(field: Any) -> Iterator[str]:
        kind = field.type
        if pa.types.is_struct(kind):
            yield from (name for child in field.flatten() for name in names(child))
            return
        item = getattr(kind, "value_type", kind)
        # Transformers wants several labels as a vector of floats.
        is_embedding = item != kind and pa.types.is_floating(item) and field.name != vector
        if not (is_embedding or is_bytes(item)):
            yield field.name

    return [name for field in file.schema for name in names(field)]


def is_bytes(kind: Any) -> bool:
    return "binary" in str(kind).partition("<")[0]


def class_names(file: parquet.ParquetFile) -> dict[str, list[str]]:
    """Returns the names of the classes in each ClassLabel column, or in each list of them."""
    by_column = {}
    for column, feature in file.features().items():
        with contextlib.suppress(AttributeError, KeyError, TypeError):
            by_column[column] = [str(name) for name in feature.get("feature", feature)["names"]]
    return by_column


def value_of(row: dict[str, Any], column: str) -> Any:
    if column in row:
        return row[column]
    outer, _, inner = column.partition(".")
    return value_of(row[outer], inner) if isinstance(row.get(outer), dict) else None


def text_of(value: Any, names: Sequence[str] | None = None) -> str:
    """Returns a value as a cell. Among `names`, a negative number stands for no label."""
    if isinstance(value, list):
        return SEVERAL.join(text_of(item, names) for item in value)
    if value is None or value != value:  # pandas writes a missing number as NaN
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if names is not None and isinstance(value, int) and value < len(names):
        return clean(names[value]) if value >= 0 else ""
    return str(value).lower() if isinstance(value, bool) else clean(str(value))


def read(
    file: parquet.ParquetFile,
    named: bool,
    limit: int | None = None,
    max_rows: int = MAX_ROWS,
) -> Table:
    """Reads the plain columns of all rows, or of the first `limit`. `named` puts names for class numbers."""
    header = plain_columns(file)
    names = class_names(file)
    given = itertools.islice(bounded_rows(file, header, file.count if limit else max_rows), limit)
    rows = spooled(enumerate((cells_of(row, header, names, named) for row in given), start=1))
    return Table(rows, "Parquet", header, unit="row")


def bounded_rows(
    file: parquet.ParquetFile, columns: Sequence[str] | None, max_rows: int
) -> Iterator[dict[str, Any]]:
    """Yields the rows of a file that is within the limits on a table."""
    if file.count > max_rows:
        raise too_many_rows(file.name, max_rows)
    size = 0
    for row in file.rows(columns):
        # A small file can repeat one long value in every row.
        size += sum(len(str(value)) for value in row.values())
        if size > MAX_BYTES:
            raise storage.TooLargeError(file.name, MAX_BYTES)
        yield row


def cells_of(
    row: dict[str, Any], header: Sequence[str], names: dict[str, list[str]], named: bool
) -> list[str]:
    if not named:
        names = {column: [] for column in names}
    return [text_of(value_of(row, column), names.get(column)) for column in header]
