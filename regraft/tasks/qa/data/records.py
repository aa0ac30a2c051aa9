"""Stores each window as a record, under run_squad.py's keys but unpadded.

A question's first record also holds its text and its answers.
"""

from collections.abc import Iterator

import numpy as np

from regraft.records import tf_example
from regraft.records.manifest import Manifest
from regraft.tasks.qa.data.squad import Answer, Question
from regraft.tasks.qa.windows import Example
from regraft.tokens.windows import Window


def encode(example: Example) -> Iterator[bytes]:
    question = example.question
    text: dict[str, tf_example.Values] = {"question": question.question, "context": question.context}
    if question.answers is not None:
        text["is_impossible"] = int(not question.answers)
        text["answers/text"] = [answer.text for answer in question.answers]
        text["answers/start"] = [answer.start for answer in question.answers]
    for number, window in enumerate(example.windows):
        features: dict[str, tf_example.Values] = {
            "id": question.id,
            "window": number,
            "first_token": window.first,
            "input_ids": window.ids.tolist(),
            "segment_ids": [0] * window.offset + [1] * (window.length + 1),
            "start_positions": window.start,
            "end_positions": window.end,
        }
        yield tf_example.encode(features if number else features | text)


def read_windows(folder: str, manifest: Manifest, split: str) -> Iterator[Window]:
    for record in map(tf_example.decode, manifest.records(folder, split)):
        positions = (record[key][0] for key in ("first_token", "start_positions", "end_positions"))
        yield Window(np.array(record["input_ids"], np.int32), record["segment_ids"].index(1), *positions)


def read_questions(folder: str, manifest: Manifest, split: str) -> Iterator[Question]:
    for record in map(tf_example.decode, manifest.records(folder, split)):
        if "question" in record:
            pairs = zip(record.get("answers/text", []), record.get("answers/start", []), strict=True)
            answers = tuple(Answer(text.decode(), start) for text, start in pairs)
            key, question, context = (record[name][0].decode() for name in ("id", "question", "context"))
            yield Question(key, question, context, answers if "is_impossible" in record else None)
