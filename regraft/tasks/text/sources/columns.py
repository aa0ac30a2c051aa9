"""Reads a table of texts, and finds its header, its texts and its labels."""

import re
from collections.abc import Sequence
from dataclasses import replace

from regraft.data import parquet, splits, tables
from regraft.data.tables import Table, arrow, labels, one_hot
from regraft.data.tables.columns import Columns, find_columns, why_no_label
from regraft.data.tables.header import LABEL_HEADERS, SAMPLE, InputColumn, cell
from regraft.data.tables.table import Rows, clean, key
from regraft.data.unlabelled import NoLabelsError
from regraft.errors import RegraftError, join_first
from regraft.settings import SourceOptions

# As `key` spells them, in order of preference.
TEXT_HEADERS = (
    *("textcontent", "textgcsuri", "text", "texts", "datatext", "commenttext", "reviewtext", "fulltext"),
    *("sentence", "utterance", "content", "review", "message", "comment", "tweet", "body", "document", "sms"),
)
# Usual names that a column of another kind may have as well.
_LIKELY_HEADERS = ("query", "question", "abstract", "description", "headline", "title", "input", "phrase")
_LABEL_HEADERS = (*LABEL_HEADERS, "labeltext", "sentiment", "intent", "intents", "topic", "topics", "emotion")
_NAMES = {*TEXT_HEADERS, *_LIKELY_HEADERS, *_LABEL_HEADERS}
HEADER_CELL = re.compile(rf"(?i)^\W*({'|'.join(sorted(_NAMES))})\W*$")
# Three words; four characters of a script that has no spaces; or the address of a text file.
TEXT_FILE = re.compile(r"(?i)(gs|s3)://\S+\.txt")
PROSE = re.compile(
    r"\w\S*\s+\S+\s+\S*\w|[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff]{4}|^(gs|s3)://\S+\.txt$"
)
_TITLE_ROWS = 30

Sample = Sequence[list[str]]


def read_table(path: str, name: str, options: SourceOptions, limit: int | None = None) -> Table:
    """Returns a table with its header, which is [] if it has none. `limit` spares reading all of Parquet."""
    if not parquet.is_parquet(path):
        return with_header(tables.read_table(path, name, options, HEADER_CELL, verbatim=True), options)
    with parquet.opened(path, name) as file:
        return arrow.read(file, name, named=not options.label_names, limit=limit)


def with_header(table: Table, options: SourceOptions) -> Table:
    """No line is a comment here, since a text may begin with anything."""
    if table.header is not None:
        return table
    rows = [(line, list(map(clean, cells))) for line, cells in table.rows]
    named = (options.text_column, options.label_column, *(options.label_column or "").split(","))
    start = _header_row(rows, {key(name) for name in named if name and not name.isdecimal()})
    header = [] if start is None else rows[start][1]
    below = rows if start is None else rows[start + 1 :]
    return replace(table, header=header, rows=[row for row in below if row[1] != header])


def _header_row(rows: Rows, selected: set[str]) -> int | None:
    sample = [cells for _, cells in rows[:SAMPLE]]
    for number, cells in enumerate(sample[:_TITLE_ROWS]):
        below = sample[number + 1 :]
        if sum(map(bool, cells)) == 1 and below and min(sum(map(bool, row)) for row in below[-5:]) > 1:
            if {key(text) for text in cells} & _NAMES or len(cells[0]) > 200:
                return None
            continue  # a title, or a row that only lacks its label
        # A cell that recurs below it is a label, even if it reads like a column's name.
        own = [
            text for n, text in enumerate(cells) if all(cell(row, n) != text for row in below if row != cells)
        ]
        if {key(text) for text in own} & (_NAMES | selected):
            return number
        is_new = len(own) >= len(list(filter(None, cells))) and not any(map(PROSE.search, cells))
        is_wordy = is_new and not any(text.isdecimal() for text in cells) and len(cells) > 1
        return number if is_wordy and prose_columns([], below) else None
    return None


def prose_columns(header: list[str], sample: Sample) -> list[int]:
    """Returns the columns whose cells are mostly prose, and do not repeat as labels would."""

    def is_prose(index: int) -> bool:
        values = [text for cells in sample if (text := cell(cells, index))]
        varies = 3 * len(set(values)) > len(values) > len(sample) / 2
        return varies and 3 * sum(bool(PROSE.search(text)) for text in values) > len(values)

    columns = range(max([len(header), *map(len, sample)]))
    return [n for n in columns if key(cell(header, n)) not in _LABEL_HEADERS and is_prose(n)]


def _text_column(header: list[str], sample: Sample, subject: str) -> str:
    names, prose = list(map(key, header)), prose_columns(header, sample)
    filled = [name for n, name in enumerate(names) if any(cell(cells, n) for cells in sample)]
    usual = [names.index(name) for name in TEXT_HEADERS if name in filled]
    if found := [n for n in usual if n in prose][:1] or (prose if len(prose) == 1 else usual[:1]):
        return str(found[0] + 1)
    width = max([len(header), *map(len, sample)])
    others = [n for n in range(width) if key(cell(header, n)) not in _LABEL_HEADERS]
    if not prose and len(others) == 1:
        return str(others[0] + 1)
    choices = join_first((cell(header, n) or str(n + 1) for n in prose or range(width)), 20)
    cause = "several columns of text, and a model reads one" if prose else "no obvious column of text"
    raise RegraftError(f"{subject} has {cause}.\nGive --text-column one of: {choices}.")


def find(table: Table, name: str, options: SourceOptions, labelled: bool) -> Columns:
    """Finds the role of each column. Unless `labelled`, only that of the texts matters."""
    header, subject = table.header or [], f"{name} ({table.about})"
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
    message = why_no_label(subject, header, max([len(header), *map(len, sample)]), column.role)
    raise (RegraftError if _repeating(columns, columns.spare) else NoLabelsError)(message)


def _repeating(columns: Columns, among: Sequence[int]) -> list[int]:
    """Returns the columns whose values recur, as labels do and ids do not."""
    sample = [cells for _, cells in columns.rows[:: max(1, len(columns.rows) // SAMPLE)]]
    values = {n: [text for cells in sample if (text := cell(cells, n))] for n in among}
    return [n for n, own in values.items() if len(set(own)) <= 0.9 * len(own) and own]


def _with_likeliest_label(columns: Columns) -> Columns:
    """Tables of text often have ids, titles and dates beside the label."""
    names = list(map(key, columns.header))
    if columns.one_hot or cell(names, columns.label) in LABEL_HEADERS:
        return columns
    among = sorted({*columns.spare, columns.label} - {-1})
    sample = [cells for _, cells in columns.rows[:SAMPLE]]
    if not columns.header and len(set(map(len, sample))) > 1:  # AutoML's: the labels follow the text
        return columns
    named = [names.index(name) for name in _LABEL_HEADERS if name in names]
    repeating = _repeating(columns, among)
    if len(one_hot.flags_among(columns.header, sample, repeating)) > 1 and not named:
        return columns
    is_only = len(among) == 1 and len(sample) < 20
    found = [n for n in named if n in among][:1] or (among if is_only else repeating)
    label = found[0] if len(found) == 1 else -1
    spare = tuple(n for n in among if n != label)
    return replace(columns, label=label, spare=spare, end=columns.end and max(columns.end, len(sample[0])))
