"""Notices a list, or a file that gives the splits, lying unread beside the data."""

import contextlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from regraft import storage
from regraft.data import splits
from regraft.data.doubts import Doubt, of_kind
from regraft.data.listing import ListedFile
from regraft.errors import RegraftError, join_first
from regraft.settings.data import DoubtKind
from regraft.tasks.images.data.readers import folders
from regraft.tasks.images.data.readers.base import ImagePath
from regraft.tasks.images.data.readers.image_files import LIST_SUFFIXES, is_hidden

_SUFFIXES = (*LIST_SUFFIXES, ".txt", ".json", ".mat", ".lst")
_SPLIT_WORDS = re.compile(r"split|trainval|setid", re.IGNORECASE)
_META_FOLDERS = re.compile(r"meta(data)?|splits?|lists?|annotations?|labels|imagesets", re.IGNORECASE)
_MAX_OPENED = 20
# More than this are a note for each image or class.
_MAX_IN_A_FOLDER = 12


def find(
    data: ImagePath, files: Sequence[ListedFile], used: Collection[str]
) -> tuple[list[Doubt], list[str]]:
    """Returns a doubt about files that hold out some of these very images, and a warning of any others.

    `used` holds the paths of everything that was read.
    """
    inside = list(_inside(data)) if data.is_folder else []
    others = list[str]()
    naming = list[str]()
    # A bucket's keys, or a folder's owner, may keep the neighbours from view.
    with contextlib.suppress(OSError, RegraftError):
        others = list(_other_splits(data.path))
        at_top = [f"{data.path}/{name}" for name in folders.lists_in(data)] if data.is_folder else []
        near = [*inside, *at_top, *_beside(data.path)]
        near = sorted({*near} - {*used}, key=lambda path: (not _holds_out(path), path))
        naming = _naming(files, near[:_MAX_OPENED])
        others += [path for path in naming if data.is_folder and path not in at_top]
    # These may give their images by number, or not as text, and so are told by their names alone.
    opaque = (path for path in inside if path.endswith(".mat") or _SPLIT_WORDS.search(os.path.basename(path)))
    suspects = [*naming, *opaque]
    is_train = splits.in_file_name(storage.file_name(data.path)) == splits.TRAIN
    is_split = is_train or splits.TEST in data.given or any(file.split == splits.TEST for file in files)
    held_out = {path for path in suspects if _holds_out(path) and path not in used and not is_split}
    top = os.path.dirname(data.path)

    def listed(paths: Iterable[str]) -> str:
        return join_first(sorted(path.removeprefix(f"{top}/") for path in paths), 8)

    remedy = "To go by them, give them as the data, --validation-data and --test-data."
    if held_out:
        finding = f"These hold out some of the data's images, which would be trained on: {listed(held_out)}."
        return of_kind(DoubtKind.UNUSED_SPLITS, f"{finding} {remedy}"), []
    if not (unused := {*inside, *others} - {*used}):
        return [], []
    finding = "These lie beside the data and may hold its splits or labels, but were not read"
    return [], [f"{finding}: {listed(unused)}. {remedy}"]


def _holds_out(path: str) -> bool:
    name = os.path.basename(path)
    return _names_a_split(name) and (
        splits.in_file_name(name) != splits.TRAIN or bool(_SPLIT_WORDS.search(name))
    )


def _names_a_split(name: str) -> bool:
    stem = os.path.basename(name)
    is_list = stem.lower().endswith(_SUFFIXES) and stem[0] not in ".~" and "submission" not in stem.lower()
    return is_list and bool(splits.in_file_name(stem) or _SPLIT_WORDS.search(stem))


def _inside(data: ImagePath) -> Iterator[str]:
    by_folder: dict[str, list[str]] = {}
    for entry in data.entries:
        folder, name = os.path.split(entry.name)
        if name.lower().endswith(LIST_SUFFIXES):
            is_suspect = bool(folder) and name[0] != "~"  # the readers warn of one at the top themselves
        else:
            is_suspect = _names_a_split(name) or name.endswith(".parquet")
        if is_suspect and not is_hidden(entry.name):
            by_folder.setdefault(folder, []).append(f"{data.path}/{entry.name}")
    for folder, paths in by_folder.items():
        if len(paths) <= _MAX_IN_A_FOLDER or _META_FOLDERS.fullmatch(folder.partition("/")[0]):
            yield from paths if len(paths) <= 10 * _MAX_IN_A_FOLDER else ()


def _other_splits(path: str) -> Iterator[str]:
    """Yields the test.csv of a train.csv, or the val/ of a train/."""
    folder, name = os.path.split(path)
    if splits.in_file_name(name) != splits.TRAIN or storage.is_web(path):
        return
    before, *after = re.split("train(?:ing)?", name, maxsplit=1, flags=re.IGNORECASE)
    sibling = re.compile(
        rf"{re.escape(before)}(test|val|dev|eval)[a-z]*{re.escape(''.join(after))}", re.IGNORECASE
    )
    names = storage.names_in(folder) if storage.is_remote(folder) else os.listdir(folder)
    yield from (f"{folder}/{other}" for other in names if sibling.fullmatch(other))


def _beside(path: str) -> list[str]:
    if storage.is_web(path):
        return []
    places = [parent := os.path.dirname(path)]
    if not storage.is_remote(parent):
        places += [f"{parent}/{name}" for name in sorted(os.listdir(parent)) if _META_FOLDERS.fullmatch(name)]
    names = (f"{folder}/{name}" for folder in places for name in storage.names_in(folder))
    return [name for name in names if name.lower().endswith(_SUFFIXES)]


def _naming(files: Sequence[ListedFile], paths: Sequence[str]) -> list[str]:
    """Returns the files that name the data's images. A neighbour's name alone proves nothing."""

    def words_in(path: str) -> set[bytes]:
        words = re.findall(rb"[^\s,;\"']+", storage.read_part(path, 0, 1 << 14))
        bare = {re.sub(rb"\.\w+$", b"", word) for word in words}
        bare |= {word.rpartition(b"/")[2] for word in bare}
        return {word for word in bare if not (word.isdigit() and len(word) < 5)}

    words = {path: words_in(path) for path in paths}
    wanted = set().union(*words.values())
    matched = set[bytes]()
    for file in files if wanted else ():
        stem = os.path.splitext(file.name)[0].encode(errors="replace")
        parts = stem.split(b"/")
        matched |= wanted & {b"/".join(parts[start:]) for start in range(len(parts))}
    return [path for path in paths if len(words[path] & matched) >= (1 if _holds_out(path) else 5)]
