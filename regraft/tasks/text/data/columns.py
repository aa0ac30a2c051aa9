"""Reads a table of texts, and finds its header, its texts and its labels."""

import collections
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from regraft.data import parquet, splits, tables
from regraft.data.tables import Table, arrow, labels, one_hot
from regraft.data.tables.columns import Columns, as_trained, find_columns, why_no_label
from regraft.data.tables.header import LABEL_HEADERS, SAMPLE, InputColumn, cell
from regraft.data.tables.table import Rows, clean, key
from regraft.data.unlabelled import NoLabelsError
from regraft.errors import RegraftError, join_first
from regraft.settings.reading import Reading
from regraft.tasks.text.settings import TextSettings

# As `key` spells them, in order of preference.
_SURE_HEADERS = (
    *("textcontent", "textgcsuri", "text", "texts", "datatext", "commenttext", "reviewtext", "fulltext"),
    *("sentence", "utterance"),
)
TEXT_HEADERS = (*_SURE_HEADERS, "content", "review", "message", "comment", "tweet", "body", "document", "sms")
# Usual names that a column of another kind may have as well.
_LIKELY_HEADERS = ("query", "question", "abstract", "description", "headline", "title", "input", "phrase")
_LABEL_HEADERS = (*LABEL_HEADERS, "labeltext", "sentiment", "intent", "intents", "topic", "topics", "emotion")
_NAMES = {*TEXT_HEADERS, *_LIKELY_HEADERS, *_LABEL_HEADERS}
HEADER_CELL = re.compile(rf"(?i)^\W*({'|'.join(sorted(_NAMES))})\W*$")
# Three words; four characters of a script that has no spaces; or the address of a text file.
TEXT_FILE = re.compile(r"(?i)(gs|s3)://\S+\.txt")
PROSE = re.compile(
    r"\S\s++\S++\s++\S*?\w|[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff]{4}|^(gs|s3)://\S+\.txt$"
)
_TITLE_ROWS = 30

Sample = Sequence[list[str]]


def read_table(path: str, name: str, options: TextSettings, limit: int | None = None) -> Table:
    """Returns a table with its header, which is [] if it has none. `limit` spares reading all of Parquet."""
    if not parquet.is_parquet(path):
        return with_header(tables.read_table(path, name, options, HEADER_CELL, verbatim=True), options)
    with parquet.opened(path, name) as file:
        return arrow.read(file, name, named=not options.label_names, limit=limit)


def with_header(table: Table, options: TextSettings) -> Table:
    """No line is a comment here, since a text may begin with anything."""
    if table.header is not None:
        return table
    rows = [(line, list(map(clean, cells))) for line, cells in table.rows]
    named = [options.text_column, options.label_column, *(options.label_column or "").split(",")]
    named += options.trained.settings.values() if options.trained else ()
    start = _header_row(rows, {key(name) for name in named if name and not name.isdecimal()})
    header = _blank_header(rows) if start is None else rows[start][1]
    below = rows if start is None else rows[start + 1 :]
    return replace(table, header=header, rows=[row for row in below if row[1] != header])


def _blank_header(rows: Rows) -> list[str]:
    """Where the label comes before the text, a further cell is the text's rest. A header has it refused."""
    widths = {len(cells) for _, cells in rows}
    width = min(widths, default=0)
    sample = [cells for _, cells in rows[:SAMPLE]]
    if len(widths) < 2 or width < 2 or width - 1 not in prose_columns([], sample):
        return []
    before = {cells[width - 2] for cells in sample}
    return [""] * width if 2 * len(before) <= len(sample) and not any(map(splits.named, before)) else []


def _header_row(rows: Rows, selected: set[str]) -> int | None:
    sample = [cells for _, cells in rows[:SAMPLE]]
    for number, cells in enumerate(sample[:_TITLE_ROWS]):
        below = sample[number + 1 :]
        if sum(map(bool, cells)) == 1 and below and min(sum(map(bool, row)) for row in below[-5:]) > 1:
            if {key(text) for text in cells} & _NAMES or len(cells[0]) > 200:
                return None
            continue  # a title, or a row that only lacks its label
        # A cell that recurs below it is a label, even if it reads like a column's name.
        unrepeated = [
            text for n, text in enumerate(cells) if all(cell(row, n) != text for row in below if row != cells)
        ]
        if {key(text) for text in unrepeated} & (_NAMES | selected):
            return number
        is_new = len(unrepeated) >= len(list(filter(None, cells))) and not any(
            text.isdecimal() for text in cells
        )
        is_apart = not any(map(PROSE.search, cells)) or _has_closed_column(below, len(cells))
        return number if is_new and is_apart and len(cells) > 1 and prose_columns([], below) else None
    return None


def _has_closed_column(sample: Sample, width: int) -> bool:
    """Tells whether all the values of some column recur so often that a new one can only be its name."""
    counts = (collections.Counter(cell(cells, n) for cells in sample) for n in range(width))
    return any(min(counter.values(), default=0) >= 5 for counter in counts)


def prose_columns(header: list[str], sample: Sample) -> list[int]:
    """Returns the columns whose cells are mostly prose, and do not repeat as labels would."""

    def is_prose(index: int) -> bool:
        values = [text for cells in sample if (text := cell(cells, index))]
        varies = 3 * len(set(values)) > len(values) > len(sample) / 2
        return varies and 3 * sum(bool(PROSE.search(text)) for text in values) > len(values)

    columns = range(max([len(header), *map(len, sample)]))
    return [n for n in columns if key(cell(header, n)) not in _LABEL_HEADERS and is_prose(n)]


def _text_column(header: list[str], sample: Sample, subject: str) -> str:
    names = list(map(key, header))
    prose = prose_columns(header, sample)
    filled = [name for n, name in enumerate(names) if any(cell(cells, n) for cells in sample)]
    usual = [names.index(name) for name in TEXT_HEADERS if name in filled]
    sure = [n for n in usual if n in prose or names[n] in _SURE_HEADERS]
    if candidates := sure or (prose if len(prose) == 1 else usual):
        return str(candidates[0] + 1)
    width = max([len(header), *map(len, sample)])
    others = [n for n in range(width) if key(cell(header, n)) not in _LABEL_HEADERS]
    if not prose and len(others) == 1:
        return str(others[0] + 1)
    choices = join_first((cell(header, n) or str(n + 1) for n in prose or range(width)), 20)
    cause = "several columns of text, and a model reads one" if prose else "no obvious column of text"
    raise RegraftError(f"{subject} has {cause}.\nGive --text-column one of: {choices}.")


def find(table: Table, name: str, options: TextSettings, labelled: bool) -> Columns:
    """Finds the role of each column. Unless `labelled`, only that of the texts matters."""
    options = as_trained(options, table.header or [], table.rows)
    columns = _find(table, name, options, labelled)
    columns.refuse_unread("text_column", options, name, labelled)
    return columns


def reading_of(columns: Columns, options: TextSettings) -> Reading:
    return columns.reading("text_column", options, _LABEL_HEADERS)


def holds_addresses(columns: Columns, name: str, options: TextSettings) -> bool:
    """Returns whether the texts' column names files. Only a flag or Vertex AI's own key says so."""
    if options.text_addresses is not None:
        return options.text_addresses
    if key(cell(columns.header, columns.input)) == "textgcsuri":
        return True
    texts = [cell(cells, columns.input) for _, cells in columns.rows[:SAMPLE]]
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
        raise RegraftError(f"{name} holds no texts. Write a header like text,label and a row for each.")
    sample = [cells for _, cells in table.rows[:SAMPLE]]
    is_aligned = header or not any(splits.named(row[0]) and PROSE.search(cell(row, 1)) for row in sample)
    # AutoML's leading split is optional in each row, and `find_columns` fills it in.
    selected = options.text_column or (_text_column(header, sample, subject) if is_aligned else "2")
    column = InputColumn("text", (), PROSE, "Where is my card?,card_arrival", selected)
    if not labelled:
        unused = dict.fromkeys(("split_column", "group_column"), "none") | {"label_column": None}
        return find_columns(table, name, column, options.model_copy(update=unused), unlabelled=True)
    columns = find_columns(table, name, column, options, unlabelled=True)
    if not options.label_column:
        columns = _with_likeliest_label(columns)
    columns = labels.with_labels(columns, options, guess=True, guess_in_cells=True)
    if columns.has_label:
        return columns
    message = why_no_label(subject, header, max([len(header), *map(len, sample)]), column.role, options)
    raise (RegraftError if _repeating(columns, columns.spare) else NoLabelsError)(message)


def _repeating(columns: Columns, among: Sequence[int]) -> list[int]:
    """Returns the columns whose values recur, as labels do and ids do not."""
    sample = [cells for _, cells in columns.rows[:: max(1, len(columns.rows) // SAMPLE)]]
    values = {n: [text for cells in sample if (text := cell(cells, n))] for n in among}
    return [n for n, texts in values.items() if len(set(texts)) <= 0.9 * len(texts) and texts]


def _with_likeliest_label(columns: Columns) -> Columns:
    """Tables of text often have ids, titles and dates beside the label."""
    names = list(map(key, columns.header))
    if columns.one_hot or cell(names, columns.label) in LABEL_HEADERS:
        return columns
    among = sorted({*columns.spare, columns.label} - {-1})
    sample = [cells for _, cells in columns.rows[:SAMPLE]]
    if not columns.header and _labels_follow(columns, sample):
        return columns
    named = [names.index(name) for name in _LABEL_HEADERS if name in names]
    repeating = _repeating(columns, among)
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
        values = {
            cell(cells, columns.label) for _, cells in columns.rows[:: max(1, len(columns.rows) // SAMPLE)]
        }
        return cls(
            cell(columns.header, columns.input), tuple(filter(None, headers)), frozenset(values - {""})
        )

    def has_labels_in(self, table: Table) -> bool:
        """Tells whether some column of a held-out table holds mostly these labels, whatever its name."""
        sample = [cells for _, cells in table.rows[:SAMPLE]]
        counts = collections.Counter(
            n for cells in sample for n, text in enumerate(cells) if text in self.values
        )
        return 2 * max(counts.values(), default=0) > len(sample)

    def lacking_in(self, table: Table) -> str:
        """Returns the column that a held-out table lacks, so that no other is taken for it, or ""."""
        header = table.header or []
        sample = [cells for _, cells in table.rows[:SAMPLE]]
        if not any(header):  # without texts below it, a header goes unnoticed
            return (
                self.text
                if sample and set(self.labels) & set(sample[0]) and not prose_columns([], sample)
                else ""
            )
        names = set(map(key, header))
        if self.labels and not names & {*map(key, self.labels), *_LABEL_HEADERS}:
            return self.labels[0]
        return "" if names & {key(self.text), *TEXT_HEADERS} or prose_columns(header, sample) else self.text
