"""The table of the forms that entities come in."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from regraft.data import parquet, tables
from regraft.data.tables import json_lines, xlsx
from regraft.storage.text import skim
from regraft.tasks.entities.data.forms import brat, conll, conll_columns, containers, marked_table
from regraft.tasks.entities.data.forms.base import Asked, Entry

FILES = "files"
TABLE = "table"
_TEXT_WITH_ENTITIES = re.compile(r'\s*\[\s*".*",\s*\{\s*"entities"')
_TABLE_NAME = re.compile(r"(?i)\.([ct]sv|xlsx)(\.gz)?$")


class Form(NamedTuple):
    title: str
    read: Callable[[Asked], Iterator[Entry]]


# By the names that listings store.
FORMS = {
    "conll": Form("CoNLL's form", conll.read),
    "json": Form("JSON", containers.read_json),
    "parquet": Form("Parquet", containers.read_parquet),
    TABLE: Form("a table", marked_table.read),
    FILES: Form("text files, each one document", brat.read),
}


def is_json(start: str) -> bool:
    return json_lines.is_json(start) or bool(_TEXT_WITH_ENTITIES.match(start))


def of_file(path: str) -> str:
    """Returns the name of a file's form. One that is in no other is a single text."""
    if parquet.is_parquet(path):
        return "parquet"
    data = tables.read_start(path)
    start = "" if data.startswith(xlsx.MAGIC_NUMBER) else skim(data)
    if is_json(start):
        return "json"
    return "conll" if conll_columns.matches(start) else TABLE if _TABLE_NAME.search(path) else FILES
