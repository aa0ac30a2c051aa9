"""Tells what DATA is (a folder, an archive, a list or TFRecords) and lists its examples."""

import dataclasses
import os

from regraft import storage
from regraft.data import tables
from regraft.data.listing import ListedFile, Listing, Source
from regraft.data.splits import TEST, VALIDATION, held_out, in_file_name
from regraft.errors import Problems, RegraftError, join_first
from regraft.records import shard_files
from regraft.records.tfrecord import holds_records
from regraft.settings import SourceOptions
from regraft.storage import archives, cache
from regraft.tasks.images.sources import folders, label_names, lists, tfrecords
from regraft.tasks.images.sources.image_files import IMAGE_NAME, is_side_file, walk

_LIST_SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx")

# A source, its examples, and the number of other files that were passed over.
Found = tuple[Source, list[ListedFile], int]


def list_images(
    data: str,
    validation_data: str = "",
    test_data: str = "",
    options: SourceOptions | None = None,
    unlabelled: bool = False,
) -> Listing:
    """With `unlabelled`, images that have no labels at all are one class."""
    options = options or SourceOptions()
    sources: list[Source] = []
    files: list[ListedFile] = []
    ignored = 0
    problems = Problems()
    for typed, split in ((data, ""), (validation_data, VALIDATION), (test_data, TEST)):
        if typed or not split:
            with problems.collect():
                source, found, passed_over = _list(typed, options, unlabelled, split)
                splits = [split] * len(found) if split else held_out([file.split for file in found])
                files += [
                    dataclasses.replace(file, source=len(sources), split=chosen)
                    for file, chosen in zip(found, splits, strict=True)
                ]
                if options.label_names:
                    source = label_names.with_names(source, options.label_names)
                elif sources and not source.names:  # a labels file beside the training data serves all
                    source = source.model_copy(
                        update=sources[0].model_dump(include={"names", "names_are_lines"})
                    )
                sources.append(source)
                ignored += passed_over
    problems.raise_any()
    return Listing(task="images", sources=sources, files=files, ignored=ignored)


def _list(typed: str, options: SourceOptions, unlabelled: bool, role: str) -> Found:
    location = path = storage.resolve(typed)
    archive = top = ""
    if _is_archive(path):
        archive, top = path, archives.unpacked(path)
        path = _unwrapped(top)
    if options.base_dir:
        base = storage.resolve(options.base_dir)
        if not storage.is_web(base) or base.endswith((".zip", ".gz", ".tgz", ".tar")):
            if _is_archive(base):
                archive, top = base, archives.unpacked(base)
                base = top
            elif not storage.is_folder(base):
                raise RegraftError(
                    f"--base-dir {options.base_dir} is not a folder or an archive. Check the path."
                )
        options = options.model_copy(update={"base_dir": base})
    source, files, ignored = _read(path, typed, options, unlabelled, role)
    source = source.model_copy(update={"location": location})
    if not top or not f"{source.folder}/".startswith(f"{top}/"):
        return source, files, ignored
    # Told by the archive and not by the unpacked copy, so that the listing holds on any machine.
    version = os.path.basename(top)
    inside = {"archive": archive, "archive_version": version, "folder": os.path.relpath(source.folder, top)}
    files = [dataclasses.replace(file, version=file.version and version) for file in files]
    return source.model_copy(update=inside), files, ignored


def _is_archive(path: str) -> bool:
    if not storage.is_file(path) or holds_records(path):
        return False
    here = cache.local_file(path)
    return archives.is_archive(here) and not tables.is_workbook(here)


def _unwrapped(folder: str) -> str:
    """Steps into the one folder that most archives wrap their content in, unless that is a class."""
    while True:
        children = [
            child
            for child in os.scandir(folder)
            if child.name.endswith(_LIST_SUFFIXES) or not is_side_file(child.name)
        ]
        subfolders = [child.path for child in children if child.is_dir()]
        others = [child.name for child in children if not child.is_dir()]
        if len(subfolders) != 1 or any(
            name.endswith(_LIST_SUFFIXES)
            or IMAGE_NAME.search(name)
            or shard_files.is_named_like_records(name)
            for name in others
        ):
            return folder
        (inner,) = subfolders
        children = [child for child in os.scandir(inner) if not child.name.startswith(".")]
        if not any(child.is_dir() or child.name.endswith(_LIST_SUFFIXES) for child in children):
            return folder
        folder = inner


def _read(path: str, typed: str, options: SourceOptions, unlabelled: bool, role: str) -> Found:
    if storage.is_file(path):
        if holds_records(path) or shard_files.is_named_like_records(storage.file_name(path)):
            return *tfrecords.read([path], typed, options, unlabelled), 0
        if IMAGE_NAME.search(path):
            raise RegraftError(f"{typed} is one image.\n{folders.LAYOUT}")
        return *lists.read(path, typed, options, unlabelled, role), 0
    if storage.is_folder(path):
        return _read_folder(path, typed, options, unlabelled)
    if storage.glob(path):
        files = shard_files.find_files(path, typed)
        if not any(map(holds_records, files[:20])):
            raise RegraftError(f"{typed} matches no TFRecords, and only they can be named by a pattern.")
        return *tfrecords.read(files, typed, options, unlabelled), 0
    looked = f" (looked for {path})" * (path != typed)
    raise RegraftError(f"The data {typed} was not found{looked}. Check the path or pattern.")


def _read_folder(folder: str, typed: str, options: SourceOptions, unlabelled: bool) -> Found:
    entries = walk(folder, typed)
    images = [entry for entry in entries if not is_side_file(entry.name)]
    if not any("/" in entry.name and IMAGE_NAME.search(entry.name) for entry in images) and (
        files := tfrecords.in_folder(folder, [entry.name for entry in entries])
    ):
        return *tfrecords.read(files, typed, options, unlabelled, folder), len(entries) - len(files)
    found = [e.name for e in entries if "/" not in e.name and e.name.lower().endswith(_LIST_SUFFIXES)]
    # Kaggle's downloads also hold a sample of answers, and a test list that may have no labels.
    found = [name for name in found if name[0] not in ".~" and "submission" not in name.lower()]
    if found and (options.label_column or not folders.has_classes(images)):
        names = [name for name in found if in_file_name(name) != TEST] or found
        if len(names) > 1:
            raise RegraftError(
                f"{typed} has no class folders, and several lists: {join_first(names)}.\n"
                f"Name one of them, like {folder}/{names[0]}."
            )
        source, listed = lists.read(f"{folder}/{names[0]}", f"{typed}/{names[0]}", options, unlabelled)
        unread = [
            f"{name} was not read. If it has labels, give it to --test-data."
            for name in found
            if name != names[0]
        ]
        return source.model_copy(update={"warnings": unread}), listed, 0
    unread = [
        f"The labels are the folders' names. To go by {name}, give that as the data." for name in found[:1]
    ]
    source = Source(location=folder, folder=folder, about="a folder of classes", warnings=unread)
    return source, folders.labelled(images, typed, unlabelled), len(entries) - len(images)


def refuse_one_class(listing: Listing) -> None:
    labels = {file.label for file in listing.files if file.label}
    if len(labels) < 2 and not any(source.layout for source in listing.sources):
        raise RegraftError(
            f'{listing.locations()[0]} holds only the class "{"".join(labels)}"; a classifier needs two.\n'
            "Name the folder whose subfolders are the classes, or for a list its --label-column."
        )


def side_files(folder: str) -> list[str]:
    """Returns the names of the files in a folder of TFRecords that describe their labels."""
    return [*label_names.files_beside(folder), *{"dataset_info.json"}.intersection(storage.names_in(folder))]
