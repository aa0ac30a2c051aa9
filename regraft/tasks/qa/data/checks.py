"""Checks questions and their answers' offsets, and gives each its row."""

import collections
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace

from regraft.data import split_columns
from regraft.data.doubts import Doubt
from regraft.data.listing import Listing, refuse_too_many_rows
from regraft.data.rows import Row
from regraft.errors import join_first
from regraft.escaping import printable
from regraft.spool import Spool
from regraft.storage import fingerprints
from regraft.tasks.qa.data import grouping, sources
from regraft.tasks.qa.data.squad import ANSWERABLE, UNANSWERABLE, WITHHELD, Answer, Question

_MAX_SHIFT = 20
_MAX_MATCHES = 1000


class CheckedQuestions:
    """Sorts a listing's questions, on disk, by their source and the split that the data gives them.

    Attributes:
        listing: With the rows of each source counted.
        repairs: Those so far. Each is a question's id, the answer, its offset in the file, and its true
            offset or "none".
    """

    def __init__(self, listing: Listing) -> None:
        self.doubts = list[Doubt]()
        self.repairs = Spool[tuple]()
        self._spanless = Spool[str]()
        self._sets = collections.defaultdict[tuple[int, str], Spool[tuple[Question, str]]](
            lambda: Spool(size_of=lambda member: member[0].size())
        )
        warnings = list[str]()
        counts = [sources.count(source) for source in listing.sources]
        self.listing = listing.with_rows(counts)
        refuse_too_many_rows(self.listing, "question")
        # A step is not given the flags that say how to read data, so they come with the listing.
        reading = sources.options_of(listing.sources[0])
        for index, source in enumerate(listing.sources):
            warnings += source.warnings
            for split, part in sources.read_source(listing, index):
                column = grouping.group_column(part, reading, source.location)
                warnings += [
                    *part.warnings,
                    *part.training_warnings,
                    *split_columns.warnings(column, reading),
                ]
                self.doubts += part.doubts
                own = itertools.repeat(split) if split else grouping.splits_of(part, reading, source.location)
                for question, its_split, cells in zip(part.questions, own, part.cells, strict=False):
                    group = split_columns.group_of(column, cells.get(column, ""))
                    self._sets[index, its_split].append((question, grouping.group_of(question, group)))
        self.file_warnings = list(map(printable, dict.fromkeys(warnings)))
        self._groups = grouping.joined_by_passage(itertools.chain(*self._sets.values()))

    def rows_of(self, source: int) -> Iterator[tuple[Row, Question]]:
        """Yields the row of each question of a source, and the question with its answers aligned."""
        for (index, split), members in self._sets.items():
            if index == source:
                yield from self._rows(members, split)

    def _rows(self, members: Sequence[tuple[Question, str]], split: str) -> Iterator[tuple[Row, Question]]:
        prefix = f"{split}/" if split and len(self._sets) > 1 else ""
        withheld = all(question.answers is None for question, _ in members)
        digests = set()
        for question, group in members:
            if not (question.problem or withheld):
                question = _align(question, bool(split), self.repairs)
            if question.answers and not question.problem and not _has_span(question):
                self._spanless.append(question.id)
            passage = " ".join(question.context.split())
            texts = {answer.text for answer in question.answers or ()}
            digest = fingerprints.of_values(passage, question.question, sorted(texts))
            if split or withheld:  # each id of a held-out file needs its answer
                digest = fingerprints.of_values(digest, question.id) if digest in digests else digest
                digests.add(digest)
            row = Row(
                path="",
                name=prefix + question.id,
                label=WITHHELD if withheld else ANSWERABLE if question.answers else UNANSWERABLE,
                split=split,
                digest=digest,
                problem=question.problem,
                group=self._groups.leader(group),
                where=question.where,
                kept=question.kept,
            )
            yield row, question

    def answer_warnings(self) -> Iterator[str]:
        """Yields those about the rows that were read."""
        if ids := Spool(name for name, _ in itertools.groupby(repair[0] for repair in self.repairs)):
            yield (
                f"Answers were not at their offsets in {len(ids):,} questions that were kept: "
                f"{join_first(ids)}."
            )
        if self._spanless:
            yield (
                f"No answer is in its passage in {len(self._spanless):,} held-out questions, which lowers "
                f"the scores: {join_first(self._spanless)}. A model answers only with a part of the passage."
            )


def _has_span(question: Question) -> bool:
    return any(a.start >= 0 or _matches(a.text.strip(), question.context) for a in question.answers or ())


def _align(question: Question, held_out: bool, repairs: Spool[tuple]) -> Question:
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
    repairs.extend(changes)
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
