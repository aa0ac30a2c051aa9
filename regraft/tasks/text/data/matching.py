"""Says how sure the text task is that some data is its own."""

import json
import re

from regraft.data.sources.folders import is_side_file
from regraft.data.sources.sample import MAX_SAMPLE_ROWS, Match, Sample, TableStart
from regraft.data.tables import Table
from regraft.data.tables.table import key
from regraft.tasks.text.data import folders, formats, headers, other_data
from regraft.tasks.text.data.formats.base import Start
from regraft.tasks.text.settings import TextSettings

_WORD = re.compile(r"[^\W\d]{2}")
# Nothing reads these, but what is wrong with them is best said by this task.
_DOCUMENT = re.compile(r"(?i)\.(pdf|docx?|odt|rtf|spacy)$")
_SENTENCE = re.compile(r"[^\W\d] (?:[^\W\d]++ ){3}")
_TAGGED = re.compile(r"\s(O|[BI]-\w++)$")


def match(sample: Sample) -> Match:
    """Says how sure it is that the data holds texts, even if in a form that `list_path` refuses."""
    names = [name for name in sample.names() if not is_side_file(name)]
    if not names or folders.tables_in(names):
        if not names and _DOCUMENT.search(sample.path):
            return Match.VALUES
        return max(map(_match_start, sample.table_starts), default=Match.NO)
    spread = names[:: len(names) // 9 + 1]
    wordy = sum(
        bool(_DOCUMENT.search(name)) or _is_wordy(name, sample.start_of(name, 2000)) for name in spread
    )
    return Match.VALUES if 3 * wordy > len(spread) else Match.NO


def _is_wordy(name: str, start: str) -> bool:
    is_document = "/" in name and folders.is_text_file(name)
    is_worded = _WORD.search(start) if is_document else any(map(headers.is_prose, start.splitlines()))
    return bool(is_worded) and "\0" not in start


def _match_start(table_start: TableStart) -> Match:
    surest = max(map(_match_table, table_start.tables(headers.HEADER_CELL)), default=Match.NO)
    start = Start(table_start.text)
    if formats.told_by(start) != formats.TABLE:
        return max(surest, Match.VALUES)
    # Whatever else has sentences in it is not a list of images, unless that task says so.
    lines = start.lines or [text for value in table_start.values for text in json.dumps(value).split('"')]
    worded = {line for line in lines if _SENTENCE.search(line) or _TAGGED.search(line)}
    return max(surest, Match.VALUES if len(worded) > max(2, len(lines) / 20) else Match.NO)


def _match_table(table: Table) -> Match:
    table = headers.with_header(table, TextSettings.model_construct())
    header = table.header or []
    names = set(map(key, header))
    rows = [cells for _, cells in table.rows[:MAX_SAMPLE_ROWS]]
    if "text" not in names and not headers.prose_columns(header, rows):
        is_other = other_data.holds_pixels(header, rows) or other_data.has_token_tags(header, rows)
        return Match.VALUES if is_other else Match.NO
    return Match.COLUMN_NAME if names & set(headers.TEXT_HEADERS) else Match.VALUES
