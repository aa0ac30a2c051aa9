"""Stores each document as a record: its text and its spans, whatever the model's vocabulary."""

from collections.abc import Iterator

from regraft.records import tf_example
from regraft.records.manifest import Manifest
from regraft.tasks.entities.data.documents import Document, Span


def encode(document: Document) -> bytes:
    spans = document.spans
    return tf_example.encode(
        {
            "name": document.name.encode(errors="replace"),
            "text": document.text,
            "spans/start": [span.start for span in spans],
            "spans/end": [span.end for span in spans],
            "spans/label": [span.label for span in spans],
            "spans/in_parts": [int(span.in_parts) for span in spans],
        }
    )


def read_documents(folder: str, split: str) -> Iterator[Document]:
    for record in map(tf_example.decode, Manifest.read(folder).records(folder, split)):
        columns = zip(*(record.get(f"spans/{field}", []) for field in Span._fields), strict=True)
        spans = [Span(start, end, label.decode(), bool(in_parts)) for start, end, label, in_parts in columns]
        yield Document(record["name"][0].decode(), record["text"][0].decode(), spans)
