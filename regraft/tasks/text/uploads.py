"""Reads the one text in a file that was sent to the server."""

import json
import re

from regraft.data.tables import prose
from regraft.errors import RegraftError
from regraft.storage.text import decode
from regraft.tasks.inputs import Upload
from regraft.tasks.text.data.headers import HEADER_CELL

_TABLES = ("text/csv", "text/tab-separated-values")
_JSON_START = re.compile(r"""\s*('?\{|\[\s*["'{\[])""")
_FORM_FIELDS = re.compile(r"[\w.-]+=")
_REMEDY = "If it is one text, send it with Content-Type: text/plain"


def text_in(upload: Upload) -> str:
    """Returns the text, and refuses what holds several, which must not get one label together."""
    kind = upload.media_type
    if kind in _TABLES or (kind and not kind.startswith(("text/", "message/"))):
        raise RegraftError(f"it is sent as {kind}, and this model takes a file only as one text. {_REMEDY}")
    text = decode(upload.content, "it", upload.charset or "utf-8").text
    if not kind and (other := _other_form(text)):
        raise RegraftError(f"it looks like {other}. {_REMEDY}")
    return text


def _other_form(text: str) -> str:
    """Names what a file of no stated type plainly is, if not a text. Returns "" otherwise."""
    if _JSON_START.match(text) or _is_json_list(text):
        return "JSON"
    if _FORM_FIELDS.match(text):
        return "the fields of a form"
    rows = [cells for _, cells in prose.read_leniently(text.strip()[: 1 << 16], HEADER_CELL).rows]
    return "a table" if len(rows) > 1 and any(map(HEADER_CELL.search, rows[0])) else ""


def _is_json_list(text: str) -> bool:
    try:
        return isinstance(json.loads(text), list)
    except (ValueError, RecursionError):
        return False
