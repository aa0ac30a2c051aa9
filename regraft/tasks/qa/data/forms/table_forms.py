"""Reads questions from CSV, TSV and .xlsx, one in each row under a header."""

import itertools
import re
from typing import Any

from regraft.data import tables
from regraft.data.tables.header import cell
from regraft.data.tables.table import HINT_COLUMN, clean, key
from regraft.errors import RegraftError, join_first
from regraft.settings import TableOptions
from regraft.tasks.qa.data.forms import cells as literals
from regraft.tasks.qa.data.forms import names
from regraft.tasks.qa.data.forms.base import Contents, QuestionRow, odd_rows

_TITLE_ROWS = 30
_MISSING = re.compile(r"|nan|NaN|NULL|null|None|<NA>|NA|#?N/A|\\N")
_SWITCH = {
    **dict.fromkeys(("true", "1", "1.0", "yes", "y", "t"), True),
    **dict.fromkeys(("false", "0", "0.0", "no", "n", "f"), False),
}


def read(path: str, display_name: str, options: TableOptions) -> Contents:
    table = tables.read_prose(path, display_name, options, names.QUESTION_CELL)
    top = [list(map(clean, cells)) for _, cells in table.rows[:_TITLE_ROWS]]
    headers = [
        n for n, cells in enumerate(top) if {"question", "context"} <= names.roles(tuple(cells)).keys()
    ]
    if not headers:
        near = [cells for cells in top if any(map(names.QUESTION_CELL.search, cells))]
        first = (near or top or [[]])[0]
        raise names.unreadable(display_name, [*filter(None, first)], "context" if near else "question")
    header = top[headers[0]]
    name_of = names.roles(tuple(header))
    if twice := [name for name in name_of.values() if list(map(key, header)).count(key(name)) > 1]:
        raise RegraftError(f"{display_name} has several columns named {join_first(twice)}. Keep one.")
    columns = {role: header.index(name) for role, name in name_of.items()}
    place = "row" if table.is_sheet else "line"
    records = (
        _record(cells, header, columns, f"{place} {number}", table.is_sheet)
        for number, cells in itertools.islice(table.rows, headers[0] + 1, None)
        if clean(cells[0]) != header[0] or list(map(clean, cells)) != header  # as files that were joined have
    )
    used = ", ".join(
        name_of[role] for role in ("question", "context", "answers", "answer_start") if role in name_of
    )
    about = f"questions in the columns {used}; {table.about}"
    return Contents(about, itertools.chain(records, odd_rows(table.odd)), table.warnings)


def _record(
    cells: list[str], header: list[str], columns: dict[str, int], place: str, is_sheet: bool
) -> QuestionRow:
    # A batch run's to_label.csv, whose rows start out unanswered.
    is_proposed = HINT_COLUMN in header
    fields: dict[str, Any] = {role: cell(cells, index) for role, index in columns.items()}
    fields |= {role: clean(fields[role]) for role in ("id", "document") if role in fields}
    named = dict(zip(header, cells, strict=False))
    problem = ""
    spilled = any(
        clean(text) and not cell(header, n) for n, text in enumerate(cells) if n > max(columns.values())
    )
    if not is_sheet and (spilled or len(cells) <= max(columns.values())):
        problem = "does not fit the header; put quotes around cells that hold separators or line breaks"
    if (switch := _SWITCH.get(clean(fields.pop("is_impossible", "")).lower())) is not None:
        fields["is_impossible"] = switch
    fields |= {
        role: literals.parse(fields[role]) for role in ("answer_start", "detected_answers") if role in fields
    }
    if (answer := fields.get("answers")) is None:
        return QuestionRow(fields, named, place, problem)
    text = clean(answer)
    start = str(fields.get("answer_start")).strip()
    # An answer may itself be "[1]" or "None", but then it is in the passage.
    if _MISSING.fullmatch(text) and not (
        text and re.search(rf"(?<!\w){re.escape(text)}(?!\w)", fields["context"])
    ):
        if re.fullmatch(r"[1-9]\d*(\.0*)?", start) and not switch:
            problem = problem or "has an answer's offset, but not its text"
        is_blank = switch is None and start not in ("-1", "-1.0")
        if is_blank and is_proposed:
            return QuestionRow(fields | {"answers": None}, named, place, problem)
        return QuestionRow(fields | {"answers": []}, named, place, problem, is_blank)
    if text == "[]" or text not in fields["context"]:
        fields["answers"] = literals.parse(answer)
    return QuestionRow(fields, named, place, problem)
