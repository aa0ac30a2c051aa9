"""Stores a list that is too long for its document as shards, each a JSON array."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Annotated, Any, TypeVar

from pydantic import Field, PlainSerializer, WrapValidator

from regraft import storage
from regraft.errors import DamagedError
from regraft.parallel import batched
from regraft.spool import Blocks
from regraft.storage import fingerprints
from regraft.storage.documents import Value

T = TypeVar("T")

# A document holds this many items itself, and so does each shard of a longer list.
MAX_ITEMS = 50_000


# A document's field. One that is not in memory is taken as it is, since validating would load it.
LongList = Annotated[
    Sequence[T],
    WrapValidator(lambda value, check: value if isinstance(value, Blocks) else check(value)),
    PlainSerializer(lambda items: list(items)),
]


class ListShard(Value):
    file: str = Field(pattern=r"^[\w-]+\.json$")
    items: int
    sha256: str


def is_long(count: int) -> bool:
    return count > MAX_ITEMS


def write(folder: str, stem: str, items: Iterable[object]) -> list[ListShard]:
    """Writes shards that are named for their content, so that two lists can share a folder."""
    shards = []
    for batch in batched(items, MAX_ITEMS):
        checksum = fingerprints.of_bytes(data := json.dumps(batch).encode())
        shards.append(ListShard(file=f"{stem}-{checksum[:16]}.json", items=len(batch), sha256=checksum))
        storage.write_bytes(f"{folder}/{shards[-1].file}", data)
    return shards


class StoredList(Blocks[T]):
    """What `write` wrote. A shard is read, and its checksum verified, each time that it is needed."""

    def __init__(self, folder: str, shards: Sequence[ListShard], parse: Callable[[Any], T]) -> None:
        self._folder = folder
        self._shards = shards
        self._parse = parse
        self._ends = list(accumulate(shard.items for shard in shards))

    def _block(self, number: int) -> list[T]:
        shard = self._shards[number]
        path = f"{self._folder}/{shard.file}"
        try:
            data = storage.read_bytes(path)
        except FileNotFoundError:
            data = b""
        if fingerprints.of_bytes(data) != shard.sha256:
            raise DamagedError(
                f"{path} is missing or damaged. Copy its whole folder again, or run the step that writes it."
            )
        return list(map(self._parse, json.loads(data)))


def is_shard_of(document: str, name: str) -> bool:
    """Returns whether a file's name is that of a shard of the document, like examples.json."""
    return bool(re.fullmatch(rf"{document.removesuffix('.json')}-[0-9a-f]{{16}}\.json", name))
