"""Reads questions in any form for prediction. Their answers play no part."""

import itertools
import tempfile
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from regraft import progress, storage
from regraft.data.listing import Listing
from regraft.data.sources import lister
from regraft.data.tables import xlsx
from regraft.data.tables.table import LINE_END
from regraft.errors import RegraftError
from regraft.parallel import batched
from regraft.settings import TableOptions
from regraft.settings.reading import Reading
from regraft.storage import compression, fingerprints
from regraft.storage.text import decode
from regraft.tasks.inputs import CHUNK_ROWS, Input, Preview, Upload
from regraft.tasks.qa.data import forms, sources, squad
from regraft.tasks.qa.data.squad import Question
from regraft.tasks.qa.settings import QuestionSettings
from regraft.tokens.encoders import excerpt


def from_argument(argument: Any, options: QuestionSettings) -> list[Input]:
    """Returns the questions of a file or a folder, or the one of --question and --context."""
    if not isinstance(argument, str):
        return [Input("The question", argument)]
    contents = sources.read_path(argument, options)
    for warning in contents.warnings:
        progress.note(f"Warning: {warning}")
    return [Input(f"Question {question.id}", question, kept=question.kept) for question in contents.questions]


def from_request(instance: Any, index: int) -> Question:
    row = instance if isinstance(instance, dict) else {}
    question = squad.parse_question(row, row.get("context"), str(index))
    if question.problem:
        raise RegraftError(f'it {question.problem}. Send it like {{"question": "...", "context": "..."}}.')
    return question


def from_upload(upload: Upload, limit: int) -> list[Question]:
    # A request's size would say nothing of how much there is to unpack.
    if upload.content.startswith((*compression.MAGIC_NUMBERS, xlsx.MAGIC_NUMBER, b"PAR1")):
        raise RegraftError("it is compressed. Send questions as plain JSON, JSON lines or CSV.")
    decoded = decode(upload.content, "it", upload.charset)
    if decoded.is_guess:
        raise RegraftError("it is not in Unicode. Send it in UTF-8, or name its charset in Content-Type.")
    with tempfile.TemporaryDirectory() as scratch:
        path = f"{scratch}/upload"
        storage.write_bytes(path, decoded.text.encode())
        options = TableOptions(encoding="utf-8")
        if next(itertools.islice(forms.read(path, "it", options).records, limit, None), None):
            raise RegraftError(f"it holds over {limit} questions. Send fewer.")
        return list(squad.read_set({path: ""}, "it", options, unique_ids=False).questions)


def list_inputs(paths: Sequence[str], options: QuestionSettings) -> Listing:
    return lister.list_inputs("qa", sources.list_path, paths, options)


def chunks(listing: Listing, upload_to: str) -> Iterator[Any]:
    """A chunk holds the questions themselves, and each of their passages once."""
    for index, source in enumerate(listing.sources):
        files = {file.location(source.folder): "" for file in listing.files if file.source == index}
        contents = squad.read_set(files, source.location, sources.options_of(source), unique_ids=False)
        for warning in contents.warnings:
            progress.note(f"Warning: {warning}")
        for batch in batched(contents.questions, CHUNK_ROWS):
            passages = {text: number for number, text in enumerate(dict.fromkeys(q.context for q in batch))}
            rows = [(q.id, q.question, passages[q.context], q.where, q.problem, q.kept) for q in batch]
            yield {"passages": list(passages), "questions": rows}


def read(chunk: Any, positions: Collection[int] | None = None) -> Iterator[Input]:
    for name, text, passage, where, problem, kept in chunk["questions"]:
        question = Question(name, text, chunk["passages"][passage])
        yield Input(name, question, where, problem, fingerprints.of_values(text, question.context), kept=kept)


def preview(item: Input) -> Preview:
    return Preview(text=f"{excerpt(item.value.question)}\n\n{excerpt(item.value.context)}")


def label_columns(reading: Reading) -> Sequence[str]:
    return ("question", "context", "answer", "is_impossible")


def to_label(item: Input, folder: str) -> Sequence[str]:
    question, context = (LINE_END.sub("\n", text) for text in (item.value.question, item.value.context))
    return question, context, "", ""
