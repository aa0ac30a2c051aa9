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
    # The group of each hash that has one. Release 0.1 did not record them.
    groups: dict[str, str] | None = None

    @classmethod
    def of(cls, account: Account) -> Self:
        splits = {
            split: [(printable(row.name), row.label, row.digest) for row in rows]
            for split, rows in account.splits.items()
        }
        groups = {row.digest: row.group for rows in account.splits.values() for row in rows if row.group}
        return cls.model_construct(splits=splits, groups=groups)

    def digests(self, *splits: str) -> Iterator[str]:
        """Yields the hash of each example in the named splits, or in all."""
        return (digest for split in splits or self.splits for _, _, digest in self.splits.get(split, ()))

    def group_keys(self, *splits: str) -> list[str] | None:
        """Returns a key for each example, the same for copies and within a group. None if that is unknown."""
        if self.groups is None:
            return None
        return [self.groups.get(digest, digest) for digest in self.digests(*splits)]

    def to_bytes(self) -> bytes:
        return json.dumps(dict(self)).encode() + b"\n"
