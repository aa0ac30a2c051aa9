"""Encodes and parses image records. The keys are Inception's, so that other tools can read them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from regraft.data.rows import Row
from regraft.errors import RegraftError
from regraft.escaping import printable
from regraft.records import tf_example
from regraft.records.manifest import Manifest
from regraft.records.streaming import ShardReader, Span
from regraft.tasks.images.decoding import StoredImage


@dataclass(frozen=True)
class ImageRecord:
    name: str
    label: int
    data: bytes
    digest: str  # of the file as it came


def encode(row: Row, label: int, image: StoredImage) -> bytes:
    """Returns a serialised tf.train.Example. `label` is the index of the row's class."""
    return tf_example.encode(
        {
            "image/encoded": image.data,
            "image/format": image.format,
            "image/height": image.height,
            "image/width": image.width,
            "image/filename": printable(row.name),
            "image/class/label": label,
            "image/class/text": row.label,
            "image/key/sha256": row.digest,
        }
    )


def parse(record: bytes, classes: int) -> ImageRecord:
    """Parses a record, and raises unless its label is below `classes`."""
    features = tf_example.decode(record)
    name, label = features["image/filename"][0].decode(), features["image/class/label"][0]
    # A GPU's loss does not check this, and would train on NaN.
    if not 0 <= label < classes:
        raise RegraftError(
            f"The record of {name} has label {label}, but the manifest lists {classes} classes "
            f"(0 to {classes - 1}).\nRun preprocess again."
        )
    return ImageRecord(name, label, features["image/encoded"][0], features["image/key/sha256"][0].decode())


def read_split(folder: str, manifest: Manifest, split: str) -> Iterator[ImageRecord]:
    """Yields the records of one split, in order."""
    return (parse(record, len(manifest.labels)) for record in manifest.records(folder, split))


def read_at(
    folder: str, manifest: Manifest, split: str, positions: Iterable[int]
) -> Iterator[tuple[int, ImageRecord]]:
    """Yields the records at some positions in a split, in order. Other shards are not fetched."""
    wanted = set(positions)
    spans: dict[str, Span] = {}
    firsts: dict[str, int] = {}
    for position in sorted(wanted):
        (span,) = manifest.split(split).spans(position, position + 1)
        spans[span.file] = span._replace(start=spans.get(span.file, span).start)
        firsts.setdefault(span.file, position)
    numbers = (firsts[file] + n for file, span in spans.items() for n in range(span.stop - span.start))
    for position, record in zip(numbers, ShardReader(folder).read([*spans.values()]), strict=True):
        if position in wanted:
            yield position, parse(record, len(manifest.labels))
