"""Writes questions as sharded records of windows.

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
from regraft.data.accounting import Account
from regraft.data.beam import beam, count, pipeline
from regraft.data.row_counts import refuse_difference
from regraft.parallel import batched, ordered_map
from regraft.records.manifest import Split
from regraft.records.shard_files import plan_shards
from regraft.records.tfrecord import write_records
from regraft.settings import RecordOptions
from regraft.tasks.qa import windows
from regraft.tasks.qa.data import coverage, records
from regraft.tasks.qa.data.squad import Answer, Question
from regraft.tasks.qa.windows import WindowSizes

_QUESTIONS_PER_CHUNK = 2000

Location = tuple[str, int, int]  # a record's file, offset and size


def write_shards(
    questions: dict[int, Question],
    account: Account,
    tokenizer: Tokenizer,
    sizes: WindowSizes,
    options: RecordOptions,
    scratch: str,
    folder: str,
) -> tuple[dict[str, Split], Counter[str]]:
    """Takes the questions by their rows' offsets. Returns the splits, and the counts for the warnings."""
    locations, totals = _tokenize(questions, tokenizer, sizes, scratch, options.beam)
    splits = {}
    plans = []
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
    planned = sum(split.records for split in splits.values())
    refuse_difference("The questions", totals["windows"], planned, "encoding", "window")
    with pipeline(options.beam) as root:
        _ = root | beam.Create(plans) | "Write" >> beam.Map(_write_shard, folder)
    return splits, totals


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
    locations = []
    totals = Counter[str]()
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
    spans = []
    counts = Counter[str]()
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

    locations = json.loads(storage.read_bytes(plan))
    remote = storage.is_remote(plan)
    contents = ordered_map(read, locations, storage.CONNECTIONS) if remote else map(read, locations)
    write_records(f"{staging}/{os.path.basename(plan)}", contents)
    count("records_written", len(locations))
