"""The reader for a list of images and labels: delimited text, JSON lines, or a workbook."""

import heapq
import json
import os
from collections.abc import Sequence

from regraft import storage
from regraft.data import label_sets, splits
from regraft.data.listing import ListedFile, Listing, Source
from regraft.data.reasons import Code, code_of
from regraft.data.sources.paths import SourceListing
from regraft.data.tables.columns import Columns
from regraft.data.tables.header import LABEL_HEADERS, cell
from regraft.data.tables.labels import problem_of
from regraft.data.unlabelled import NoLabelsError, lacks_label
from regraft.errors import RegraftError, join_first
from regraft.spool import HashedSet, Spool
from regraft.storage import urls
from regraft.tasks.images.data.readers import folders, list_columns, unsupported
from regraft.tasks.images.data.readers.base import ImagePath
from regraft.tasks.images.data.readers.image_files import IMAGE_NAME, read_images, walk
from regraft.tasks.images.data.readers.list_columns import label_of
from regraft.tasks.images.data.readers.resolve_paths import Located, Query, locate, locate_as_written

SHARDED = False
read = read_images


def matches(data: ImagePath) -> bool:
    """Accepts any file but an image or an archive, and a folder whose labels are in a list."""
    if data.is_folder and folders.lists_in(data):
        return folders.prefers_lists(data)
    return data.is_file and not data.is_archive and not IMAGE_NAME.search(data.path)


def list_files(data: ImagePath) -> SourceListing:
    """Lists the images that the rows name. In a folder, a test list is left unread: it may lack labels."""
    if data.is_file:
        try:
            return list_rows(data, [])
        except RegraftError:
            unsupported.refuse_files(
                data.display_name, os.path.dirname(data.path), [os.path.basename(data.path)]
            )
            raise
    names = folders.lists_in(data)
    candidates = [name for name in names if splits.in_file_name(name) != splits.TEST] or names
    chosen = candidates[0]
    if len(candidates) > 1:
        raise RegraftError(
            f"{data.display_name} has no class folders, and several lists: {join_first(candidates)}.\n"
            f"Name one of them, like {data.path}/{chosen}."
        )
    warnings = [f"{n} was not read. If it has labels, give it to --test-data." for n in names if n != chosen]
    return list_rows(data.inside(chosen), warnings)


def list_rows(data: ImagePath, warnings: list[str]) -> SourceListing:
    """Lists the images of one list file. `warnings` are passed on with its own."""
    columns, table = list_columns.read_columns(data)
    about = f"{table.about}; {columns.describe('image', data.ignores_labels)}"
    default_split = data.split or splits.in_file_name(storage.file_name(data.path))

    def query(cells: list[str]) -> Query:
        return cell(cells, columns.input), columns.split_of(cells) or default_split

    labels = {name for _, cells in columns.rows for name in label_sets.members(label_of(columns, cells))}
    base_dir = data.options.base_dir
    named = Spool(path for _, cells in columns.rows if (path := query(cells))[0])
    base, find = locate(named, labels, data.path, data.display_name, base_dir)
    rows: Sequence[tuple[int, list[str]]] = columns.rows
    existing: dict[Query, Located] = {}
    if columns.commented:
        # Such a line is a row if a file has that very name, "#" and all.
        doubtful = [query(cells) for _, cells in columns.commented if columns.input == 0]
        existing = locate_as_written(doubtful, base, ((row, find(row)) for row in named))
        rows = Spool(heapq.merge(rows, (row for row in columns.commented if query(row[1]) in existing)))
        if skipped := [str(line) for line, cells in columns.commented if query(cells) not in existing]:
            warnings = [*warnings, _skipped_warning(storage.file_name(data.path), skipped)]

    def located(row: Query) -> Located:
        return existing.get(row) or (find(row) if row[0] else Located("", problem="names no image"))

    files = Spool(_listed_file(columns, line, cells, located(query(cells)), data) for line, cells in rows)
    usable = next((file for file in files if not file.problem), None)
    if not usable:
        raise _unusable(data, files, base, about, table.warnings())
    if usable.version and base != (base_dir or os.path.dirname(data.path)):
        about += f"; files under {base}"
    if usable.version and usable.path:
        about += f'; "{usable.name}" is {usable.path}'
    warnings = [*warnings, *table.warnings(sorted(labels)), *columns.group_warnings(data.options)]
    source = Source(
        location=data.path,
        folder=base,
        about=f"a list; {about}",
        warnings=warnings,
        rows=len(rows),
        multi_label=columns.multi_label,
        label_separator=columns.label_separator,
        reading=columns.reading("image_column", data.options, LABEL_HEADERS),
        kept=list(columns.kept),
    )
    return SourceListing(source, files, lists=[data.path])


def _skipped_warning(list_name: str, lines: list[str]) -> str:
    return (
        f'Lines of {list_name} that look like rows were skipped, as "#" starts a comment: '
        f'{join_first(lines)}. To have one read, mend its path, remove the "#", or put another column first.'
    )


def _unusable(
    data: ImagePath, files: Sequence[ListedFile], base: str, about: str, warnings: list[str]
) -> RegraftError:
    first = next((file for file in files if file.name), files[0])
    remedy = "If a column was misread, name it with --image-column or --label-column."
    if first.problem.startswith("was not found"):
        remedy = "Paths are relative to the list; use --base-dir to name another folder."
        remedy += "" if os.path.splitext(first.name)[1] else " To classify texts, give --text-column."
        if not storage.is_web(base):  # ids may stand for files of another kind
            listed = HashedSet(file.name for file in files)
            names = (entry.name for entry in walk(base, base))
            meant = Spool(name for name in names if os.path.splitext(os.path.basename(name))[0] in listed)
            unsupported.refuse_files(data.display_name, base, meant)
    remedy = "\n".join([remedy, *warnings])  # a wrong guess at the encoding garbles the paths too
    error = NoLabelsError if all(code_of(file.problem) == Code.NO_LABEL for file in files) else RegraftError
    return error(
        f'{data.display_name}, line {first.line}: "{first.name}" {first.problem}, '
        f"and no other row is usable either.\n{remedy}\nThe list was read as: {about}."
    )


def _listed_file(
    columns: Columns, line: int, cells: list[str], located: Located, data: ImagePath
) -> ListedFile:
    name = list_columns.name_of(columns, cells, data)
    where = f"{data.display_name}, line {line}"
    is_lenient = located.problem or data.ignores_labels
    split = columns.split_of(cells) if is_lenient else columns.split_in(cells, where)
    size, version = (located.entry.size, located.entry.version) if located.entry else (0, "")
    problem = "" if data.ignores_labels else problem_of(columns, cells)
    is_bare = data.has_class_list and lacks_label(problem) and split not in (splits.VALIDATION, splits.TEST)
    return ListedFile(
        *(name, label_of(columns, cells), split or "", size, version),
        path="" if located.path == name else located.path,
        group=columns.group_of(cells),
        line=line,
        problem=("" if is_bare else problem) or located.problem,
        ids=columns.ids_of(cells),
        kept=columns.kept_of(cells),
    )


def portable_copy(listing: Listing, index: int) -> dict[str, str | bytes]:
    """Returns a list's local images, and the list rewritten with paths that hold beside it."""
    if not (listed := [file for file in listing.files if file.source == index and file.line]):
        return {}
    base = listing.sources[index].base()
    image_key, label_key = listing.sources[0].reading.names_in_copy()
    files: dict[str, str | bytes] = {}
    rows = []
    for file in listed:
        image = path = urls.whole(file.location(base))
        if not storage.is_remote(path):
            relative = os.path.relpath(path, base)
            image = f"outside{os.path.normpath(path)}" if relative.startswith("..") else relative
            files |= {} if file.problem else {image: path}
        # A row that is unusable here stays a row, to be rejected and counted there.
        is_unusable = file.problem and not file.problem.startswith("was not found")
        label: str | list[str] = "" if is_unusable else file.label
        if listing.multi_label:  # where a row needs no label
            image = "" if is_unusable else image
            label = label_sets.members(file.label)
        row = {image_key: image, label_key: label, "split": file.split, "group": file.group}
        others = (file.ids or {}) | (file.kept or {})
        rows.append(json.dumps(row | {name: text for name, text in others.items() if name not in row}))
    return files | {"list.jsonl": "\n".join(rows).encode() + b"\n"}
