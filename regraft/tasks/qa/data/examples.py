"""Reads a listing's questions, and writes their windows."""

from dataclasses import replace

from regraft import storage
from regraft.backbones.text.weights import EncoderCheckpoint
from regraft.data import doubts, manifest_writer
from regraft.data.accounting import Account
from regraft.data.beam import check_workers, is_shared
from regraft.data.listing import Listing
from regraft.data.preprocess import Examples
from regraft.escaping import csv_bytes
from regraft.records.manifest import Manifest
from regraft.storage import cache, fingerprints
from regraft.tasks.qa.backbone import SPAN_HEAD
from regraft.tasks.qa.data import checks, coverage, writing
from regraft.tasks.qa.settings import QuestionSettings
from regraft.tasks.qa.windows import choose_sizes


class QuestionExamples(Examples[QuestionSettings]):
    @classmethod
    def need_shared_folder(cls, listing: Listing, options: QuestionSettings, out: str) -> bool:
        return is_shared(options.beam, out)

    def read(self) -> Account:
        if backbone := self.workspace.backbone:
            checkpoint = EncoderCheckpoint(cache.local_folder(backbone), head=SPAN_HEAD)
            self._tokenizer = checkpoint.tokenizer
            self._sizes = choose_sizes(self.options, checkpoint.config)
        if self.workspace.out:
            check_workers(self.options.beam, self.workspace.scratch)
        checked = checks.account_for(self.listing, self.options)
        account = checked.account
        offsets = sorted(row.offset for rows in account.splits.values() for row in rows)
        self._kept = {offset: checked.questions[offset] for offset in offsets}
        self._repairs = checked.repairs
        if self.workspace.out or not backbone:  # writing tokenises them anyway
            return account
        totals = coverage.measure(list(self._kept.values()), self._tokenizer, self._sizes)
        warnings = [*account.warnings, *coverage.warnings(totals, self._sizes)]
        return replace(account, warnings=warnings, doubts=account.doubts + coverage.doubts(totals))

    def write(self, account: Account, folder: str) -> Manifest:
        splits, self._totals = writing.write_shards(
            self._kept, account, self._tokenizer, self._sizes, self.options, self.workspace.scratch, folder
        )
        doubts.refuse(coverage.doubts(self._totals), self.options)
        repairs = csv_bytes(("id", "answer", "given", "found"), self._repairs)
        storage.write_bytes(f"{folder}/{manifest_writer.REPAIRED}", repairs)
        rows = (row for members in account.splits.values() for row in members)
        starts = [
            (row.digest, [answer.start for answer in self._kept[row.offset].answers or ()]) for row in rows
        ]
        manifest = manifest_writer.describe(self.listing, account, self.options, splits)
        update = {
            # A corrected offset changes what is learned, but not which question it is.
            "fingerprint": fingerprints.of_values(manifest.fingerprint, sorted(starts)),
            "settings": manifest.settings
            | self._sizes.model_dump()
            | {"vocabulary": self._tokenizer.fingerprint},
            "warnings": [*manifest.warnings, *coverage.warnings(self._totals, self._sizes)],
        }
        return manifest.model_copy(update=update)

    def summary(self, manifest: Manifest) -> str:
        unknown = coverage.unknown_share(self._totals)
        return f"{self._totals['windows']:,} windows, {unknown:.2%} of tokens unknown"
