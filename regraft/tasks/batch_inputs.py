"""What a task gives batch prediction: its inputs, in chunks that any machine can read."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from regraft.data.listing import Listing
    from regraft.settings import SourceOptions

# So many inputs are stored together, and at most so many are predicted again after a kill.
CHUNK_ROWS = 256
# The subfolder for the files that to_label.csv names.
COPIES = "to_label"


@dataclass(frozen=True, slots=True)
class Input:
    name: str
    value: Any = None  # for `Task.prepare`
    where: str = ""  # the line of a list, or the record of a file
    problem: str = ""  # why it cannot be predicted
    digest: str = ""  # the same for copies
    path: str = ""  # a file of its own that outlasts the run, if it has one
    may_pass: bool = False  # whether the problem can go with no change to the file, as a permission can


class Preview(NamedTuple):
    """How a report shows an input."""

    picture: str = ""  # a data URI
    text: str = ""


class InputReader(Protocol):
    """A module that reads a task's inputs, whatever their labels are.

    Attributes:
        LABEL_COLUMNS: The first columns of to_label.csv, which `regraft run` reads.
    """

    LABEL_COLUMNS: Sequence[str]

    def list_inputs(self, paths: Sequence[str], options: SourceOptions) -> Listing:
        """Lists the files. A source's `rows` is None if only reading it can tell them."""

    def chunks(self, listing: Listing, upload_to: str) -> Iterator[Any]:
        """Yields JSON values that together cover every row, and change whenever their inputs do.

        With `upload_to`, the workers lack this machine's files, so those are copied into that folder.
        """

    def read(self, chunk: Any, positions: Collection[int] | None = None) -> Iterator[Input]:
        """Yields every input of a chunk, bad ones too. Only those at `positions` need their values."""

    def preview(self, found: Input) -> Preview: ...

    def to_label(self, found: Input, folder: str) -> Sequence[str]:
        """Returns an input's cells under `LABEL_COLUMNS`. Copies go into `folder`, under `COPIES`."""
