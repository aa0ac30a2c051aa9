"""The interface that every source reader implements, and the values that it takes and returns."""

import os
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

from regraft import storage
from regraft.data.row_counts import Tally
from regraft.data.rows import Row
from regraft.data.sources.paths import DataPath, SourceListing
from regraft.spool import Spool
from regraft.tasks.images.data.readers.image_files import Example, is_hidden, is_side_file, walk
from regraft.tasks.images.settings import ImageSettings


@dataclass(frozen=True)
class ImagePath(DataPath[ImageSettings]):
    """Adds what the readers of images ask of a path."""

    options: ImageSettings

    def inside(self, name: str) -> "ImagePath":
        """Returns a file or a folder under this one."""
        return replace(self, path=f"{self.path}/{name}", display_name=f"{self.display_name}/{name}")

    @cached_property
    def entries(self) -> Sequence[storage.FileInfo]:
        """Every file under the folder."""
        return walk(self.path, self.display_name)

    @cached_property
    def images(self) -> Sequence[storage.FileInfo]:
        """The files under the folder that may be images."""
        return Spool(entry for entry in self.entries if not is_side_file(entry.name))

    def files_named(self, pattern: re.Pattern[str]) -> tuple[str, list[str]]:
        """Returns a folder, and the names in it of this file, or of this folder's or pattern's that match."""
        if self.is_folder:
            names = (entry.name for entry in self.entries if pattern.search(entry.name))
            return self.path, sorted(name for name in names if not is_hidden(name))
        paths = [self.path] if self.is_file else list(filter(pattern.search, _expanded(self.path)))
        # os.path.commonpath would break a bucket's //.
        folder = os.path.dirname(os.path.commonprefix(paths))  # noqa: RUF071
        return folder, [path.removeprefix(folder).lstrip("/") for path in paths]


def _expanded(pattern: str) -> list[str]:
    """Returns the files that match a glob, or all of a range like {000..012} if its first exists."""
    if not (span := re.fullmatch(r"(.*)\{(\d{1,6})\.\.(\d{1,6})\}(.*)", pattern)):
        return storage.glob(pattern)
    paths = [f"{span[1]}{n:0{len(span[2])}}{span[4]}" for n in range(int(span[2]), int(span[3]) + 1)]
    return paths if paths and storage.is_file(paths[0]) else []


class Reader(Protocol):
    """A module that reads one kind of source.

    Attributes:
        SHARDED: Whether each file holds many examples, whose labels are unknown until it is read.
    """

    SHARDED: bool

    def matches(self, data: ImagePath) -> bool:
        """Returns whether the data is of this kind."""

    def list_files(self, data: ImagePath) -> SourceListing:
        """Lists the files of data that `matches` accepted. What `read` needs goes in `Source.layout`.

        It counts what it finds in the data, as `Source.rows`, or as `Source.shards` if it is sharded.
        """

    def read(
        self,
        files: Sequence[Row],
        layout: dict | None,
        positions: Container[int] | None = None,
        tally: Tally | None = None,
    ) -> Iterator[Example]:
        """Yields each example's row and encoded image, in order. Runs on Beam workers.

        A bad example is yielded too, with `Row.problem` set, so that it is counted.

        Args:
            files: Some of the listed files.
            layout: The source's `layout`.
            positions: The positions in each file, from 0, whose images are needed. None means all.
            tally: A sharded reader passes each file's raw rows through this, under the file's name.
        """
