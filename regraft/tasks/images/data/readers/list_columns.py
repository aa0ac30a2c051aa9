"""Reads a list of images, and finds where its labels are: in columns, in its paths' folders or in names."""

import collections
import contextlib
import dataclasses
import itertools

from regraft import storage
from regraft.data import parquet, tables
from regraft.data.tables import arrow, labels
from regraft.data.tables.columns import Columns, as_trained, find_columns, why_no_label
from regraft.data.tables.header import LABEL_HEADERS, SAMPLE, InputColumn, cell, split_header
from regraft.data.tables.table import key
from regraft.data.unlabelled import UNLABELLED, NoLabelsError
from regraft.errors import RegraftError, join_first
from regraft.spool import Spool
from regraft.storage import urls
from regraft.tasks.images.data.readers import folder_checks, label_studio, name_patterns, unsupported
from regraft.tasks.images.data.readers.base import ImagePath
from regraft.tasks.images.data.readers.image_files import IMAGE_CELL
from regraft.tasks.images.data.readers.resolve_paths import locate
from regraft.tasks.images.settings import ImageSettings

FROM_FOLDER = "its folder"
_IMAGE_HEADERS = (
    *("imagegcsuri", "imageuri", "imageurl", "imagepath", "filepath", "fullpath", "gcsuri", "imgpath", "uri"),
    *("url", "path", "filename", "filenames", "imagefile", "imagename", "imgname", "file", "fname", "image"),
    *("img", "images", "photo", "picture", "imageid", "imgid", "idcode", "id", "dataimage"),
)


def read_columns(data: ImagePath) -> tuple[Columns, tables.Table]:
    """Returns a list's columns, and the table that they are in."""
    options = data.options
    if parquet.is_parquet(data.path):
        with parquet.opened(data.path, data.display_name) as file:
            table = arrow.read(file, named=not options.label_names)
            options = options if data.ignores_labels else with_class_column(file, data.display_name, options)
            return columns_of(table, data, options), table
    table = tables.read_table(data.path, data.display_name, options, IMAGE_CELL)
    if not options.separator and _is_one_column(table, data):
        table = tables.read_table(
            data.path, data.display_name, options.model_copy(update={"separator": "tab"}), IMAGE_CELL
        )
    unsupported.refuse_coco(data.display_name, table.header or ())
    if data.ignores_labels:
        return columns_of(table, data, options), table
    if data.unlabelled and not (options.label_column or options.multi_label):
        return _with_optional_labels(table, data), table
    table, options = label_studio.as_list(table, data.display_name, options)
    return columns_of(table, data, options), table


def _with_optional_labels(table: tables.Table, data: ImagePath) -> Columns:
    """Where labels are not needed, no image is rejected for one that had to be worked out."""
    with contextlib.suppress(RegraftError):
        plain, options = label_studio.as_list(table, data.display_name, data.options)
        columns = columns_of(plain, data, options)
        if not any(labels.problem_of(columns, cells) for _, cells in columns.rows):
            return columns
    return dataclasses.replace(columns_of(table, data, data.options), one_hot=(), derived=None)


def with_class_column(file: parquet.ParquetFile, display_name: str, options: ImageSettings) -> ImageSettings:
    """Takes the column that Hugging Face marks as the classes for the label, unless the user names one."""
    options = options.as_trained(["label_column"], file.schema.names)
    marked = [name for name in arrow.class_names(file) if name in file.schema.names]
    marked = [name for name in marked if key(name) in LABEL_HEADERS] or marked
    label = options.label_column or options.label_key
    if not label and len(marked) > 1:
        raise RegraftError(
            f"{display_name} has several columns of classes: {join_first(marked)}. Give --label-column one."
        )
    return options.model_copy(update={"label_column": label or next(iter(marked), None)})


def _is_one_column(table: tables.Table, data: ImagePath) -> bool:
    """Returns whether lines that were cut at spaces, like "hot dog/1.jpg", are each the path of a file."""
    cut = list(itertools.islice((" ".join(cells) for _, cells in table.rows if len(cells) > 1), 20))
    if not table.about.endswith("spaces") or not cut:
        return False
    if not all(
        IMAGE_CELL.search(line) or ("/" in line and not IMAGE_CELL.search(line.split()[0])) for line in cut
    ):
        return False
    queries = [(line, "") for line in cut]
    _, find = locate(
        queries, {line.split("/")[0] for line in cut}, data.path, data.display_name, data.options.base_dir
    )
    return 2 * sum(bool(find(query).entry) for query in set(queries)) > len(cut)


def columns_of(table: tables.Table, data: ImagePath, options: ImageSettings) -> Columns:
    """Finds the columns of a table of images, or raises if it needs labels and has none."""
    image = InputColumn("image", _IMAGE_HEADERS, IMAGE_CELL, "cat/1.jpg,cat", options.image_column)
    if options.trained:
        header = table.header
        rows = table.rows
        if header is None:
            header, rows, _ = split_header(rows, image, options.label_column)
        options = as_trained(options, header, rows)
        image = dataclasses.replace(image, selected=options.image_column)
    if data.ignores_labels:
        options = options.model_copy(update=dict.fromkeys(("split_column", "group_column"), "none"))
    columns = find_columns(table, data.display_name, image, options, unlabelled=True)
    columns.refuse_unread("image_column", options, data.display_name, not data.ignores_labels)
    if data.ignores_labels:
        return columns
    columns = columns if options.label_column else _with_derived_label(columns, data, options)
    columns = labels.with_labels(columns, options, guess=not data.unlabelled)
    if columns.has_label:
        return columns
    if data.unlabelled:
        return dataclasses.replace(columns, multi_label=False)
    width = max(len(columns.header), *(len(cells) for _, cells in columns.rows[:SAMPLE]))
    message = why_no_label(f"{data.display_name} ({table.about})", columns.header, width, image.role, options)
    if columns.spare:  # one of them may be the label
        raise RegraftError(message)
    paths = Spool(cell(cells, columns.input) for _, cells in columns.rows)
    raise NoLabelsError(message + name_patterns.suggestion(paths))


def _with_derived_label(columns: Columns, data: ImagePath, options: ImageSettings) -> Columns:
    """Takes the label from each path's name or folder, where no column has it."""
    unsupported.refuse_boxes(data.display_name, columns.header)
    paths = Spool(cell(cells, columns.input) for _, cells in columns.rows)
    is_numbered = 0 <= columns.label < columns.input and columns.label_is_row_number()
    is_named = key(cell(columns.header, columns.label)) in LABEL_HEADERS
    if (pattern := name_patterns.chosen(options, paths)) and not is_named:
        derived = ("its name", name_patterns.labeller(pattern))
        return dataclasses.replace(columns, label=-1, one_hot=(), derived=derived)
    if not (columns.has_label or columns.spare) or (is_numbered and not is_named):
        folders = collections.Counter(map(name_patterns.folder_of, paths))
        repeat = not is_numbered or len(paths) >= 2 * len(folders)
        if repeat and not folder_checks.are_no_classes(folders) and (len(folders) > 1 or data.split):
            return dataclasses.replace(columns, label=-1, derived=(FROM_FOLDER, name_patterns.folder_of))
    return columns


def label_of(columns: Columns, cells: list[str]) -> str:
    return labels.label_of(columns, cells) if columns.has_label else UNLABELLED


def name_of(columns: Columns, cells: list[str], data: ImagePath) -> str:
    """Returns what a row's image is called. In a list on the web, a relative path may have a query too."""
    written = cell(cells, columns.input)
    if storage.is_web(data.options.base_dir or data.path) and "://" not in written and "?" in written:
        return urls.public_name(f"http://_/{written}").removeprefix("http://_/")
    return urls.public_name(written)
