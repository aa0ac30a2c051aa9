"""The reader for Parquet files that hold the images themselves, as Hugging Face's do."""

import dataclasses
import itertools
import re
from collections.abc import Container, Iterator, Sequence
from typing import Any

from pydantic import Field

from regraft import storage
from regraft.data import kept_columns, parquet, splits
from regraft.data.listing import MISSING_FILE, ListedFile, Source
from regraft.data.row_counts import Tally
from regraft.data.rows import Row
from regraft.data.sources.paths import SourceListing
from regraft.data.tables import Table, arrow
from regraft.data.tables.columns import Columns
from regraft.data.tables.header import SAMPLE, cell
from regraft.data.tables.labels import problem_of
from regraft.errors import RegraftError, join_first, plural
from regraft.escaping import printable
from regraft.records import shard_files
from regraft.storage import urls
from regraft.storage.documents import Value
from regraft.tasks.images.data.readers import list_columns, name_patterns, unsupported
from regraft.tasks.images.data.readers.base import ImagePath
from regraft.tasks.images.data.readers.image_files import IMAGE_NAME, Example

SHARDED = True

_NAME = re.compile("|".join(f"{re.escape(suffix)}$" for suffix in parquet.SUFFIXES), re.IGNORECASE)
_SAMPLE_ROWS = 20_000
# A repository may show a few of its images on its page.
_MAX_ILLUSTRATIONS = 20
_NAME_COLUMNS = ("file_name", "filename", "image_file_path", "image_path", "path", "image_id", "id")

# The fields of `Columns` that say how several labels are read.
_OF_SETS = ("multi_label", "label_separator", "is_vector", "more_labels")


class ParquetLayout(Value):
    """The columns that matter, in the order of `header`, whose first is the example's name."""

    image: str
    header: list[str]
    label: int
    split: int
    group: int
    ids: tuple[int, ...]
    one_hot: tuple[int, ...]
    pattern: str  # finds the label in the name
    names: list[str] | None  # of the classes, unless the user has a file of them
    sets: dict[str, Any] = Field(default={}, exclude_if=lambda sets: not sets)  # see _OF_SETS
    kept: dict[str, int] = Field(default={}, exclude_if=lambda kept: not kept)

    def columns(self) -> Columns:
        derived = ("its name", name_patterns.labeller(self.pattern)) if self.pattern else None
        roles = (0, self.label, self.split, self.group)
        return Columns(
            self.header,
            [],
            *roles,
            None,
            [],
            (),
            self.ids,
            self.one_hot,
            derived,
            kept=self.kept,
            **self.sets,
        )


def find(data: ImagePath) -> tuple[str, list[str]]:
    """Returns a folder, and the names in it of the data's Parquet files."""
    if data.is_file and not parquet.is_parquet(data.path):
        return "", []
    return data.files_named(_NAME)


def splits_of(data: ImagePath, folder: str, shards: list[str]) -> tuple[dict[str, str], list[str]]:
    """Sorts a folder's shards into splits. Files that the user named are all read."""
    if data.is_folder and data.ignores_labels:
        shard_files.refuse_broken_sets([f"{folder}/{name}" for name in shards])
    elif data.is_folder:
        return parquet.splits_of(folder, shards, data.display_name)
    return {name: splits.in_file_name(name) for name in shards}, []


def _image_columns(file: parquet.ParquetFile) -> list[str]:
    """Returns the columns that hold bytes. Hugging Face's Image is a struct whose bytes may be left empty."""
    leaves = (leaf for field in file.schema for leaf in field.flatten())
    columns = [leaf.name for leaf in leaves if arrow.is_bytes(leaf.type)]
    first = list(itertools.islice(file.rows(columns), 16)) if columns else []
    return [name for name in columns if not first or any(arrow.value_of(row, name) for row in first)]


def matches(data: ImagePath) -> bool:
    """Accepts a file, a folder or a pattern, unless the folder is one of classes."""
    folder, shards = find(data)
    if not shards:
        return False
    pictures = [entry for entry in data.images if IMAGE_NAME.search(entry.name)] if data.is_folder else []
    if len(pictures) > _MAX_ILLUSTRATIONS or len({entry.name.rpartition("/")[0] for entry in pictures}) > 1:
        return False
    with parquet.opened(first := f"{folder}/{shards[0]}", first, in_part=True) as file:
        return bool(_image_columns(file))


def list_files(data: ImagePath) -> SourceListing:
    """Lists the shards, with the splits that their names give. The first training shard gives the columns."""
    folder, shards = find(data)
    parts, warnings = splits_of(data, folder, shards)
    first = f"{folder}/{min(parts, key=lambda name: parts[name] != splits.TRAIN)}"
    with parquet.opened(first, first, in_part=True) as file:
        layout = _layout(file, dataclasses.replace(data, display_name=first))
    entries = {name: storage.stat(f"{folder}/{name}") or MISSING_FILE for name in parts}
    files = [ListedFile(name, "", parts[name], entry.size, entry.version) for name, entry in entries.items()]
    roles = dataclasses.replace(
        layout.columns(), header=[layout.image.removesuffix(".bytes"), *layout.header[1:]]
    )
    source = Source(
        location=folder,
        folder=folder,
        about=f"Parquet in {plural(len(files), 'file')}; {roles.describe('image')}",
        layout=layout.model_dump(),
        warnings=[*warnings, *roles.group_warnings(data.options)],
        shards=len(parts),
        multi_label=roles.multi_label,
        label_separator=roles.label_separator,
        kept=list(layout.kept),
    )
    return SourceListing(source, files, len(data.entries) - len(files) if data.is_folder else 0)


def _layout(file: parquet.ParquetFile, data: ImagePath) -> ParquetLayout:
    options = data.options
    images = {name.removesuffix(".bytes"): name for name in _image_columns(file)}
    if not (options.image_column or options.image_key):
        options = options.as_trained(["image_column", "image_key"], images)
    options = options.as_trained(["label_key"], file.schema.names)
    selected = options.image_column or options.image_key
    usual = [name for name in images if name in ([selected] if selected else ("image", "img", "jpg"))]
    if len(choices := usual or ([] if selected else list(images))) != 1:
        raise RegraftError(
            f"{data.display_name} has images in {join_first(images)}. Give --image-column one of these."
        )
    table = arrow.read(file, named=not options.label_names, limit=_SAMPLE_ROWS)
    plain = table.header or []
    name = next((n for n in (f"{choices[0]}.path", *_NAME_COLUMNS) if n in plain), "")
    if data.ignores_labels:
        unused = {
            "label": -1,
            "split": -1,
            "group": -1,
            "ids": (),
            "one_hot": (),
            "pattern": "",
            "names": None,
        }
        sample = {
            column: [cell(cells, n) for _, cells in table.rows[:SAMPLE]] for n, column in enumerate(plain)
        }
        kept = kept_columns.chosen(sample, options, [name])
        header = list(dict.fromkeys([name, *kept.values()]))
        places = {ours: header.index(own) for ours, own in kept.items()}
        return ParquetLayout.model_validate(
            {"image": images[choices[0]], "header": header, "kept": places} | unused
        )
    # The other images' paths are no labels.
    order = [name, *(n for n in plain if n != name and n.removesuffix(".path") not in images)]
    rows = [(line, [cell(cells, plain.index(n)) if n else "" for n in order]) for line, cells in table.rows]
    if not rows:
        raise RegraftError(f"{data.display_name} holds no rows. Write it again, or remove it.")
    options = list_columns.with_class_column(file, data.display_name, options)
    if not options.label_column:
        unsupported.refuse_boxes(data.display_name, [leaf.name for f in file.schema for leaf in f.flatten()])
    options = options.model_copy(update={"image_column": "1"})
    columns = list_columns.columns_of(Table(rows, "Parquet", order), data, options)
    used = {
        0,
        columns.label,
        columns.split,
        columns.group,
        *columns.ids,
        *columns.kept.values(),
        *columns.one_hot,
        *columns.more_labels,
    }
    by_folder = columns.derived and columns.derived[0] == list_columns.FROM_FOLDER
    return ParquetLayout(
        image=images[choices[0]],
        header=[column if index in used else "" for index, column in enumerate(order)],
        label=columns.label,
        split=columns.split,
        group=columns.group,
        ids=columns.ids,
        kept=dict(columns.kept),
        one_hot=columns.one_hot,
        pattern=r"([^/]+)/[^/]+$" if by_folder else (columns.derived and options.label_pattern) or "",
        names=None if options.label_names else arrow.class_names(file).get(cell(order, columns.label), []),
        sets={name: getattr(columns, name) for name in _OF_SETS if getattr(columns, name)},
    )


def read(
    files: Sequence[Row],
    layout: dict | None,
    positions: Container[int] | None = None,
    tally: Tally | None = None,
) -> Iterator[Example]:
    """Yields the example in each row, a few rows at a time."""
    schema = ParquetLayout.model_validate(layout)
    for shard in files:
        with parquet.opened(shard.path, shard.name or shard.path) as file:
            yield from _examples(file, shard, schema, positions, tally or Tally())


def _examples(
    file: parquet.ParquetFile,
    shard: Row,
    schema: ParquetLayout,
    positions: Container[int] | None,
    tally: Tally,
) -> Iterator[Example]:
    columns = schema.columns()
    names = arrow.class_names(file)
    # A held-out shard may lack its labels.
    wanted = [name for name in schema.header if name and name in arrow.plain_columns(file)]
    label = cell(schema.header, schema.label)
    # Numbers are kept only where they mean the same in every shard.
    is_numbered = bool(schema.names) and not columns.multi_label and names.get(label) == schema.names
    if schema.names:
        names.setdefault(label, schema.names)
    rows = file.rows(wanted if positions == () else [schema.image, *wanted])
    for position, row in enumerate(tally.counting(shard.name, rows)):
        cells = arrow.cells_of(row, schema.header, names, named=schema.names is not None)
        where = f"{shard.name}, row {position + 1}"
        is_needed = positions is None or position in positions
        image = (arrow.value_of(row, schema.image) or b"") if is_needed else b""
        problem = problem_of(columns, cells) or ("has no image" if is_needed and not image else "")
        number: Any = arrow.value_of(row, label)
        yield (
            Row(
                *("", urls.public_name(printable(cells[0])), list_columns.label_of(columns, cells), 0),
                split=shard.split or columns.split_in(cells, where),
                problem=problem,
                group=columns.group_of(cells),
                where=where,
                source_id=number if is_numbered and isinstance(number, int) and not problem else None,
                ids=columns.ids_of(cells),
                kept=columns.kept_of(cells),
            ),
            image,
        )
