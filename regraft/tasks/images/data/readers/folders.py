"""The reader for a folder of images, whose subfolders name the labels and splits."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Sequence

from regraft import storage
from regraft.data import splits
from regraft.data.doubts import of_kind
from regraft.data.listing import ListedFile, Source
from regraft.data.reasons import NO_CLASS_FOLDER, Code, Reason
from regraft.data.sources import paths_as_columns
from regraft.data.sources.paths import SourceListing
from regraft.data.unlabelled import UNLABELLED, NoLabelsError
from regraft.errors import RegraftError, join_first, plural
from regraft.escaping import printable
from regraft.settings.data import DoubtKind
from regraft.spool import Spool
from regraft.tasks.images.data.readers import folder_checks, name_patterns, unsupported
from regraft.tasks.images.data.readers.base import ImagePath
from regraft.tasks.images.data.readers.folder_checks import GENERIC
from regraft.tasks.images.data.readers.image_files import IMAGE_NAME, LIST_SUFFIXES, read_images

SHARDED = False
read = read_images

EXPECTED_LAYOUT = (
    "Regraft expects one subfolder per class, like photos/cat/1.jpg and photos/dog/2.jpg, "
    "or else a list of images and labels, Parquet, WebDataset or TFRecords."
)
# Keras's generators need a folder even for images that have no class.
_PLACEHOLDER = re.compile(r"unknown|unlabell?ed|all|none", re.IGNORECASE)


def _unwrapped(paths: list[list[str]]) -> list[list[str]]:
    """Returns the images' folders, without a generic one around them all, or one doubled by unzipping."""
    while len(tops := {path[0] for path in paths if path}) == 1 and GENERIC.fullmatch(min(tops)):
        paths = [path[1:] for path in paths]
    return [path[1:] if path[1:2] == path[:1] else path for path in paths]


def _folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def _folders(images: Iterable[storage.FileInfo]) -> dict[str, list[str]]:
    """Returns each folder that holds images, with the parts of its path that mean something."""
    folders = dict.fromkeys(_folder_of(entry.name) for entry in images)
    return dict(zip(folders, _unwrapped([name.split("/") if name else [] for name in folders]), strict=True))


def _has_classes(paths: Iterable[list[str]]) -> bool:
    """Returns False if every folder has a generic name, such as train/ or test_images/."""
    return not all(map(GENERIC.fullmatch, {folder for path in paths for folder in path}))


def prefers_lists(data: ImagePath) -> bool:
    """Returns whether the labels of a folder that holds lists are to be taken from those."""
    options = data.options
    if data.ignores_labels:
        return bool(options.image_column or not data.images)
    return bool(options.label_column) or not (
        options.label_pattern or _has_classes(_folders(data.images).values())
    )


def _are_splits(paths: list[list[str]], display_name: str) -> bool:
    """Returns whether the top folders are splits. They need subfolders, as "train" may be a class."""
    below: dict[str, set[str]] = collections.defaultdict(set)
    for path in filter(None, paths):
        below[path[0]] |= set(path[1:2])
    named = {top: split for top in below if (split := splits.in_file_name(top))}
    if len(set(named.values())) < 2:
        return False
    recurring = collections.Counter(name for top in named for name in below[top])
    train = min(named, key=lambda top: named[top] != splits.TRAIN)
    # Held-out folders with no classes, like test1/, have no subfolder that could recur.
    only_train_has_classes = named.keys() == below.keys() and len(below[train]) == len(recurring) > 1
    if max(recurring.values(), default=0) < 2 and not (
        all(map(splits.named, below)) or only_train_has_classes
    ):
        return False
    if others := sorted(below.keys() - named.keys()):
        names = join_first(sorted(named))
        raise RegraftError(
            f"{display_name} has splits ({names}), and beside them {join_first(others)}.\n"
            f"Name {display_name}/{train} as the data, and the others with --validation-data and --test-data."
        )
    return bool(recurring)


def _below_splits(paths: list[list[str]]) -> list[list[str]]:
    """Returns each path's folders under its split's. One that only stores a split's images is left out."""
    members = collections.defaultdict(list)
    for index, path in enumerate(paths):
        members[path[0] if path else ""].append(index)
    inner = {top: [paths[index][1:] for index in indices] for top, indices in members.items()}
    trained = [
        path for top in inner if splits.in_file_name(top) == splits.TRAIN for path in _unwrapped(inner[top])
    ]
    classes = {path[0] for path in trained if path}
    below: dict[int, list[str]] = {}
    for top, indices in members.items():
        names = {path[0] for path in inner[top] if path}
        if len(names) == 1 and not (names <= classes and len(classes) > 1):
            is_store = folder_checks.are_no_classes(names) or _PLACEHOLDER.fullmatch(min(names))
            inner[top] = [path[1:] for path in inner[top]] if is_store else inner[top]
        below |= dict(zip(indices, inner[top], strict=True))
    return [below[index] for index in range(len(paths))]


def _without_annotations(images: Sequence[storage.FileInfo]) -> tuple[Sequence[storage.FileInfo], list[str]]:
    """Where the only folder with images is named like images/, leaves out the others. Returns their names."""
    tops = {entry.name.partition("/")[0] for entry in images if "/" in entry.name}
    if not any(map(GENERIC.fullmatch, tops)):
        return images, []
    pictured = {e.name.partition("/")[0] for e in images if IMAGE_NAME.search(e.name)}
    if len(pictured) != 1 or not pictured < tops or not GENERIC.fullmatch(min(pictured)):
        return images, []
    return Spool(e for e in images if e.name.startswith(f"{min(pictured)}/")), sorted(tops - pictured)


def lists_in(data: ImagePath) -> list[str]:
    """Returns the names of the lists at the top of the folder, except Kaggle's sample submission."""
    names = [e.name for e in data.entries if "/" not in e.name and e.name.lower().endswith(LIST_SUFFIXES)]
    return [name for name in names if name[0] not in ".~" and "submission" not in name.lower()]


def matches(data: ImagePath) -> bool:
    """Accepts any folder."""
    return data.is_folder


def list_files(data: ImagePath) -> SourceListing:
    """Lists the images, each labelled by its class folder or by --label-pattern."""
    if data.ignores_labels:
        return _every_image(data)
    images, skipped = _without_annotations(data.images)
    names = Spool(entry.name for entry in images)
    unsupported.refuse_files(data.display_name, data.path, names)
    folders = _folders(images)
    paths = list(folders.values())
    warnings = [f"These folders hold no images, and were ignored: {join_first(skipped)}."] if skipped else []
    about = "a folder of classes"
    odd = []
    problem: str = Reason(f"{NO_CLASS_FOLDER}; move it into one", Code.NO_LABEL)
    labels: Iterable[str]
    if labels := _from_pattern(data, names):
        about = "a folder with labels in its files' names"
        problem = name_patterns.NO_MATCH
        tops = {path[0] for path in paths if path}
        by_split = len(set(map(splits.in_file_name, tops.difference(labels))) - {""}) > 1
    else:
        paths = paths if _has_classes(paths) else [_without_classes(data, names)] * len(paths)
        by_split = _are_splits(paths, data.display_name)
        below = _below_splits(paths) if by_split else paths
        bare = UNLABELLED if by_split and data.unlabelled else ""
        label_of = {folder: path[0] if path else bare for folder, path in zip(folders, below, strict=True)}
        labels = (label_of[_folder_of(name)] for name in names)
        classes = set(label_of.values()) - {""}
        if not (odd := folder_checks.why_no_classes(classes, data.display_name, lists_in(data))):
            odd = folder_checks.odd_classes(below, data.display_name)
            for name in lists_in(data)[:1]:
                warnings.append(f"The labels are the folders' names. To go by {name}, give that as the data.")
    split_of = {
        folder: splits.in_file_name(path[0]) if by_split and path else ""
        for folder, path in zip(folders, paths, strict=True)
    }
    files = Spool[ListedFile]()
    for entry, label in zip(images, labels, strict=True):
        # macOS stores names decomposed; the same word must be the same label.
        label = unicodedata.normalize("NFC", printable(label))
        split = split_of[_folder_of(entry.name)]
        files.append(
            ListedFile(entry.name, label, split, entry.size, entry.version, problem="" if label else problem)
        )
    source = Source(
        location=data.path,
        folder=data.path,
        about=about,
        warnings=warnings,
        doubts=[
            *paths_as_columns.refuse_flags(data),
            *of_kind(DoubtKind.ODD_CLASSES, *odd),
            *of_kind(DoubtKind.MASKS, *folder_checks.masks(names)),
        ],
        rows=len(images),
    )
    return SourceListing(source, files, len(data.entries) - len(images))


def _every_image(data: ImagePath) -> SourceListing:
    if not data.images:
        raise RegraftError(
            f"{data.display_name} holds no images. Name image files, or a folder that has some."
        )
    unsupported.refuse_files(data.display_name, data.path, Spool(entry.name for entry in data.images))
    files = Spool(ListedFile(entry.name, size=entry.size, version=entry.version) for entry in data.images)
    source = Source(location=data.path, folder=data.path, about="a folder of images", rows=len(data.images))
    return SourceListing(source, files, len(data.entries) - len(files))


def _from_pattern(data: ImagePath, names: Sequence[str]) -> Sequence[str]:
    """Returns each file's label by --label-pattern. Held-out data that it misses goes by its folders."""
    if not (pattern := name_patterns.chosen(data.options, names)) or not names:
        return []
    if any(labels := Spool(map(name_patterns.labeller(pattern), names))):
        return labels
    if data.split:
        return []
    raise RegraftError(
        f"--label-pattern {pattern} finds no label in the {plural(len(names), 'file')} of "
        f"{data.display_name}, like {names[0]}. Its first group must match the label."
        + name_patterns.suggestion(names)
    )


def _without_classes(data: ImagePath, names: Sequence[str]) -> list[str]:
    if not names:
        raise RegraftError(f"{data.display_name} holds no images.\n{EXPECTED_LAYOUT}")
    if not data.unlabelled:
        if not data.split:
            unsupported.refuse_annotations(data.display_name, Spool(entry.name for entry in data.entries))
        remedy = name_patterns.suggestion(names) or f"\n{EXPECTED_LAYOUT}"
        raise NoLabelsError(f"{data.display_name} has no class folders.{remedy}")
    return [UNLABELLED]
