"""What a reader of one form of texts is given."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from regraft.data import tables
from regraft.data.listing import ListedFile
from regraft.data.tables import Table, json_lines
from regraft.data.tables.text_file import TextFile
from regraft.errors import RegraftError
from regraft.tasks.text.settings import TextSettings

HEADER = ["text", "label"]
_SAMPLED_ROWS = 200


@dataclass(frozen=True)
class Start:
    """The start of a file, by which its form is told."""

    text: str

    @functools.cached_property
    def lines(self) -> list[str]:
        return [line for line in map(str.strip, self.text.splitlines()) if line]

    @functools.cached_property
    def values(self) -> list[Any]:
        """Its first values, if it is JSON."""
        return json_lines.first_values(self.text, _SAMPLED_ROWS) if json_lines.is_json(self.text) else []

    def mostly(self, test: Callable[[dict[str, Any]], object]) -> bool:
        """Tells whether over half of its values are objects that pass a test."""
        return 2 * sum(bool(isinstance(value, dict) and test(value)) for value in self.values) > len(
            self.values
        )


@dataclass(frozen=True)
class Asked:
    """One file of a source.

    Attributes:
        name: What messages call it.
        labelled: Whether its labels matter. If not, no mark costs a text its row.
    """

    file: ListedFile
    folder: str
    name: str
    options: TextSettings
    labelled: bool

    @property
    def path(self) -> str:
        return self.file.location(self.folder)

    @functools.cached_property
    def text(self) -> TextFile:
        if not (opened := tables.open_table(self.path, self.name, self.options)):
            raise RegraftError(f"{self.name} is a workbook, and not plain text. Leave out --data-format.")
        return opened


class Format(NamedTuple):
    """A form of file. `matches` tells it from its start, unless a folder's names or only the user can."""

    title: str
    read: Callable[[Asked], Table]
    matches: Callable[[Start], bool] | None = None
