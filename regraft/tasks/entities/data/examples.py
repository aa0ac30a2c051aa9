"""Reads a listing's documents, and accounts for every span."""

import collections
import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from regraft import storage
from regraft.backbones.text.tokenizer import Tokenizer
from regraft.backbones.text.weights import EncoderCheckpoint
from regraft.data import label_checks, label_sets, manifest_writer, twins
from regraft.data.accounting import Account
from regraft.data.packed import PackedExamples, Prepare
from regraft.data.rows import Row
from regraft.errors import join_first, plural
from regraft.escaping import write_csv
from regraft.records.manifest import Manifest
from regraft.settings.data import DoubtKind
from regraft.spool import Spool, sorted_on_disk
from regraft.storage import cache, fingerprints
from regraft.tasks.entities.data import records, repairs, rows
from regraft.tasks.entities.data.documents import Document, Span, renamed
from regraft.tasks.entities.settings import EntitySettings
from regraft.tasks.entities.words import words_of
from regraft.tokens.coverage import unreadable


class EntityExamples(PackedExamples[EntitySettings]):
    noun = "document"
    has_classes = False

    def read(self) -> Account:
        backbone = self.workspace.backbone
        self._tokenizer = EncoderCheckpoint(cache.local_folder(backbone)).tokenizer if backbone else None
        self._repairs = Spool[tuple[str, str, str, int, int, str]]()
        self._types = collections.Counter[str]()
        account = super().read()
        misspelt = [
            one for one in label_checks.find_misspelt(self._types) if one.kind == DoubtKind.SIMILAR_LABELS
        ]
        unknown = unreadable(self.counts["unreadable"], self.counts["documents"], "texts")
        given = [warning for source in self.listing.sources for warning in source.warnings]
        return replace(
            account,
            notes=[*account.notes, self._note(account)],
            warnings=[*given, *account.warnings, *self._warnings()],
            doubts=[*account.doubts, *misspelt, *unknown],
        )

    def rows_of(self, source: int) -> Iterator[tuple[Row, Any]]:
        label_map = self.listing.reading.label_map
        for row, document in rows.read(self.listing, source):
            if label_map:
                row = row.but(former_label=label_sets.of(span.label for span in document.spans))
            spans, repaired = repairs.tidied(document.text, renamed(document.spans, label_map))
            for span, done in [*repaired, *repairs.targets(document.text, spans)[1]]:
                words = document.text[span.start : span.end]
                self._repairs.append((row.name, words, span.label, span.start, span.end, done))
            self._types.update(span.label for span in spans)
            yield row, document._replace(spans=spans)

    def preparer(self) -> Prepare:
        return functools.partial(_prepare, self._tokenizer)

    def _note(self, account: Account) -> str:
        written = {split: sum(map(_entities_in, members)) for split, members in account.splits.items()}
        places = [f"{count:,} in {split}" for split, count in written.items()]
        if left_out := self._types.total() - sum(written.values()):
            places.append(f"{left_out:,} in texts that were left out")
        return f"{self._types.total():,} entities: {', '.join(places)}"

    def _warnings(self) -> list[str]:
        warnings = []
        if done := collections.Counter(repair[-1] for repair in self._repairs):
            counts = join_first(f"{count:,} {what}" for what, count in done.most_common())
            warnings.append(
                f"Some spans cannot be used as they are ({counts}). Any that no model can give count as "
                f"missed. A run lists them in {manifest_writer.REPAIRED}."
            )
        if count := self.counts["inside_token"]:
            warnings.append(
                f"This model has no edge of a token where {count:,} of the spans begin or end, so those "
                "count as missed."
            )
        return warnings

    def write(self, account: Account, folder: str) -> Manifest:
        manifest = super().write(account, folder)
        with storage.open_write(f"{folder}/{manifest_writer.REPAIRED}") as file:
            write_csv(file, ("file", "text", "label", "start", "end", "what"), self._repairs)
        # A corrected span changes what is learned, but not which document it is.
        marks = sorted_on_disk(
            (row.digest, row.annotation) for rows in account.splits.values() for row in rows
        )
        fingerprint = fingerprints.of_long_value(marks, after=manifest.fingerprint)
        return manifest.model_copy(update={"fingerprint": fingerprint})

    def summary(self, manifest: Manifest) -> str:
        return f"{plural(len(manifest.labels), 'type')} of entity"


def _entities_in(row: Row) -> int:
    return int(row.annotation.partition(":")[0])


def _prepare(
    tokenizer: Tokenizer | None, usable: list[Row], values: list[Any], counts: collections.Counter[str]
) -> Iterator[tuple[Row, list[bytes]]]:
    documents = [Document(name, text, list(itertools.starmap(Span, spans))) for name, text, spans in values]
    if tokenizer:
        _count_coverage(tokenizer, documents, counts)
    for row, document in zip(usable, documents, strict=True):
        described = row.but(
            label=label_sets.of(span.label for span in document.spans),
            digest=fingerprints.of_values(document.text),
            annotation=f"{len(document.spans)}:{fingerprints.of_values(document.spans)[:16]}",
            sketch=twins.sketch_of_text(document.text),
        )
        yield described, [records.encode(document)]


def _count_coverage(
    tokenizer: Tokenizer, documents: list[Document], counts: collections.Counter[str]
) -> None:
    for document, tokens in zip(documents, tokenizer.encode([one.text for one in documents]), strict=True):
        words = words_of(document.text, tokens)
        starts = {word.start for word in words}
        ends = {word.end for word in words}
        spans, _ = repairs.targets(document.text, document.spans)
        counts["inside_token"] += sum(span.start not in starts or span.end not in ends for span in spans)
        counts["unreadable"] += 2 * int((tokens.ids == tokenizer.unknown).sum()) > len(tokens.ids)
        counts["documents"] += 1
