"""examples.json: the name, label and hash of every example, in the order of the records."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

from regraft import storage
from regraft.data.accounting import Account
from regraft.escaping import printable
from regraft.storage import long_lists
from regraft.storage.documents import Document
from regraft.storage.long_lists import ListShard, StoredList

Entry = tuple[str, str, str]


class ExampleIndex(Document):
    """In version 2, which only a long index has, `shards` holds the examples, each with its group."""

    FILE: ClassVar[str] = "examples.json"
    HOLDS: ClassVar[str] = "a list of examples"
    LATEST_VERSION: ClassVar[int] = 2

    splits: dict[str, Sequence[Entry]]
    # The group of each hash that has one. Release 0.1 did not record them.
    groups: dict[str, str] | None = None
    shards: dict[str, list[ListShard]] = {}  # noqa: RUF012  (pydantic copies it)
    _folder: str = ""

    @classmethod
    def write_for(cls, account: Account, folder: str) -> None:
        entries = {
            split: ((printable(row.name), row.label, row.digest, (row.original or row).group) for row in rows)
            for split, rows in account.splits.items()
        }
        fields: dict[str, Any]
        if long_lists.is_long(account.written):
            shards = {split: long_lists.write(folder, "examples", rows) for split, rows in entries.items()}
            listed = {split: [shard.model_dump() for shard in written] for split, written in shards.items()}
            fields = {"format_version": 2, "splits": {}, "shards": listed}
        else:
            held = {split: list(rows) for split, rows in entries.items()}
            fields = {
                "format_version": 1,
                "splits": {split: [row[:3] for row in rows] for split, rows in held.items()},
                "groups": {digest: group for rows in held.values() for *_, digest, group in rows if group},
            }
        storage.write_bytes(f"{folder}/{cls.FILE}", json.dumps(fields).encode() + b"\n")

    @classmethod
    def read(cls, folder: str, name: str = "") -> Self:
        index = super().read(folder, name)
        index._folder = folder
        for split, shards in index.shards.items():
            index.splits[split] = StoredList(folder, shards, lambda row: (row[0], row[1], row[2]))
        return index

    def files(self) -> dict[str, str]:
        """Returns the path of each file that it was read from, by its name."""
        names = [*(shard.file for shards in self.shards.values() for shard in shards), self.FILE]
        return {name: f"{self._folder}/{name}" for name in names}

    def digests(self, *splits: str) -> Iterator[str]:
        """Yields the hash of each example in the named splits, or in all."""
        return (digest for split in splits or self.splits for _, _, digest in self.splits.get(split, ()))

    def group_keys(self, split: str) -> Iterator[str] | None:
        """Yields a key for each example, the same for copies and within a group. None if that is unknown."""
        if self.shards:
            return iter(StoredList(self._folder, self.shards.get(split, ()), lambda row: row[3] or row[2]))
        groups = self.groups
        return None if groups is None else (groups.get(digest, digest) for digest in self.digests(split))
