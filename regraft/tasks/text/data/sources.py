"""Tells texts from other data, and lists them: a table, or a folder or archive of tables or texts."""

import itertools
import os
from collections.abc import Collection
from dataclasses import replace

from regraft import storage
from regraft.data import label_names, label_sets, unlabelled
from regraft.data.listing import MAX_PACKED_ROWS, ListedFile, Listing, Source, refuse_too_many_rows
from regraft.data.sources import paths_as_columns
from regraft.data.sources.folders import list_file_or_folder
from regraft.data.sources.paths import DataPath, SourceListing
from regraft.data.tables import labels
from regraft.data.tables.columns import Columns
from regraft.data.tables.header import cell
from regraft.data.tables.table import Table, key, too_many_rows
from regraft.errors import RegraftError, join_first
from regraft.escaping import printable
from regraft.settings.base import SOURCE_TRAITS
from regraft.spool import Spool
from regraft.storage import urls
from regraft.tasks.text.data import columns, folder_forms, folders, formats
from regraft.tasks.text.data.columns import Names
from regraft.tasks.text.data.formats.base import Asked
from regraft.tasks.text.data.matching import match
from regraft.tasks.text.data.rows import FILES, address_in
from regraft.tasks.text.settings import TextSettings

__all__ = ["list_path", "match", "refuse_unfit"]

_READING = {*TextSettings.names_with(*SOURCE_TRAITS), "trained"} - {"corrections", "label_map"}


def refuse_unfit(listing: Listing, options: TextSettings) -> None:
    refuse_too_many_rows(listing, "text")
    if listing.reading.classes and listing.reading.settings.get("text_pair"):
        raise RegraftError(
            "A class's name cannot stand for a pair of texts. Leave out --classes, and give labels."
        )


def list_path(data: DataPath[TextSettings]) -> SourceListing:
    """Lists one path, and counts its rows."""
    return list_file_or_folder(data, _of_file, _of_folder)


def _of_file(data: DataPath[TextSettings], file: ListedFile) -> SourceListing:
    source = Source(location=data.path, folder=os.path.dirname(data.path), about="")
    options = data.options
    is_plain = file.name.lower().endswith(".txt") and not (options.text_column or options.data_format)
    asked = Asked(file, source.folder, data.path, options, labelled=False)
    if data.ignores_labels and is_plain and formats.detect(asked) == formats.TABLE:
        return _of_files(data, source, [replace(file, name=data.display_name)])
    return _of_tables(data, source, [file])


def _of_folder(data: DataPath[TextSettings], folder: str) -> SourceListing:
    entries = {entry.name: entry for entry in itertools.islice(storage.walk(folder), MAX_PACKED_ROWS + 1)}
    if len(entries) > MAX_PACKED_ROWS:
        raise RegraftError(
            f"{data.display_name} holds over the limit of {MAX_PACKED_ROWS:,} files. Use a part of it."
        )
    source = Source(location=data.path, folder=folder, about="")
    labelled = not data.ignores_labels
    form, files, warnings = folder_forms.chosen_files(data, folder, list(entries))
    if files:
        files += [ListedFile(file.listed_in, line=1) for file in files if file.listed_in]
        files = [replace(f, size=entries[f.name].size, version=entries[f.name].version) for f in files]
        # The training data comes first, as it decides how the rest is read.
        files.sort(key=lambda file: bool(file.split))
        listed = _of_tables(data, source.model_copy(update={"warnings": warnings}), files, form)
    else:
        texts = (entry for entry in entries.values() if folders.is_text_file(entry.name))
        files = [ListedFile(entry.name, size=entry.size, version=entry.version) for entry in texts]
        if labelled and (folders.has_classes(list(entries)) or not data.unlabelled):
            files, warnings = folders.labelled(
                list(entries.values()), bool(data.options.multi_label), data.has_class_list
            )
        if all(file.problem for file in files):
            place = " in class folders" if labelled else ""
            raise RegraftError(
                f"{data.display_name} holds no table, and no text files{place}. "
                f"It has: {printable(join_first(entries)) or 'nothing'}.\n"
                f"{columns.WRITE_A_TABLE}, or make a folder with files like spam/1.txt. "
                "If each file has the texts of one class, give --data-format class-files."
            )
        listed = _of_files(data, source.model_copy(update={"warnings": warnings}), files)
    used = {file.name for file in listed.files}
    return listed._replace(ignored=len(entries.keys() - used))


def _of_files(data: DataPath[TextSettings], source: Source, files: list[ListedFile]) -> SourceListing:
    if data.options.text_pair:
        raise RegraftError(f"{data.display_name} holds single texts. For --text-pair, write a table.")
    update = {
        "doubts": paths_as_columns.refuse_flags(data),
        "about": "text files, each one text",
        "reader": FILES,
        "unlabelled": not (data.ignores_labels or any(file.label for file in files)),
        "rows": len(files),
        "layout": {"encoding": data.options.encoding},
        "multi_label": bool(data.options.multi_label),
    }
    return SourceListing(source.model_copy(update=update), files)


def _of_tables(
    data: DataPath[TextSettings], source: Source, files: list[ListedFile], form: str = ""
) -> SourceListing:
    """Reads each table once, to count its rows. Held-out ones without labels are left out."""
    options = data.options
    if data.training and not options.trained:
        options = options.model_copy(update={"trained": data.training.source.reading})
    labelled = not data.ignores_labels
    trained = (data.training and data.training.columns) or Names()
    kept = Spool(file for file in files if file.line)
    warnings = list(source.warnings)
    rows = 0
    count = 0
    about = ""
    has_numbers = False
    for file in (file for file in files if not file.line):
        name = path if source.location == (path := file.location(source.base())) else file.name
        asked = Asked(file, source.base(), name, options, labelled)
        form = form or formats.detect(asked)
        table = formats.read(form, asked)
        if file.split and (lacking := trained.lacking_in(table)):
            finding = f'{name} has no column "{printable(lacking)}"'
            if data.split or trained.has_labels_in(table):
                remedy = f"leave out --{data.split}-data" if data.split else "name the training file alone"
                raise RegraftError(f"{finding}, as the training data has. Rename its column, or {remedy}.")
            warnings.append(f"{finding}, so it was left out. {unlabelled.INSTEAD}")
            continue
        try:
            if labelled and data.has_class_list and not count and not _may_hold(table, data.classes, options):
                raise unlabelled.NoLabelsError
            found = columns.find(table, name, options, labelled)
            parsed = found.columns
            if labelled and file.split and not any(_has_label(parsed, cells) for _, cells in parsed.rows):
                raise unlabelled.NoLabelsError
        except unlabelled.NoLabelsError:
            if data.unlabelled and not count:
                listed = _of_tables(replace(data, ignores_labels=True), source, files, form)
                return listed._replace(source=listed.source.model_copy(update={"unlabelled": True}))
            if data.split or not file.split:
                raise
            warnings.append(unlabelled.source_warning(name))
            continue
        if not count:
            trained = trained if file.split else Names.of(parsed)
            source = source.model_copy(update={"reading": found.reading(options)})
            about = f"{table.about}; {found.describe(labelled)}"
            has_numbers = labelled and _has_numbers(parsed)
            warnings += [*found.warnings, *parsed.group_warnings(options)]
            # The other tables follow this one, and the listing does not change with the model that led here.
            options = labels.following(options, parsed).model_copy(update={"trained": source.reading})
            options = options if labelled else options.model_copy(update={"multi_label": None})
        kept.append(file)
        source = source.model_copy(update={"kept": list(dict.fromkeys([*source.kept, *parsed.kept]))})
        count += 1
        rows += len(parsed.rows) + len(table.odd)
        if rows > MAX_PACKED_ROWS:
            raise too_many_rows(data.display_name, MAX_PACKED_ROWS)
        warnings += table.warnings()
        if columns.holds_addresses(parsed, name, options):
            # Listed too, so that a change to one of them changes the listing.
            paths = (address_in(cell(cells, parsed.input), options) for _, cells in parsed.rows)
            kept.extend(ListedFile(urls.public_name(path), line=1, path=path) for path in paths if path)
    title = formats.FORMATS[form].title
    several = f"{count} tables" if form == formats.TABLE else f"{title}, in {count} files"
    update = {
        "about": f"{several}; the first is {about}" if count > 1 else f"{title}; {about or 'no labels'}",
        "reader": form,
        "layout": options.model_dump(include=_READING),
        "rows": rows,
        "warnings": warnings,
        "multi_label": bool(options.multi_label),
        "label_separator": options.label_separator or "",
    }
    source = source.model_copy(update=update)
    used = [file.name for file in files]
    if (
        has_numbers
        and not options.label_names
        and (names := label_names.file_beside(source.base(), "", used))
    ):
        source = label_names.with_names(source, names, options.encoding)
    return SourceListing(source, kept, columns=trained)


def _may_hold(table: Table, classes: Collection[str], options: TextSettings) -> bool:
    """Tells whether a table may have labels. A column without any of the classes is not taken for them."""
    if options.label_column or options.label_names or "label" in map(key, table.header or ()):
        return True
    return any(labels.normalised(text.strip()) in classes for _, cells in table.rows for text in cells)


def _has_label(layout: Columns, cells: list[str]) -> bool:
    """Published test sets have -1 for a label that is withheld."""
    return layout.labels_of(cells) not in ([], ["-1"])


def _has_numbers(layout: Columns) -> bool:
    """Tells whether the labels are numbers, which a file beside the tables may name."""
    given = (labels.label_of(layout, cells) for _, cells in itertools.islice(layout.rows, 100))
    return all(
        name.isdecimal() or name in layout.missing for name in label_sets.members(label_sets.union(given))
    )
