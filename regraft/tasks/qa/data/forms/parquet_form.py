"""Reads questions from Parquet, a few rows at a time."""

from collections.abc import Iterator

from regraft.data import parquet, split_columns
from regraft.data.listing import MAX_PACKED_ROWS
from regraft.data.tables import arrow
from regraft.settings import TableOptions
from regraft.tasks.qa.data.forms import cells, names
from regraft.tasks.qa.data.forms.base import Contents, QuestionRow


def read(path: str, display_name: str, options: TableOptions) -> Contents:
    return Contents("questions in Parquet", _records(path, display_name, options))


def _records(path: str, display_name: str, options: TableOptions) -> Iterator[QuestionRow]:
    with parquet.opened(path, display_name) as file:
        header = file.schema.names
        name_of = names.roles(tuple(header))
        if lacking := [role for role in ("question", "context") if role not in name_of]:
            raise names.unreadable(display_name, header, lacking[0])
        wanted = [
            name for name in header if name in name_of.values() or split_columns.may_matter(name, options)
        ]
        for row in arrow.bounded_rows(file, wanted, MAX_PACKED_ROWS):
            fields = {role: row[name] for role, name in name_of.items() if row[name] is not None}
            # A data set that was uploaded as CSV keeps its answers as they were printed.
            if isinstance(text := fields.get("answers"), str) and text not in str(fields.get("context")):
                fields["answers"] = cells.parse(text)
            yield QuestionRow(fields, dict.fromkeys(header) | row)
