"""The table of source readers, and the listing of a data set with them.

An archive is no kind of source: unless a reader claims it, it is unpacked and its content is matched.
"""

import collections
import os
from collections.abc import Collection, Iterator
from dataclasses import replace

from regraft import storage
from regraft.data import accounting, corrections, label_checks, label_names, label_sets
from regraft.data import unlabelled as no_labels
from regraft.data.listing import ListedFile, Listing, Source
from regraft.data.row_counts import refuse_difference
from regraft.data.rows import Row
from regraft.data.splits import TEST, VALIDATION, held_out_only, in_file_name
from regraft.data.tables import labels as table_labels
from regraft.errors import Problems, RegraftError
from regraft.records.shard_files import is_named_like_records
from regraft.settings import SourceOptions
from regraft.spool import Spool
from regraft.storage import archives, urls
from regraft.tasks.images.data.readers import (
    archive_members,
    folders,
    lists,
    name_patterns,
    parquet_shards,
    split_lists,
    tfrecords,
    unused_files,
    webdataset,
)
from regraft.tasks.images.data.readers.base import DataPath, Reader, SourceListing
from regraft.tasks.images.data.readers.image_files import IMAGE_NAME, LIST_SUFFIXES, is_side_file

# The first match wins, and the last two take almost any file or folder. Listings store the names.
READERS: dict[str, Reader] = {
    "parquet": parquet_shards,
    "webdataset": webdataset,
    "split-lists": split_lists,
    "tfrecords": tfrecords,
    "list": lists,
    "folder": folders,
}

_TABLES = (*LIST_SUFFIXES, ".parquet")

side_files = tfrecords.side_files


def reader_of(source: Source) -> Reader:
    """Returns a listed source's reader. Older listings name none, and have a layout only for TFRecords."""
    return READERS[source.reader or ("tfrecords" if source.layout else "folder")]


def list_images(
    data: str,
    validation_data: str = "",
    test_data: str = "",
    options: SourceOptions | None = None,
    unlabelled: bool = False,
) -> Listing:
    """Lists the files of an image data set.

    Args:
        data: A file, folder, archive or pattern of any kind in `READERS`.
        validation_data: The same, for the validation split.
        test_data: The same, for the test split.
        options: How to read them.
        unlabelled: Whether images that have no labels at all are accepted, as one class.

    Returns:
        A listing with one source for each path that was given.
    """
    options = options or SourceOptions()
    sources: list[Source] = []
    files = Spool[ListedFile]()
    ignored = 0
    problems = Problems()
    given = {storage.resolve(path) for path in (data, validation_data, test_data) if path}
    for path, split in ((data, ""), (validation_data, VALIDATION), (test_data, TEST)):
        if path or not split:
            with problems.collect():
                listed = _list_labelled(
                    DataPath(storage.resolve(path), path, options, unlabelled, split), given
                )
                if not split:
                    found = listed.source
                    options = table_labels.following(options, found.multi_label, found.label_separator)
                named = list({file.split for file in listed.files})
                splits = dict(zip(named, held_out_only(named), strict=True))
                for file in listed.files:
                    if (final := split or splits[file.split]) != file.split or sources:
                        file = replace(file, source=len(sources), split=final)
                    files.append(file)
                source = listed.source
                if options.label_names:
                    source = label_names.with_names(source, options.label_names, options.encoding)
                elif sources and not source.names:  # a labels file beside the training data serves all
                    names = sources[0].model_dump(include={"names", "names_are_lines"})
                    source = source.model_copy(update=names)
                sources.append(source)
                ignored += listed.ignored
    with problems.collect():
        corrected = corrections.read(options.corrections) if options.corrections else []
    problems.raise_any()
    return Listing(task="images", sources=sources, files=files, ignored=ignored, corrections=corrected)


def file_rows(listing: Listing, index: int) -> Iterator[Row]:
    """Yields the files of the source at `index`, as its reader's `read` takes them."""
    source = listing.sources[index]
    base, list_name = source.base(), storage.file_name(source.location)
    for file in listing.files:
        if file.source == index:
            where = f"{file.listed_in or list_name}, line {file.line}" if file.line else ""
            path, problem, group = urls.whole(file.location(base)), file.problem, file.group
            yield Row(
                path, file.name, file.label, file.size, file.split, "", problem, group, where, ids=file.ids
            )


def _list_labelled(data: DataPath, given: Collection[str]) -> SourceListing:
    """Lists a source, without its held-out splits that have no labels. They count as ignored."""
    try:
        listed = list_source(data, given)
    except no_labels.NoLabelsError:
        if not data.split:
            raise
        warning = f"{data.display_name} has no labels, so it was left out. {no_labels.INSTEAD}"
        folder = data.path if data.is_folder else os.path.dirname(data.path)
        about = "data without labels"
        return SourceListing(
            Source(location=data.path, folder=folder, about=about, warnings=[warning], rows=0), []
        )
    if not (counts := no_labels.splits_without_labels((file.split, file.problem) for file in listed.files)):
        return listed
    source, dropped = listed.source, sum(counts.values())
    warnings = [*source.warnings, *(no_labels.warning(*pair) for pair in counts.items())]
    source = source.model_copy(update={"warnings": warnings, "rows": (source.rows or 0) - dropped})
    files = Spool(file for file in listed.files if file.split not in counts)
    return SourceListing(source, files, listed.ignored + dropped)


def list_source(data: DataPath, given: Collection[str]) -> SourceListing:
    """Lists one path with the reader that claims it. `given` are all the paths that the user named."""
    location, options = data.path, data.options
    archive = root = ""
    unpacked: dict[str, str] = {}

    def unpack(path: str) -> str:
        unpacked[path] = archives.unpack(path)
        archives.refuse_incomplete(unpacked[path], path)
        return unpacked[path]

    if options.base_dir:
        base = DataPath(storage.resolve(options.base_dir), options.base_dir, options)
        if not storage.is_web(base.path) or storage.file_name(base.path).endswith(
            (".zip", ".gz", ".tgz", ".tar")
        ):
            if base.is_archive:
                archive, root = base.path, unpack(base.path)
            elif not base.is_folder:
                raise RegraftError(
                    f"--base-dir {options.base_dir} is not a folder or an archive. Check the path."
                )
        data = replace(data, options=options.model_copy(update={"base_dir": root or base.path}))
    reader = _matching_reader(data)
    if not reader and data.is_archive:
        top = unpack(location)
        archive, root = archive or location, root or top
        data = replace(data, path=_content_folder(top))
        reader = _matching_reader(data)
    if not reader:
        raise RegraftError(_why_unreadable(data))
    listed = READERS[reader].list_files(data)
    used = {*given, *listed.lists}
    is_held_out = data.split or in_file_name(storage.file_name(location)) in (VALIDATION, TEST)
    looks_beside = not (is_held_out or READERS[reader].SHARDED or data.ignores_labels)
    warnings = unused_files.warnings(data, listed.files, used) if looks_beside else []
    for path, top in unpacked.items():
        listed = archive_members.with_namesakes(listed, path, top, are_rows=reader == "folder")
        warnings += archives.name_warnings(path)
    source, files, ignored, _ = listed
    counted, noun = (source.shards, "file") if READERS[reader].SHARDED else (source.rows, "row")
    if counted is None:
        raise RegraftError(f'The reader "{reader}" did not count its {noun}s. See Reader.list_files.')
    refuse_difference(location, counted, len(files), "listing", noun)
    warnings = source.warnings + warnings
    update: dict[str, object] = {"location": location, "reader": reader, "warnings": warnings}
    if options.multi_label and not data.ignores_labels and not source.multi_label:
        # A file that lies in several class folders has the labels of all.
        update["multi_label"] = True
        files = Spool(replace(file, label=file.label and label_sets.of([file.label])) for file in files)
    if root and f"{source.folder}/".startswith(f"{root}/"):
        # Refer to the archive and not to the unpacked copy, so that the listing holds on any machine.
        version, folder = os.path.basename(root), os.path.relpath(source.folder, root)
        update |= {"archive": archive, "archive_version": version, "folder": folder}
        files = Spool(replace(file, version=file.version and version) for file in files)
    return SourceListing(source.model_copy(update=update), files, ignored)


def _matching_reader(data: DataPath) -> str | None:
    return next((name for name, reader in READERS.items() if reader.matches(data)), None)


def _why_unreadable(data: DataPath) -> str:
    if data.is_file:
        return f"{data.display_name} is one image.\n{folders.EXPECTED_LAYOUT}"
    if storage.glob(data.path):
        return f"{data.display_name} matches no TFRecords, Parquet or WebDataset. Only these take a pattern."
    looked = f" (looked for {data.path})" if data.path != data.display_name else ""
    return f"The data {data.display_name} was not found{looked}. Check the path or pattern."


def _content_folder(folder: str) -> str:
    """Steps into the one folder that most archives wrap their content in, unless that is a class."""
    while True:
        children = list(os.scandir(folder))
        content = [c for c in children if c.name.endswith(_TABLES) or not is_side_file(c.name)]
        subfolders = [child.path for child in content if child.is_dir()]
        names = [child.name for child in content if not child.is_dir()]
        if len(subfolders) != 1 or any(
            name.endswith(_TABLES) or IMAGE_NAME.search(name) or is_named_like_records(name) for name in names
        ):
            return folder
        children = [child for child in os.scandir(subfolders[0]) if not child.name.startswith(".")]
        if not any(child.is_dir() or child.name.endswith(_TABLES) for child in children):
            return folder
        folder = subfolders[0]


def refuse_unfit(listing: Listing) -> None:
    """Raises if the listing alone shows that a classifier cannot be trained on it."""
    accounting.refuse_label_errors([text for source in listing.sources for text in source.objections])
    if listing.multi_label or any(reader_of(source).SHARDED for source in listing.sources):
        return
    if len(labels := {file.label for file in listing.files if file.label}) < 2:
        remedy = "\nName the folder whose subfolders are the classes, or for a list its --label-column."
        raise RegraftError(
            f'{listing.locations()[0]} holds only the class "{"".join(labels)}"; a classifier needs two.'
            + (name_patterns.suggestion(Spool(file.name for file in listing.files)) or remedy)
        )
    if not any(source.names for source in listing.sources):  # which are put in later
        usable = collections.Counter((file.split, file.label) for file in listing.files if not file.problem)
        accounting.refuse_label_errors(label_checks.find_impossible(usable)[0])
