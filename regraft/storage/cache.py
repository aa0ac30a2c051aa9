"""The user's cache folder: local copies of remote files, and whatever else can be made again."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from regraft import clock, progress, storage
from regraft.errors import RegraftError, naming_full_disk
from regraft.parallel import ordered_map
from regraft.storage import fingerprints


def path_for(kind: str, *key: object) -> Path:
    """Returns the cache path for a key. `kind` names the subfolder, and ends in its format's version."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "regraft", kind)
    root.mkdir(parents=True, exist_ok=True)
    return root / fingerprints.of_values(*key)[:32]


def get_or_create(folder: Path, fill: Callable[[Path], None]) -> str:
    """Returns a cached folder, calling `fill` to write it if it is missing. It appears atomically."""
    with storage.locked(f"{folder}.lock", str(folder), wait=True):
        if not folder.exists():
            partial = Path(f"{folder}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                with naming_full_disk(str(folder.parent)):
                    fill(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return str(folder)


def no_space(source: str, folder: Path) -> RegraftError:
    return RegraftError(f"{source} does not fit in {folder.parent}. Free space, or set XDG_CACHE_HOME.")


def local_file(path: str) -> str:
    """Returns a local path as it is, or downloads a remote file's current version to the cache."""
    if not storage.is_remote(path):
        return path
    if not (entry := storage.stat(path)):
        raise RegraftError(f"{path} was not found. Check the address.")
    name = storage.file_name(path)[-200:].lstrip(".") or "download"
    return f"{_download(path, [(path, name, entry)])}/{name}"


def local_folder(folder: str, entries: Sequence[storage.FileInfo] | None = None) -> str:
    """Returns a local folder as it is, or downloads a bucket's to the cache: all of it, or `entries`."""
    if not storage.is_remote(folder):
        return folder
    files = storage.walk(folder) if entries is None else entries
    inside = (entry for entry in files if not {"", ".", ".."} & set(entry.name.split("/")))
    return _download(folder, [(f"{folder}/{entry.name}", entry.name, entry) for entry in inside])


def _download(source: str, files: list[tuple[str, str, storage.FileInfo]]) -> str:
    """Downloads files, each given as its URL, its local name and its details, to one cached folder."""

    def fill(folder: Path) -> None:
        def fetch(file: tuple[str, str, storage.FileInfo]) -> None:
            with storage.open_write(str(folder / file[1])) as copy:
                storage.download(file[0], copy)

        size = sum(entry.size for _, _, entry in files)
        if size > shutil.disk_usage(folder).free:
            raise no_space(source, folder)
        progress.note(f"Downloading {source} ({size / 1e6:,.0f} MB)")
        with clock.downloading():
            list(ordered_map(fetch, files, workers=8))

    versions = [(name, entry.size, entry.version) for _, name, entry in files]
    return get_or_create(path_for("downloads-1", source, versions), fill)
