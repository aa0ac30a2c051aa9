"""Reads texts in any form for prediction. Labels and splits play no part."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from regraft import progress, storage
from regraft.data.listing import ListedFile, Listing, Source
from regraft.errors import Problems
from regraft.parallel import batched
from regraft.settings import SourceOptions
from regraft.tasks.batch_inputs import CHUNK_ROWS, Input, Preview
from regraft.tasks.text.data import listing as listings
from regraft.tasks.text.data import rows
from regraft.tasks.text.data.records import digest_of
from regraft.tokens.encoders import excerpt

LABEL_COLUMNS: Sequence[str] = ("text", "label")
# What a user would not type as a text to classify.
_PATH = re.compile(r"(?i)\S*/\S*|.*\.(txt|[ct]sv|jsonl?|parquet|xlsx|zip|gz|tgz)")
_LONGEST_PATH = 255
# Workers sort a chunk by length, and longer ones leave less padding.
_CHUNK_TEXTS = 4 * CHUNK_ROWS


def list_inputs(paths: Sequence[str], options: SourceOptions) -> Listing:
    sources, files, ignored, problems = list[Source](), list[ListedFile](), 0, Problems()
    for name in paths:
        with problems.collect():
            source, own, others, _ = listings.list_path(name, options, labelled=False)
            files += [replace(file, source=len(sources)) for file in own]
            sources.append(source)
            ignored += others
    problems.raise_any()
    return Listing(task="text", sources=sources, files=files, ignored=ignored)


def texts_in(argument: str, options: SourceOptions) -> list[str | Input]:
    """Returns the texts that a command's argument names, or else the argument itself.

    A bad row comes as an `Input` with its problem, so that it costs only itself.
    """
    is_short = len(argument.encode(errors="replace")) <= _LONGEST_PATH and "\n" not in argument
    is_plain = is_short and argument.strip() and "://" not in argument and not argument.startswith("~")
    exists = is_plain and (storage.is_file(path := storage.resolve(argument)) or storage.is_folder(path))
    if not (exists or _PATH.fullmatch(argument)):
        return [argument]
    listing = list_inputs([argument], options)
    for warning in listing.sources[0].warnings:
        progress.note(f"Warning: {warning}")
    found = rows.read(listing, 0, labelled=False)
    return [Input(row.name, problem=row.problem) if row.problem else text for row, text in found]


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


def preview(found: Input) -> Preview:
    return Preview(text=excerpt(found.value))


def to_label(found: Input, folder: str) -> Sequence[str]:
    return found.value, ""
