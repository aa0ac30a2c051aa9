"""Labels and splits from the names of folders."""

import re
import unicodedata

from regraft import storage
from regraft.errors import RegraftError
from regraft.images.sources.files import UNLABELLED
from regraft.listing import ListedFile
from regraft.records import splitting
from regraft.text import printable

LAYOUT = (
    "Regraft expects one subfolder per class, like photos/cat/1.jpg and photos/dog/2.jpg, "
    "or else a list of images and labels, or TFRecords."
)
_STORE = re.compile(
    r"((train|test|val|valid|validation)(ing)?[ _-]?)?(images?|imgs?|data|set)?", re.IGNORECASE
)


def has_classes(images: list[storage.Entry]) -> bool:
    """False where the folders are only stores, as train/ and test_images/ are beside a list."""
    tops = {entry.name.partition("/")[0] for entry in images if "/" in entry.name}
    deep = any(entry.name.count("/") > 1 for entry in images)
    return deep or (len(tops) > 1 and not all(map(_STORE.fullmatch, tops)))


def labelled(images: list[storage.Entry], typed: str, unlabelled: bool) -> list[ListedFile]:
    paths = [entry.name.split("/") for entry in images]
    tops = {path[0] for path in paths if len(path) > 1}
    if images and not tops and unlabelled:
        paths, tops = [[UNLABELLED, *path] for path in paths], {UNLABELLED}
    if not tops:
        raise RegraftError(
            f"{typed} {'has no images in subfolders' if images else 'holds no images'}.\n{LAYOUT}"
        )
    # A class may be called "train" too, so it takes a second level to make these splits.
    by_split = all(map(splitting.named, tops)) and any(len(path) > 2 for path in paths)
    files = []
    for entry, path in zip(images, paths, strict=True):
        folders = path[1:-1] if by_split else path[:-1]
        # macOS stores names decomposed; the same word must be the same label.
        label = unicodedata.normalize("NFC", printable(folders[0])) if folders else ""
        split = splitting.named(path[0] if len(path) > 1 else min(tops)) if by_split else ""
        problem = "" if label else "not in a class folder; move it into one"
        files.append(ListedFile(entry.name, label, split, entry.size, entry.version, problem=problem))
    return files
