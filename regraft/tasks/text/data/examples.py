"""Reads a listing's texts, and decides what becomes of each row."""

import collections
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from regraft.data import label_names, label_sets, twins, unlabelled
from regraft.data.accounting import Account
from regraft.data.label_sets import SEVERAL
from regraft.data.packed import PackedExamples, Prepare
from regraft.data.rows import Row
from regraft.data.unlabelled import UNLABELLED
from regraft.model_card import ModelCard
from regraft.records.manifest import Manifest
from regraft.storage import cache
from regraft.tasks.text import value
from regraft.tasks.text.checkpoint import TextArchitecture, TextCheckpoint
from regraft.tasks.text.data import rows
from regraft.tasks.text.data.records import FORMAT, digest_of
from regraft.tasks.text.settings import TextSettings
from regraft.tasks.text.value import Text, TextPair
from regraft.tokens.coverage import Coverage

# Of the texts. A few lack what all the others were given, as a header may be missing.
_NEARLY_ALL = 0.95


class TextExamples(PackedExamples[TextSettings]):
    noun = "text"

    def read(self) -> Account:
        """Adds how much of the texts the model sees, if there is one."""
        self._is_pair = bool(self.listing.sources[0].reading.settings.get("text_pair"))
        self._coverage = self._coverage_for(self.workspace.backbone) if self.workspace.backbone else None
        account = super().read()
        account = replace(account, warnings=[*account.warnings, *_naming_warnings(self.counts)])
        if not self._coverage:
            return account
        return self._coverage.added_to(account, self.counts, self.options.searches("model"))

    def _coverage_for(self, backbone: str) -> Coverage:
        checkpoint = TextCheckpoint(folder := cache.local_folder(backbone))
        if ModelCard.is_in(folder):
            usual = TextArchitecture.model_validate(ModelCard.read(folder).network)
        else:
            length = checkpoint.length(self.options.max_seq_length)
            usual = TextArchitecture(
                pooling="mean",
                max_seq_length=length,
                max_tokens=self.options.tokens_read(length),
                text_pair=self._is_pair,
                prompt=checkpoint.prompt(),
            )
        sized = checkpoint.resized(usual, self.options.max_seq_length, self.options.max_tokens)
        vocabulary = checkpoint.config.vocab_size
        return Coverage(checkpoint.tokenizer, vocabulary, sized.max_seq_length, sized.reach, sized.prompt)

    def rows_of(self, source: int) -> Iterator[tuple[Row, Text]]:
        """Puts names for numeric labels."""
        listed = self.listing.sources[source]
        labels = self._numbers if listed.names else []
        before = [Row("", "", label) for label in labels]
        named = dict(zip(labels, label_names.apply_names(before, listed), strict=True))
        for row, text in rows.read(self.listing, source):
            if new := named.get(row.label):
                row = row.but(label=new.label, source_id=new.source_id, problem=row.problem or new.problem)
            if self.listing.reading.classes and unlabelled.lacks_label(row.problem) and not source:
                row = unlabelled.accepted(row)
                row = row.but(problem=row.problem or value.problem_of(text))
            # Its name says where it is.
            yield row.but(where="", label=UNLABELLED if listed.unlabelled else row.label), text

    @functools.cached_property
    def _numbers(self) -> list[str]:
        """The labels of all the sources, which together show whether the names count from 0."""
        sources = range(len(self.listing.sources))
        return list({row.label for source in sources for row, _ in rows.read(self.listing, source)})

    def preparer(self) -> Prepare:
        return functools.partial(_prepare, self._coverage)

    @staticmethod
    def record(row: Row, part: bytes, label_ids: Mapping[str, int]) -> bytes:
        texts = zip(TextPair._fields, part.split(SEVERAL.encode()), strict=False)
        return FORMAT.encode(row, label_ids, dict(texts))

    def write(self, account: Account, folder: str) -> Manifest:
        assert self._coverage
        manifest = super().write(account, folder)
        settings = {"max_seq_length": self._coverage.length, "max_tokens": self._coverage.reach}
        counts = {name: self.counts[name] for name in ("texts", "windows", "tokens")}
        counts |= self._coverage.for_search(self.counts) if self.options.searches("model") else {}
        update = {
            "settings": manifest.settings | settings | ({"text_pair": True} if self._is_pair else {}),
            "counts": counts,
            # An earlier release would read only half of a pair.
            "format_version": max(3 * self._is_pair, manifest.format_version),
        }
        return manifest.model_copy(update=update)


def _prepare(
    coverage: Coverage | None, usable: list[Row], values: list[Any], counts: collections.Counter[str]
) -> Iterator[tuple[Row, list[bytes]]]:
    texts = [value.parts_of(value.from_json(stored)) for stored in values]
    if coverage:
        coverage.count(texts, counts)
    _count_named(usable, texts, counts)
    for row, stored, parts in zip(usable, values, texts, strict=True):
        digest = digest_of(value.from_json(stored))
        yield row.but(digest=digest, sketch=twins.sketch_of_text(*parts)), [SEVERAL.join(parts).encode()]


def _count_named(usable: list[Row], texts: list[Sequence[str]], counts: collections.Counter[str]) -> None:
    """Counts the texts that hold their own label's name, and not that of the label which sorts next."""
    labels = sorted({name for row in usable for name in label_sets.members(row.label)})
    rivals = dict(zip(labels, labels[1:] + labels[:1], strict=True))

    @functools.cache
    def search(label: str) -> Callable[[str], object]:
        return re.compile(rf"(?i)(?<!\w){re.escape(label)}(?!\w)").search

    for row, parts in zip(usable, texts, strict=True):
        own = label_sets.members(row.label)
        text = " ".join(parts)
        counts["labelled"] += bool(own)
        if own and all(len(name) > 1 and search(name)(text) for name in own):
            counts["named"] += not any(search(rivals[name])(text) for name in own if rivals[name] not in own)


def _naming_warnings(counts: collections.Counter[str]) -> list[str]:
    if counts["named"] <= _NEARLY_ALL * counts["labelled"]:
        return []
    return [
        f"{counts['named']:,} of the {counts['labelled']:,} texts hold the name of their own label, as in "
        "a header or a tag. Unless new texts will too, the scores are too high: take it out of the texts."
    ]
