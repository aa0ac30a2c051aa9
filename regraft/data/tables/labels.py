"""Decides whether a table gives each example one label or any number, and reads a row's."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from regraft.data import label_sets
from regraft.data.label_sets import SEVERAL
from regraft.data.listing import Source
from regraft.data.reasons import HAS_SEVERAL, NO_LABEL, Code, Reason
from regraft.data.tables import label_cells, marks, one_hot
from regraft.data.tables.columns import Columns
from regraft.data.tables.header import SAMPLE, cell, spread_rows
from regraft.data.tables.table import HINT_COLUMN
from regraft.escaping import printable
from regraft.settings import ListOptions
from regraft.settings.data import ListOptionsT

_SAMPLE_ROWS = 20_000
_FRACTION = re.compile(r"\d*\.\d+")

Sample = Sequence[list[str]]


def with_labels(columns: Columns, options: ListOptions, guess: bool, guess_in_cells: bool = False) -> Columns:
    """Returns the columns, set to read several labels if the user says so or the data leaves no doubt.

    Args:
        columns: As `find_columns` gives them.
        options: --multi-label, and what separates labels.
        guess: Whether the data may decide, where the user has not.
        guess_in_cells: Whether a cell like cat|dog may decide it. For images, that is one class.
    """
    columns = columns.with_default_group()
    sample = [_without_prose(columns, cells) for cells in spread_rows(columns.rows, _SAMPLE_ROWS)]
    columns = _with_kind(columns, sample, options, guess, guess_in_cells)
    return marks.with_marks(columns, sample, options.missing_labels)


def _without_prose(columns: Columns, cells: list[str]) -> list[str]:
    """Shortens the cells that only need telling apart, so that a sample of documents stays small."""
    return [
        text if n == columns.label or len(text) < 200 else str(hash(text)) for n, text in enumerate(cells)
    ]


def _with_kind(
    columns: Columns, sample: Sample, options: ListOptions, guess: bool, guess_in_cells: bool
) -> Columns:
    if options.multi_label is False or columns.derived:
        return _with_vectors(replace(columns, multi_label=bool(options.multi_label)), sample)
    if options.multi_label or options.label_separator or columns.more_labels:
        return _as_told(columns, sample, options)
    if not guess:
        return columns
    several = _as_found(columns, sample, guess_in_cells)
    count = sum(len(set(several.labels_of(cells))) > 1 for cells in sample) if several.has_label else 0
    if label_sets.leave_no_doubt(count, len(sample), options.tolerated_share()):
        return several
    return _with_vectors(columns, sample)


def _flag_columns(columns: Columns, sample: Sample) -> tuple[int, ...]:
    among = sorted({*columns.spare, *columns.one_hot, columns.label} - {-1})
    return one_hot.flags_among(columns.header, sample[:: max(1, len(sample) // SAMPLE)], among)


def _as_told(columns: Columns, sample: Sample, options: ListOptions) -> Columns:
    several = replace(columns, multi_label=True)
    flags = () if options.label_column else _flag_columns(columns, sample)
    if columns.more_labels:
        named = (columns.label, *columns.more_labels)
        flags = named if one_hot.flags_among(columns.header, sample, named, unnamed=True) == named else ()
    if flags and (columns.label < 0 or (columns.label in flags and len(flags) > 1)):
        return _from_flags(several, flags)
    if options.label_separator:
        separator = label_cells.SEPARATORS.get(options.label_separator, options.label_separator)
    elif columns.more_labels or any(map(columns.extra_cells, sample)):
        separator = ""
    else:
        pairs = {(cell(cells, columns.input), cell(cells, columns.label)) for cells in sample}
        rows_repeat = len(dict(pairs)) < 0.95 * len(pairs)
        separator = label_cells.likeliest_separator(_distinct_labels(columns), rows_repeat)
    return _with_vectors(replace(several, label_separator=separator), sample)


def _distinct_labels(columns: Columns) -> set[str]:
    """Returns the first label cells that differ. The few with several labels may all come last."""
    texts = set[str]()
    for _, cells in columns.rows:
        texts.add(cell(cells, columns.label))
        if len(texts) == _SAMPLE_ROWS:
            break
    return texts


def _as_found(columns: Columns, sample: Sample, in_cells: bool) -> Columns:
    """Returns the one reading with several labels that nothing speaks against. It may have no labels."""
    several = replace(columns, multi_label=True)
    doubtful = replace(columns, label=-1, one_hot=())
    if columns.label < 0:
        flags = _flag_columns(columns, sample)
        # Any other column whose values repeat could be the label.
        others = ({cell(cells, index) for cells in sample} for index in columns.spare if index not in flags)
        is_clear = columns.one_hot or all(2 * len(values) > len(sample) for values in others)
        return _from_flags(several, flags) if is_clear and len(flags) > 1 else doubtful
    texts = {cell(cells, columns.label) for cells in sample}
    if extras := [text for cells in sample for text in columns.extra_cells(cells)]:
        # As AutoML's lists have them. A further column, or a comma in a label, looks otherwise.
        is_ragged = not all(map(columns.extra_cells, sample))
        return several if is_ragged and 2 * sum(text in texts for text in extras) > len(extras) else doubtful
    are_lists = all(map(label_cells.is_list, texts - {""})) or any(t.startswith('{"choices"') for t in texts)
    if any(SEVERAL in text for text in texts) or (in_cells and are_lists):
        return _with_vectors(several, sample)
    separator = label_cells.plain_separator(texts) if in_cells else ""
    return replace(several, label_separator=separator) if separator else doubtful


def _from_flags(columns: Columns, flags: tuple[int, ...]) -> Columns:
    spare = tuple(index for index in columns.spare if index not in flags)
    return replace(columns, label=-1, more_labels=(), one_hot=flags, spare=spare)


def _with_vectors(columns: Columns, sample: Sample) -> Columns:
    texts = {cell(cells, columns.label) for cells in sample} - {""}
    if not columns.multi_label and not all(SEVERAL in text for text in texts):
        return columns
    rows = [label_cells.split(text, columns.label_separator) for text in texts]
    return replace(columns, is_vector=label_cells.are_vectors(rows))


def normalised(name: str) -> str:
    """Returns a label in Unicode's composed form, and without control codes."""
    return unicodedata.normalize("NFC", printable(name))


def label_of(columns: Columns, cells: list[str]) -> str:
    """Returns a row's label, or its set of labels."""
    if columns.multi_label:
        return label_sets.of(map(normalised, columns.labels_of(cells)))
    return normalised(columns.label_of(cells).replace(SEVERAL, ", "))


def problem_of(columns: Columns, cells: list[str]) -> str:
    """Returns what is wrong with a row's own cells, or ""."""
    label = columns.label_of(cells)
    extra = columns.extra_cells(cells)
    if columns.end and columns.header and any(cells[columns.end :]):
        return "has more cells than the header; put a cell that holds the separator in quotes"
    if marked := marks.problem_of(columns, cells):
        return marked
    is_number = (
        _FRACTION.fullmatch if columns.multi_label else lambda text: text.replace(".", "", 1).isdecimal()
    )
    if sum(bool(is_number(text)) for text in (label, *extra)) >= 4:
        return "has a box, and Regraft labels whole images"
    if columns.multi_label and HINT_COLUMN in columns.header and not cell(cells, columns.label):
        return Reason(f"{NO_LABEL}; fill it in, with [] if it has none", Code.NO_LABEL)
    if columns.multi_label:
        odd = next((n for n in columns.one_hot if one_hot.flag(cell(cells, n)) is None), None)
        return "" if odd is None else f'has neither 0 nor 1 in "{printable(columns.name_of(odd))}"'
    if extra or SEVERAL in label:
        return HAS_SEVERAL
    return NO_LABEL if columns.has_label and not label else ""


def following(options: ListOptionsT, first: Source | Columns) -> ListOptionsT:
    """Returns the options that make further files be read as the training data was."""
    update = {
        "multi_label": first.multi_label,
        "label_separator": first.label_separator or options.label_separator,
    }
    return options.model_copy(update=update)
