"""Reads the documents of a listed source, with their spans in Python's offsets."""

from collections.abc import Iterator
from dataclasses import replace

from regraft.data import kept_columns, split_columns, splits
from regraft.data.listing import Listing
from regraft.data.rows import Row
from regraft.data.tables.labels import normalised
from regraft.data.tables.text_file import MAX_ROW_CHARACTERS
from regraft.escaping import printable
from regraft.storage.documents import Value
from regraft.tasks.entities.data import forms
from regraft.tasks.entities.data.documents import Document, Span, encodable
from regraft.tasks.entities.data.forms.base import Asked, Entry
from regraft.tasks.entities.data.offsets import Offsets, holds
from regraft.tasks.entities.settings import EntitySettings


class Layout(Value):
    """How one file is read.

    Attributes:
        split: The key that gives a document's split, and `splits` what each of its values stands for.
        group: The key that gives its group.
        kept: As `kept_columns.chosen` returns them.
    """

    offsets: Offsets
    split: str
    splits: dict[str, str]
    group: str
    kept: dict[str, str] = {}  # noqa: RUF012  (pydantic copies it)


def entries_of(form: str, asked: Asked) -> Iterator[Entry]:
    for entry in forms.FORMS[form].read(asked):
        problem = "" if entry.text.strip() else "has no text"
        if len(entry.text) > MAX_ROW_CHARACTERS:
            problem = f"is over the limit of {MAX_ROW_CHARACTERS:,} characters"
        yield replace(entry, text=encodable(entry.text), problem=entry.problem or problem)


def read(listing: Listing, index: int, labelled: bool = True) -> Iterator[tuple[Row, Document]]:
    """Yields each row of a listed source with its document. An unusable one has a `problem`."""
    source = listing.sources[index]
    assert source.layout
    options = EntitySettings(**source.layout["options"])
    layouts = {name: Layout(**layout) for name, layout in source.layout["files"].items()}
    base = source.base()
    for file in (file for file in listing.files if file.source == index and not file.line):
        layout = layouts.get(file.name) or layouts[""]
        # Two sources may each have a data.jsonl.
        is_prefixed = index and file.split != splits.in_file_name(file.name)
        name = f"{file.split or index + 1}/{file.name}" if is_prefixed else file.name
        for entry in entries_of(source.reader, Asked(file.location(base), name, options, labelled)):
            spans, problem = ([], entry.problem) if entry.problem else _spans(entry, layout.offsets)
            row = Row(
                "",
                f"{name}:{entry.line}" if entry.line else name,
                "",
                split=file.split or layout.splits.get(entry.fields.get(layout.split, ""), ""),
                group=file.group or split_columns.group_of(layout.group, entry.fields.get(layout.group, "")),
                problem=problem,
                kept=kept_columns.cells_in(entry.fields, layout.kept),
            )
            yield row, Document(row.name, entry.text, spans)


def _spans(entry: Entry, offsets: Offsets) -> tuple[list[Span], str]:
    """Returns a document's spans, or else why they cannot be trusted."""
    spans = []
    for given, stated in entry.marked():
        span = offsets.span_in(entry.text, given) if entry.has_offsets else given
        place = f"has a span from {given.start} to {given.end}"
        if not span:
            return [], f"{place}, which is not between characters of its text"
        if not holds(entry.text, span, stated):
            found = entry.text[span.start : span.end]
            return [], printable(f'{place} that should be "{str(stated)[:40]}", and is "{found[:40]}"')
        spans.append(span._replace(label=normalised(span.label)))
    return spans, ""
