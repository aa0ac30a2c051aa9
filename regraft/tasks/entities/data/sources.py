"""Tells entities from other data, and lists them: a file, or a folder or an archive of files."""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import replace

from regraft import storage
from regraft.data import kept_columns, parquet, split_columns, splits
from regraft.data.listing import MAX_PACKED_ROWS, ListedFile, Listing, Source, refuse_too_many_rows
from regraft.data.sources.folders import choose_tables, is_side_file, list_file_or_folder, with_chosen_splits
from regraft.data.sources.paths import DataPath, SourceListing
from regraft.data.sources.sample import MAX_SAMPLE_ROWS, Match, Sample, TableStart
from regraft.data.tables import START_BYTES, json_lines
from regraft.data.tables.table import HINT_COLUMN, Table, too_many_rows
from regraft.errors import RegraftError, join_first
from regraft.escaping import printable
from regraft.settings.base import SOURCE_TRAITS
from regraft.settings.reading import Reading
from regraft.tasks.entities.data import forms, offsets, tags
from regraft.tasks.entities.data.forms import (
    brat,
    conll_columns,
    containers,
    marked_table,
    objects,
    words_table,
)
from regraft.tasks.entities.data.forms.base import HINT, Asked, Entry
from regraft.tasks.entities.data.rows import Layout, entries_of
from regraft.tasks.entities.settings import EntitySettings

_SAMPLED_FILES = 5
# In a table's cell: a list of spans, as JSON or from Parquet, or a text with marks.
_SPANS = re.compile(r"""\[?\s*\{[^{}]*["']start\w*["']:""")
_MARKS = re.compile(r"\]\([^()\n]+\)")
_READING = {*EntitySettings.names_with(*SOURCE_TRAITS), "trained"} - {"label_map"}


def match(sample: Sample) -> Match:
    """Says how sure it is that the data marks entities."""
    names = [name for name in sample.names() if not is_side_file(name)]
    if {brat.annotations_of(name) for name in names if name.endswith(".txt")} & {*names}:
        return Match.CERTAIN
    starts = (TableStart(sample.start_of(name, START_BYTES)) for name in names[:_SAMPLED_FILES])
    return max(map(_match_start, [*sample.table_starts, *starts]), default=Match.NO)


def _match_start(start: TableStart) -> Match:
    values = (
        json_lines.first_values(start.text, MAX_SAMPLE_ROWS) if forms.is_json(start.text) else start.values
    )
    rows = [row for _, row in containers.unwrapped(enumerate(values)) if isinstance(row, dict)]
    if any(map(objects.has_spans, rows)) or 2 * sum(map(objects.has_tags, rows)) > len(rows):
        # Where whole texts have labels too, the data is as likely meant for those.
        return Match.VALUES if 2 * sum(map(objects.has_class, rows)) > len(rows) else Match.ANNOTATIONS
    if values:
        return Match.NO
    if conll_columns.matches(start.text):
        return Match.ALL_COLUMNS
    return Match.ANNOTATIONS if any(map(_has_entities, start.tables(marked_table.HEADER_CELL))) else Match.NO


def _has_entities(table: Table) -> bool:
    titles = 0 if table.header else marked_table.titles_in(table.rows)
    rows = [cells for _, cells in table.rows[titles:MAX_SAMPLE_ROWS]]
    header = table.header or (rows.pop(0) if rows else [])
    columns = dict(zip(header, itertools.zip_longest(*rows, fillvalue=""), strict=False))
    if {*marked_table.COLUMNS} <= columns.keys():
        return HINT_COLUMN in columns or any(map(_MARKS.search, columns[marked_table.COLUMNS[1]]))
    if found := words_table.columns_in(header):
        return any(map(tags.is_plain, columns.get(header[found[-1]], ())))
    spans = {name for name, texts in columns.items() if any(map(_SPANS.match, texts))}
    has_tags = table.header and {*header} & {*objects.WORD_KEYS} and {*header} & {*objects.TAG_KEYS[:3]}
    return bool(spans or has_tags) and not {*header} & {*objects.CLASS_KEYS} - spans


def refuse_unfit(listing: Listing, options: EntitySettings) -> None:
    refuse_too_many_rows(listing, "document")


def list_path(data: DataPath[EntitySettings]) -> SourceListing:
    """Lists one path. It reads every document, to count them and to find what their offsets count."""
    return list_file_or_folder(data, _of_file, _of_folder)


def _of_file(data: DataPath[EntitySettings], file: ListedFile) -> SourceListing:
    form = (
        "conll"
        if data.options.tag_column and data.options.tag_column.isdecimal()
        else forms.of_file(data.path)
    )
    if form == forms.FILES and not data.ignores_labels:
        raise RegraftError(
            f"{data.display_name} has no entities in a form that Regraft reads.\n{HINT}, or CoNLL's form. "
            "For brat, name the folder."
        )
    return _read(data, os.path.dirname(data.path), form, [file], [])


def _of_folder(data: DataPath[EntitySettings], folder: str) -> SourceListing:
    entries = {entry.name: entry for entry in itertools.islice(storage.walk(folder), 2 * MAX_PACKED_ROWS + 1)}
    if len(entries) > 2 * MAX_PACKED_ROWS:
        raise too_many_rows(data.display_name, MAX_PACKED_ROWS)
    form, files, warnings = _chosen_files(data, folder, sorted(n for n in entries if not is_side_file(n)))
    if not files:
        raise RegraftError(
            f"{data.display_name} has no entities in a form that Regraft reads. It has: "
            f"{printable(join_first(entries)) or 'nothing'}.\n{HINT}, or CoNLL's form, or brat's .ann files."
        )
    if form == forms.FILES and not data.ignores_labels:
        # Listed too, so that a change to one of them changes the listing.
        files += [ListedFile(name, line=1) for f in files if (name := brat.annotations_of(f.name)) in entries]
    stated = [(file, entries.get(file.name)) for file in files]
    files = [
        replace(file, size=entry.size, version=entry.version) if entry else file for file, entry in stated
    ]
    return _read(data, folder, form, files, warnings)._replace(ignored=max(len(entries) - len(files), 0))


def _chosen_files(
    data: DataPath[EntitySettings], folder: str, names: list[str]
) -> tuple[str, list[ListedFile], list[str]]:
    """Returns a folder's form, the files in that form with their splits, and warnings."""
    texts = {name for name in names if name.lower().endswith(".txt")}
    if annotated := {name.removesuffix(brat.SUFFIX) + ".txt" for name in names if name.endswith(brat.SUFFIX)}:
        files = [ListedFile(name, split=splits.in_folders(name, ())) for name in sorted(texts | annotated)]
        return forms.FILES, *with_chosen_splits(data, files)
    if shards := parquet.shards_among(names):
        found = dict.fromkeys(shards, "parquet")
    else:
        found = {
            name: forms.of_file(f"{folder}/{name}")
            for name in names
            if not name.endswith((".md", "info.json"))
        }
    if not (tables := [name for name, form in found.items() if form != forms.FILES]):
        return forms.FILES, [ListedFile(name) for name in sorted(texts) if data.ignores_labels], []
    if any(map(splits.in_file_name, tables)):
        chosen, warnings = choose_tables(data, folder, tables)
    else:
        chosen, warnings = dict.fromkeys(tables, data.split), []
    if len(kinds := {found[name] for name in chosen}) > 1:
        raise RegraftError(
            f"{data.display_name} holds files of several forms: {join_first(chosen)}. Name one."
        )
    return kinds.pop(), [ListedFile(name, split=split) for name, split in chosen.items()], warnings


def _read(
    data: DataPath[EntitySettings], folder: str, form: str, files: list[ListedFile], warnings: list[str]
) -> SourceListing:
    options = data.options
    if data.training and not options.trained:
        options = options.model_copy(update={"trained": data.training.source.reading})
    documents = [file for file in files if not file.line]
    layouts = {}
    rows = 0
    # brat's documents are too short to be judged one by one.
    for name, group in {"": documents}.items() if form == forms.FILES else ((f.name, [f]) for f in documents):
        subject = data.display_name if data.is_file or not name else name
        noted = list[str]()
        asked = (Asked(f.location(folder), subject, options, not data.ignores_labels, noted) for f in group)
        entries = itertools.chain.from_iterable(entries_of(form, one) for one in asked)
        takes_splits = not (data.split or group[0].split)
        layouts[name], count = _layout(entries, subject, options, takes_splits, not data.ignores_labels)
        rows += count
        warnings += [*noted, *split_columns.warnings(layouts[name].group, options)]
    if not rows:
        raise RegraftError(f"{data.display_name} holds no texts. {HINT}.")
    readings = "".join(dict.fromkeys(layout.offsets.describe() for layout in layouts.values()))
    source = Source(
        location=data.path,
        folder=folder,
        about=("brat's form" if form == forms.FILES and not data.ignores_labels else forms.FORMS[form].title)
        + readings,
        reader=form,
        layout={
            "options": options.model_dump(include=_READING),
            "files": {name: layout.model_dump() for name, layout in layouts.items()},
        },
        warnings=list(dict.fromkeys(warnings)),
        rows=rows,
        kept=list(dict.fromkeys(name for layout in layouts.values() for name in layout.kept)),
        reading=Reading(
            settings=(options.trained.settings if options.trained else {}) | options.remembered()
        ),
    )
    return SourceListing(source, files)


def _layout(
    entries: Iterator[Entry], subject: str, options: EntitySettings, takes_splits: bool, labelled: bool
) -> tuple[Layout, int]:
    """Returns how to read some documents, and their number."""
    first = list(itertools.islice(entries, MAX_SAMPLE_ROWS))
    sample = split_columns.by_key(entry.fields for entry in first)
    split = split_columns.split_among(sample, options, subject) if labelled and takes_splits else ""
    group = split_columns.group_among(sample, options, subject) if labelled else ""
    tally = offsets.Tally(options)
    named = dict[str, str]()
    count = 0
    for count, entry in enumerate(itertools.chain(first, entries), start=1):
        if count > MAX_PACKED_ROWS:
            raise too_many_rows(subject, MAX_PACKED_ROWS)
        tally.add(entry)
        if split and not entry.problem and (word := entry.fields.get(split, "")) not in named:
            named[word] = split_columns.split_in(split, word, f"{subject}, line {entry.line}")
    final = dict(zip(named, splits.held_out_only(list(named.values())), strict=True))
    kept = kept_columns.chosen(sample, options)
    return Layout(offsets=tally.choose(subject), split=split, splits=final, group=group, kept=kept), count
