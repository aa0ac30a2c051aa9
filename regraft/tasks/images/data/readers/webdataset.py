"""The reader for WebDataset: tar files in which 1.cls, or 1.json, labels 1.jpg. They are never unpacked."""

import collections
import contextlib
import itertools
import json
import os
import re
from collections.abc import Container, Iterator, Sequence

from pydantic import Field

from regraft import storage
from regraft.data import label_names, label_sets, split_columns, splits
from regraft.data.listing import MISSING_FILE, ListedFile, Source
from regraft.data.reasons import HAS_SEVERAL, NO_LABEL
from regraft.data.row_counts import Tally, refuse_difference
from regraft.data.rows import Row
from regraft.data.sources.paths import SourceListing
from regraft.data.tables import SEVERAL, arrow, label_cells, labels
from regraft.data.tables.header import LABEL_HEADERS
from regraft.data.tables.table import key as normalised
from regraft.data.unlabelled import UNLABELLED
from regraft.errors import RegraftError, join_first, plural
from regraft.escaping import printable
from regraft.records import shard_files
from regraft.storage import archives, cache
from regraft.storage.documents import Value
from regraft.storage.text import decode
from regraft.tasks.images import decoding
from regraft.tasks.images.data.readers.base import ImagePath
from regraft.tasks.images.data.readers.image_files import (
    IMAGE_NAME,
    LIST_SUFFIXES,
    SUFFIXES,
    Example,
)

SHARDED = True

_NAME = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz)$", re.IGNORECASE)
_CLASS = ("cls", "cls2")
_SAMPLE_MEMBERS = 200
_MAX_LABEL_BYTES = 1 << 20
_MAX_LABEL_LENGTH = 1000


class TarLayout(Value):
    image: str  # the extension of the image; empty for that of any image
    label: str  # the extension of the label's file; empty for shards without labels
    key: str  # the label's, if that file is JSON
    multi_label: bool = Field(default=False, exclude_if=lambda multi_label: not multi_label)
    # Each is the extension of a sample's file, or a key of its JSON file.
    split: str = ""
    group: str = ""
    splits_by_folder: bool = False

    def is_image(self, extension: str) -> bool:
        return extension == self.image if self.image else bool(re.fullmatch(SUFFIXES, extension))


def _members(local: str, display_name: str) -> Iterator[tuple[str, str, archives.Member]]:
    """Yields each file with its sample's key and its extension, which begins at the name's first dot."""
    for member in archives.stream(local, display_name):
        folder, name = os.path.split(member.name.removeprefix("./"))
        stem, _, extension = name.partition(".")
        if stem and "__MACOSX" not in folder:
            yield os.path.join(folder, stem), extension.lower(), member


def _small(member: archives.Member, display_name: str) -> bytes:
    return archives.read(member, display_name) if member.size <= _MAX_LABEL_BYTES else b""


def _cell(content: bytes, key: str) -> str:
    """Returns what a small file says, or with a key, what it says there as JSON."""
    try:
        text = decode(content, "it").text
        value = arrow.value_of(json.loads(text), key) if key else text.strip().splitlines()
    except (RegraftError, ValueError, AttributeError, TypeError, RecursionError):
        return ""
    return arrow.text_of(value)[:_MAX_LABEL_LENGTH]


def _infer(path: str, data: ImagePath) -> TarLayout | None:
    """Returns how a tar file is laid out, or None if it is no WebDataset."""
    options = data.options
    local = cache.local_file(path)
    if not archives.is_archive(local):
        return None
    extensions = collections.defaultdict(set)
    folders = set()
    keys: dict[str, object] = {}
    cells = []
    for sample, extension, member in itertools.islice(_members(local, path), _SAMPLE_MEMBERS):
        extensions[extension].add(sample)
        folders.add(os.path.dirname(sample))
        if extension == "json":
            with contextlib.suppress(ValueError, TypeError, RecursionError):
                fields = dict(json.loads(_small(member, path)))
                keys = keys or fields
                cells.append({name: arrow.text_of(value) for name, value in fields.items()})
        elif split_columns.may_matter(extension, options):
            cells.append({extension: _cell(_small(member, path), "")})
    images = [name for name in extensions if IMAGE_NAME.search(f".{name}")]
    options = options.as_trained(["image_key"], images)
    if not (options.label_key or options.label_column):
        options = options.as_trained(["label_key", "label_column"], [*extensions, *keys])
    selected = options.label_key or options.label_column
    label = next((name for name in ([selected] if selected else _CLASS) if name in extensions), "")
    # Any folder of classes may have a JSON file beside each image.
    is_described = label or (len(extensions.get("json", ())) > 1 and not any(folders))
    if not images or not (is_described or (data.ignores_labels and not data.is_file)):
        return None
    if not label and any(member.name.endswith(LIST_SUFFIXES) for _, _, member in _members(local, path)):
        return None
    usual = {normalised(name): name for name in keys}
    key = "" if label else selected or next((usual[n] for n in (*LABEL_HEADERS, "cls") if n in usual), "")
    if not label and key.partition(".")[0] not in keys and (selected or not data.unlabelled):
        raise RegraftError(
            f"{data.display_name} is WebDataset, with no obvious label. Give --label-key one of: "
            f"{join_first([*keys, *extensions.keys() - {*images, 'json'}], 20)}."
        )
    plain = [name for name in images if "." not in name]
    pictured = [sample for name in plain for sample in extensions[name]]
    is_clear = pictured and len(pictured) == len(set(pictured))
    image = options.image_key or ("" if is_clear else images[0] if len(images) == 1 else None)
    if image is None or (image and image not in images):
        raise RegraftError(f"{data.display_name} has images as {join_first(images)}. Give --image-key one.")
    if data.ignores_labels:
        return TarLayout(image=image, label="", key="")
    label = label or ("json" if key else "")
    others = {
        name: values for name, values in split_columns.by_key(cells).items() if name not in (label, key)
    }
    return TarLayout(
        image=image,
        label=label,
        key=key,
        multi_label=bool(options.multi_label),
        split="" if data.split else split_columns.split_among(others, options, data.display_name),
        group=split_columns.group_among(others, options, data.display_name),
        splits_by_folder=not options.split_column,
    )


def _first(shards: Sequence[str]) -> str:
    return min(shards, key=lambda name: splits.in_file_name(name) != splits.TRAIN)


def matches(data: ImagePath) -> bool:
    """Accepts a tar file, or a folder or pattern of them, if its members have labels beside them."""
    folder, shards = data.files_named(_NAME)
    if not (shards and _NAME.search(shards[0])) or (data.is_folder and 2 * len(shards) < len(data.images)):
        return False
    return _infer(f"{folder}/{_first(shards)}", data) is not None


def list_files(data: ImagePath) -> SourceListing:
    """Lists the shards, with the splits that their paths give, and finds the label names beside them."""
    folder, shards = data.files_named(_NAME)
    if data.is_folder:
        shard_files.refuse_broken_sets([f"{folder}/{name}" for name in shards])
    entries = {name: storage.stat(f"{folder}/{name}") or MISSING_FILE for name in shards}
    if missing := [name for name, entry in entries.items() if entry is MISSING_FILE]:
        raise RegraftError(f"{data.display_name} lacks {join_first(missing)}. Copy the whole set again.")
    files = [
        ListedFile(n, "", splits.in_file_name(n), entry.size, entry.version) for n, entry in entries.items()
    ]
    layout = _infer(f"{folder}/{_first(shards)}", data)
    assert layout
    label = (
        f"; label from .{layout.label}" + (f', "{layout.key}"' if layout.key else "") if layout.label else ""
    )
    source = Source(
        location=folder,
        folder=folder,
        about=f"WebDataset in {plural(len(files), 'file')}{label}",
        layout=layout.model_dump(),
        warnings=split_columns.warnings(layout.group, data.options),
        shards=len(shards),
    )
    if not data.options.label_names and (names_file := label_names.file_beside(folder, layout.key)):
        source = label_names.with_names(source, names_file, data.options.encoding)
    return SourceListing(source, files, len(data.entries) - len(files) if data.is_folder else 0)


def read(
    files: Sequence[Row],
    layout: dict | None,
    positions: Container[int] | None = None,
    tally: Tally | None = None,
) -> Iterator[Example]:
    """Yields each sample. A label without an image is a rejected row."""
    schema = TarLayout.model_validate(layout)
    for shard in files:
        with storage.local_copy(shard.path) as local:
            samples = _samples(local, shard.name or shard.path, schema, positions)
            counted = (tally or Tally()).counting(shard.name, samples)
            for number, (name, (label, split, group), image, problem) in enumerate(counted, start=1):
                if schema.multi_label:
                    label = label_sets.of(map(labels.normalised, label_cells.split(label, "")))
                else:
                    problem = HAS_SEVERAL if SEVERAL in label else problem
                    label = labels.normalised(label.replace(SEVERAL, ", "))
                problem = problem or ("" if label else NO_LABEL)
                where = f"{shard.name}, sample {number}"
                split = shard.split or split_columns.split_in(schema.split, split, where)
                if schema.splits_by_folder:
                    split = split or splits.in_folders(name, label_sets.members(label))
                yield Row("", printable(name), label, 0, split, "", problem, group, where), image


def _samples(
    local: str, display_name: str, schema: TarLayout, positions: Container[int] | None
) -> Iterator[tuple[str, tuple[str, str, str], bytes, str]]:
    """Yields each sample's name, its label, split and group, its image and its problem.

    The images come in a second pass: a tar that was made by hand need not keep a sample's files together.
    """
    labels = collections.defaultdict(list)
    cells = collections.defaultdict[tuple[str, str], list[str]](list)
    wanted = {schema.split, schema.group} - {""}
    images = 0
    for sample, extension, member in _members(local, display_name):
        images += schema.is_image(extension)
        if extension not in (schema.label, *wanted) and not (wanted and extension == "json"):
            continue
        content = _small(member, display_name)
        if extension == schema.label:
            labels[sample].append(_cell(content, schema.key))
        for name in wanted if extension == "json" else wanted & {extension}:
            cells[sample, name] += filter(None, [_cell(content, name if extension == "json" else "")])
    pictures = (entry for entry in _members(local, display_name) if schema.is_image(entry[1]))
    count = 0
    for count, (sample, _, member) in enumerate(pictures, start=1):
        label = labels[sample].pop(0) if labels.get(sample) else "" if schema.label else UNLABELLED
        problem = "" if member.content else "is a link; write the shard again with the file in it"
        if member.size > decoding.MAX_FILE_BYTES:
            problem = f"over the limit of {decoding.MAX_FILE_BYTES >> 20} MB; save a smaller copy"
        is_needed = not problem and (positions is None or count - 1 in positions)
        image = archives.read(member, display_name) if is_needed else b""
        said = {name: cells[sample, name].pop(0) for name in wanted if cells.get((sample, name))}
        group = split_columns.group_of(schema.group, said.get(schema.group, ""))
        fields = "" if label == "-1" else label, said.get(schema.split, ""), group
        yield member.name.removeprefix("./"), fields, image, problem
    refuse_difference(display_name, images, count, "reading")
    for sample, left in labels.items():
        yield from ((f"{sample}.{schema.label}", (label, "", ""), b"", "has no image") for label in left)
