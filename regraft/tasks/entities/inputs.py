"""Reads texts in any form for prediction. Their spans play no part."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from regraft.data.listing import Listing
from regraft.data.sources import lister
from regraft.errors import RegraftError
from regraft.parallel import batched_by_size
from regraft.settings.reading import Reading
from regraft.storage import fingerprints
from regraft.tasks.entities.data import rows, sources
from regraft.tasks.entities.data.forms import marked_table
from regraft.tasks.entities.settings import EntitySettings
from regraft.tasks.inputs import CHUNK_ROWS, Input, Preview, Upload
from regraft.tasks.plain_texts import is_path, text_in
from regraft.tokens.encoders import excerpt

_CHUNK_CHARACTERS = 1 << 20


def list_inputs(paths: Sequence[str], options: EntitySettings) -> Listing:
    return lister.list_inputs("entities", sources.list_path, paths, options)


def from_argument(argument: Any, options: EntitySettings) -> list[Input]:
    """Returns the texts that a command's argument names, or else the argument itself."""
    if not is_path(argument):
        return [Input("The text", argument)]
    documents = rows.read(list_inputs([argument], options), 0, labelled=False)
    return [Input(row.name, document.text, problem=row.problem, kept=row.kept) for row, document in documents]


def from_request(instance: Any, index: int) -> str:
    text = instance.get("text", instance.get("content")) if isinstance(instance, dict) else instance
    if not isinstance(text, str):
        raise RegraftError('it is neither a string nor like {"text": "..."}.')
    return text


def from_upload(upload: Upload, limit: int) -> list[str]:
    return [text_in(upload, marked_table.HEADER_CELL)]


def chunks(listing: Listing, upload_to: str) -> Iterator[Any]:
    """A chunk holds the texts themselves."""
    for index in range(len(listing.sources)):
        entries = (
            (one.text, row.name, row.problem, row.kept)
            for row, one in rows.read(listing, index, labelled=False)
        )
        yield from batched_by_size(entries, lambda entry: len(entry[0]), _CHUNK_CHARACTERS, CHUNK_ROWS)


def read(chunk: Any, positions: Collection[int] | None = None) -> Iterator[Input]:
    """An input is called by its text, into which its entities' offsets point."""
    for text, where, problem, kept in chunk:
        yield Input(where if problem else text, text, where, problem, fingerprints.of_values(text), kept=kept)


def preview(item: Input) -> Preview:
    return Preview(text=excerpt(item.value))


def label_columns(reading: Reading) -> Sequence[str]:
    return marked_table.COLUMNS


def to_label(item: Input, folder: str) -> Sequence[str]:
    return item.value, ""
