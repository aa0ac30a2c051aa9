"""Streams the rows of Parquet files, and finds the shards and splits of a Hugging Face data set."""

import collections
import contextlib
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from regraft import storage
from regraft.data import splits
from regraft.data.row_counts import refuse_difference
from regraft.errors import RegraftError, join_first
from regraft.records import shard_files

SUFFIXES = (".parquet", ".parq", ".pq")
# A page is unpacked whole. Arrow puts up to 1,024 rows in one, however large they are.
_PAGE_ROWS = 1024
MAX_PAGE_BYTES = 256 << 20
_BATCH_ROWS = 16
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+.*")


def is_parquet(path: str) -> bool:
    """Returns whether a file is Parquet. A damaged one is recognised by its name."""
    return path.lower().endswith(SUFFIXES) or storage.read_part(path, 0, 4) == b"PAR1"


def shards_among(names: Iterable[str]) -> list[str]:
    """Returns the relative paths that name Parquet files, except hidden ones."""
    visible = (name for name in names if not re.search(r"(^|/)(\.|__MACOSX/)", name))
    return sorted(name for name in visible if name.lower().endswith(SUFFIXES))


def splits_of(folder: str, shards: Sequence[str], display_name: str) -> tuple[dict[str, str], list[str]]:
    """Sorts the shards of a folder, given by their relative paths, into splits.

    Returns:
        The split of each shard that is to be read, which is "" if none is named; and any warning.
    """
    shard_files.refuse_broken_sets([f"{folder}/{name}" for name in shards])
    named = {name: splits.in_file_name(name) for name in shards}
    if not any(named.values()):
        return named, []
    # The Hub gives each configuration of a data set its own folder, with all the splits in it.
    folders = collections.defaultdict(set)
    for name, split in named.items():
        folders[split].add(os.path.dirname(name))
    if rivals := next((sorted(paths) for split, paths in folders.items() if split and len(paths) > 1), []):
        raise RegraftError(
            f"{display_name} holds several data sets, or configurations of one: {join_first(rivals)}.\n"
            f"Name one of them, like {display_name}/{rivals[0].partition('/')[0]}."
        )
    sets = collections.defaultdict(set)
    for name, split in named.items():
        if not split or _SHARD_NUMBER.search(name):
            sets[split].add(_SHARD_NUMBER.sub("", name))
    warnings = [
        f"{join_first(sorted(names))} were all read as the {split} split."
        for split, names in sets.items()
        if split and len(names) > 1
    ]
    if sets[""]:
        others = join_first(sorted(sets[""]))
        warnings.append(f"Only train, validation and test shards were read, and not: {others}.")
    return {name: split for name, split in named.items() if split}, warnings


class ParquetFile:
    """An open file. Use `opened`."""

    def __init__(self, file: Any, display_name: str) -> None:
        self._file = file
        self.name = display_name
        self.schema = file.schema_arrow
        self.count: int = file.metadata.num_rows

    def features(self) -> dict[str, Any]:
        """Returns Hugging Face's description of each column, where the file has one."""
        with contextlib.suppress(KeyError, TypeError, ValueError):
            return dict(json.loads(self.schema.metadata[b"huggingface"])["info"]["features"])
        return {}

    def rows(self, columns: Sequence[str] | None = None) -> Iterator[dict[str, Any]]:
        """Yields each row, with all the columns or some, and checks their number against the footer's."""
        if missing := [name for name in columns or () if name.partition(".")[0] not in self.schema.names]:
            raise RegraftError(
                f"{self.name} has no column {join_first(missing)}, unlike the files read with it. "
                "Give it apart from them."
            )
        self._refuse_large_pages(columns or self.schema.names)
        count = 0
        # One row group at a time, since Arrow's reader holds on to what it has read.
        for group in range(self._file.num_row_groups):
            for batch in self._file.iter_batches(_BATCH_ROWS, [group], columns, use_threads=False):
                count += batch.num_rows
                yield from batch.to_pylist()
        refuse_difference(self.name, self.count, count, "reading")

    def _refuse_large_pages(self, columns: Sequence[str]) -> None:
        prefixes = tuple(f"{name}." for name in columns)
        for group in map(self._file.metadata.row_group, range(self._file.num_row_groups)):
            chunks = map(group.column, range(group.num_columns))
            size = sum(
                c.total_uncompressed_size for c in chunks if f"{c.path_in_schema}.".startswith(prefixes)
            )
            if size * min(1, _PAGE_ROWS / max(group.num_rows, 1)) > MAX_PAGE_BYTES:
                raise RegraftError(
                    f"{self.name} keeps rows together in over {MAX_PAGE_BYTES >> 20} MB, the limit.\n"
                    "Write it again with smaller row groups, like row_group_size=100."
                )


class _RangedFile(io.RawIOBase):
    """A file in a bucket, of which only the parts that are read are downloaded."""

    def __init__(self, path: str, size: int) -> None:
        self._path = path
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        data = storage.read_part(self._path, self._position, self._size if size < 0 else size)
        self._position += len(data)
        return data


@contextlib.contextmanager
def opened(path: str, display_name: str, in_part: bool = False) -> Iterator[ParquetFile]:
    """Opens a file, and explains any damage that reading it meets.

    A remote one is downloaded first, unless it is in a bucket and will be read only `in_part`.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    entry = storage.stat(path) if in_part and storage.is_bucket(path) else None
    with _RangedFile(path, entry.size) if entry else storage.open_read(path) as stream:
        if stream.read(24).startswith(b"version https://git-lfs"):
            raise RegraftError(f"{display_name} is only a pointer of Git LFS. Fetch it with: git lfs pull")
        try:
            file = pq.ParquetFile(
                stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            )
            yield ParquetFile(file, display_name)
        except MemoryError:
            raise RegraftError(
                f"{display_name} does not fit in memory. Write it again with smaller row groups, "
                "like row_group_size=100."
            ) from None
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if getattr(error, "errno", None):  # Arrow's own have none
                raise
            cause = str(error).partition("\n")[0].rstrip(".")
            raise RegraftError(
                f"{display_name} cannot be read as Parquet ({cause}). Download or write it again."
            ) from None
