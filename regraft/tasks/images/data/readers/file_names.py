"""Looks up files by a name in any case, with or without its extension."""

import os
import sqlite3
import unicodedata
import weakref
from collections.abc import Iterable

from regraft import storage
from regraft.tasks.images.data.readers.image_files import IMAGE_NAME


def fold(text: str) -> str:
    """Normalises a name as Windows and macOS do to compare it."""
    return unicodedata.normalize("NFC", text).casefold()


class FilesByName:
    """Keeps its index in a temporary database, since there may be millions."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.execute("CREATE TABLE files (spelling, name, size, version)")
        self._database.execute("CREATE INDEX spellings ON files (spelling)")

    def add(self, scope: str, entries: Iterable[storage.FileInfo]) -> None:
        """Adds files, which only a lookup with the same `scope` finds."""
        rows = (
            (_bytes(f"{scope}/{fold(os.path.basename(name))}"), _bytes(entry.name), entry.size, entry.version)
            for entry in entries
            for name in {entry.name, IMAGE_NAME.sub("", entry.name)}
        )
        self._database.executemany("INSERT INTO files VALUES (?, ?, ?, ?)", rows)

    def named(self, scope: str, folded: str) -> list[storage.FileInfo]:
        query = "SELECT name, size, version FROM files WHERE spelling = ? ORDER BY rowid"
        found = self._database.execute(query, (_bytes(f"{scope}/{folded}"),))
        return [storage.FileInfo(name.decode(errors="surrogatepass"), *rest) for name, *rest in found]


def _bytes(name: str) -> bytes:
    """SQLite's text must be valid Unicode, which a file's name need not be."""
    return name.encode(errors="surrogatepass")
