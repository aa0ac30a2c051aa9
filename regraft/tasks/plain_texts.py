"""Takes texts from a command's argument, from Python or from a file that was sent, for any task."""

import json
import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from regraft import storage
from regraft.data.tables import prose
from regraft.errors import BadInputError, RegraftError
from regraft.storage.text import decode
from regraft.tasks.inputs import Upload

# What a user would not type as a text to classify.
_PATH = re.compile(r"(?i)\S*/\S*|.*\.(txt|[ct]sv|jsonl?|parquet|xlsx|zip|gz|tgz)")
_LONGEST_PATH = 255
_TABLES = ("text/csv", "text/tab-separated-values")
_JSON_START = re.compile(r"""\s*('?\{|\[\s*["'{\[])""")
_FORM_FIELDS = re.compile(r"[\w.-]+=")
_REMEDY = "If it is one text, send it with Content-Type: text/plain"

Prepared = TypeVar("Prepared")


def is_path(argument: object) -> bool:
    """Tells whether an argument of regraft predict names data, and is not the text itself."""
    if not isinstance(argument, str):
        raise RegraftError("This model labels texts, and answers no questions. Give a text, or a file.")
    is_short = len(argument.encode(errors="replace")) <= _LONGEST_PATH and "\n" not in argument
    is_plain = is_short and argument.strip() and "://" not in argument and not argument.startswith("~")
    exists = is_plain and (storage.is_file(path := storage.resolve(argument)) or storage.is_folder(path))
    return bool(exists or _PATH.fullmatch(argument))


def prepared(inputs: Iterable[object], prepare: Callable[[object], Prepared]) -> list[Prepared]:
    """Prepares the texts that were given in Python. Raises with the number of the first bad one."""
    texts = []
    for number, given in enumerate(inputs, start=1):
        try:
            texts.append(prepare(given))
        except BadInputError as error:
            raise RegraftError(f"Text {number}: {error}.") from None
    return texts


def text_in(upload: Upload, header_cell: re.Pattern[str]) -> str:
    """Returns the text, and refuses what holds several. `header_cell` matches a column's usual name."""
    kind = upload.media_type
    if kind in _TABLES or (kind and not kind.startswith(("text/", "message/"))):
        raise RegraftError(f"it is sent as {kind}, and this model takes a file only as one text. {_REMEDY}")
    text = decode(upload.content, "it", upload.charset or "utf-8").text
    if not kind and (other := _other_form(text, header_cell)):
        raise RegraftError(f"it looks like {other}. {_REMEDY}")
    return text


def _other_form(text: str, header_cell: re.Pattern[str]) -> str:
    """Names what a file of no stated type plainly is, if not a text. Returns "" otherwise."""
    if _JSON_START.match(text) or _is_json_list(text):
        return "JSON"
    if _FORM_FIELDS.match(text):
        return "the fields of a form"
    rows = [cells for _, cells in prose.read_leniently(text.strip()[: 1 << 16], header_cell).rows]
    return "a table" if len(rows) > 1 and any(map(header_cell.search, rows[0])) else ""


def _is_json_list(text: str) -> bool:
    try:
        return isinstance(json.loads(text), list)
    except (ValueError, RecursionError):
        return False
