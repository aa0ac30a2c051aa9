"""Lists the texts that a path names: a table, or a folder or archive of tables or texts."""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from regraft import storage
from regraft.data import corrections, label_names, label_sets, parquet, splits, tables, unlabelled
from regraft.data.listing import ListedFile, Listing, Source
from regraft.data.tables import labels
from regraft.data.tables.columns import Columns
from regraft.data.tables.header import cell
from regraft.errors import Problems, RegraftError, join_first
from regraft.escaping import printable
from regraft.settings import SourceOptions
from regraft.storage import archives, cache, urls
from regraft.tasks.text.data import columns, folders
from regraft.tasks.text.data.columns import Names
from regraft.tasks.text.data.rows import FILES, TABLES, address_in, of_table

# The rows of all the data lie in memory while they are split, though not their texts.
MAX_TEXTS = 2_000_000
TABLE = re.compile(r"(?i)\.(jsonl?|ndjson|[ct]sv|xlsx)(\.gz)?$")
_UNNAMED = Names()
_READING = {
    *("text_column", "label_column", "split_column", "group_column", "label_names"),
    *("separator", "encoding", "sheet", "multi_label", "label_separator", "text_addresses", "trained"),
}


class Found(NamedTuple):
    source: Source
    files: list[ListedFile]
    ignored: int = 0
    names: Names = _UNNAMED


def list_texts(data: str, validation_data: str, test_data: str, options: SourceOptions) -> Listing:
    """Lists the files, and counts their rows. The training data decides how labels are read."""
    sources, files, ignored, problems = list[Source](), list[ListedFile](), 0, Problems()
    given = {"": data, splits.VALIDATION: validation_data, splits.TEST: test_data}
    taken, names = [split for split, name in given.items() if name], _UNNAMED
    for split, name in ((split, name) for split, name in given.items() if name):
        with problems.collect():
            source, own, others, names = list_path(name, options, split, taken=taken, trained=names)
            if not sources:
                options = labels.following(options, source.multi_label, source.label_separator)
            elif not source.names:  # a labels file beside the training data serves all
                source = source.model_copy(update=sources[0].model_dump(include={"names", "names_are_lines"}))
            files += [replace(file, source=len(sources)) for file in own]
            sources.append(source)
            ignored += others
    with problems.collect():
        corrected = corrections.read(options.corrections) if options.corrections else []
    problems.raise_any()
    listing = Listing(task="text", sources=sources, files=files, ignored=ignored, corrections=corrected)
    if listing.rows() > MAX_TEXTS:
        raise RegraftError(
            f"The data has {listing.rows():,} texts, over the limit of {MAX_TEXTS:,}. Use a part."
        )
    return listing


def list_path(
    name: str,
    options: SourceOptions,
    split: str = "",
    labelled: bool = True,
    taken: Sequence[str] = (),
    trained: Names = _UNNAMED,
) -> Found:
    """Lists one path. `split` is set for held-out data, and `taken` has the splits that are given apart."""
    location = storage.resolve(name)
    source, entry = Source(location=location, folder=location, about=""), storage.stat(location)
    if entry and archives.is_archive(local := cache.local_file(location)) and not tables.is_workbook(local):
        archives.refuse_incomplete(top := archives.unpack(location), location)
        folder = os.path.relpath(_content_folder(top), top)
        update = {"archive": location, "archive_version": os.path.basename(top), "folder": folder}
        source, entry = source.model_copy(update=update), None
    if entry:
        source = source.model_copy(update={"folder": os.path.dirname(location)})
        file = ListedFile(storage.file_name(location), "", split, entry.size, entry.version, path=location)
        if labelled or options.text_column or not file.name.lower().endswith(".txt"):
            return _of_tables(source, [file], options, labelled, trained)
        return Found(_of_files(source, 1, options), [replace(file, name=name)])
    if not storage.is_folder(base := source.base()):
        raise RegraftError(f"The data {name} was not found. Check the path.")
    entries = list(itertools.islice(storage.walk(base), MAX_TEXTS + 1))
    if len(entries) > MAX_TEXTS:
        raise RegraftError(f"{name} holds over the limit of {MAX_TEXTS:,} files. Use a part of it.")
    if source.archive:  # so that the listing holds on any machine
        entries = [storage.FileInfo(e.name, e.size, source.archive_version) for e in entries]
    found = _of_folder(source, entries, options, labelled, split, taken, trained)
    return found._replace(ignored=len(entries) - len(found.files))


def _content_folder(folder: str) -> str:
    """Steps into the one folder that most archives wrap their content in."""
    children = [child for child in os.scandir(folder) if not folders.is_side_file(child.name)]
    children = [child for child in children if child.name != "__MACOSX"]
    return _content_folder(children[0].path) if len(children) == 1 and children[0].is_dir() else folder


def tables_among(names: Sequence[str]) -> list[str]:
    """Returns the tables that a folder stands for, or none if it is one of text files."""
    if sum("/" in name and folders.is_text_file(name) for name in names) > 2:
        return []
    found = [name for name in names if TABLE.search(name) and not folders.is_side_file(name)]
    plain = [name for name in found if name.count("/") < 2 and not name.startswith("~")]
    return parquet.shards_among(names) or sorted(plain, key=lambda n: splits.in_file_name(n) != splits.TRAIN)


def _of_folder(
    source: Source,
    entries: list[storage.FileInfo],
    options: SourceOptions,
    labelled: bool,
    split: str,
    taken: Sequence[str],
    trained: Names,
) -> Found:
    by_name, warnings = {entry.name: entry for entry in entries}, list[str]()
    if names := tables_among(list(by_name)):
        parts = dict.fromkeys(names, "")
        if labelled:
            parts, warnings = _splits_of(source, names, split, taken)
        listed = [ListedFile(n, "", own, by_name[n].size, by_name[n].version) for n, own in parts.items()]
        return _of_tables(
            source.model_copy(update={"warnings": warnings}), listed, options, labelled, trained
        )
    files = [ListedFile(e.name, "", "", e.size, e.version) for e in entries if folders.is_text_file(e.name)]
    if labelled:
        files, warnings = folders.labelled(entries, bool(options.multi_label))
        left_out = unlabelled.splits_without_labels((file.split, file.problem) for file in files)
        warnings += [unlabelled.warning(*pair) for pair in left_out.items()]
        files = [file for file in files if file.split not in left_out]
        final = splits.held_out_only([file.split for file in files])
        files = [replace(file, split=split or own) for file, own in zip(files, final, strict=True)]
    if all(file.problem for file in files):
        raise RegraftError(
            f"{source.location} holds no table, and no text files{' in class folders' if labelled else ''}.\n"
            "Name a CSV, TSV, JSONL, Parquet or .xlsx file, or a folder with files like spam/1.txt."
        )
    return Found(_of_files(source.model_copy(update={"warnings": warnings}), len(files), options), files)


def _of_files(source: Source, count: int, options: SourceOptions) -> Source:
    update = {"about": "text files, each one text", "reader": FILES, "rows": count}
    update |= {"layout": {"encoding": options.encoding}, "multi_label": bool(options.multi_label)}
    return source.model_copy(update=update)


def _splits_of(
    source: Source, names: list[str], split: str, taken: Sequence[str]
) -> tuple[dict[str, str], list[str]]:
    """Chooses among a folder's tables by the splits that their names give."""
    if parquet.shards_among(names):
        parts, warnings = parquet.splits_of(source.base(), names, source.location)
    elif parts := {name: own for name in names if (own := splits.in_file_name(name))}:
        others = join_first(name for name in names if name not in parts)
        warnings = [f"Only tables that are named for a split were read, and not: {others}."] if others else []
    elif len(names) > 1:
        raise RegraftError(f"{source.location} holds several tables: {join_first(names)}. Name one of them.")
    else:
        parts, warnings = {names[0]: ""}, []
    if len(present := set(parts.values())) > 1:
        wanted = {split} if split else present - set(taken)
        if not wanted & present:
            raise RegraftError(f"{source.location} holds no {split} split. Name one of its files.")
        parts = {name: own for name, own in parts.items() if own in wanted}
    final = splits.held_out_only(list(parts.values()))
    pairs = ((name, split or own) for name, own in zip(parts, final, strict=True))
    return dict(sorted(pairs, key=lambda pair: bool(pair[1]))), warnings


def _of_tables(
    source: Source, files: list[ListedFile], options: SourceOptions, labelled: bool, trained: Names
) -> Found:
    """Reads each table once, to count its rows. Held-out ones without labels are left out."""
    kept, rows, warnings, about = list[ListedFile](), 0, list(source.warnings), ""
    for file in files:
        path = file.location(source.base())
        table = columns.read_table(path, name := path if source.location == path else file.name, options)
        if file.split and (lacking := trained.lacking_in(table)):
            warnings.append(
                f'{name} has no column "{printable(lacking)}", so it was left out. {unlabelled.INSTEAD}'
            )
            continue
        try:
            found = columns.find(table, name, options, labelled)
            if labelled and file.split and not any(_has_label(found, cells) for _, cells in found.rows):
                raise unlabelled.NoLabelsError
        except unlabelled.NoLabelsError:
            if not file.split:
                raise
            warnings.append(f"{name} has no labels, so it was left out. {unlabelled.INSTEAD}")
            continue
        if not kept:
            trained = trained if file.split else Names.of(found)
            source = source.model_copy(update={"reading": columns.reading_of(found, options)})
            about = f"{table.about}; {found.describe('text', only_input=not labelled)}"
            options = labels.following(options, found.multi_label, found.label_separator)
            options = options if labelled else options.model_copy(update={"multi_label": None})
        kept.append(file)
        rows, warnings = rows + len(found.rows), warnings + table.warnings()
        if columns.holds_addresses(found, name, options):
            # Listed too, so that a change to one of them changes the listing.
            paths = (address_in(cell(cells, found.input), options) for _, cells in found.rows)
            kept += [ListedFile(urls.public_name(own), line=1, path=own) for own in paths if own]
    count = sum(not file.line for file in kept)
    update = {
        "about": f"{count} tables; the first is {about}" if count > 1 else f"a table; {about or 'no labels'}",
        "reader": TABLES,
        "layout": options.model_dump(include=_READING),
        "rows": rows,
        "warnings": warnings,
        "multi_label": bool(options.multi_label),
        "label_separator": options.label_separator or "",
    }
    source = source.model_copy(update=update)
    if labelled and (names := options.label_names or _names_beside(source, kept, options)):
        source = label_names.with_names(source, names, options.encoding)
    return Found(source, kept, names=trained)


def _has_label(found: Columns, cells: list[str]) -> bool:
    """Published test sets have -1 for a label that is withheld."""
    return found.labels_of(cells) not in ([], ["-1"])


def _names_beside(source: Source, files: list[ListedFile], options: SourceOptions) -> str:
    """Returns the labels file beside the tables, if their labels are numbers."""
    if not files or not label_names.files_beside(base := source.base()):
        return ""
    rows = itertools.islice(of_table(source, files[0], options, True, False), 100)
    names = label_sets.members(label_sets.union(row.label for row, _ in rows))
    return label_names.file_beside(base, "") if all(name.isdecimal() for name in names) else ""
