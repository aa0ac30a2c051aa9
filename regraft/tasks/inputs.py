"""How inputs reach a task's model: from a command, a request, Python, or a batch."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from regraft.errors import RegraftError

if TYPE_CHECKING:
    from regraft.data.listing import Listing
    from regraft.evaluation.explanation import Explanation
    from regraft.settings.reading import Reading

# So many inputs are stored together, and at most so many are predicted again after a kill.
CHUNK_ROWS = 256
# The subfolder for the files that to_label.csv names.
COPIES = "to_label"


@dataclass(frozen=True, slots=True)
class Input:
    name: str
    value: Any = None  # for `Model.prepare`
    where: str = ""  # the line of a list, or the record of a file
    problem: str = ""  # why it cannot be predicted
    digest: str = ""  # the same for copies
    path: str = ""  # a file of its own that outlasts the run, if it has one
    may_pass: bool = False  # whether the problem can go with no change to the file, as a permission can
    kept: dict[str, str] | None = None  # by their columns: the cells that the results carry
    explanation: Explanation | None = None  # of its answer, for `preview` to draw


class Preview(NamedTuple):
    """How a report shows an input."""

    picture: str = ""  # a data URI
    text: str = ""


class Upload(NamedTuple):
    """A file that was sent to the server."""

    content: bytes
    media_type: str  # like "text/csv", or "" if the sender told none
    charset: str | None = None


class InputReader(Protocol):
    """A task's inputs.py, which reads its inputs whatever their labels are."""

    def label_columns(self, reading: Reading) -> Sequence[str]:
        """Returns the first columns of to_label.csv, which `regraft run` reads."""

    def from_argument(self, argument: Any, options: Any) -> list[Input]:
        """Returns the inputs that an argument of regraft predict stands for."""

    def from_request(self, instance: Any, index: int) -> Any:
        """Turns a request's JSON into an input's value. It must never name a file to be read."""

    def from_upload(self, upload: Upload, limit: int) -> list[Any]:
        """Returns the values in a file that was sent to the server, of which there may be at most `limit`."""

    def list_inputs(self, paths: Sequence[str], options: Any) -> Listing:
        """Lists the files of a batch. A source's `rows` is None if only reading it can tell them."""

    def chunks(self, listing: Listing, upload_to: str) -> Iterator[Any]:
        """Yields JSON values that together cover every row, and change whenever their inputs do.

        With `upload_to`, the workers lack this machine's files, so those are copied into that folder.
        """

    def read(self, chunk: Any, positions: Collection[int] | None = None) -> Iterator[Input]:
        """Yields every input of a chunk, bad ones too. Only those at `positions` need their values."""

    def preview(self, item: Input) -> Preview:
        """Returns how the report shows an input."""

    def to_label(self, item: Input, folder: str) -> Sequence[str]:
        """Returns an input's cells under `label_columns`. Copies go into `folder`, under `COPIES`."""


def refuse_mapping(inputs: object) -> None:
    """Raises for a mapping, since iterating one gives its keys and not its values."""
    if isinstance(inputs, Mapping):
        raise RegraftError(
            f"predict takes a list of inputs or a data frame, and not a {type(inputs).__name__}. "
            "For one input, give it like: model.predict([inputs])"
        )
