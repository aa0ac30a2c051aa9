"""Gives each question its split, where a column names one, and its group."""

import functools
import itertools
from collections.abc import Iterable, Iterator

from regraft.data import split_columns, splits, twins
from regraft.settings import TableOptions
from regraft.spool import Spool, sorted_on_disk
from regraft.storage import fingerprints
from regraft.tasks.qa.data.squad import Question, QuestionSet

_SAMPLE = 20_000


def splits_of(part: QuestionSet, options: TableOptions, subject: str) -> Iterator[str]:
    """Yields each question's held-out split, or "" for one that is left to split."""
    filled = Spool(cells for cells in part.cells if cells)
    spread = filled[:: max(1, len(filled) // _SAMPLE)]
    sample = {name: ["?"] for name in _keys(part)} | split_columns.by_key(spread)
    column = split_columns.split_among(sample, options, subject)
    pairs = zip(part.questions, part.cells, strict=True)
    named = Spool(split_columns.split_in(column, cells.get(column, ""), one.where) for one, cells in pairs)
    kinds = list(set(named))
    return map(dict(zip(kinds, splits.held_out_only(kinds), strict=True)).__getitem__, named)


def _keys(part: QuestionSet) -> dict[str, None]:
    return dict.fromkeys(itertools.chain(part.names, itertools.chain.from_iterable(part.cells)))


def group_column(part: QuestionSet, options: TableOptions, subject: str) -> str:
    return split_columns.group_among(_keys(part), options, subject)


def group_of(question: Question, named: str) -> str:
    """Returns the group that a column names for a question, or else its passage's."""
    return named or _name_of(question.context)


@functools.lru_cache(maxsize=1)
def _name_of(passage: str) -> str:
    tidy = " ".join(passage.split())
    return f'"{tidy[:30]}" ({fingerprints.of_values(tidy)[:16]})'


def joined_by_passage(members: Iterable[tuple[Question, str]]) -> twins.DisjointSets[str]:
    """Takes questions with their groups. Joins the groups that share a passage, or twins of one."""
    runs = itertools.groupby((question.context, group) for question, group in members)
    sketched = sorted_on_disk((twins.sketch_of_text(passage), group) for (passage, group), _ in runs)
    joined = twins.DisjointSets[str]()
    for (sketch, group), (following, its_group) in itertools.pairwise(sketched):
        if sketch == following:
            joined.join(group, its_group)
    return joined
