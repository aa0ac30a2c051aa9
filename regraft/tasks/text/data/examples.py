"""Reads a listing's texts, and decides what becomes of each row."""

from collections.abc import Iterator, Mapping, Sequence

from regraft.data import corrections, label_names, label_review, twins
from regraft.data.accounting import Account
from regraft.data.preprocess import PackedExamples
from regraft.data.rows import Row
from regraft.model_card import ModelCard
from regraft.records.manifest import Manifest
from regraft.storage import cache
from regraft.tasks.text.checkpoint import TextCheckpoint
from regraft.tasks.text.data import rows
from regraft.tasks.text.data.records import FORMAT, digest_of
from regraft.tasks.text.settings import TextSettings
from regraft.tokens.coverage import with_coverage


class TextExamples(PackedExamples[TextSettings]):
    noun = "text"

    def read(self) -> Account:
        """Adds how much of the texts the model sees, if there is one."""
        if not self.workspace.backbone:
            return super().read()
        folder = cache.local_folder(self.workspace.backbone)
        checkpoint = TextCheckpoint(folder)
        trained = ModelCard.read(folder).network["max_seq_length"] if ModelCard.is_in(folder) else None
        self._length = checkpoint.length(self.options.max_seq_length or trained)
        account = super().read()
        texts = (self.value_of(row).decode() for members in account.splits.values() for row in members)
        vocabulary = checkpoint.config.vocab_size
        return with_coverage(
            account, texts, checkpoint.tokenizer, vocabulary, self._length, checkpoint.prompt()
        )

    def rows_of(self, source: int) -> Iterator[tuple[Row, bytes]]:
        for row, text in rows.read(self.listing, source):
            digest, sketch = ("", "") if row.problem else (digest_of(text), twins.sketch_of_text(text))
            # Its name says where it is.
            yield row.but(where="", digest=digest, sketch=sketch), text.encode()

    def account_for(self, by_source: Sequence[list[Row]]) -> Account:
        """Puts names for numeric labels and applies corrections first, and reviews the labels afterwards."""
        labels = {row.label for part in by_source for row in part}
        pairs = zip(by_source, self.listing.sources, strict=True)
        named = [row for part, source in pairs for row in label_names.apply_names(part, source, labels)]
        if changes := corrections.by_key(self.listing.corrections):
            whole = corrections.with_bars(labels)
            named = [corrections.corrected(row, changes, whole) for row in named]
        return label_review.reviewed(super().account_for([named]), self.listing, lambda: named)

    def record(self, row: Row, value: bytes, label_ids: Mapping[str, int]) -> bytes:
        return FORMAT.encode(row, label_ids, {FORMAT.data: value})

    def write(self, account: Account, folder: str) -> Manifest:
        manifest = super().write(account, folder)
        return manifest.model_copy(update={"settings": manifest.settings | {"max_seq_length": self._length}})
