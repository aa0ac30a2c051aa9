"""Questions as rows: which are usable, which are copies, and which split each passage goes to."""

import dataclasses
import re
import unicodedata
from dataclasses import dataclass

from regraft.data import accounting, splits
from regraft.data.accounting import Account, Row
from regraft.data.listing import Listing
from regraft.errors import RegraftError, join_first
from regraft.settings import PreprocessOptions
from regraft.storage import fingerprints
from regraft.tasks.qa import squad
from regraft.tasks.qa.squad import Answer, Question

_MAX_SHIFT = 20
_MAX_MATCHES = 1000

ANSWERABLE, UNANSWERABLE, WITHHELD = "answerable", "unanswerable", "answers withheld"


@dataclass(frozen=True)
class CheckedQuestions:
    """A row's `offset` is its place in `questions`, whose answers have been checked."""

    account: Account
    questions: list[Question]
    repairs: list[tuple[str, str, int, int | str]]  # id, answer, the offset given and the one found


def read_all(listing: Listing) -> list[tuple[list[Question], str]]:
    """Each file's questions, and the split that the user chose for it."""
    found = []
    for file in listing.files:
        source = listing.sources[file.source]
        found.append(
            (squad.read(source.location, source.location, (source.layout or {}).get("encoding")), file.split)
        )
    return found


def account_for(listing: Listing, options: PreprocessOptions) -> CheckedQuestions:
    rows: list[Row] = []
    questions: list[Question] = []
    repairs: list[tuple[str, str, int, int | str]] = []
    for index, (found, split) in enumerate(read_all(listing)):
        withheld = all(question.answers is None for question in found)
        digests = set()
        for original in found:
            question = _check_answers(original, withheld, held_out=bool(split), repairs=repairs)
            passage = " ".join(question.context.split())
            digest = fingerprints.of_values(
                passage, question.question, sorted({a.text for a in question.answers or ()})
            )
            if digest in digests and (split or withheld):  # each id of a held-out file needs its answer
                digest = fingerprints.of_values(digest, question.id)
            digests.add(digest)
            rows.append(
                Row(
                    path="",
                    name=f"{split}/{question.id}" if index else question.id,
                    label=WITHHELD if withheld else ANSWERABLE if question.answers else UNANSWERABLE,
                    size=2 * len(question.context),
                    split=split,
                    digest=digest,
                    problem=question.problem,
                    group=f'"{passage[:30]}" ({fingerprints.of_values(passage)[:16]})',
                    where=question.where,
                    offset=len(questions),
                )
            )
            questions.append(question)
    account = accounting.assign_splits(rows, options, coverage=False)
    if repairs:
        ids = list(dict.fromkeys(repair[0] for repair in repairs))
        warning = (
            f"Answers were not at their offsets in {len(ids):,} questions that were kept: {join_first(ids)}."
        )
        account = dataclasses.replace(account, warnings=[*account.warnings, warning])
    return CheckedQuestions(account, questions, repairs)


def _check_answers(question: Question, withheld: bool, held_out: bool, repairs: list) -> Question:
    """Scores go by text, so a held-out question stays even if its answer cannot be placed."""
    if question.problem or withheld:
        return question
    if question.answers is None:
        return dataclasses.replace(question, problem="has no answer, and is not marked as impossible")
    answers, changes, problem = [], [], ""
    for answer in dict.fromkeys(question.answers):
        try:
            found = align_answer(answer, question.context)
        except AlignmentError as error:
            found, problem = Answer(answer.text, -1), f'its answer "{answer.text[:60]}" {error}'
        if answer.start >= 0 and not question.context.startswith(answer.text, answer.start):
            changes.append(
                (question.id, answer.text, answer.start, found.start if found.start >= 0 else "none")
            )
        answers.append(found)
    if answers and not held_out and all(answer.start < 0 for answer in answers):
        return dataclasses.replace(question, problem=problem)
    repairs += changes
    return dataclasses.replace(question, answers=tuple(answers))


def refuse_untrainable(account: Account, options: PreprocessOptions) -> None:
    accounting.refuse_untrainable(account, options)
    if ANSWERABLE not in account.per_label(splits.TRAIN) or WITHHELD in account.per_label(splits.VALIDATION):
        raise RegraftError(
            "The training or validation questions have no answers. Give such a file to --test-data, "
            "or to predict."
        )


class AlignmentError(Exception):
    """The text completes "the answer ..."."""


def align_answer(answer: Answer, context: str) -> Answer:
    """The answer as the passage spells it, without blanks at its ends."""
    text = answer.text.strip()
    offset = answer.start + len(answer.text) - len(answer.text.lstrip()) if answer.start >= 0 else -1
    if offset >= 0 and context.startswith(text, offset):
        return Answer(text, offset)
    forms = dict.fromkeys(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))
    pattern = "|".join(r"\s+".join(map(re.escape, form.split())) for form in (text, *forms))
    matches = [found.span() for found in re.finditer(pattern, context, re.IGNORECASE)]
    if not matches:
        raise AlignmentError("is not in the passage")
    candidates = [matches]
    if offset >= 0 and len(matches) <= _MAX_MATCHES:
        explained = [span for span in matches if offset in _possible_offsets(context[: span[0]])]
        candidates = [explained, [span for span in matches if abs(span[0] - offset) <= _MAX_SHIFT], matches]
    spans = next(filter(None, candidates))
    if len(spans) > 1:
        raise AlignmentError(f"is not at {answer.start}, and occurs {len(matches):,} times")
    return Answer(context[spans[0][0] : spans[0][1]], spans[0][0])


def _possible_offsets(before: str) -> set[int]:
    """In characters, in a browser's UTF-16 units or in bytes; with CR LF as one or as two."""
    unix = before.replace("\r\n", "\n")
    return {
        length
        for text in (before, unix, unix.replace("\n", "\r\n"))
        for length in (len(text), len(text.encode("utf-16-le")) // 2, len(text.encode()))
    }
