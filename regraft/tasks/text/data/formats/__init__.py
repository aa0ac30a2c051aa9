"""The table of the forms that texts come in. Each is read into a table with a header."""

from regraft.data import parquet, tables
from regraft.data.listing import MAX_PACKED_ROWS
from regraft.data.tables import Table, arrow, xlsx
from regraft.storage.text import skim
from regraft.tasks.text.data.formats import annotation_tools as tools
from regraft.tasks.text.data.formats import lines, rasa
from regraft.tasks.text.data.formats.base import Asked, Format, Start
from regraft.tasks.text.data.headers import HEADER_CELL, with_header

TABLE = "table"
LABEL_FIRST = "label-first"


def _read_table(asked: Asked) -> Table:
    if not parquet.is_parquet(asked.path):
        return with_header(
            tables.read_prose(asked.path, asked.name, asked.options, HEADER_CELL), asked.options
        )
    with parquet.opened(asked.path, asked.name) as file:
        return arrow.read(file, not asked.options.label_names, max_rows=MAX_PACKED_ROWS)


# By the names that --data-format takes and listings store. The first match wins.
FORMATS = {
    TABLE: Format("a table", _read_table),
    "label-studio": Format("Label Studio's export", tools.read_label_studio, tools.is_label_studio),
    "prodigy": Format("Prodigy's export", tools.read_prodigy, tools.is_prodigy),
    "doccano": Format("doccano's export", tools.read_doccano, tools.is_doccano),
    "spacy": Format("spaCy's categories", tools.read_spacy, tools.is_spacy),
    "rasa": Format("Rasa's intents", rasa.read, rasa.matches),
    "fasttext": Format("fastText's form", lines.read_fasttext, lines.is_fasttext),
    LABEL_FIRST: Format("a label and then a text", lines.read_label_first, lines.has_label_first),
    "lines": Format("texts without labels", lines.read_plain),
    "class-files": Format("a file for each class", lines.read_plain),
    "parallel": Format("texts beside their labels", lines.read_parallel),
}


def start_of(path: str) -> Start:
    """Returns a file's start, which is empty unless it is text."""
    data = tables.read_start(path)
    return Start("" if data.startswith((xlsx.MAGIC_NUMBER, b"PAR1")) else skim(data))


def told_by(start: Start) -> str:
    return next((name for name, form in FORMATS.items() if form.matches and form.matches(start)), TABLE)


def detect(asked: Asked) -> str:
    """Returns the name of a file's form."""
    options = asked.options
    # These name a table's own parts.
    if options.data_format or options.separator or "." in (options.label_column or ""):
        return options.data_format or TABLE
    name = told_by(start := start_of(asked.path))
    if name in (TABLE, LABEL_FIRST) and options.trained and options.trained.labels and start.lines:
        return LABEL_FIRST if lines.has_label_first(start, options.trained.labels) else TABLE
    # Unless labels are needed, a first word that recurs is no reason to take it off.
    is_unsure = name == LABEL_FIRST and not asked.labelled
    return TABLE if is_unsure or (name == "prodigy" and options.label_column == "answer") else name


def read(name: str, asked: Asked) -> Table:
    """Reads a file in a form. Older listings have another name for a table."""
    return FORMATS.get(name, FORMATS[TABLE]).read(asked)
