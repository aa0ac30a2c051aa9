"""Reads a listing's questions, and writes their windows."""

import collections
import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from regraft import storage
from regraft.backbones.text.tokenizer import Tokenizer
from regraft.backbones.text.weights import EncoderCheckpoint
from regraft.data import manifest_writer, twins
from regraft.data.accounting import Account
from regraft.data.packed import PackedExamples, Prepare
from regraft.data.rows import Row
from regraft.escaping import write_csv
from regraft.records.manifest import Manifest
from regraft.spool import Spool, sorted_on_disk
from regraft.storage import cache, fingerprints
from regraft.tasks.qa import windows
from regraft.tasks.qa.backbone import SPAN_HEAD
from regraft.tasks.qa.data import coverage, records
from regraft.tasks.qa.data.checks import CheckedQuestions
from regraft.tasks.qa.data.squad import Answer, Question
from regraft.tasks.qa.settings import QuestionSettings
from regraft.tasks.qa.windows import WindowSizes, choose_sizes


class QuestionExamples(PackedExamples[QuestionSettings]):
    noun = "question"
    has_classes = False

    def read(self) -> Account:
        self._tokenizer = None
        self._sizes = WindowSizes()
        if backbone := self.workspace.backbone:
            checkpoint = EncoderCheckpoint(cache.local_folder(backbone), head=SPAN_HEAD)
            self._tokenizer = checkpoint.tokenizer
            self._sizes = choose_sizes(self.options, checkpoint.config)
        self._checked = CheckedQuestions(self.listing)
        self.listing = self._checked.listing
        self._starts = Spool[list[int]]()  # of each row's answers
        account = super().read()
        warnings = [
            *self._checked.file_warnings,
            *account.warnings,
            *self._checked.answer_warnings(),
            *coverage.warnings(self.counts, self._sizes),
        ]
        doubts = [*account.doubts, *self._checked.doubts, *coverage.doubts(self.counts)]
        return replace(account, warnings=warnings, doubts=doubts)

    def rows_of(self, source: int) -> Iterator[tuple[Row, Any]]:
        for row, question in self._checked.rows_of(source):
            answers = question.answers and [(answer.text, answer.start) for answer in question.answers]
            self._starts.append([answer.start for answer in question.answers or ()])
            yield row, (question.id, question.question, question.context, answers)

    def preparer(self) -> Prepare:
        return functools.partial(_prepare, self._tokenizer, self._sizes)

    def write(self, account: Account, folder: str) -> Manifest:
        assert self._tokenizer
        manifest = super().write(account, folder)
        with storage.open_write(f"{folder}/{manifest_writer.REPAIRED}") as file:
            write_csv(file, ("id", "answer", "given", "found"), self._checked.repairs)
        # A corrected offset changes what is learned, but not which question it is.
        starts = sorted_on_disk(self._written_starts(account))
        settings = self._sizes.model_dump() | {"vocabulary": self._tokenizer.fingerprint}
        update = {
            "fingerprint": fingerprints.of_long_value(starts, after=manifest.fingerprint),
            "settings": manifest.settings | settings,
        }
        return manifest.model_copy(update=update)

    def _written_starts(self, account: Account) -> Iterator[tuple[str, list[int]]]:
        written = ((row.number, row.digest) for rows in account.splits.values() for row in rows)
        starts = enumerate(self._starts)
        for number, digest in sorted_on_disk(written):
            yield digest, next(offsets for position, offsets in starts if position == number)

    def summary(self, manifest: Manifest) -> str:
        count = sum(split.records for split in manifest.splits.values())
        return f"{count:,} windows, {coverage.unknown_share(self.counts):.2%} of tokens unknown"


def _prepare(
    tokenizer: Tokenizer | None,
    sizes: WindowSizes,
    rows: list[Row],
    values: list[Any],
    counts: collections.Counter[str],
) -> Iterator[tuple[Row, list[bytes]]]:
    """Cuts the questions' windows. Without a tokenizer, nothing is to be written."""
    questions = [
        Question(name, text, context, None if answers is None else tuple(itertools.starmap(Answer, answers)))
        for name, text, context, answers in values
    ]
    pairs = zip(rows, questions, strict=True)
    sketched = [row.but(sketch=twins.sketch_of_text(one.context, one.question)) for row, one in pairs]
    if not tokenizer:
        yield from ((row, [one.context.encode()]) for row, one in zip(sketched, questions, strict=True))
        return
    for row, example in zip(sketched, windows.make_examples(questions, tokenizer, sizes), strict=True):
        counts.update(coverage.counts_of(example, tokenizer))
        yield row, list(records.encode(example))
