"""examples.json: the name, label and hash of every example, in the order of the records."""

import json
from collections.abc import Iterator
from typing import ClassVar, Self

from regraft.data.accounting import Account
from regraft.escaping import printable
from regraft.storage.documents import Document


class ExampleIndex(Document):
    FILE: ClassVar[str] = "examples.json"
    HOLDS: ClassVar[str] = "a list of examples"

    splits: dict[str, list[tuple[str, str, str]]]

    @classmethod
    def of(cls, account: Account) -> Self:
        splits = {
            split: [(printable(row.name), row.label, row.digest) for row in rows]
            for split, rows in account.splits.items()
        }
        return cls.model_construct(splits=splits)

    def digests(self, *splits: str) -> Iterator[str]:
        """Yields the hash of each example in the named splits, or in all."""
        return (digest for split in splits or self.splits for _, _, digest in self.splits.get(split, ()))

    def to_bytes(self) -> bytes:
        return json.dumps({"format_version": self.format_version, "splits": self.splits}).encode() + b"\n"
