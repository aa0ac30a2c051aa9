"""Reads questions in any form for batch prediction. Their answers play no part."""

import os
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from regraft import progress, storage
from regraft.data import parquet
from regraft.data.listing import ListedFile, Listing, Source
from regraft.data.tables.table import LINE_END
from regraft.errors import Problems
from regraft.parallel import batched
from regraft.settings import SourceOptions
from regraft.storage import fingerprints
from regraft.tasks.batch_inputs import CHUNK_ROWS, Input, Preview
from regraft.tasks.qa.data import forms, sources, squad
from regraft.tasks.qa.data.squad import Question
from regraft.tokens.encoders import excerpt

LABEL_COLUMNS: Sequence[str] = ("question", "context", "answer", "is_impossible")


def list_inputs(paths: Sequence[str], options: SourceOptions) -> Listing:
    """Lists every shard of a folder, whatever its split."""
    listed: list[Source] = []
    files: list[ListedFile] = []
    problems = Problems()
    for name in paths:
        with problems.collect():
            if storage.is_file(path := storage.resolve(name)):
                folder, names = os.path.dirname(path), [path]
            else:
                folder, names = (
                    path,
                    [f"{path}/{n}" for n in parquet.shards_among(sources.shards_in(path, name)[0])],
                )
            opened = [forms.read(file, file, options) for file in names]
            rows = sum(1 for contents in opened for _ in contents.records)
            layout = options.model_dump(include=sources.READING)
            files += [ListedFile(file, version="listed", source=len(listed)) for file in names]
            listed.append(
                Source(location=path, folder=folder, about=opened[0].about, layout=layout, rows=rows)
            )
    problems.raise_any()
    return Listing(task="qa", sources=listed, files=files, ignored=0)


def chunks(listing: Listing, upload_to: str) -> Iterator[Any]:
    """A chunk holds the questions themselves, and each of their passages once."""
    for index, source in enumerate(listing.sources):
        files = {file.name: "" for file in listing.files if file.source == index}
        found = squad.read_set(files, source.location, SourceOptions(**source.layout or {}), unique_ids=False)
        for warning in found.warnings:
            progress.note(f"Warning: {warning}")
        for batch in batched(found.questions, CHUNK_ROWS):
            passages = {text: number for number, text in enumerate(dict.fromkeys(q.context for q in batch))}
            rows = [(q.id, q.question, passages[q.context], q.where, q.problem) for q in batch]
            yield {"passages": list(passages), "questions": rows}


def read(chunk: Any, positions: Collection[int] | None = None) -> Iterator[Input]:
    for name, text, passage, where, problem in chunk["questions"]:
        question = Question(name, text, chunk["passages"][passage])
        yield Input(name, question, where, problem, fingerprints.of_values(text, question.context))


def preview(found: Input) -> Preview:
    return Preview(text=f"{excerpt(found.value.question)}\n\n{excerpt(found.value.context)}")


def to_label(found: Input, folder: str) -> Sequence[str]:
    question, context = (LINE_END.sub("\n", text) for text in (found.value.question, found.value.context))
    return question, context, "", ""
