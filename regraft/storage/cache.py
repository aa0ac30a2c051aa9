"""The user's cache folder: local copies of remote files, and whatever else can be made again."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from regraft import progress, storage
from regraft.errors import RegraftError
from regraft.parallel import ordered_map
from regraft.storage import fingerprints


def place(kind: str, *key: object) -> Path:
    """A path of its own for the key. `kind` ends in the version of what is kept there."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "regraft", kind)
    root.mkdir(parents=True, exist_ok=True)
    return root / fingerprints.of_values(*key)[:32]


def filled(folder: Path, fill: Callable[[Path], None]) -> str:
    """Makes a folder unless it is there. It appears only once it is whole."""
    with storage.locked(f"{folder}.lock", str(folder), wait=True):
        if not folder.exists():
            partial = Path(f"{folder}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                fill(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return str(folder)


def local_file(path: str) -> str:
    """The path itself, or a copy of the remote file's present version."""
    if not storage.is_remote(path):
        return path
    if not (entry := storage.stat(path)):
        raise RegraftError(f"{path} was not found. Check the address.")
    name = storage.file_name(path)[-200:].lstrip(".") or "download"
    return f"{_copies(path, [(path, name, entry)])}/{name}"


def local_folder(folder: str, entries: Sequence[storage.FileInfo] | None = None) -> str:
    """The folder itself, or a copy of a bucket's: of all its files, or of the given ones."""
    if not storage.is_remote(folder):
        return folder
    chosen = storage.walk(folder) if entries is None else entries
    inside = (entry for entry in chosen if not {"", ".", ".."} & set(entry.name.split("/")))
    return _copies(folder, [(f"{folder}/{entry.name}", entry.name, entry) for entry in inside])


def _copies(source: str, files: list[tuple[str, str, storage.FileInfo]]) -> str:
    def fill(folder: Path) -> None:
        def fetch(file: tuple[str, str, storage.FileInfo]) -> None:
            with storage.open_write(str(folder / file[1])) as copy:
                storage.download(file[0], copy)

        size = sum(entry.size for _, _, entry in files)
        if size > shutil.disk_usage(folder).free:
            raise RegraftError(
                f"{source} does not fit in {folder.parent}. Free space, or set XDG_CACHE_HOME."
            )
        progress.note(f"Downloading {source} ({size / 1e6:,.0f} MB)")
        list(ordered_map(fetch, files, workers=8))

    versions = [(name, entry.size, entry.version) for _, name, entry in files]
    return filled(place("downloads-1", source, versions), fill)
