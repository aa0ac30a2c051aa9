"""Reads a file that is one text, with its spans in brat's .ann file beside it."""

import itertools
import os
import re
from collections.abc import Iterator

from regraft import storage
from regraft.data.reasons import Code, Reason
from regraft.data.tables.table import LINE_END
from regraft.data.tables.text_file import MAX_ROW_CHARACTERS
from regraft.errors import RegraftError
from regraft.storage.text import decode
from regraft.tasks.entities.data.documents import Span
from regraft.tasks.entities.data.forms.base import Asked, Entry

SUFFIX = ".ann"
_ENTITY = re.compile(r"T\d+\s+(\S+) (\d{1,9} \d{1,9}(?:;\d{1,9} \d{1,9})*)(?:\t(.*)|\s*)")


def annotations_of(path: str) -> str:
    return os.path.splitext(path)[0] + SUFFIX


def read(asked: Asked) -> Iterator[Entry]:
    """Relations, events and notes are no entities, and are passed over."""

    def content(path: str) -> str:
        data = storage.read_bytes(path, MAX_ROW_CHARACTERS)
        decoded = decode(data, storage.file_name(path), asked.options.encoding)
        # One for each encoding, as there may be thousands of files.
        if not any(decoded.encoding in warning for warning in asked.warnings):
            asked.warnings.extend(decoded.warnings())
        return decoded.text

    if asked.labelled and not storage.is_file(annotations_of(asked.path)):
        yield Entry(0, problem=Reason(f"has no {SUFFIX} file", Code.NO_LABEL))
        return
    try:
        text = content(asked.path)
        lines = LINE_END.split(content(annotations_of(asked.path))) if asked.labelled else []
    except storage.StorageError:
        raise
    except (RegraftError, OSError) as error:
        yield Entry(
            0, problem=f"cannot be read: {getattr(error, 'strerror', None) or str(error).rstrip('.')}"
        )
        return
    yield _with_spans(text, lines)


def _with_spans(text: str, lines: list[str]) -> Entry:
    spans = []
    stated = []
    for number, line in enumerate(lines, start=1):
        if found := _ENTITY.fullmatch(line):
            parts = sorted([int(offset) for offset in part.split()] for part in found[2].split(";"))
            # brat cuts a span at each line break, which is no gap.
            has_gap = any(text[one[1] : other[0]].strip() for one, other in itertools.pairwise(parts))
            spans.append(Span(parts[0][0], parts[-1][1], found[1], has_gap))
            stated.append(found[3])
        elif re.match(r"T\d", line):
            return Entry(0, text, problem=f'line {number} of its {SUFFIX} file is not like "T1 PER 0 3 Ann"')
    return Entry(0, text, spans, stated, has_offsets=True)
