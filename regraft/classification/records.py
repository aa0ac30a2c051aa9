"""Encodes and parses the records of a classifier's examples."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from regraft.data import label_sets
from regraft.data.rows import Row
from regraft.errors import RegraftError
from regraft.escaping import printable
from regraft.records import tf_example
from regraft.records.manifest import Manifest
from regraft.records.streaming import ShardReader, Span

GROUP = "group"


@dataclass(frozen=True)
class Record:
    name: str
    labels: Sequence[int]  # indices into the manifest's
    data: Any  # a stored image, or a text
    digest: str  # of the example as it came


@dataclass(frozen=True)
class RecordFormat:
    """A task's keys in a tf.train.Example. An example without labels lacks the two keys for them."""

    noun: str  # what users call one example
    data: str
    name: str
    label: str
    label_text: str
    digest: str

    def data_in(self, features: Mapping[str, Any]) -> Any:
        """Returns a record's input."""
        return features[self.data][0]

    def encode(self, row: Row, ids: Mapping[str, int], features: Mapping[str, tf_example.Values]) -> bytes:
        """Serialises a row with the task's own features. `ids` has each label's index."""
        common: dict[str, tf_example.Values] = {self.name: printable(row.name), self.digest: row.digest}
        if group := (row.original or row).group:
            common[GROUP] = printable(group)
        if names := label_sets.members(row.label):
            common |= {self.label: [ids[name] for name in names], self.label_text: names}
        return tf_example.encode({**features, **common})

    def parse(self, record: bytes, classes: int) -> Record:
        """Parses a record, and raises unless its labels are below `classes`."""
        features = tf_example.decode(record)
        name = features[self.name][0].decode()
        labels = features.get(self.label, [])
        # A GPU's loss does not check this, and would train on NaN.
        if wrong := [label for label in labels if not 0 <= label < classes]:
            raise RegraftError(
                f"The record of {name} has label {wrong[0]}, but the manifest lists {classes} classes "
                f"(0 to {classes - 1}).\nRun preprocess again."
            )
        return Record(name, labels, self.data_in(features), features[self.digest][0].decode())

    def read_split(self, folder: str, manifest: Manifest, split: str) -> Iterator[Record]:
        """Yields the records of one split, in order."""
        return (self.parse(record, len(manifest.labels)) for record in manifest.records(folder, split))

    def read_at(
        self, folder: str, manifest: Manifest, split: str, positions: Iterable[int]
    ) -> Iterator[tuple[int, Record]]:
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
                yield position, self.parse(record, len(manifest.labels))
