"""Preprocesses questions into sharded records of windows.

One Beam pass tokenizes chunks of questions into temporary files of records. The shards' sizes follow from
its counts, and a second pass copies each record into its shard.
"""

import contextlib
import itertools
import json
import os
from collections import Counter
from collections.abc import Collection
from dataclasses import astuple

from regraft import progress, storage
from regraft.backbones.text.tokenizer import Tokenizer
from regraft.backbones.text.weights import EncoderCheckpoint
from regraft.data import manifest_writer
from regraft.data.beam import beam, check_workers, count, is_shared, pipeline
from regraft.data.listing import Listing
from regraft.data.row_counts import refuse_difference
from regraft.escaping import csv_bytes
from regraft.parallel import batched, ordered_map
from regraft.records.manifest import Manifest, Split
from regraft.records.sharding import plan_shards
from regraft.records.tfrecord import write_records
from regraft.settings import PreprocessOptions
from regraft.storage import cache, fingerprints, outputs
from regraft.tasks.qa import windows
from regraft.tasks.qa.data import coverage, examples, records
from regraft.tasks.qa.data.squad import Answer, Question
from regraft.tasks.qa.head import SPAN_HEAD
from regraft.tasks.qa.objective import objective_for
from regraft.tasks.qa.windows import WindowSizes

_QUESTIONS_PER_CHUNK = 2000

Location = tuple[str, int, int]  # a record's file, offset and size


def preprocess(
    listing: Listing,
    out: str,
    options: PreprocessOptions,
    backbone: str,
    for_training: bool,
    rejects_dir: str = "",
) -> Manifest:
    """Writes the records and their manifest.

    Args:
        listing: The files of questions.
        out: The folder to write.
        options: The splits, shards and window sizes.
        backbone: The backbone or model whose tokenizer is used.
        for_training: Whether to refuse data that cannot be trained on.
        rejects_dir: Where the rejected rows are listed if there are too many. By default, in `out`.
    """
    checkpoint = EncoderCheckpoint(cache.local_folder(backbone), head=SPAN_HEAD)
    tokenizer, sizes = checkpoint.tokenizer, windows.choose_sizes(options, checkpoint.config)
    with outputs.staged(out, Manifest.FILE, shared=is_shared(options.beam, out)) as staging:
        check_workers(options.beam, staging)
        checked = examples.account_for(listing, options)
        account, questions, scratch = checked.account, checked.questions, f"{staging}/scratch"
        manifest_writer.refuse_too_many_rejections(account, options, rejects_dir or out)
        if for_training:
            objective_for(account).refuse_untrainable(account, options)
        kept = sorted(itertools.chain(*account.splits.values()), key=lambda row: row.offset)
        by_offset = {row.offset: questions[row.offset] for row in kept}
        locations, totals = _tokenize(by_offset, tokenizer, sizes, scratch, options.beam)
        splits, plans = {}, []
        for name, rows in account.splits.items():
            members = [location for row in rows for location in locations[row.offset]]
            shards = plan_shards(name, len(members), sum(size for _, _, size in members), options)
            splits[name] = Split(
                records=len(members), examples=len(rows), shards=shards, per_label=account.per_label(name)
            )
            remaining = iter(members)
            for shard in shards:
                plans.append(f"{scratch}/{shard.file}")
                _write_json(plans[-1], list(itertools.islice(remaining, shard.records)))
        total = sum(split.records for split in splits.values())
        refuse_difference("The questions", totals["windows"], total, "encoding", "window")
        unknown = coverage.unknown_share(totals)
        starts = [(row.digest, [a.start for a in questions[row.offset].answers or ()]) for row in kept]
        manifest = manifest_writer.describe(listing, account, options, splits)
        update = {
            # A corrected offset changes what is learned, but not which question it is.
            "fingerprint": fingerprints.of_values(manifest.fingerprint, sorted(starts)),
            "settings": manifest.settings | sizes.model_dump() | {"vocabulary": tokenizer.fingerprint},
            "warnings": [*manifest.warnings, *coverage.warnings(totals, sizes)],
        }
        manifest = manifest.model_copy(update=update)
        with pipeline(options.beam) as root:
            _ = root | beam.Create(plans) | "Write" >> beam.Map(_write_shard, staging)
        storage.remove_folder(scratch)
        repairs = csv_bytes(("id", "answer", "given", "found"), checked.repairs)
        storage.write_bytes(f"{staging}/{manifest_writer.REPAIRED}", repairs)
        manifest_writer.finish(account, manifest, staging)
    manifest_writer.announce(manifest, f"{total:,} windows, {unknown:.2%} of tokens unknown")
    return manifest


def _write_json(path: str, value: object) -> None:
    storage.write_bytes(path, json.dumps(value).encode())


def _tokenize(
    questions: dict[int, Question], tokenizer: Tokenizer, sizes: WindowSizes, scratch: str, flags: str | None
) -> tuple[dict[int, list[Location]], Counter[str]]:
    """Runs the first pass. Returns where each question's records are, and the counts for the warnings."""
    chunks = []
    for number, group in enumerate(batched(questions.values(), _QUESTIONS_PER_CHUNK)):
        contexts = {context: i for i, context in enumerate(dict.fromkeys(q.context for q in group))}
        rows = [
            (q.id, q.question, contexts[q.context], q.answers and list(map(astuple, q.answers)))
            for q in group
        ]
        chunks.append(f"{scratch}/questions-{number}")
        _write_json(chunks[-1], [list(contexts), rows])
    with progress.meter("Tokenising", len(questions)), pipeline(flags) as root:
        _ = root | beam.Create(chunks) | "Tokenise" >> beam.Map(_tokenize_chunk, tokenizer, sizes)
    return _collect(chunks, questions)


def _collect(chunks: list[str], questions: Collection[int]) -> tuple[dict[int, list[Location]], Counter[str]]:
    """Reads what the first pass left, and raises if a question is missing from it."""
    locations, totals = [], Counter[str]()
    for chunk in chunks:
        # A chunk that Beam dropped has no files, and shows below as lost rows.
        with contextlib.suppress(FileNotFoundError):
            spans, counts = json.loads(storage.read_bytes(f"{chunk}.index"))
            path = f"{chunk}.pack"
            locations += [
                [(path, offset, size) for offset, size in question] for question in spans if question
            ]
            totals.update(counts)
    refuse_difference("The questions", len(questions), len(locations), "tokenising")
    return dict(zip(questions, locations, strict=True)), totals


def _tokenize_chunk(chunk: str, tokenizer: Tokenizer, sizes: WindowSizes) -> None:
    contexts, rows = json.loads(storage.read_bytes(chunk))
    questions = [
        Question(key, text, contexts[i], None if answers is None else tuple(Answer(*a) for a in answers))
        for key, text, i, answers in rows
    ]
    spans, counts = [], Counter[str]()
    with storage.open_write(f"{chunk}.pack") as file:
        for example in windows.make_examples(questions, tokenizer, sizes):
            spans.append([(file.tell(), file.write(record)) for record in records.encode(example)])
            counts.update(coverage.counts_of(example, tokenizer))
    _write_json(f"{chunk}.index", [spans, counts])
    progress.advance(len(questions))
    count("rows_read", len(questions))


def _write_shard(plan: str, staging: str) -> None:
    """Copies the records that a plan lists into the shard that has the plan's name."""

    def read(location: Location) -> bytes:
        return storage.read_part(*location)

    locations, remote = json.loads(storage.read_bytes(plan)), storage.is_remote(plan)
    contents = ordered_map(read, locations, storage.CONNECTIONS) if remote else map(read, locations)
    write_records(f"{staging}/{os.path.basename(plan)}", contents)
    count("records_written", len(locations))
