"""Reads texts in any form for prediction. Labels and splits play no part."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from regraft import progress
from regraft.data.listing import Listing
from regraft.data.sources import lister
from regraft.errors import RegraftError
from regraft.parallel import batched_by_size
from regraft.settings.reading import Reading
from regraft.tasks.inputs import CHUNK_ROWS, Input, Preview, Upload
from regraft.tasks.plain_texts import is_path, text_in
from regraft.tasks.text import value
from regraft.tasks.text.data import rows, sources
from regraft.tasks.text.data.headers import HEADER_CELL
from regraft.tasks.text.data.records import digest_of
from regraft.tasks.text.settings import TextSettings
from regraft.tasks.text.value import shown

# Workers sort a chunk by length, and longer ones leave less padding.
_CHUNK_TEXTS = 4 * CHUNK_ROWS
_CHUNK_CHARACTERS = 1 << 20


def list_inputs(paths: Sequence[str], options: TextSettings) -> Listing:
    return lister.list_inputs("text", sources.list_path, paths, options)


def from_argument(argument: Any, options: TextSettings) -> list[Input]:
    """Returns the texts that a command's argument names, or else the argument itself."""
    if not is_path(argument):
        return [Input("The text", argument)]
    listing = list_inputs([argument], options)
    for warning in listing.sources[0].warnings:
        progress.note(f"Warning: {warning}")
    text_rows = rows.read(listing, 0, labelled=False)
    return [Input(row.name, text, problem=row.problem, kept=row.kept) for row, text in text_rows]


def from_request(instance: Any, index: int) -> Any:
    """The model tells whether it has all the texts that it reads."""
    values = (
        instance.values()
        if isinstance(instance, dict)
        else instance
        if isinstance(instance, list)
        else [instance]
    )
    if not any(isinstance(text, str) for text in values):
        raise RegraftError('it is neither a string nor like {"text": "..."}.')
    return instance


def from_upload(upload: Upload, limit: int) -> list[str]:
    return [text_in(upload, HEADER_CELL)]


def chunks(listing: Listing, upload_to: str) -> Iterator[Any]:
    """A chunk holds the texts themselves. A table's row is called by its text, and a file by its name."""
    for index in range(len(listing.sources)):
        named = (
            (
                "" if row.where and any(value.parts_of(text)) else row.name,
                text,
                row.where,
                row.problem,
                row.kept,
            )
            for row, text in rows.read(listing, index, labelled=False)
        )
        yield from batched_by_size(
            named, lambda entry: value.size_of(entry[1]), _CHUNK_CHARACTERS, _CHUNK_TEXTS
        )


def read(chunk: Any, positions: Collection[int] | None = None) -> Iterator[Input]:
    for name, stored, where, problem, kept in chunk:
        text = value.from_json(stored)
        yield Input(name or str(text), text, where, problem, digest_of(text), kept=kept)


def preview(item: Input) -> Preview:
    return Preview(text=shown(item.value))


def label_columns(reading: Reading) -> Sequence[str]:
    return ("text", "text_pair", "label") if reading.settings.get("text_pair") else ("text", "label")


def to_label(item: Input, folder: str) -> Sequence[str]:
    return *value.parts_of(item.value), ""
