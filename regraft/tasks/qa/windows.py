"""Cuts a passage into windows that fit the network beside the question: [CLS] question [SEP] part [SEP]."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regraft.backbones.text.config import EncoderConfig
from regraft.backbones.text.tokenizer import Tokens, Vocabulary
from regraft.errors import RegraftError
from regraft.settings import WindowOptions
from regraft.storage.documents import Value
from regraft.tasks.qa.squad import Question

# Windows overlap by at least this much whatever the stride, or an answer across an edge would be in none.
_MIN_OVERLAP = 30
_MIN_ROOM = 4


class Sizes(Value):
    max_seq_length: int = 384
    doc_stride: int = 128  # the step from one window's start to the next, as in BERT
    max_query_length: int = 64


def sizes(options: WindowOptions, architecture: EncoderConfig, defaults: Sizes | None = None) -> Sizes:
    most, defaults = architecture.max_position_embeddings, defaults or Sizes()
    length = options.max_seq_length or min(defaults.max_seq_length, most)
    query = options.max_query_length or min(defaults.max_query_length, length // 2)
    if length > most:
        raise RegraftError(f"This model takes {most} tokens. Give --max-seq-length at most that.")
    if length - query - 3 < _MIN_ROOM:
        raise RegraftError(
            f"A question of {query} tokens would leave no room for the passage in {length}.\n"
            "Raise --max-seq-length, or lower --max-query-length."
        )
    return Sizes(
        max_seq_length=length, doc_stride=options.doc_stride or defaults.doc_stride, max_query_length=query
    )


@dataclass(frozen=True)
class Window:
    ids: np.ndarray
    offset: int  # of the passage's part, in `ids`
    first: int  # the passage's token that the part starts with
    # The answer's first and last token in `ids`; 0, which is [CLS], unless all of it is there.
    start: int = 0
    end: int = 0

    @property
    def length(self) -> int:
        return len(self.ids) - self.offset - 1


@dataclass(frozen=True)
class Windowed:
    question: Question
    passage: Tokens
    windows: list[Window]


def _starts(tokens: int, room: int, stride: int) -> range:
    step = min(stride, room - min(_MIN_OVERLAP, room // 2))
    return range(0, max(tokens - room, 0) + step, step)


def windowed(questions: Sequence[Question], vocabulary: Vocabulary, limits: Sizes) -> list[Windowed]:
    """The first answer that has an offset is the one that windows point to."""
    passages = vocabulary.encode([question.context for question in questions])
    queries = vocabulary.encode([question.question for question in questions])
    results = []
    for question, passage, query in zip(questions, passages, queries, strict=True):
        head = np.array([vocabulary.cls, *query.ids[: limits.max_query_length], vocabulary.sep], np.int32)
        room, begin, last = limits.max_seq_length - len(head) - 1, 0, -1
        if answer := next((answer for answer in question.answers or () if answer.start >= 0), None):
            begin = int(np.searchsorted(passage.spans[:, 1], answer.start, "right"))
            last = int(np.searchsorted(passage.spans[:, 0], answer.start + len(answer.text))) - 1
        windows = []
        for first in _starts(len(passage.ids), room, limits.doc_stride):
            ids = np.concatenate([head, passage.ids[first : first + room], head[-1:]])
            shift = len(head) - first
            target = (begin + shift, last + shift) if first <= begin <= last < first + room else (0, 0)
            windows.append(Window(ids, len(head), first, *target))
        results.append(Windowed(question, passage, windows))
    return results


def padded(windows: Sequence[Window], multiple: int, most: int) -> dict[str, np.ndarray]:
    """A batch under BERT's names, no longer than its longest window needs."""
    lengths = np.array([len(window.ids) for window in windows])
    places = np.arange(min(-(-lengths.max() // multiple) * multiple, most))
    mask = places < lengths[:, None]
    ids = np.zeros(mask.shape, np.int32)
    ids[mask] = np.concatenate([window.ids for window in windows])
    segments = mask & (places >= np.array([window.offset for window in windows])[:, None])
    return {"input_ids": ids, "input_mask": mask.astype(np.int32), "segment_ids": segments.astype(np.int32)}
