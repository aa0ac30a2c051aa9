"""What a reader of one form is given, and what it yields."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from regraft.tasks.entities.data.documents import Span
from regraft.tasks.entities.settings import EntitySettings

HINT = 'Write JSON lines like {"text": "Ann left", "entities": [{"start": 0, "end": 3, "label": "PER"}]}'
TOO_MANY_CELLS = "has more cells than the header; put a cell that holds the separator in quotes"


@dataclass(frozen=True)
class Asked:
    """One file. Unless it is `labelled`, only its texts matter, and no mark costs one its row."""

    path: str
    name: str  # in messages
    options: EntitySettings
    labelled: bool
    warnings: list[str] = field(default_factory=list)  # which its reader adds to


@dataclass(frozen=True)
class Entry:
    """One document, as its file has it.

    Attributes:
        line: Where it starts, or 0 if it is the whole file.
        stated: The words of each span, where the file gives those too.
        has_offsets: Whether the spans' offsets are the file's own, and so may count anything.
        fields: Its other values, which may give its split or its group.
    """

    line: int
    text: str = ""
    spans: Sequence[Span] = ()
    stated: Sequence[str | None] = ()
    has_offsets: bool = False
    problem: str = ""
    fields: Mapping[str, str] = field(default_factory=dict)

    def marked(self) -> Iterator[tuple[Span, str | None]]:
        return itertools.zip_longest(self.spans, self.stated)
