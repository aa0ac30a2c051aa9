"""The forms that a file of questions can have, and how each is told from its first bytes."""

import contextlib
import re
import zipfile
import zlib
from collections.abc import Callable
from typing import NamedTuple

from regraft import storage
from regraft.data import parquet, tables
from regraft.data.tables import json_lines, prose
from regraft.errors import RegraftError
from regraft.settings import SourceOptions
from regraft.storage.text import skim
from regraft.tasks.qa.data.forms import json_forms, names, parquet_form, table_forms
from regraft.tasks.qa.data.forms.base import Contents

_SNIFF_BYTES = 1 << 16
_KEY = re.compile(r'"([\w .-]{1,40})"\s*:')
_IMAGE = re.compile(r"(?im)\.(jpe?g|jfif|png|webp|gif|bmp|tiff?|avif|hei[cf])\s*(?:[\"',;|\t]|$)")
_DATA_FRAME = re.compile(r'\s*\{\s*(?:"[^"]*"\s*:\s*(?:\{\s*"\d+"\s*:|\[\s*["\d]))')


def _json_has_questions(path: str, start: str) -> bool:
    keys = _KEY.findall(start)
    if "context" in keys or "paragraphs" in keys:
        # Behind one long passage, the question may lie beyond the start.
        is_cut = len(start) > _SNIFF_BYTES // 5 and len(keys) < 30 and keys.count("context") <= 1
        if is_cut or "question" in keys or "qas" in keys:
            return True
    if _IMAGE.search(start):
        return False
    if frame := re.match(r'\s*\{\s*"columns"\s*:\s*\[([^]]*)', start):
        keys = re.findall(r'"([^"]*)"', frame[1])
    elif _DATA_FRAME.match(start):  # one column can fill the start
        whole = skim(tables.read_uncompressed(path))
        keys = list({found[1] for found in re.finditer(r'"([A-Za-z][\w .-]{0,39})"\s*:', whole)})
    return "qas" in keys or names.are_of_questions(keys)


def _csv_has_questions(path: str, start: str) -> bool:
    return names.are_of_questions(prose.find_header(start, names.QUESTION_CELL)[1]) and not _IMAGE.search(
        start
    )


def _workbook_has_questions(path: str, start: str) -> bool:
    if not storage.file_name(path).lower().endswith((".xlsx", ".xlsm")):  # an archive of images is a zip too
        return False
    try:
        with storage.open_read(path) as file, zipfile.ZipFile(file) as book:
            parts = [
                name for name in book.namelist() if re.match(r"xl/(sharedStrings|worksheets/sheet)", name)
            ]
            text = "".join(skim(book.open(name).read(_SNIFF_BYTES)) for name in parts[:20])
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):  # reading it will say what is wrong
        return False
    cells = re.findall(r"<t\b[^>]*>([^<]*)</t>", text)
    return names.are_of_questions(cells) and not _IMAGE.search("\n".join(cells))


def _parquet_has_questions(path: str, start: str) -> bool:
    try:
        columns = parquet_form.columns(path, path)
    except RegraftError:
        return False
    return names.are_of_questions(columns) and not any("binary" in kind for kind in columns.values())


class _Form(NamedTuple):
    matches: Callable[[str, str], bool]  # takes the path, and the file's start
    has_questions: Callable[[str, str], bool]
    read: Callable[[str, str, SourceOptions], Contents]


# The first match wins.
_FORMS = (
    _Form(lambda path, _: parquet.is_parquet(path), _parquet_has_questions, parquet_form.read),
    _Form(
        lambda path, _: storage.read_part(path, 0, 4) == b"PK\x03\x04",
        _workbook_has_questions,
        table_forms.read,
    ),
    _Form(
        lambda _, start: json_lines.is_json(start) or not start.strip("[] \r\n\t"),
        _json_has_questions,
        json_forms.read,
    ),
    _Form(lambda *_: True, _csv_has_questions, table_forms.read),
)


def _form_of(path: str) -> tuple[_Form, str]:
    data = storage.read_part(path, 0, _SNIFF_BYTES)
    if data.startswith(b"\x1f\x8b"):
        with contextlib.suppress(zlib.error):
            data = zlib.decompressobj(31).decompress(data, _SNIFF_BYTES)
    start = skim(data)
    return next(form for form in _FORMS if form.matches(path, start)), start


def has_questions(path: str) -> bool:
    """Returns whether a file is plainly one of questions, even if of a kind that `read` refuses."""
    form, start = _form_of(path)
    return form.has_questions(path, start)


def read(path: str, display_name: str, options: SourceOptions) -> Contents:
    """Opens a file of any form, which may be gzipped."""
    if not storage.is_file(path):
        raise RegraftError(f"The questions {display_name} were not found. Check the path.")
    return _form_of(path)[0].read(path, display_name, options)
