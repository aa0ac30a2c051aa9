"""Hands local images to workers on other machines."""

import os
from collections.abc import Iterable, Iterator

from regraft import storage
from regraft.data.rows import Row
from regraft.parallel import ordered_map


def uploaded(rows: Iterable[Row], scratch: str) -> Iterator[Row]:
    """Copies local files, such as an unpacked archive's, to a remote scratch folder for the workers."""

    def copied(numbered: tuple[int, Row]) -> Row:
        number, row = numbered
        if storage.is_remote(row.path) or row.problem:
            return row
        path = f"{scratch}/{number}/{os.path.basename(row.path)}"
        if storage.is_file(row.path):
            storage.copy(row.path, path)
        return row.but(path=path)

    return ordered_map(copied, enumerate(rows), storage.CONNECTIONS)
