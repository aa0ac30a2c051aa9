"""The preprocess step, for texts. They are light, so one process does it."""

import itertools
import tempfile
from typing import BinaryIO

from regraft import progress
from regraft.data import corrections, manifest_writer
from regraft.data.accounting import Account
from regraft.data.listing import Listing
from regraft.model_card import ModelCard
from regraft.objectives import objective_for
from regraft.records.manifest import Manifest
from regraft.records.tfrecord import write_records
from regraft.settings import PreprocessOptions
from regraft.storage import cache, outputs
from regraft.tasks.text.checkpoint import TextCheckpoint
from regraft.tasks.text.data import examples
from regraft.tasks.text.data.records import FORMAT
from regraft.tokens import coverage


def account_with_coverage(
    listing: Listing, options: PreprocessOptions, backbone: str, pack: BinaryIO
) -> tuple[Account, int]:
    """Returns what becomes of each row, and how many tokens of a text the backbone or model takes."""
    checkpoint = TextCheckpoint(folder := cache.local_folder(backbone))
    own = ModelCard.read(folder).network["max_seq_length"] if ModelCard.is_in(folder) else None
    length, account = (
        checkpoint.length(options.max_seq_length or own),
        examples.account_for(listing, options, pack),
    )
    vocabulary, texts = checkpoint.config.vocab_size, examples.written(account, pack)
    tokenizer, prompt = checkpoint.tokenizer, checkpoint.prompt()
    return coverage.with_coverage(account, texts, tokenizer, vocabulary, length, prompt), length


def preprocess(
    listing: Listing,
    out: str,
    options: PreprocessOptions,
    backbone: str,
    for_training: bool,
    rejects_dir: str,
) -> Manifest:
    """Implements `Task.preprocess`."""
    outputs.refuse_outputs_inside(listing.locations(), out)
    with outputs.staged(out, Manifest.FILE) as staging, tempfile.TemporaryFile() as pack:
        account, length = account_with_coverage(listing, options, backbone, pack)
        manifest_writer.refuse_too_many_rejections(account, options, rejects_dir or out)
        if for_training:
            objective_for(account).refuse_untrainable(account, options)
        manifest = manifest_writer.plan(listing, account, options)
        manifest = manifest.model_copy(update={"settings": manifest.settings | {"max_seq_length": length}})
        ids = {label: index for index, label in enumerate(manifest.labels)}
        with progress.meter("Writing records", manifest.written):
            for name, split in manifest.splits.items():
                rows = account.splits[name]
                records = (
                    FORMAT.encode(row, ids, {FORMAT.data: examples.text_of(row, pack)}) for row in rows
                )
                for shard in split.shards:
                    write_records(f"{staging}/{shard.file}", itertools.islice(records, shard.records))
                    progress.advance(shard.records)
        if listing.corrections:
            corrections.Corrections(corrections=listing.corrections).write(staging)
        manifest_writer.finish(account, manifest, staging)
    manifest_writer.announce(manifest, manifest_writer.count_of_labels(manifest))
    return manifest
