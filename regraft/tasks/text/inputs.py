"""Reads texts in any form for prediction. Labels and splits play no part."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from regraft import progress, storage
from regraft.data.listing import Listing
from regraft.data.sources import lister
from regraft.errors import RegraftError
from regraft.parallel import batched
from regraft.tasks.inputs import CHUNK_ROWS, Input, Preview, Upload
from regraft.tasks.text.data import rows, sources
from regraft.tasks.text.data.records import digest_of
from regraft.tasks.text.settings import TextSettings
from regraft.tasks.text.uploads import text_in
from regraft.tokens.encoders import excerpt

LABEL_COLUMNS: Sequence[str] = ("text", "label")
# What a user would not type as a text to classify.
_PATH = re.compile(r"(?i)\S*/\S*|.*\.(txt|[ct]sv|jsonl?|parquet|xlsx|zip|gz|tgz)")
_LONGEST_PATH = 255
# Workers sort a chunk by length, and longer ones leave less padding.
_CHUNK_TEXTS = 4 * CHUNK_ROWS


def list_inputs(paths: Sequence[str], options: TextSettings) -> Listing:
    return lister.list_inputs("text", sources.list_path, paths, options)


def from_argument(argument: Any, options: TextSettings) -> list[Input]:
    """Returns the texts that a command's argument names, or else the argument itself."""
    if not isinstance(argument, str):
        raise RegraftError("This model labels texts, and answers no questions. Give a text, or a file.")
    is_short = len(argument.encode(errors="replace")) <= _LONGEST_PATH and "\n" not in argument
    is_plain = is_short and argument.strip() and "://" not in argument and not argument.startswith("~")
    exists = is_plain and (storage.is_file(path := storage.resolve(argument)) or storage.is_folder(path))
    if not (exists or _PATH.fullmatch(argument)):
        return [Input("The text", argument)]
    listing = list_inputs([argument], options)
    for warning in listing.sources[0].warnings:
        progress.note(f"Warning: {warning}")
    text_rows = rows.read(listing, 0, labelled=False)
    return [Input(row.name, text, problem=row.problem) for row, text in text_rows]


def from_request(instance: Any, index: int) -> str:
    text = instance.get("text", instance.get("content")) if isinstance(instance, dict) else instance
    if not isinstance(text, str):
        raise RegraftError('it is neither a string nor like {"text": "..."}.')
    return text


def from_upload(upload: Upload, limit: int) -> list[str]:
    return [text_in(upload)]


def chunks(listing: Listing, upload_to: str) -> Iterator[Any]:
    """A chunk holds the texts themselves. A table's row is called by its text, and a file by its name."""
    for index in range(len(listing.sources)):
        for batch in batched(rows.read(listing, index, labelled=False), _CHUNK_TEXTS):
            yield [
                ("" if row.where and text else row.name, text, row.where, row.problem) for row, text in batch
            ]


def read(chunk: Any, positions: Collection[int] | None = None) -> Iterator[Input]:
    return (
        Input(name or text, text, where, problem, digest_of(text)) for name, text, where, problem in chunk
    )


def preview(item: Input) -> Preview:
    return Preview(text=excerpt(item.value))


def to_label(item: Input, folder: str) -> Sequence[str]:
    return item.value, ""
