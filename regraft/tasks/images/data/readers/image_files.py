"""Finds image files among the other files in a folder, and reads them."""

import itertools
import os
import re
import sqlite3
import unicodedata
import weakref
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace

from regraft import storage
from regraft.data.listing import MAX_ROWS
from regraft.data.reasons import problem_in
from regraft.data.row_counts import Tally
from regraft.data.rows import Row
from regraft.errors import Problems, RegraftError
from regraft.parallel import ordered_map
from regraft.spool import Spool
from regraft.tasks.images import decoding

# A row and its encoded image, which is empty if it is unreadable or was not asked for.
Example = tuple[Row, bytes]

LIST_SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx")

SUFFIXES = r"jpe?g|jpe|jfif|mpo|a?png|webp|gif|bmp|tiff?|avif|hei[cf]|p[pgb]m|jp2"
IMAGE_NAME = re.compile(rf"\.({SUFFIXES})$", re.IGNORECASE)
IMAGE_CELL = re.compile(rf"\.({SUFFIXES})$|^(gs|s3|minio|https?)://[^\s,;|]+$", re.IGNORECASE)

_SIDE_FOLDERS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}
_SIDE_NAMES = {"license", "licence", "readme", "copying", "notice", "icon\r"}
# Anything else counts as an image, so that one with an odd name is read or rejected, not overlooked.
_SIDE_SUFFIXES = (
    *(".txt", ".md", ".readme", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".html", ".log"),
    *(".db", ".ini", ".xmp", ".aae", ".lnk", ".url", ".xlsx", ".py", ".ipynb", ".sh", ":zone.identifier"),
    ".parquet",
)


def is_hidden(name: str) -> bool:
    return any(part.startswith(".") or part in _SIDE_FOLDERS for part in name.lower().split("/"))


def is_side_file(name: str) -> bool:
    """Returns whether a relative path is hidden, or a file such as Thumbs.db or README."""
    last = name.rpartition("/")[2].lower()
    return is_hidden(name) or last in _SIDE_NAMES or last.endswith(_SIDE_SUFFIXES)


def walk(folder: str, display_name: str) -> Sequence[storage.FileInfo]:
    """Returns every file under a folder, or raises if there are over `MAX_ROWS`."""
    entries = Spool(itertools.islice(storage.walk(folder), MAX_ROWS + 1))
    if len(entries) > MAX_ROWS:
        raise RegraftError(f"{display_name} holds over the limit of {MAX_ROWS:,} files. Use a part of it.")
    return entries


def read_images(
    files: Sequence[Row],
    layout: dict | None,
    positions: Container[int] | None = None,
    tally: Tally | None = None,
) -> Iterator[Example]:
    """Yields each row with its bytes, for the sources in which each file is one image."""

    def fetch(row: Row) -> Example:
        is_needed = not row.problem and (positions is None or 0 in positions)
        try:
            return row, decoding.read_file(row.path) if is_needed else b""
        except decoding.UnreadableImageError as error:
            return replace(row, problem=problem_in(error)), b""

    in_parallel = positions is None and any(storage.is_remote(row.path) for row in files)
    return ordered_map(fetch, files, storage.CONNECTIONS) if in_parallel else map(fetch, files)


def expand_inputs(inputs: list[str]) -> list[str]:
    """Returns the image files to predict on, with each folder replaced by the images under it."""
    files = []
    problems = Problems()
    for name in inputs:
        with problems.collect():
            path = storage.resolve(name)
            if storage.is_web(path) or storage.is_file(path):
                files.append(name)
            elif not storage.is_folder(path):
                raise RegraftError(f"{name} was not found. Check the path.")
            elif images := [entry.name for entry in walk(path, name) if not is_side_file(entry.name)]:
                files += [os.path.join(name, image) for image in images]
            else:
                raise RegraftError(f"{name} holds no images. Name image files, or a folder that has some.")
    problems.raise_any()
    return files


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
        matches = self._database.execute(query, (_bytes(f"{scope}/{folded}"),))
        return [storage.FileInfo(name.decode(errors="surrogatepass"), *rest) for name, *rest in matches]


def _bytes(name: str) -> bytes:
    """SQLite's text must be valid Unicode, which a file's name need not be."""
    return name.encode(errors="surrogatepass")
