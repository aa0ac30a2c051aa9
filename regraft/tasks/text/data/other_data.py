"""Recognises tables that are not texts with labels, though they could be read as such."""

import re

from regraft.data.label_sets import SEVERAL
from regraft.data.tables.columns import Columns
from regraft.data.tables.header import cell
from regraft.data.tables.table import key
from regraft.errors import RegraftError
from regraft.tasks.text.data.headers import Sample, prose_columns

# As in an image of 7 by 7.
_FEWEST_PIXELS = 49
_SAMPLED_ROWS = 20
_PIXEL = re.compile(r"(?:25[0-5]|2[0-4]\d|1?\d?\d)(?:\.\d*(?:e-\d+)?)?")
_BETWEEN = re.compile(rf"[\s,;\[\]{SEVERAL}]+")
_SPANS = re.compile(rf"\d+{SEVERAL}\d+{SEVERAL}(?!\d+(?:{SEVERAL}|$))|\[\s*[\[(]\d+,\s*\d+,|\[\{{.*\bstart")
_OFFSETS = ("start", "startoffset", "begin")
_TAG = re.compile(r"O|[BIESLU]-\S+")


def holds_pixels(header: list[str], sample: Sample) -> bool:
    """Tells whether every row has the same long run of values from 0 to 255, in one cell or in many."""
    rows = sample[1:_SAMPLED_ROWS] or sample
    counts = [sum(map(_pixels_in, cells)) for cells in rows]
    # An id or a label may be such a value in only some rows, and a sample may cut a long cell short.
    are_alike = bool(counts) and min(counts) >= max(_FEWEST_PIXELS, 0.5 * max(counts))
    return are_alike and not prose_columns(header, sample)


def _pixels_in(text: str) -> int:
    values = list(filter(None, _BETWEEN.split(text)))
    return len(values) if all(map(_PIXEL.fullmatch, values)) else 0


def refuse_pixels(header: list[str], sample: Sample, subject: str) -> None:
    if holds_pixels(header, sample):
        raise RegraftError(
            f"{subject} holds pixels or other numbers, and no text.\nIf each row is an image, save it as a "
            "file like LABEL/1.png, as PIL.Image.fromarray(row.reshape(height, width)) can, and name their "
            "folder."
        )


def has_token_tags(header: list[str], sample: Sample) -> bool:
    """Tells whether a column of tokens has a column of tags beside it, one for each."""
    lengths = [[cell(cells, n).count(SEVERAL) for cells in sample] for n in range(len(header))]
    tokens = [lengths[n] for n, name in enumerate(header) if key(name) in ("tokens", "words")]
    return any(any(counts) and lengths.count(counts) > 1 for counts in tokens)


def refuse_spans(columns: Columns, sample: Sample, subject: str) -> None:
    """Raises if what would be taken for labels marks parts of the texts, or nothing else could be."""
    header = columns.header
    among = [columns.label] if columns.label >= 0 else [] if columns.has_label else columns.spare

    def marks_parts(index: int) -> bool:
        values = [text for cells in sample if (text := cell(cells, index))]
        scope = cell(header, index).rpartition(".")[0]
        has_offsets = any(key(name.removeprefix(scope)) in _OFFSETS for name in header if scope)
        tags = {tag for text in values for tag in text.split(SEVERAL)}
        are_tags = "O" in tags and len(tags) > 1 and all(map(_TAG.fullmatch, tags))
        return has_offsets or are_tags or 2 * sum(bool(_SPANS.match(text)) for text in values) > len(values)

    if any(map(marks_parts, among)):
        raise spans_error(subject)


def spans_error(subject: str) -> RegraftError:
    return RegraftError(
        f"{subject} marks entities or other spans in its texts, and text classification labels whole texts.\n"
        "To tag them, give --task entities. Otherwise write a table with the columns text and label, or name "
        "such a column with --label-column."
    )
