"""Tells questions from other data, and lists them: one file, or a folder of Parquet shards."""

import collections
import os
from collections.abc import Iterator

from regraft import storage
from regraft.data import kept_columns, parquet
from regraft.data.listing import ListedFile, Listing, Source
from regraft.data.sources.folders import choose_tables, tables_among
from regraft.data.sources.paths import DataPath, SourceListing
from regraft.data.sources.sample import MAX_SAMPLE_ROWS, Match, Sample, TableStart
from regraft.data.splits import in_file_name
from regraft.data.tables import Table, json_lines
from regraft.data.tables.header import cell
from regraft.data.tables.table import clean
from regraft.errors import RegraftError, join_first
from regraft.settings import TableOptions
from regraft.tasks.qa.data import forms, squad
from regraft.tasks.qa.data.forms import names
from regraft.tasks.qa.data.squad import QuestionSet
from regraft.tasks.qa.settings import QuestionSettings

_TITLE_ROWS = 30


def match(sample: Sample) -> Match:
    """Says how sure it is that the data holds questions, even if in a form that `list_path` refuses."""
    return Match.NO if sample.is_archive else max(map(_match_table, sample.table_starts), default=Match.NO)


def _match_table(start: TableStart) -> Match:
    keys = list(json_lines.keys_in(start.values))
    if {"context", "paragraphs"} & {*keys} and {"question", "qas"} & {*keys}:
        return Match.CERTAIN
    if any(map(_has_yes_or_no, start.tables(names.QUESTION_CELL))):
        return Match.NO
    headers = [keys]
    for value in start.values[:1]:  # a data frame that was written with orient="split"
        if isinstance(value, dict) and isinstance(value.get("columns"), list):
            headers.append(list(map(str, value["columns"])))
    for table in () if start.values else start.tables(names.QUESTION_CELL):
        top = [list(map(clean, cells)) for _, cells in table.rows[:_TITLE_ROWS]]
        headers += (
            [table.header]
            if table.header
            else [row for row in top if any(map(names.QUESTION_CELL.search, row))][:1]
        )
        headers += [[name.partition(".")[0] for name in table.header or ()]]
    return Match.ALL_COLUMNS if "qas" in keys or any(map(names.are_of_questions, headers)) else Match.NO


def _has_yes_or_no(table: Table) -> bool:
    """Tells whether every answer is a class, and no span of a passage."""
    rows = [list(map(clean, cells)) for _, cells in table.rows[:MAX_SAMPLE_ROWS]]
    header = table.header or (rows.pop(0) if rows else [])
    column = names.roles(tuple(header)).get("answers")
    answers = {cell(cells, header.index(column)).lower() for cells in rows} if column else set()
    return answers - {""} in ({"true", "false"}, {"yes", "no"})


def refuse_unfit(listing: Listing, options: QuestionSettings) -> None:
    """Reads all the questions, which is quick, and raises whatever that does."""
    for index in range(len(listing.sources)):
        list(read_source(listing, index))


def list_path(data: DataPath[QuestionSettings]) -> SourceListing:
    """Lists one path, and counts its questions without parsing them."""
    warnings: list[str] = []
    if entry := storage.stat(data.path):
        folder = os.path.dirname(data.path)
        address = data.path if storage.is_web(data.path) else ""
        files = [
            ListedFile(storage.file_name(data.path), "", data.split, entry.size, entry.version, path=address)
        ]
    else:
        folder = data.path
        entries = _shards_in(folder, data.display_name, data.ignores_labels)
        chosen, warnings = choose_tables(
            data, folder, list(entries), lambda name: _has_answers(f"{folder}/{name}")
        )
        files = [
            ListedFile(name, "", split, entries[name].size, entries[name].version)
            for name, split in chosen.items()
        ]
    paths = [file.location(folder) for file in files]
    opened = [forms.read(path, path, data.options) for path in paths]
    shapes = collections.Counter((*record.cells,) for contents in opened for record in contents.records)
    keys = dict.fromkeys((name for names in shapes for name in names), ())
    source = Source(
        location=data.path,
        folder=folder,
        about=opened[0].about,
        layout={"encoding": None} | data.options.only(TableOptions).model_dump(exclude_none=True),
        warnings=warnings,
        rows=shapes.total(),
        kept=list(kept_columns.chosen(keys, data.options)),
        shards=None if entry else len(files),
    )
    return SourceListing(source, files)


def _shards_in(path: str, name: str, for_prediction: bool) -> dict[str, storage.FileInfo]:
    """For prediction, which has no splits to tell apart, files of JSON lines are shards too."""
    if not storage.is_folder(path):
        raise RegraftError(f"The questions {name} were not found. Check the path.")
    entries = {entry.name: entry for entry in storage.walk(path)}
    lines = [
        name for name in entries if for_prediction and name.endswith(".jsonl") and "/." not in f"/{name}"
    ]
    if not (shards := parquet.shards_among(entries) or lines):
        others = join_first(tables_among(list(entries)))
        raise RegraftError(
            f"{name} holds no Parquet files, and questions in any other form are named file by file"
            f"{f' ({others})' if others else ''}.\n"
            "Give the training file as DATA, and any others to --validation-data and --test-data."
        )
    return {shard: entries[shard] for shard in shards}


def _has_answers(path: str) -> bool:
    """Some hidden test sets have a placeholder for each answer, so only one in its passage counts."""
    rows = (record.fields for record in forms.read(path, path, TableOptions()).records)
    questions = (squad.parse_question(row, row.get("context"), "") for row in rows)
    return any(answer.text.strip() in q.context for q in questions for answer in q.answers or ())


def count(source: Source) -> int:
    """Returns the number of questions that a source had when it was listed. Older listings do not say."""
    if source.rows is not None:
        return source.rows
    return sum(1 for _ in forms.read(source.location, source.location, options_of(source)).records)


def options_of(source: Source) -> TableOptions:
    return TableOptions(**source.layout or {})


def read_source(listing: Listing, index: int) -> Iterator[tuple[str, QuestionSet]]:
    """Yields the questions of one listed source, for each split that it has. "" is what is left to split."""
    source = listing.sources[index]
    files = [file for file in listing.files if file.source == index]
    options = options_of(source)
    for split in dict.fromkeys(file.split for file in files):
        shards = {
            file.location(source.folder): in_file_name(file.name) for file in files if file.split == split
        }
        yield (
            split,
            squad.read_set(shards if source.shards else {source.location: ""}, source.location, options),
        )


def read_path(name: str, options: TableOptions) -> QuestionSet:
    """Reads all the questions of a file or a folder, with or without answers."""
    if storage.is_file(path := storage.resolve(name)):
        return squad.read_set({path: ""}, name, options)
    named, warnings = parquet.splits_of(path, list(_shards_in(path, name, True)), name)
    question_set = squad.read_set({f"{path}/{shard}": split for shard, split in named.items()}, name, options)
    return QuestionSet(question_set.questions, warnings + question_set.warnings)
