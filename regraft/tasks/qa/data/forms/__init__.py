"""The forms that a file of questions can have, which are told apart by their first bytes."""

from regraft import storage
from regraft.data import parquet, tables
from regraft.data.tables import json_lines
from regraft.errors import RegraftError
from regraft.settings import TableOptions
from regraft.storage.text import skim
from regraft.tasks.qa.data.forms import json_forms, parquet_form, table_forms
from regraft.tasks.qa.data.forms.base import Contents


def read(path: str, display_name: str, options: TableOptions) -> Contents:
    """Opens a file of any form, which may be compressed."""
    if not storage.is_file(path):
        raise RegraftError(f"The questions {display_name} were not found. Check the path.")
    if parquet.is_parquet(path):
        return parquet_form.read(path, display_name, options)
    start = skim(tables.read_start(path))
    is_json = json_lines.is_json(start) or not start.strip("[] \r\n\t")
    return (json_forms if is_json else table_forms).read(path, display_name, options)
