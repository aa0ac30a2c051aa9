"""Takes the objects out of a file of JSON or Parquet."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from regraft import storage
from regraft.data import parquet
from regraft.data.annotations import objects_in
from regraft.data.listing import MAX_PACKED_ROWS
from regraft.data.tables import arrow, json_lines
from regraft.data.tables.text_file import MAX_ROW_CHARACTERS, TextFile
from regraft.storage.text import decode
from regraft.tasks.entities.data.forms.base import Asked, Entry
from regraft.tasks.entities.data.forms.objects import entry_of

Numbered = Iterable[tuple[int, Any]]


def unwrapped(values: Numbered) -> Iterator[tuple[int, Any]]:
    """Yields an object for each document, from the shapes that spaCy and its tools write too."""
    text = None
    for line, value in values:
        if isinstance(value, dict) and isinstance(value.get("paragraphs"), list):
            sentences = (
                s for part in objects_in(value["paragraphs"]) for s in objects_in(part.get("sentences"))
            )
            for tokens in (objects_in(sentence.get("tokens")) for sentence in sentences):
                yield line, {"tokens": [t.get("orth") for t in tokens], "ner": [t.get("ner") for t in tokens]}
        elif isinstance(value, dict) and "classes" in value and isinstance(value.get("annotations"), list):
            pairs = (pair for pair in value["annotations"] if isinstance(pair, list))
            yield from unwrapped((line, item) for pair in pairs for item in pair)
        elif isinstance(value, dict) and text and "text" not in value:
            # The second half of ["Ann left", {"entities": ...}], whose brackets are passed over.
            yield text[0], value | {"text": text[1]}
        else:
            yield from [text] if text else []
            yield from [] if isinstance(value, str) else [(line, value)]
        text = (line, value) if isinstance(value, str) else None
    yield from [text] if text else []


def read_json(asked: Asked) -> Iterator[Entry]:
    file = TextFile(asked.path, asked.name, asked.options.encoding)
    objects = json_lines.Objects(file)
    objects.refuse_over(MAX_PACKED_ROWS)
    last = 0
    for number, (line, value) in enumerate(unwrapped(objects), start=1):
        # Where documents share a line, they are counted instead.
        last = line if line > last else max(number, last + 1)
        yield entry_of(_with_fetched_text(value, asked), last, asked)
    yield from itertools.starmap(lambda line, problem: Entry(line, problem=problem), objects.odd)
    asked.warnings.extend([*file.decoded.warnings(), *objects.warnings()])


def _with_fetched_text(row: Any, asked: Asked) -> Any:
    """Vertex AI's rows may name a file in place of their text."""
    address = row.get("textGcsUri") if isinstance(row, dict) else None
    if isinstance(address, str) and storage.is_bucket(address):
        with contextlib.suppress(FileNotFoundError):
            data = storage.read_bytes(address, MAX_ROW_CHARACTERS)
            return row | {"text": decode(data, address, asked.options.encoding).text}
    return row


def read_parquet(asked: Asked) -> Iterator[Entry]:
    """Puts Hugging Face's own names for tags that are numbers."""
    with parquet.opened(asked.path, asked.name) as file:
        names = {} if asked.options.tag_names else arrow.class_names(file)
        for number, row in enumerate(arrow.bounded_rows(file, None, MAX_PACKED_ROWS), start=1):
            lists = (key for key in names if isinstance(row.get(key), list))
            named = {key: [arrow.text_of(tag, names[key]) for tag in row[key]] for key in lists}
            yield entry_of(row | named, number, asked)
