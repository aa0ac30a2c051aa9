"""Tells images from other data, and lists them with the reader that claims them.

An archive is no kind of source: unless a reader claims it, it is unpacked and its content is matched.
"""

import collections
import dataclasses
import itertools
import os
import re
from dataclasses import replace

from regraft import storage
from regraft.data import doubts, label_checks, label_sets
from regraft.data.listing import Listing
from regraft.data.row_counts import refuse_difference
from regraft.data.sources import lister, paths
from regraft.data.sources.paths import DataPath, SourceListing
from regraft.data.sources.sample import MAX_NAMES, MAX_SAMPLE_ROWS, Match, Sample
from regraft.data.splits import TEST, VALIDATION, in_file_name
from regraft.data.tables.table import Table, clean, key
from regraft.errors import RegraftError
from regraft.records.shard_files import is_named_like_records
from regraft.spool import Spool
from regraft.storage import archives
from regraft.tasks.images.data.readers import (
    READERS,
    archive_members,
    folders,
    name_patterns,
    reader_of,
    unused_files,
)
from regraft.tasks.images.data.readers.base import ImagePath
from regraft.tasks.images.data.readers.image_files import IMAGE_NAME, LIST_SUFFIXES, is_side_file
from regraft.tasks.images.settings import ImageSettings

_TABLES = (*LIST_SUFFIXES, ".parquet")
_IMAGE = re.compile(r"(?i)^\S.{0,300}\.(jpe?g|jpe|jfif|png|webp|gif|bmp|tiff?|avif|hei[cf]|jp2)(\?\S*)?$")
_SHARD = re.compile(r"(?i)\.(tar|tfrecords?)\b|-\d{5}-of-\d{5}$")
_IMAGE_HEADER = re.compile(r"image|img|photo|picture")
_IMAGE_OR_HEADER = re.compile(rf"{_IMAGE.pattern}|^(?:{_IMAGE_HEADER.pattern})\w*$")
_ADDRESS = re.compile(r"(?i)(gs|s3|https?)://\S+(?<!\.txt)")


def match(sample: Sample) -> Match:
    """Says how sure it is that the data holds images, or lists them."""
    images = 0
    for name in sample.names():
        images += bool(_IMAGE.search(name))
        if images > 1 or _SHARD.search(name):  # one picture may be a README's
            return Match.CERTAIN
    if any(start.has_bytes for start in sample.table_starts):
        return Match.FILE_NAMES
    tables = (table for start in sample.table_starts for table in start.tables(_IMAGE_OR_HEADER))
    return max((_match_table(table, sample) for table in tables), default=Match.NO)


def _match_table(table: Table, sample: Sample) -> Match:
    rows = [list(map(clean, cells)) for _, cells in table.rows[:MAX_SAMPLE_ROWS]]
    columns = list(itertools.zip_longest(*rows, fillvalue=""))
    if any(4 * sum(bool(_IMAGE.search(text)) for text in column) > len(rows) for column in columns):
        return Match.FILE_NAMES
    header = table.header or (rows[0] if rows else [])
    if any(_IMAGE_HEADER.match(key(name)) and len(name.split()) < 3 for name in header):
        return Match.FILE_COLUMN
    ids = {os.path.basename(text) for column in columns for text in column if len(text.split()) < 3}
    stems = _image_stems_beside(sample) if 2 * len(ids) > len(rows) else set()
    if len(stems & ids) >= min(10, max(len(stems), 2)):
        return Match.FILE_COLUMN
    has_addresses = any(
        2 * sum(bool(_ADDRESS.fullmatch(text)) for text in column) > len(rows) for column in columns
    )
    # Of very many images, the first need not be those that the first rows name.
    return Match.ADDRESSES if has_addresses or len(stems) > MAX_NAMES / 2 else Match.NO


def _image_stems_beside(sample: Sample) -> set[str]:
    beside = Sample(os.path.dirname(sample.path)) if sample.is_file and not sample.is_archive else sample
    return {os.path.splitext(os.path.basename(name))[0] for name in beside.names() if _IMAGE.search(name)}


def list_images(
    data: str,
    validation_data: str = "",
    test_data: str = "",
    options: ImageSettings | None = None,
    unlabelled: bool = False,
) -> Listing:
    """Lists an image data set, for the task's own commands. `unlabelled` accepts images without labels."""
    return lister.list_data(
        "images", list_path, data, validation_data, test_data, options or ImageSettings(), unlabelled
    )


def list_path(given: DataPath) -> SourceListing:
    """Lists one path with the reader that claims it."""
    data = ImagePath(**{field.name: getattr(given, field.name) for field in dataclasses.fields(given)})
    location = data.path
    options = data.options
    archive = root = ""
    unpacked: dict[str, str] = {}

    def unpack(path: str) -> str:
        unpacked[path] = paths.unpack(path)
        return unpacked[path]

    if options.base_dir:
        base = ImagePath(storage.resolve(options.base_dir), options.base_dir, options)
        if not storage.is_web(base.path) or storage.file_name(base.path).endswith(
            (".zip", ".gz", ".tgz", ".tar")
        ):
            if base.is_archive:
                archive = base.path
                root = unpack(base.path)
            elif not base.is_folder:
                raise RegraftError(
                    f"--base-dir {options.base_dir} is not a folder or an archive. Check the path."
                )
        data = replace(data, options=options.model_copy(update={"base_dir": root or base.path}))
    reader = _matching_reader(data)
    if not reader and data.is_archive:
        top = unpack(location)
        archive = archive or location
        root = root or top
        data = replace(data, path=_content_folder(top))
        reader = _matching_reader(data)
    if not reader:
        raise RegraftError(_why_unreadable(data))
    listed = READERS[reader].list_files(data)
    used = {*data.given.values(), *listed.lists}
    is_held_out = data.split or in_file_name(storage.file_name(location)) in (VALIDATION, TEST)
    looks_beside = not (is_held_out or READERS[reader].SHARDED or data.ignores_labels)
    unused, warnings = unused_files.find(data, listed.files, used) if looks_beside else ([], [])
    for path, top in unpacked.items():
        listed = archive_members.with_namesakes(listed, path, top, are_rows=reader == "folder")
        warnings += archives.name_warnings(path)
    source = listed.source
    files = listed.files
    counted, noun = (source.shards, "file") if READERS[reader].SHARDED else (source.rows, "row")
    if counted is None:
        raise RegraftError(f'The reader "{reader}" did not count its {noun}s. See Reader.list_files.')
    refuse_difference(location, counted, len(files), "listing", noun)
    warnings = source.warnings + warnings
    update: dict[str, object] = {"location": location, "reader": reader, "warnings": warnings}
    update["doubts"] = source.doubts + unused
    if options.multi_label and not data.ignores_labels and not source.multi_label:
        # A file that lies in several class folders has the labels of all.
        update["multi_label"] = True
        files = Spool(replace(file, label=file.label and label_sets.of([file.label])) for file in files)
    listed = SourceListing(source.model_copy(update=update), files, listed.ignored)
    return listed.in_archive(archive, root) if root and f"{source.folder}/".startswith(f"{root}/") else listed


def _matching_reader(data: ImagePath) -> str | None:
    return next((name for name, reader in READERS.items() if reader.matches(data)), None)


def _why_unreadable(data: ImagePath) -> str:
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


def refuse_unfit(listing: Listing, options: ImageSettings) -> None:
    """Raises if the listing alone shows that a classifier cannot be trained on it."""
    if (
        listing.multi_label
        or listing.reading.classes
        or any(reader_of(source).SHARDED for source in listing.sources)
    ):
        return
    if len(labels := {file.label for file in listing.files if file.label}) < 2:
        remedy = "\nName the folder whose subfolders are the classes, or for a list its --label-column."
        raise RegraftError(
            f'{listing.locations()[0]} holds only the class "{"".join(labels)}"; a classifier needs two.'
            + (name_patterns.suggestion(Spool(file.name for file in listing.files)) or remedy)
        )
    if not any(source.names for source in listing.sources):  # which are put in later
        usable = collections.Counter((file.split, file.label) for file in listing.files if not file.problem)
        doubts.refuse(label_checks.find_impossible(usable)[0], options)
