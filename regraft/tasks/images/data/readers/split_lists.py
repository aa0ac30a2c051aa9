"""The reader for data with a list for each split: one in each split's folder, or Parquet shards of paths."""

import collections
import contextlib
import itertools
import os
from dataclasses import replace

from regraft import storage
from regraft.data import splits, unlabelled
from regraft.data.listing import ListedFile
from regraft.data.sources.paths import SourceListing
from regraft.data.tables import labels
from regraft.errors import RegraftError, join_first
from regraft.spool import HashedSet, Spool
from regraft.tasks.images.data.readers import folders, lists, parquet_shards
from regraft.tasks.images.data.readers.base import ImagePath
from regraft.tasks.images.data.readers.image_files import LIST_SUFFIXES, is_hidden, read_images

SHARDED = False
read = read_images


def _in_split_folders(data: ImagePath) -> dict[str, list[str]]:
    """Returns the lists in each folder that is named for a split."""
    by_folder = collections.defaultdict(list)
    for entry in data.entries:
        *above, name = entry.name.split("/")
        is_list = name.lower().endswith(LIST_SUFFIXES) and name[0] != "~" and not is_hidden(entry.name)
        if is_list and above and splits.in_file_name(above[-1]):
            by_folder["/".join(above)].append(entry.name)
    return by_folder


def matches(data: ImagePath) -> bool:
    """Accepts Parquet that holds no images, and split folders that have lists and no class folders."""
    shards = parquet_shards.find(data)[1]
    if not data.is_folder or (shards and not data.images):
        return bool(shards)
    if data.ignores_labels and data.images and not data.options.image_column:
        return False
    if folders.lists_in(data) or not folders.prefers_lists(data) or not (shards or _in_split_folders(data)):
        return False
    return not data.unlabelled or _labels_every_image(data)


def _labels_every_image(data: ImagePath) -> bool:
    """Where labels are not needed, the lists must cost no image."""
    with contextlib.suppress(RegraftError):
        listed = list_files(data)
        return not listed.ignored and not any(file.problem for file in listed.files)
    return False


def list_files(data: ImagePath) -> SourceListing:
    """Lists the images that each list names, by their paths from the top folder."""
    folder, shards = parquet_shards.find(data)
    if shards:
        parts, warnings = parquet_shards.splits_of(data, folder, shards)
    else:
        parts = _one_for_each_split(data)
        warnings = []
    files = Spool[ListedFile]()
    sources = []
    failure = None
    parts = dict(sorted(parts.items(), key=lambda part: part[1] != splits.TRAIN))
    for name, split in parts.items():
        shown = f"{data.display_name}/{name}" if data.is_folder else f"{folder}/{name}"
        part = replace(data, path=f"{folder}/{name}", display_name=shown, split=data.split or split)
        try:
            listed = lists.list_rows(part, [])
        except unlabelled.NoLabelsError as error:
            if split in ("", splits.TRAIN):
                raise
            warnings.append(f"{name} has no labels, so it was left out.")
            failure = error
            continue
        sources.append(listed.source)
        first = sources[0]
        data = replace(data, options=labels.following(data.options, first))
        files.extend(_from_top(file, listed.source.folder, folder, name, split) for file in listed.files)
    if failure and not sources:
        raise failure
    listed_paths = HashedSet(itertools.chain(parts, (file.path or file.name for file in files)))
    unlisted = Spool(e.name for e in (data.images if data.is_folder else ()) if e.name not in listed_paths)
    if strays := sorted({os.path.dirname(name) or "." for name in unlisted}):
        warnings.append(f"Files that no list gives a label were left out, in: {join_first(strays)}.")
    update = {
        "folder": folder,
        "about": f"{len(sources)} lists; {next(iter(parts))} is {sources[0].about}"
        if len(sources) > 1
        else sources[0].about,
        "warnings": list(dict.fromkeys([*warnings, *(text for s in sources for text in s.warnings)])),
        "rows": sum(source.rows or 0 for source in sources),
    }
    read_lists = [f"{folder}/{name}" for name in parts]
    return SourceListing(sources[0].model_copy(update=update), files, len(unlisted), read_lists)


def _one_for_each_split(data: ImagePath) -> dict[str, str]:
    parts = {}
    for folder, names in sorted(_in_split_folders(data).items()):
        if len(names) > 1:
            raise RegraftError(
                f"{data.display_name}/{folder} has several lists: {join_first(names)}.\n"
                "Name the training one as the data, and others with --validation-data and --test-data."
            )
        parts[names[0]] = splits.in_file_name(os.path.basename(folder))
    return parts


def _from_top(file: ListedFile, base: str, top: str, list_name: str, split: str) -> ListedFile:
    """Names a file from the top folder, since the lists of two splits may both have a 1.jpg."""
    path = file.location(base)
    if f"{path}/".startswith(f"{top}/") or not storage.is_remote(path):
        path = os.path.relpath(path.replace("://", "/"), top.replace("://", "/"))
    name = path if file.name and not storage.is_remote(file.name) else file.name
    return replace(
        file, name=name, path="" if path == name else path, split=file.split or split, listed_in=list_name
    )
