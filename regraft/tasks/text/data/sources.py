"""Tells texts from other data, and lists them: a table, or a folder or archive of tables or texts."""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import replace

from regraft import storage
from regraft.data import label_names, label_sets, unlabelled
from regraft.data.listing import ListedFile, Listing, Source
from regraft.data.preprocess import MAX_PACKED_ROWS, refuse_too_many_rows
from regraft.data.sources import paths_as_columns
from regraft.data.sources.folders import choose_tables, is_side_file, tables_among
from regraft.data.sources.paths import DataPath, SourceListing, unpack
from regraft.data.sources.sample import MAX_SAMPLE_ROWS, Match, Sample
from regraft.data.tables import Table, labels
from regraft.data.tables.columns import Columns
from regraft.data.tables.header import cell
from regraft.data.tables.table import key
from regraft.errors import RegraftError
from regraft.escaping import printable
from regraft.settings.base import SOURCE_TRAITS
from regraft.storage import urls
from regraft.tasks.text.data import columns, folders
from regraft.tasks.text.data.columns import Names
from regraft.tasks.text.data.rows import FILES, TABLES, address_in, of_table
from regraft.tasks.text.settings import TextSettings

_WORD = re.compile(r"[^\W\d]{2}")
_READING = {*TextSettings.names_with(*SOURCE_TRAITS), "trained"} - {"corrections"}


def match(sample: Sample) -> Match:
    """Says how sure it is that the data holds texts with labels."""
    names = list(sample.names())
    if not names or _tables_among(names):
        tables = (table for start in sample.table_starts for table in start.tables(columns.HEADER_CELL))
        return max(map(_match_table, tables), default=Match.NO)
    texts = [name for name in names if "/" in name and folders.is_text_file(name)]
    if 2 * len(texts) <= len(names):
        return Match.NO
    starts = [sample.start_of(name, 1000) for name in texts[:: len(texts) // 5 + 1]]
    wordy = sum(bool(_WORD.search(start)) and "\0" not in start for start in starts)
    return Match.VALUES if 2 * wordy > len(starts) else Match.NO


def _match_table(table: Table) -> Match:
    table = columns.with_header(table, TextSettings.model_construct())
    header = table.header or []
    names = set(map(key, header))
    rows = [cells for _, cells in table.rows[:MAX_SAMPLE_ROWS]]
    if "text" not in names and not columns.prose_columns(header, rows):
        return Match.NO
    return Match.COLUMN_NAME if names & set(columns.TEXT_HEADERS) else Match.VALUES


def refuse_unfit(listing: Listing, options: TextSettings) -> None:
    refuse_too_many_rows(listing, "text")


def list_path(data: DataPath[TextSettings]) -> SourceListing:
    """Lists one path, and counts its rows."""
    if data.is_archive:
        top = unpack(data.path)
        return _of_folder(data, _content_folder(top)).in_archive(data.path, top)
    if data.is_folder:
        return _of_folder(data, data.path)
    if not (entry := storage.stat(data.path)):
        raise RegraftError(f"The data {data.display_name} was not found. Check the path.")
    source = Source(location=data.path, folder=os.path.dirname(data.path), about="")
    file = ListedFile(storage.file_name(data.path), "", data.split, entry.size, entry.version, path=data.path)
    if data.ignores_labels and not data.options.text_column and file.name.lower().endswith(".txt"):
        return _of_files(data, source, [replace(file, name=data.display_name)])
    return _of_tables(data, source, [file])


def _content_folder(folder: str) -> str:
    """Steps into the one folder that most archives wrap their content in."""
    children = [child for child in os.scandir(folder) if not is_side_file(child.name)]
    children = [child for child in children if child.name != "__MACOSX"]
    return _content_folder(children[0].path) if len(children) == 1 and children[0].is_dir() else folder


def _tables_among(names: Sequence[str]) -> list[str]:
    """Returns the tables that a folder stands for, or none if it is one of text files."""
    return (
        [] if sum("/" in name and folders.is_text_file(name) for name in names) > 2 else tables_among(names)
    )


def _of_folder(data: DataPath[TextSettings], folder: str) -> SourceListing:
    entries = {entry.name: entry for entry in itertools.islice(storage.walk(folder), MAX_PACKED_ROWS + 1)}
    if len(entries) > MAX_PACKED_ROWS:
        raise RegraftError(
            f"{data.display_name} holds over the limit of {MAX_PACKED_ROWS:,} files. Use a part of it."
        )
    source = Source(location=data.path, folder=folder, about="")
    if names := _tables_among(list(entries)):
        chosen, warnings = choose_tables(data, folder, names)
        # The training data comes first, as it decides how the rest is read.
        ordered = sorted(chosen, key=lambda name: bool(chosen[name]))
        files = [
            ListedFile(name, "", chosen[name], entries[name].size, entries[name].version) for name in ordered
        ]
        listed = _of_tables(data, source.model_copy(update={"warnings": warnings}), files)
    elif data.ignores_labels:
        texts = (entry for entry in entries.values() if folders.is_text_file(entry.name))
        listed = _of_files(data, source, [ListedFile(e.name, size=e.size, version=e.version) for e in texts])
    else:
        files, warnings = folders.labelled(list(entries.values()), bool(data.options.multi_label))
        listed = _of_files(data, source.model_copy(update={"warnings": warnings}), files)
    return listed._replace(ignored=len(entries) - sum(not file.line for file in listed.files))


def _of_files(data: DataPath[TextSettings], source: Source, files: list[ListedFile]) -> SourceListing:
    if all(file.problem for file in files):
        place = "" if data.ignores_labels else " in class folders"
        raise RegraftError(
            f"{source.location} holds no table, and no text files{place}.\n"
            "Name a CSV, TSV, JSONL, Parquet or .xlsx file, or a folder with files like spam/1.txt."
        )
    doubts = paths_as_columns.refuse_flags(data)
    update = {
        "doubts": doubts,
        "about": "text files, each one text",
        "reader": FILES,
        "rows": len(files),
        "layout": {"encoding": data.options.encoding},
        "multi_label": bool(data.options.multi_label),
    }
    return SourceListing(source.model_copy(update=update), files)


def _of_tables(data: DataPath[TextSettings], source: Source, files: list[ListedFile]) -> SourceListing:
    """Reads each table once, to count its rows. Held-out ones without labels are left out."""
    options = data.options
    labelled = not data.ignores_labels
    trained = (data.training and data.training.columns) or Names()
    kept = list[ListedFile]()
    warnings = list(source.warnings)
    rows = 0
    about = ""
    for file in files:
        path = file.location(source.base())
        name = path if source.location == path else file.name
        table = columns.read_table(path, name, options)
        if file.split and (lacking := trained.lacking_in(table)):
            finding = f'{name} has no column "{printable(lacking)}"'
            if data.split or trained.has_labels_in(table):
                remedy = f"leave out --{data.split}-data" if data.split else "name the training file alone"
                raise RegraftError(f"{finding}, as the training data has. Rename its column, or {remedy}.")
            warnings.append(f"{finding}, so it was left out. {unlabelled.INSTEAD}")
            continue
        try:
            parsed = columns.find(table, name, options, labelled)
            if labelled and file.split and not any(_has_label(parsed, cells) for _, cells in parsed.rows):
                raise unlabelled.NoLabelsError
        except unlabelled.NoLabelsError:
            if data.split or not file.split:
                raise
            warnings.append(unlabelled.source_warning(name))
            continue
        if not kept:
            trained = trained if file.split else Names.of(parsed)
            source = source.model_copy(update={"reading": columns.reading_of(parsed, options)})
            about = f"{table.about}; {parsed.describe('text', only_input=not labelled)}"
            warnings += parsed.group_warnings(options)
            options = labels.following(options, parsed)
            options = options if labelled else options.model_copy(update={"multi_label": None})
        kept.append(file)
        rows += len(parsed.rows)
        warnings += table.warnings()
        if columns.holds_addresses(parsed, name, options):
            # Listed too, so that a change to one of them changes the listing.
            paths = (address_in(cell(cells, parsed.input), options) for _, cells in parsed.rows)
            kept += [
                ListedFile(urls.public_name(address), line=1, path=address) for address in paths if address
            ]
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
    if labelled and not options.label_names and (names := _names_beside(source, kept, options)):
        source = label_names.with_names(source, names, options.encoding)
    return SourceListing(source, kept, columns=trained)


def _has_label(layout: Columns, cells: list[str]) -> bool:
    """Published test sets have -1 for a label that is withheld."""
    return layout.labels_of(cells) not in ([], ["-1"])


def _names_beside(source: Source, files: list[ListedFile], options: TextSettings) -> str:
    """Returns the labels file beside the tables, if their labels are numbers."""
    if not files or not label_names.files_beside(base := source.base()):
        return ""
    rows = itertools.islice(of_table(source, files[0], options, True, False), 100)
    names = label_sets.members(label_sets.union(row.label for row, _ in rows))
    return label_names.file_beside(base, "") if all(name.isdecimal() for name in names) else ""
