"""Questions and answers in SQuAD's terms, which every form of file is read into."""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from regraft import storage
from regraft.data import kept_columns, split_columns
from regraft.data.doubts import Doubt, of_kind
from regraft.data.listing import MAX_PACKED_ROWS
from regraft.data.tables import arrow
from regraft.data.tables.table import key, too_many_rows
from regraft.errors import RegraftError, join_first
from regraft.settings import TableOptions
from regraft.settings.data import DoubtKind
from regraft.spool import HashedSet, Spool, sorted_on_disk
from regraft.tasks.qa.data import forms
from regraft.tasks.qa.data.forms import names
from regraft.tasks.qa.data.forms.base import HINT

MAX_PASSAGE = 1_000_000
# The labels under which questions are counted.
ANSWERABLE = "answerable"
UNANSWERABLE = "unanswerable"
WITHHELD = "answers withheld"

_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Answer:
    text: str
    start: int  # in characters; -1 if it is not known


@dataclass(frozen=True, slots=True)
class Question:
    id: str
    question: str
    context: str
    # Empty if the passage holds no answer; None if the file does not say.
    answers: tuple[Answer, ...] | None = None
    where: str = ""
    problem: str = ""
    kept: dict[str, str] | None = None  # as in `Row`

    def size(self) -> int:
        return len(self.question) + len(self.context)


def spooled(questions: Iterable[Question] = ()) -> Spool[Question]:
    """Keeps questions on disk, however long their passages are."""
    return Spool(questions, size_of=Question.size)


class QuestionSet(NamedTuple):
    questions: Sequence[Question]
    warnings: list[str]
    training_warnings: Sequence[str] = ()  # of no concern to prediction
    doubts: Sequence[Doubt] = ()  # likewise
    names: Sequence[str] = ()  # the file's keys or columns
    cells: Sequence[dict[str, str]] = ()  # for each question, those that may give its split or its group


def read(path: str, name: str, options: TableOptions | None = None) -> list[Question]:
    """Reads one file, which messages call `name`."""
    return list(read_set({path: ""}, name, options or TableOptions()).questions)


def read_set(files: dict[str, str], name: str, options: TableOptions, unique_ids: bool = True) -> QuestionSet:
    """Reads a file or several shards as one set of questions, each with its own id.

    Args:
        files: Their paths, each with the split that its name gives, which tells equal ids apart.
        name: What messages call them.
        options: Their encoding, separator and sheet, where the user gave those.
        unique_ids: False leaves the ids as they are, for a caller that goes by the rows' order.
    """
    questions = spooled()
    warnings: list[str] = []
    documents = Spool[str]()
    blank = Spool[str]()
    cells = Spool[dict[str, str]]()
    may_matter = functools.cache(lambda name: split_columns.may_matter(name, options))
    kept_among = functools.cache(lambda names: kept_columns.chosen(dict.fromkeys(names, ()), options))
    keys: dict[str, None] = {}
    is_marked = False
    for path, split in files.items():
        contents = forms.read(path, name if len(files) == 1 else path, options)
        for number, record in enumerate(contents.records, start=1):
            row = record.fields
            where = f"{storage.file_name(path)}, {record.place or f'question {number}'}"
            question = parse_question(row, row.get("context"), str(len(questions) + 1), where)
            kept = {
                name: arrow.text_of(record.cells[own]) for name, own in kept_among((*record.cells,)).items()
            }
            questions.append(replace(question, problem=record.problem or question.problem, kept=kept or None))
            documents.append(_text(row.get("document")) or split)
            is_blank = record.is_blank or (_is_blank(row.get("answers")) and "is_impossible" not in row)
            if is_blank and not (record.problem or question.problem):
                blank.append(record.place or f"question {number}")
            cells.append(
                {name: arrow.text_of(value) for name, value in record.cells.items() if may_matter(name)}
            )
            is_marked |= "is_impossible" in row
            keys = keys or dict.fromkeys(filter(None, record.cells))
            if len(questions) > MAX_PACKED_ROWS:
                raise too_many_rows(name, MAX_PACKED_ROWS)
        warnings += contents.warnings()
    if not questions:
        raise RegraftError(f"{name} holds no questions.\n{HINT}")
    for part in ("question", "context"):
        if not any(getattr(question, part).strip() for question in questions):
            raise names.unreadable(name, keys, part)
    about_answers = []
    doubts = []
    if not any(q.answers or (is_marked and q.answers is not None) for q in questions):
        # A test set with its answers withheld, not one where nothing has an answer.
        questions = spooled(replace(question, answers=None) for question in questions)
        about_answers.append(_no_answers(name, keys))
    elif not any(question.answers for question in questions):
        about_answers.append(
            f"No question in {name} has an answer, and is_impossible makes them count as unanswerable. "
            "If the answers are withheld, remove that key or column."
        )
    elif blank:
        doubts = of_kind(
            DoubtKind.EMPTY_ANSWERS,
            f"In {name}, {len(blank):,} questions have an empty answer: {join_first(blank, 3)}. If they are "
            "unanswerable, add a column is_impossible; if they are unfinished, remove them.",
        )
    unique = _with_unique_ids(questions, documents, name) if unique_ids else QuestionSet(questions, [])
    return QuestionSet(unique.questions, warnings + unique.warnings, about_answers, doubts, list(keys), cells)


def _is_blank(answer: Any) -> bool:
    return isinstance(answer, str) and not answer.strip()


def _no_answers(name: str, keys: Iterable[str]) -> str:
    warning = f"{name} has no answers, so its questions can be answered but not learned from or scored."
    name_of = names.roles(tuple(keys))
    if "answers" in name_of or not (others := [k[:30] for k in keys if k not in name_of.values()]):
        return f'{warning} An answer is text, or an object with "text" and "answer_start".'
    return f'{warning} If they are in one of {join_first(others, 8)}, rename that to "answers".'


def _repeated(questions: Iterable[Question]) -> Sequence[str]:
    runs = itertools.groupby(sorted_on_disk(question.id for question in questions))
    return Spool(name for name, same in runs if sum(1 for _ in same) > 1)


def _with_unique_ids(questions: Sequence[Question], documents: Sequence[str], name: str) -> QuestionSet:
    """Annotation tools give one id to a question that is asked of many documents."""
    if not (names := _repeated(questions)):
        return QuestionSet(questions, [])
    shared = HashedSet(names)
    pairs = zip(questions, documents, strict=True)
    renamed = spooled(
        replace(q, id=f"{q.id}@{document}") if document and q.id in shared else q for q, document in pairs
    )
    if repeated := _repeated(renamed):
        raise RegraftError(
            f"{name} uses an id more than once: {join_first(repeated)}.\n"
            "Give each question one row, with all its answers and a unique id; or remove the ids."
        )
    example = next(new.id for new, old in zip(renamed, questions, strict=True) if new.id != old.id)
    warning = f"In {name}, ids that repeat were told apart by their document or split, like {example}."
    return QuestionSet(renamed, [warning])


def _text(value: Any) -> str:
    """Converts to text. A lone surrogate is replaced by one character, so that offsets stay valid."""
    return _SURROGATE.sub("\ufffd", str(value)) if isinstance(value, str | int | float) else ""


def parse_question(row: dict[str, Any], context: Any, default_id: str, where: str = "") -> Question:
    """Parses one question. What makes it unusable goes into its `problem`, and is not raised.

    Args:
        row: The question's JSON object.
        context: Its passage, which nested files hold outside the object.
        default_id: Its id if the object has none.
        where: Its position in its file, for messages.
    """
    question = _text(row.get("question"))
    passage = _text(context)
    problem = ""
    given = row.get("answers", row.get("answer"))
    items = _items(given, row.get("answer_start"))
    # Haystack's annotation tool says so, and leaves is_impossible false.
    answered = [item for item in items if item.get("answer_category") != "NOT_GIVEN"]
    answers = None if given is None else _answers(answered)
    if detected := _detected(row.get("detected_answers"), passage):
        answers = (*detected, *(a for a in answers or () if a.text not in {d.text for d in detected}))
    impossible = str(row.get("is_impossible")).lower()
    if impossible in ("true", "1") or (len(answered) < len(items) and not answers):
        answers = ()
    elif not answers and (impossible in ("false", "0") or any(map(_is_unreadable, items))):
        answers = None  # an answer in an unknown shape is not the lack of one
    if not question.strip() or not passage.strip():
        problem = f"has no {'passage' if question.strip() else 'question'}"
    elif max(len(passage), len(question)) > MAX_PASSAGE:
        problem = f"is over the limit of {MAX_PASSAGE:,} characters; cut its passage into parts"
    question_id = _text(row.get("id", row.get("qid"))) or default_id
    return Question(question_id, question, passage, answers, where, problem)


def _is_unreadable(item: dict[str, Any]) -> bool:
    return "text" not in item and item not in ({}, {"answer_start": -1})


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _items(value: Any, starts: Any = None) -> list[dict[str, Any]]:
    """Returns an object for each answer. `starts` are the offsets of answers that are plain text."""
    if isinstance(value, dict) and isinstance(value.get("text"), list):  # as Hugging Face has them
        columns = {name: column for name, column in value.items() if isinstance(column, list)}
        return [dict(zip(columns, cells, strict=True)) for cells in itertools.zip_longest(*columns.values())]
    pairs = zip(_listed(value), itertools.chain(_listed(starts), itertools.repeat(None)), strict=False)
    return [
        item if isinstance(item, dict) else {"text": item, "answer_start": start} for item, start in pairs
    ]


def _offset(value: Any) -> int:
    number = re.fullmatch(r"\s*(\d{1,9})(\.0*)?\s*", str(value))
    return int(number[1]) if number else -1


def _answers(items: list[dict[str, Any]]) -> tuple[Answer, ...]:
    return tuple(
        Answer(text, _offset(item.get("answer_start", item.get("start"))))
        for item in items
        if (text := _text(item.get("text"))).strip()
    )


def _detected(value: Any, passage: str) -> list[Answer]:
    """Reads MRQA's answers. A span includes its last character, and the first is the one to train on."""
    answers = []
    for item in _items(value):
        spans = item.get("char_spans")
        text = _text(item.get("text"))
        if isinstance(spans, dict):  # as Hugging Face has them
            spans = list(map(list, zip(_listed(spans.get("start")), _listed(spans.get("end")), strict=False)))
        start, end = map(_offset, [*_listed([*_listed(spans), None][0]), -1, -1][:2])
        # The text may be spelled otherwise than the passage has it.
        if start >= 0 and not passage.startswith(text, start) and key(passage[start : end + 1]) == key(text):
            text = passage[start : end + 1]
        answers += [Answer(text, start)] if text.strip() else []
    return answers
