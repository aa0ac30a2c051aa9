"""Gives each question its split, where a column names one, and its group."""

from collections.abc import Sequence

from regraft.data import split_columns, splits, twins
from regraft.settings import TableOptions
from regraft.storage import fingerprints
from regraft.tasks.qa.data.squad import Question, QuestionSet


def splits_of(part: QuestionSet, options: TableOptions, subject: str) -> list[str]:
    """Returns each question's held-out split, or "" for one that is left to split."""
    sample = {name: ["?"] for name in part.names} | split_columns.by_key(part.cells)
    column = split_columns.split_among(sample, options, subject)
    pairs = zip(part.questions, part.cells, strict=True)
    return splits.held_out_only(
        [split_columns.split_in(column, cells.get(column, ""), question.where) for question, cells in pairs]
    )


def group_column(part: QuestionSet, options: TableOptions, subject: str) -> str:
    names = dict.fromkeys([*part.names, *(name for cells in part.cells for name in cells)])
    return split_columns.group_among(names, options, subject)


def groups_of(questions: Sequence[Question], named: Sequence[str]) -> list[str]:
    """Returns each question's group, given the one that a column names for it, if any.

    Questions on one passage, or on its twins, are in one group too.
    """
    passages = {text: " ".join(text.split()) for text in {question.context for question in questions}}
    names = {text: f'"{tidy[:30]}" ({fingerprints.of_values(tidy)[:16]})' for text, tidy in passages.items()}
    groups = [group or names[question.context] for question, group in zip(questions, named, strict=True)]
    sketches = {text: twins.sketch_of_text(text) for text in passages}
    joined = twins.DisjointSets[str]()
    first = dict[str, str]()
    for question, group in zip(questions, groups, strict=True):
        joined.join(first.setdefault(sketches[question.context], group), group)
    return list(map(joined.leader, groups))
