"""Finds the texts and the labels in a table that has its header."""

import collections
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from regraft.data import splits
from regraft.data.label_sets import SEVERAL
from regraft.data.tables import Table, labels, one_hot
from regraft.data.tables.columns import Columns, as_trained, find_columns, why_no_label
from regraft.data.tables.header import BOOKKEEPING, LABEL_HEADERS, InputColumn, cell, first_rows, spread_rows
from regraft.data.tables.table import HINT_COLUMN, key
from regraft.data.unlabelled import NoLabelsError
from regraft.errors import RegraftError, join_first
from regraft.escaping import printable
from regraft.settings.reading import Reading
from regraft.tasks.text.data import other_data, text_columns
from regraft.tasks.text.data.formats import lines
from regraft.tasks.text.data.headers import (
    PROSE,
    TEXT_FILE,
    TEXT_HEADERS,
    TEXT_LABEL_HEADERS,
    Sample,
    is_prose,
    prose_columns,
)
from regraft.tasks.text.settings import TextSettings

_MOST_PARTS = 5
WRITE_A_TABLE = "Write a CSV file with the header text,label and a row for each text"


class Found(NamedTuple):
    """How a table is read."""

    columns: Columns
    is_pair: bool
    warnings: list[str]

    def reading(self, options: TextSettings) -> Reading:
        """Returns what a model keeps of it, with the settings that an earlier model handed on."""
        reading = self.columns.reading("text_column", options, TEXT_LABEL_HEADERS)
        settings = dict(options.trained.settings if options.trained else {})
        settings.pop("text_pair", None)
        settings |= options.remembered() | reading.settings | ({"text_pair": "true"} if self.is_pair else {})
        return reading.model_copy(update={"settings": dict(sorted(settings.items()))})

    def describe(self, labelled: bool) -> str:
        return self.columns.describe("a pair of texts" if self.is_pair else "text", only_input=not labelled)


def find(table: Table, name: str, options: TextSettings, labelled: bool) -> Found:
    """Finds the role of each column. Unless `labelled`, only that of the texts matters."""
    header = table.header or []
    is_own_choice = bool(options.text_column)
    options = as_trained(options, header, table.rows)
    was_pair = bool(options.trained and options.trained.settings.get("text_pair"))
    # Without a header, a table of the same width may have its texts in other columns.
    if options.text_column and not (is_own_choice or any(header)):
        text_columns.refuse_other_places(first_rows(table.rows), name, options.text_column)
    is_to_label = {HINT_COLUMN, "text_pair"} <= set(header)
    if (was_pair or is_to_label) and options.text_pair is None:
        options = options.model_copy(update={"text_pair": True})
    columns = _find(table, name, options, labelled)
    columns.refuse_unread("text_column", options, name, labelled)
    if options.text_pair and len(columns.inputs) != 2:
        cause = "The model reads pairs" if was_pair else "--text-pair reads pairs"
        raise RegraftError(f"{cause} of texts. Name two columns of {name}, like --text-column a,b.")
    return Found(columns, bool(options.text_pair), text_columns.unread_warnings(columns, name, options))


def holds_addresses(columns: Columns, name: str, options: TextSettings) -> bool:
    """Returns whether the texts' column names files. Only a flag or Vertex AI's own key says so."""
    if options.text_addresses and columns.more_inputs:
        raise RegraftError("--text-addresses reads one column. Give --text-column only that one.")
    if options.text_addresses is not None:
        return options.text_addresses
    if key(cell(columns.header, columns.input)) == "textgcsuri":
        return True
    texts = [cell(cells, columns.input) for cells in first_rows(columns.rows)]
    if 2 * sum(bool(TEXT_FILE.fullmatch(text)) for text in texts) > len(texts):
        raise RegraftError(
            f"Most texts in {name} look like the addresses of files.\n"
            "Give --text-addresses to read those files, or --no-text-addresses if these are the texts."
        )
    return False


def _find(table: Table, name: str, options: TextSettings, labelled: bool) -> Columns:
    header = table.header or []
    subject = f"{name} ({table.about})"
    if not table.rows:
        raise RegraftError(f"{name} holds no texts{' that were kept' * bool(table.odd)}. {WRITE_A_TABLE}.")
    sample = first_rows(table.rows)
    other_data.refuse_pixels(header, sample, subject)
    if table.about == "JSON" and len(sample) == 1 and _holds_several_texts(sample[0]):
        keys = join_first(dict.fromkeys(printable(name.partition(".")[0]) for name in header))
        raise RegraftError(
            f"{name} has all its texts in one JSON object, with the keys {keys}.\n"
            f'{WRITE_A_TABLE}. From pandas, JSON with orient="records" will do too.'
        )
    has_own_label = options.label_column or "label" in map(key, header)
    if labelled and not has_own_label and other_data.has_token_tags(header, sample):
        raise other_data.spans_error(subject)
    is_aligned = header or not any(splits.named(row[0]) and PROSE.search(cell(row, 1)) for row in sample)
    # AutoML's leading split is optional in each row, and `find_columns` fills it in.
    is_chosen = is_aligned or options.text_column
    first, *more = text_columns.chosen(header, sample, subject, options) if is_chosen else ["2"]
    column = InputColumn("text", (), PROSE, "Where is my card?,card_arrival", first, tuple(more))
    if not labelled:
        unused = dict.fromkeys(("split_column", "group_column"), "none") | {"label_column": None}
        columns = find_columns(table, name, column, options.model_copy(update=unused), unlabelled=True)
        return replace(columns, label=-1, spare=tuple(sorted({*columns.spare, columns.label} - {-1})))
    columns = find_columns(table, name, column, options, unlabelled=True)
    if not options.label_column:
        columns = _with_likeliest_label(columns)
    other_data.refuse_spans(columns, sample, subject)
    columns = labels.with_labels(columns, options, guess=True, guess_in_cells=True)
    if columns.has_label:
        return columns
    width = max([len(header), *map(len, sample)])
    if width == 1:
        sign = lines.separator_before_labels([cells[0] for cells in sample])
        told = f"ends with its label, give --separator {shlex.quote(sign)}"
        told = told if sign else "begins with its label, give --data-format label-first"
        raise NoLabelsError(
            f'{name} has no obvious label column: it has lines like "{printable(sample[0][0][:60])}".\n'
            f"{WRITE_A_TABLE}. If each line {told}."
        )
    message = why_no_label(subject, header, width, column.role, options)
    raise (RegraftError if _repeating(columns, columns.spare) else NoLabelsError)(message)


def _holds_several_texts(cells: list[str]) -> bool:
    """Tells whether one object has a list of texts, or more of them than one example could."""
    counts = [sum(map(is_prose, text.split(SEVERAL))) for text in cells]
    return max(counts, default=0) > 1 or sum(counts) > _MOST_PARTS


def _repeating(columns: Columns, among: Sequence[int]) -> list[int]:
    """Returns the columns whose values recur, as labels do and ids do not."""
    sample = list(spread_rows(columns.rows))
    values = {n: [text for cells in sample if (text := cell(cells, n))] for n in among}
    return [n for n, texts in values.items() if len(set(texts)) <= 0.9 * len(texts) and texts]


def _with_likeliest_label(columns: Columns) -> Columns:
    """Tables of text often have ids, titles and dates beside the label."""
    names = list(map(key, columns.header))
    if columns.one_hot or cell(names, columns.label) in LABEL_HEADERS:
        return columns
    among = sorted({*columns.spare, columns.label} - {-1})
    sample = first_rows(columns.rows)
    if not columns.header and _labels_follow(columns, sample):
        return columns
    named = [names.index(name) for name in TEXT_LABEL_HEADERS if name in names]
    nested = [n for n in among if key(cell(columns.header, n).rpartition(".")[2]) in TEXT_LABEL_HEADERS]
    named = named or (nested if len(nested) == 1 else [])
    repeating = _repeating(
        columns, [n for n in among if cell(names, n) not in BOOKKEEPING or len(among) == 1]
    )
    if len(one_hot.flags_among(columns.header, sample, repeating)) > 1 and not named:
        return columns
    is_only = len(among) == 1 and len(sample) < 20
    candidates = [n for n in named if n in among][:1] or (among if is_only else repeating)
    label = candidates[0] if len(candidates) == 1 else -1
    spare = tuple(n for n in among if n != label)
    return replace(columns, label=label, spare=spare, end=columns.end and max(columns.end, len(sample[0])))


def _labels_follow(columns: Columns, sample: Sample) -> bool:
    """Tells whether any number of labels follow the text, as in AutoML's lists. Excel pads their rows."""
    first, further = ({cell(cells, n) for cells in sample} for n in (columns.label, columns.label + 1))
    return len(set(map(len, sample))) > 1 or ("" in further and 2 * len(further & first) >= len(further))


class Names(NamedTuple):
    """The names of the columns that the training table was read from. They are empty without a header."""

    text: str = ""
    labels: tuple[str, ...] = ()
    values: frozenset[str] = frozenset()  # some of its labels

    @classmethod
    def of(cls, columns: Columns) -> "Names":
        headers = (cell(columns.header, n) for n in columns.one_hot or (columns.label, *columns.more_labels))
        values = {cell(cells, columns.label) for cells in spread_rows(columns.rows)}
        return cls(
            cell(columns.header, columns.input), tuple(filter(None, headers)), frozenset(values - {""})
        )

    def has_labels_in(self, table: Table) -> bool:
        """Tells whether some column of a held-out table holds mostly these labels, whatever its name."""
        sample = first_rows(table.rows)
        counts = collections.Counter(
            n for cells in sample for n, text in enumerate(cells) if text in self.values
        )
        return 2 * max(counts.values(), default=0) > len(sample)

    def lacking_in(self, table: Table) -> str:
        """Returns the column that a held-out table lacks, so that no other is taken for it, or ""."""
        header = table.header or []
        sample = first_rows(table.rows)
        if not any(header):  # without texts below it, a header goes unnoticed
            return (
                self.text
                if sample and set(self.labels) & set(sample[0]) and not prose_columns([], sample)
                else ""
            )
        names = set(map(key, header))
        if self.labels and not names & {*map(key, self.labels), *TEXT_LABEL_HEADERS}:
            return self.labels[0]
        return "" if names & {key(self.text), *TEXT_HEADERS} or prose_columns(header, sample) else self.text
