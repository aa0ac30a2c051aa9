"""examples.json: the name, label and hash of every example, in the order of the records."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from regraft import storage
from regraft.data.accounting import Account
from regraft.data.rows import Row
from regraft.data.splits import TRAIN, UNSPLIT, VALIDATION
from regraft.escaping import printable
from regraft.model_card import Lineage
from regraft.parallel import batched
from regraft.records.manifest import NONE_VALIDATION, parts_of
from regraft.storage import long_lists
from regraft.storage.documents import Document
from regraft.storage.long_lists import ListShard, StoredList

Entry = tuple[str, str, str]


class Example(NamedTuple):
    name: str
    label: str
    digest: str
    group: str = ""
    sketch: str = ""
    kept: dict[str, str] | None = None


class ExampleIndex(Document):
    """In version 2, which only a long index has, `shards` holds the examples, each as an `Example`.

    In version 3 those have `kept`.
    """

    FILE: ClassVar[str] = "examples.json"
    HOLDS: ClassVar[str] = "a list of examples"
    LATEST_VERSION: ClassVar[int] = 3

    splits: dict[str, Sequence[Entry]]
    # Each of these three is by hash. Release 0.1 did not record groups, nor 0.2 the other two.
    groups: dict[str, str] | None = None
    sketches: dict[str, str] = {}  # noqa: RUF012  (pydantic copies it)
    links: dict[str, str] = {}  # noqa: RUF012  (as in `Separation`)
    shards: dict[str, list[ListShard]] = {}  # noqa: RUF012
    kept: dict[str, list[dict[str, str] | None]] = {}  # noqa: RUF012  (by split, as in `Row`)
    _folder: str = ""

    @classmethod
    def write_for(cls, account: Account, folder: str) -> None:
        entries = {split: map(_example, rows) for split, rows in account.splits.items()}
        fields: dict[str, Any]
        if long_lists.is_long(account.written):
            width = None if account.kept else -1
            shards = {
                split: long_lists.write(folder, "examples", (row[:width] for row in rows))
                for split, rows in entries.items()
            }
            listed = {split: [shard.model_dump() for shard in written] for split, written in shards.items()}
            fields = {"format_version": 3 if account.kept else 2, "splits": {}, "shards": listed}
        else:
            held = {split: list(rows) for split, rows in entries.items()}
            every = list(itertools.chain(*held.values()))
            fields = {
                "format_version": 1,
                "splits": {split: [row[:3] for row in rows] for split, rows in held.items()},
                "groups": {row.digest: row.group for row in every if row.group},
                "sketches": {row.digest: row.sketch for row in every if row.sketch},
            }
            if account.kept:
                fields["kept"] = {split: [row.kept for row in rows] for split, rows in held.items()}
        fields["links"] = dict(sorted(account.separation.links.items()))
        with storage.open_write(f"{folder}/{cls.FILE}") as file:
            # In parts, since the whole would take as much memory again, twice.
            for parts in batched(json.JSONEncoder().iterencode(fields), 10_000):
                file.write("".join(parts).encode())
            file.write(b"\n")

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

    def examples(self, split: str = UNSPLIT) -> Iterator[Example]:
        """Yields the examples of one split or, by default, of every split in scope in turn."""
        groups = self.groups or {}
        for part in parts_of(split, self.splits):
            if self.shards:
                yield from StoredList(self._folder, self.shards.get(part, ()), lambda row: Example(*row))
                continue
            cells = self.kept.get(part) or itertools.repeat(None)
            for (name, label, digest), kept in zip(self.splits.get(part, ()), cells, strict=False):
                yield Example(
                    name, label, digest, groups.get(digest, ""), self.sketches.get(digest, ""), kept
                )

    def slices(self, split: str, columns: Sequence[str]) -> dict[str, list[str]]:
        """Returns each example's cell in some of the kept columns."""
        return {name: [(one.kept or {}).get(name, "") for one in self.examples(split)] for name in columns}

    def digests(self, split: str = UNSPLIT) -> Iterator[str]:
        return (example.digest for example in self.examples(split))

    def group_keys(self, split: str) -> Iterator[str] | None:
        """Yields a key for each example, the same for copies, twins and a group. None if that is unknown."""
        if not self.shards and self.groups is None:
            return None
        return (one.group or self.links.get(one.digest, one.digest) for one in self.examples(split))

    def lineage_after(self, inherited: Lineage, head_only: str = "") -> Lineage:
        """Adds what a model learns from. `head_only` names that, if only its head learns."""
        splits = [head_only] if head_only else [TRAIN, VALIDATION]
        used = (example for split in splits for example in self.examples(split) if example.sketch)
        sketches = ((one.digest, one.label, one.sketch) for one in used)
        if not head_only:
            validated = itertools.chain(self.digests(VALIDATION), self.digests(NONE_VALIDATION))
            return inherited.add(self.digests(TRAIN), validated, sketches)
        new = sorted(set(self.digests(head_only)).difference(inherited.examples))
        return inherited.add(self.digests(head_only), (), sketches).model_copy(update={"head_only": new})


def _example(row: Row) -> Example:
    return Example(
        printable(row.name), row.label, row.digest, (row.original or row).group, row.sketch, row.kept
    )
