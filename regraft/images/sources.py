"""Lists a folder that has one subfolder of images per class."""

import itertools
import os
import unicodedata

from regraft import storage
from regraft.errors import Problems, RegraftError
from regraft.listing import ListedFile, Listing
from regraft.records.splitting import TEST, VALIDATION
from regraft.text import printable

MAX_FILES = 2_000_000

_UNLABELLED = "unlabelled"
_LAYOUT = "Regraft expects one subfolder per class, like photos/cat/1.jpg and photos/dog/2.jpg."
_SPLIT_FOLDERS = {
    **dict.fromkeys(("train", "training"), ""),
    **dict.fromkeys(("val", "valid", "validation", "eval", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}
_SIDE_FOLDERS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}
_SIDE_NAMES = {"license", "licence", "readme", "copying", "notice", "icon\r"}
# Anything else counts as an image, so that one with an odd name is read or rejected, not overlooked.
_SIDE_SUFFIXES = (
    *(".txt", ".md", ".readme", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".html", ".log"),
    *(".db", ".ini", ".xmp", ".aae", ".lnk", ".url", ".xlsx", ".py", ".ipynb", ".sh", ":zone.identifier"),
)


def is_side_file(name: str) -> bool:
    """Whether a relative path is hidden, or something that systems and people leave beside images."""
    parts = name.lower().split("/")
    hidden = any(part.startswith(".") or part in _SIDE_FOLDERS for part in parts)
    return hidden or parts[-1] in _SIDE_NAMES or parts[-1].endswith(_SIDE_SUFFIXES)


def list_images(
    data: str, validation_data: str = "", test_data: str = "", unlabelled: bool = False
) -> Listing:
    """With `unlabelled`, a folder with no subfolders of images is one class of that name."""
    roots: list[str] = []
    files: list[ListedFile] = []
    ignored = 0
    problems = Problems()
    for typed, split in ((data, ""), (validation_data, VALIDATION), (test_data, TEST)):
        if typed or not split:
            with problems.collect():
                root = storage.resolve(typed)
                entries = _walk(root, typed)
                images = [entry for entry in entries if not is_side_file(entry.name)]
                files += _label(images, len(roots), split, typed, unlabelled)
                ignored += len(entries) - len(images)
                roots.append(root)
    problems.raise_any()
    return Listing(task="images", roots=roots, files=files, ignored=ignored)


def _walk(root: str, typed: str) -> list[storage.Entry]:
    if not os.path.exists(root):
        raise RegraftError(f"The data folder {typed} was not found (looked for {root}). Check the path.")
    if not os.path.isdir(root):
        raise RegraftError(f"{typed} is a file, not a folder.\n{_LAYOUT}")
    entries = list(itertools.islice(storage.walk(root), MAX_FILES + 1))
    if len(entries) > MAX_FILES:
        raise RegraftError(f"{typed} holds over {MAX_FILES:,} files, which is the limit. Use a part of it.")
    return entries


def _label(
    images: list[storage.Entry], root: int, split: str, typed: str, unlabelled: bool
) -> list[ListedFile]:
    paths = [entry.name.split("/") for entry in images]
    tops = {path[0] for path in paths if len(path) > 1}
    if images and not tops and unlabelled:
        paths, tops = [[_UNLABELLED, *path] for path in paths], {_UNLABELLED}
    if not tops:
        found = "has no images in subfolders" if images else "holds no images"
        raise RegraftError(f"{typed} {found}.\n{_LAYOUT}")
    # A class may be called "train" too, so it takes a second level to make these splits.
    by_split = all(top.lower() in _SPLIT_FOLDERS for top in tops) and any(len(path) > 2 for path in paths)
    files = []
    for entry, path in zip(images, paths, strict=True):
        folders = path[1:-1] if by_split else path[:-1]
        named = _SPLIT_FOLDERS.get(path[0].lower(), "") if by_split and len(tops) > 1 else ""
        # macOS stores names decomposed; the same word must be the same label.
        label = unicodedata.normalize("NFC", printable(folders[0])) if folders else ""
        files.append(
            ListedFile(
                root=root,
                name=entry.name,
                label=label,
                split=split or named,
                size=entry.size,
                version=entry.version,
            )
        )
    return files


def expand_inputs(inputs: list[str]) -> list[str]:
    """Image files to predict on, with each folder replaced by the images under it."""
    files = []
    problems = Problems()
    for typed in inputs:
        with problems.collect():
            path = storage.resolve(typed)
            if not os.path.exists(path):
                raise RegraftError(f"{typed} was not found. Check the path.")
            if not os.path.isdir(path):
                files.append(typed)
            elif names := [entry.name for entry in _walk(path, typed) if not is_side_file(entry.name)]:
                files += [os.path.join(typed, name) for name in names]
            else:
                raise RegraftError(f"{typed} holds no images. Name image files, or a folder that has some.")
    problems.raise_any()
    return files
