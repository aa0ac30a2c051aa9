"""Checks questions and their answers' offsets, and assigns them to splits."""

import collections
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace

from regraft.data import accounting, split_columns, twins
from regraft.data.accounting import Account
from regraft.data.doubts import Doubt
from regraft.data.listing import Listing
from regraft.data.row_counts import refuse_difference
from regraft.data.rows import Row
from regraft.errors import join_first
from regraft.escaping import printable
from regraft.storage import fingerprints
from regraft.tasks.qa.data import grouping, sources
from regraft.tasks.qa.data.squad import ANSWERABLE, UNANSWERABLE, WITHHELD, Answer, Question
from regraft.tasks.qa.settings import QuestionSettings

_MAX_SHIFT = 20
_MAX_MATCHES = 1000


@dataclass(frozen=True)
class CheckedQuestions:
    """Holds the questions with their answers aligned. A row's `offset` is its index in `questions`.

    Each repair is a question's id, the answer, its offset in the file, and its true offset or "none".
    """

    account: Account
    questions: list[Question]
    repairs: list[tuple]


def account_for(listing: Listing, options: QuestionSettings) -> CheckedQuestions:
    """Checks every question, finds duplicates, and assigns whole passages to splits."""
    warnings = []
    doubts = list[Doubt]()
    counts = []
    sets = collections.defaultdict[tuple[int, str], list[tuple[Question, str]]](list)
    # A step is not given the flags that say how to read data, so they come with the listing.
    reading = sources.options_of(listing.sources[0])
    for index, source in enumerate(listing.sources):
        parts = list(sources.read_source(listing, index))
        counts.append(sources.count(source))
        refuse_difference(source.location, counts[-1], sum(len(p.questions) for _, p in parts), "reading")
        warnings += source.warnings
        for split, part in parts:
            column = grouping.group_column(part, reading, source.location)
            warnings += [*part.warnings, *part.training_warnings, *split_columns.warnings(column, reading)]
            doubts += part.doubts
            own = (
                [split] * len(part.questions) if split else grouping.splits_of(part, reading, source.location)
            )
            for question, its_split, cells in zip(part.questions, own, part.cells, strict=True):
                sets[index, its_split].append(
                    (question, split_columns.group_of(column, cells.get(column, "")))
                )
    rows: list[Row] = []
    questions: list[Question] = []
    repairs: list[tuple] = []
    for (_, split), members in sets.items():
        prefix = f"{split}/" if split and len(sets) > 1 else ""
        for row, question in _rows([question for question, _ in members], split, repairs):
            rows.append(row.but(name=prefix + row.name, offset=len(questions)))
            questions.append(question)
    groups = grouping.groups_of(questions, [group for members in sets.values() for _, group in members])
    rows = [row.but(group=group) for row, group in zip(rows, groups, strict=True)]
    account = accounting.assign_splits(rows, listing.with_rows(counts), options, has_classes=False)
    warnings = [*map(printable, dict.fromkeys(warnings)), *account.warnings, *_warnings(questions, repairs)]
    account = replace(account, warnings=warnings, doubts=account.doubts + doubts)
    return CheckedQuestions(account, questions, repairs)


def _rows(originals: list[Question], split: str, repairs: list[tuple]) -> Iterator[tuple[Row, Question]]:
    """Yields the row of each question of one split, and the question with its answers aligned."""
    withheld = all(question.answers is None for question in originals)
    digests = set()
    for original in originals:
        question = original if original.problem or withheld else _align(original, bool(split), repairs)
        passage = " ".join(question.context.split())
        texts = {answer.text for answer in question.answers or ()}
        digest = fingerprints.of_values(passage, question.question, sorted(texts))
        if digest in digests and (split or withheld):  # each id of a held-out file needs its answer
            digest = fingerprints.of_values(digest, question.id)
        digests.add(digest)
        row = Row(
            path="",
            name=question.id,
            label=WITHHELD if withheld else ANSWERABLE if question.answers else UNANSWERABLE,
            size=2 * len(question.context),
            split=split,
            digest=digest,
            problem=question.problem,
            where=question.where,
            sketch=twins.sketch_of_text(question.context, question.question),
        )
        yield row, question


def _warnings(questions: list[Question], repairs: list[tuple]) -> Iterator[str]:
    if ids := list(dict.fromkeys(repair[0] for repair in repairs)):
        yield (
            f"Answers were not at their offsets in {len(ids):,} questions that were kept: {join_first(ids)}."
        )
    if ids := [q.id for q in questions if q.answers and not q.problem and not _has_span(q)]:
        yield (
            f"No answer is in its passage in {len(ids):,} held-out questions, which lowers the scores: "
            f"{join_first(ids)}. A model can answer only with a part of the passage."
        )


def _has_span(question: Question) -> bool:
    return any(a.start >= 0 or _matches(a.text.strip(), question.context) for a in question.answers or ())


def _align(question: Question, held_out: bool, repairs: list[tuple]) -> Question:
    """Aligns a question's answers, and adds to `repairs`.

    Scores go by text, so a held-out question stays even if no answer can be aligned.
    """
    if question.answers is None:
        return replace(question, problem="has no answer, and is not marked as impossible")
    answers = []
    changes = []
    problem = ""
    for answer in dict.fromkeys(question.answers):
        try:
            aligned = align_answer(answer, question.context)
        except AlignmentError as error:
            aligned = Answer(answer.text, -1)
            problem = f'its answer "{answer.text[:60]}" {error}'
        if answer.start >= 0 and not question.context.startswith(answer.text, answer.start):
            new_start = "none" if aligned.start < 0 else aligned.start
            changes.append((question.id, answer.text, answer.start, new_start))
        answers.append(aligned)
    if answers and not held_out and all(answer.start < 0 for answer in answers):
        return replace(question, problem=problem)
    repairs += changes
    return replace(question, answers=tuple(answers))


class AlignmentError(Exception):
    """An answer has no single position in its passage. The message follows the words "its answer"."""


def align_answer(answer: Answer, context: str) -> Answer:
    """Returns the answer as the passage spells it, stripped of white space, at its true offset.

    Raises:
        AlignmentError: The text is not in the passage, or the offset does not tell its matches apart.
    """
    text = answer.text.strip()
    offset = answer.start + len(answer.text) - len(answer.text.lstrip()) if answer.start >= 0 else -1
    if offset >= 0 and context.startswith(text, offset):
        return Answer(text, offset)
    if not (matches := _matches(text, context)):
        raise AlignmentError("is not in the passage")
    candidates = [matches]
    if offset >= 0 and len(matches) <= _MAX_MATCHES:
        explained = [span for span in matches if offset in _possible_offsets(context[: span[0]])]
        candidates = [explained, [span for span in matches if abs(span[0] - offset) <= _MAX_SHIFT], matches]
    spans = next(filter(None, candidates))
    if len(spans) > 1:
        place = f"is not at {answer.start}" if answer.start >= 0 else "has no answer_start"
        raise AlignmentError(f"{place}, and occurs {len(matches):,} times")
    return Answer(context[spans[0][0] : spans[0][1]], spans[0][0])


def _matches(text: str, context: str) -> list[tuple[int, int]]:
    forms = dict.fromkeys(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))
    pattern = "|".join(r"\s+".join(map(re.escape, form.split())) for form in (text, *forms))
    return [match.span() for match in re.finditer(pattern, context, re.IGNORECASE)]


def _possible_offsets(before: str) -> set[int]:
    """Measures a text in characters, UTF-16 units and bytes, with CR LF counted as one and as two."""
    unix = before.replace("\r\n", "\n")
    return {
        length
        for text in (before, unix, unix.replace("\n", "\r\n"))
        for length in (len(text), len(text.encode("utf-16-le")) // 2, len(text.encode()))
    }
