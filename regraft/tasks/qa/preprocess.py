"""The preprocess step: questions to sharded records of windows.

One Beam pass tokenises, passage by passage, into packs. The shards' sizes follow from its counts, and
a second pass copies each record to its place.
"""

import collections
import dataclasses
import itertools
import json
import os

from regraft import progress, storage
from regraft.backbones.text.tokenizer import Tokenizer
from regraft.backbones.text.weights import EncoderCheckpoint
from regraft.data import manifest_writer
from regraft.data.beam import beam, count, is_shared, pipeline
from regraft.data.listing import Listing
from regraft.escaping import csv_bytes
from regraft.parallel import batched, ordered_map
from regraft.records.manifest import Manifest, Split
from regraft.records.sharding import plan_shards
from regraft.records.tfrecord import write_records
from regraft.settings import PreprocessOptions
from regraft.storage import cache, fingerprints, outputs
from regraft.tasks.qa import examples, records, windows
from regraft.tasks.qa.head import SPAN_HEAD
from regraft.tasks.qa.squad import Answer, Question

_QUESTIONS_PER_CHUNK = 2000
_MAX_UNKNOWN = 0.05

# A pack, and a record's offset and size in it.
Location = tuple[str, int, int]


def preprocess(
    listing: Listing, out: str, options: PreprocessOptions, backbone: str, for_training: bool, lists: str = ""
) -> Manifest:
    checkpoint = EncoderCheckpoint(cache.local_folder(backbone), head=SPAN_HEAD)
    sizes = windows.sizes(options, checkpoint.architecture)
    with outputs.staged(out, Manifest.FILE, shared=is_shared(options.beam, out)) as staging:
        found = examples.account_for(listing, options)
        account, scratch = found.account, f"{staging}/scratch"
        manifest_writer.refuse_too_many_rejections(account, options, lists or out)
        if for_training:
            examples.refuse_untrainable(account, options)
        order = {name: [row.offset for row in rows] for name, rows in account.splits.items()}
        wanted = {index: found.questions[index] for index in sorted(itertools.chain(*order.values()))}
        locations, totals = _tokenize(wanted, checkpoint.vocabulary, sizes, scratch, options.beam)
        by_split = {
            name: [place for index in indices for place in locations[index]]
            for name, indices in order.items()
        }
        splits = {
            name: Split(
                records=len(members),
                examples=len(order[name]),
                shards=plan_shards(name, len(members), sum(size for _, _, size in members), options),
                per_label=account.per_label(name),
            )
            for name, members in by_split.items()
        }
        unknown = totals["unknown"] / max(totals["tokens"], 1)
        kept = (row for rows in account.splits.values() for row in rows)
        starts = [(row.digest, [a.start for a in found.questions[row.offset].answers or ()]) for row in kept]
        manifest = manifest_writer.describe(listing, account, options, splits)
        manifest = manifest.model_copy(
            update={
                # A corrected offset changes what is learned, but not which question it is.
                "fingerprint": fingerprints.of_values(manifest.fingerprint, sorted(starts)),
                "settings": manifest.settings
                | sizes.model_dump()
                | {"vocabulary": checkpoint.vocabulary.fingerprint},
                "warnings": manifest.warnings + _warnings(unknown, totals["unreachable"]),
            }
        )
        _write_shards(by_split, manifest, scratch, staging, options.beam)
        storage.remove_folder(scratch)
        storage.write_bytes(
            f"{staging}/{manifest_writer.REPAIRED}",
            csv_bytes(("id", "answer", "given", "found"), found.repairs),
        )
        manifest_writer.finish(account, manifest, staging)
    total = sum(split.records for split in splits.values())
    manifest_writer.announce(manifest, f"{total:,} windows, {unknown:.2%} of tokens unknown")
    return manifest


def _warnings(unknown: float, unreachable: int) -> list[str]:
    return [
        f"{unknown:.0%} of the passages' tokens are unknown to this model. Use one for their language."
    ] * (unknown > _MAX_UNKNOWN) + [
        f"{unreachable:,} answers fit in no window. Raise --max-seq-length, or lower --doc-stride."
    ] * bool(unreachable)


def _tokenize(
    questions: dict[int, Question],
    vocabulary: Tokenizer,
    sizes: windows.WindowSizes,
    scratch: str,
    flags: str | None,
) -> tuple[dict[int, list[Location]], collections.Counter[str]]:
    chunks = []
    for number, group in enumerate(batched(questions.values(), _QUESTIONS_PER_CHUNK)):
        contexts = {context: place for place, context in enumerate(dict.fromkeys(q.context for q in group))}
        rows = [
            (q.id, q.question, contexts[q.context], q.answers and list(map(dataclasses.astuple, q.answers)))
            for q in group
        ]
        chunks.append(f"{scratch}/questions-{number}")
        storage.write_bytes(chunks[-1], json.dumps([list(contexts), rows]).encode())
    with progress.meter("Tokenising", len(questions)), pipeline(flags) as root:
        _ = root | beam.Create(chunks) | "Tokenise" >> beam.Map(_tokenize_chunk, vocabulary, sizes)
    locations: list[list[Location]] = []
    totals: collections.Counter[str] = collections.Counter()
    for chunk in chunks:
        spans, counts = json.loads(storage.read_bytes(f"{chunk}.index"))
        pack = f"{chunk}.pack"
        locations += [[(pack, offset, size) for offset, size in question] for question in spans]
        totals.update(counts)
    return dict(zip(questions, locations, strict=True)), totals


def _tokenize_chunk(chunk: str, vocabulary: Tokenizer, sizes: windows.WindowSizes) -> None:
    contexts, rows = json.loads(storage.read_bytes(chunk))
    questions = [
        Question(
            key, text, contexts[context], None if answers is None else tuple(Answer(*a) for a in answers)
        )
        for key, text, context, answers in rows
    ]
    spans: list[list[tuple[int, int]]] = []
    counts: collections.Counter[str] = collections.Counter()
    with storage.open_write(f"{chunk}.pack") as pack:
        for example in windows.make_examples(questions, vocabulary, sizes):
            spans.append([(pack.tell(), pack.write(record)) for record in records.encode(example)])
            aligned = any(answer.start >= 0 for answer in example.question.answers or ())
            counts["unreachable"] += aligned and not any(window.start for window in example.windows)
            counts["tokens"] += len(example.passage.ids)
            counts["unknown"] += int((example.passage.ids == vocabulary.unknown).sum())
    storage.write_bytes(f"{chunk}.index", json.dumps([spans, counts]).encode())
    progress.advance(len(questions))
    count("rows_read", len(questions))


def _write_shards(
    locations: dict[str, list[Location]], manifest: Manifest, scratch: str, staging: str, flags: str | None
) -> None:
    plans = []
    for name, split in manifest.splits.items():
        members = iter(locations[name])
        for shard in split.shards:
            plans.append(f"{scratch}/{shard.file}")
            storage.write_bytes(
                plans[-1], json.dumps(list(itertools.islice(members, shard.records))).encode()
            )
    with pipeline(flags) as root:
        _ = root | beam.Create(plans) | "Write" >> beam.Map(_write_shard, staging)


def _write_shard(plan: str, staging: str) -> None:
    def read(place: Location) -> bytes:
        return storage.read_part(*place)

    locations = json.loads(storage.read_bytes(plan))
    found = (
        ordered_map(read, locations, storage.CONNECTIONS) if storage.is_remote(plan) else map(read, locations)
    )
    write_records(f"{staging}/{os.path.basename(plan)}", found)
    count("records_written", len(locations))
