"""manifest.json: which files make up a set of records, and what became of every input row."""

from collections.abc import Iterator
from typing import Any, ClassVar

from regraft.documents import Document, Value
from regraft.errors import RegraftError
from regraft.records.framing import read_records


class Shard(Value):
    file: str
    records: int


class Split(Value):
    records: int
    shards: list[Shard]
    per_label: dict[str, int]


class ShardedDocument(Document):
    """Describes a folder of shards. Readers go by this list and never by a pattern."""

    task: str
    labels: list[str]
    splits: dict[str, Split]

    def split(self, name: str) -> Split:
        if name not in self.splits or not self.splits[name].records:
            raise RegraftError(
                f"The {self.HOLDS} have no {name} examples. Preprocess with a --split that has them."
            )
        return self.splits[name]

    def records(self, folder: str, split: str) -> Iterator[bytes]:
        for shard in self.split(split).shards:
            yield from read_records(f"{folder}/{shard.file}")


class Rejection(Value):
    file: str
    label: str
    reason: str


class Manifest(ShardedDocument):
    FILE: ClassVar[str] = "manifest.json"
    HOLDS: ClassVar[str] = "records"

    rows: int
    written: int
    duplicates: int
    rejected: int
    ignored: int
    # Of the examples' content, labels and splits; not of where or when the files were saved.
    fingerprint: str
    settings: dict[str, Any]
    warnings: list[str]
    first_rejections: list[Rejection]

    def accounting(self) -> str:
        return (
            f"{self.rows:,} rows = {self.written:,} written + {self.duplicates:,} "
            f"duplicate{'' if self.duplicates == 1 else 's'} + {self.rejected:,} rejected"
        )
