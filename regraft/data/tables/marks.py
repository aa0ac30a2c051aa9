"""Finds the values in a table's label columns that are marks, and not labels."""

import collections
import re
from collections.abc import Sequence
from dataclasses import replace

from regraft.data.label_checks import MARK
from regraft.data.reasons import Code, Reason
from regraft.data.tables import one_hot
from regraft.data.tables.columns import Columns
from regraft.data.tables.header import cell
from regraft.escaping import printable

# How --missing-labels names an empty cell.
BLANK = "blank"
_MINUS_ONE = re.compile(r"-1([.,]0*)?")
# The share of a table's marks for "no" that shows that it writes them so.
_USUAL = 0.02


def with_marks(columns: Columns, sample: Sequence[list[str]], missing_labels: str | None) -> Columns:
    """Returns the columns with the values that stand for no label, and those whose meaning is open."""
    missing = {value.strip() for value in (missing_labels or "").split(",")} - {""}
    missing |= _fillers(columns, sample)
    flags = columns.one_hot if columns.multi_label else ()
    counts = collections.Counter(_kind(cell(cells, index)) for cells in sample for index in flags)
    del counts[""]
    usual = "0" if counts["0"] > _USUAL * counts.total() else max(counts, key=counts.__getitem__, default="")
    unsure = {"-1", BLANK} - {usual} - missing if flags else set()
    return replace(columns, missing=frozenset(missing), unsure=frozenset(unsure))


def _kind(text: str) -> str:
    """Tells how a cell says "no", or returns "" if it does not."""
    if one_hot.flag(text) is not False:
        return ""
    return "-1" if _MINUS_ONE.fullmatch(text) else "0" if text else BLANK


def _fillers(columns: Columns, sample: Sequence[list[str]]) -> set[str]:
    """Returns the words like NONE that pad the rows which have fewer labels than columns."""
    if not columns.multi_label:
        return set()
    further = (
        [*(cell(cells, n) for n in columns.more_labels), *columns.extra_cells(cells)] for cells in sample
    )
    padding = {text for texts in further for text in texts if MARK.fullmatch(text)}
    # "NA" may be a label, and then it comes first in some row that has another.
    rows = map(columns.labels_of, sample)
    return padding - {labels[0] for labels in rows if len(set(labels)) > 1}


def problem_of(columns: Columns, cells: list[str]) -> str:
    """Returns why a row's marks leave it out, or ""."""
    if not columns.multi_label and (label := cell(cells, columns.label)) in columns.missing:
        return Reason(f'is marked "{printable(label)}", which stands for no label', Code.SET_ASIDE)
    if "-1" in columns.unsure and all(_kind(cell(cells, index)) == "-1" for index in columns.one_hot):
        return Reason("has -1 for every label, so it was never labelled", Code.SET_ASIDE)
    for index in columns.one_hot if columns.unsure else ():
        if (kind := _kind(cell(cells, index))) in columns.unsure:
            return (
                f'has {"nothing" if kind == BLANK else kind} in "{printable(columns.name_of(index))}", '
                f"which may mean unsure; if that counts as absent, give --missing-labels={kind}"
            )
    return ""
