"""Cuts a passage into windows that fit the network beside the question, in the tokenizer's template."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from regraft.backbones.text.config import EncoderConfig
from regraft.backbones.text.tokenizer import Encoding, Tokenizer
from regraft.errors import RegraftError
from regraft.storage.documents import Value
from regraft.tasks.qa.data.squad import Question
from regraft.tasks.qa.settings import QuestionSettings
from regraft.tokens.windows import Window, cut

# For the template's three or four tokens, and a few of the passage's.
_MIN_ROOM = 7


class WindowSizes(Value):
    max_seq_length: int = 384
    doc_stride: int = 128  # the step from one window's start to the next, as in BERT
    max_query_length: int = 64


def choose_sizes(
    options: QuestionSettings, config: EncoderConfig, defaults: WindowSizes | None = None
) -> WindowSizes:
    """Chooses the window sizes: the user's, or else `defaults` reduced to fit the encoder."""
    limit = config.max_tokens
    defaults = defaults or WindowSizes()
    length = options.max_seq_length or min(defaults.max_seq_length, limit)
    query = options.max_query_length or min(defaults.max_query_length, length // 2)
    if length > limit:
        raise RegraftError(f"This model takes {limit} tokens. Give --max-seq-length at most that.")
    if length - query < _MIN_ROOM:
        raise RegraftError(
            f"A question of {query} tokens would leave no room for the passage in {length}.\n"
            "Raise --max-seq-length, or lower --max-query-length."
        )
    stride = options.doc_stride or defaults.doc_stride
    return WindowSizes(max_seq_length=length, doc_stride=stride, max_query_length=query)


@dataclass(frozen=True)
class Example:
    question: Question
    passage: Encoding
    windows: list[Window]
    is_cut: bool = False  # the question is over max_query_length


def make_examples(questions: Sequence[Question], tokenizer: Tokenizer, sizes: WindowSizes) -> list[Example]:
    """Tokenizes questions and cuts their windows. The target is the first answer that has an offset."""
    passages = tokenizer.encode([question.context for question in questions])
    queries = tokenizer.encode([question.question for question in questions])
    template = tokenizer.template
    examples = []
    for question, passage, query in zip(questions, passages, queries, strict=True):
        prefix = np.array([*template.opening, *query.ids[: sizes.max_query_length], *template.between])
        windows = cut(prefix, passage.ids, template, sizes.max_seq_length, sizes.doc_stride)
        if answer := next((answer for answer in question.answers or () if answer.start >= 0), None):
            first = int(np.searchsorted(passage.offsets[:, 1], answer.start, "right"))
            last = int(np.searchsorted(passage.offsets[:, 0], answer.start + len(answer.text))) - 1
            windows = [_with_target(window, first, last) for window in windows]
        examples.append(Example(question, passage, windows, len(query.ids) > sizes.max_query_length))
    return examples


def _with_target(window: Window, first: int, last: int) -> Window:
    """Marks the passage's tokens from `first` to `last`, if the window holds them all."""
    if not window.first <= first <= last < window.first + window.length:
        return window
    shift = window.offset - window.first
    return replace(window, start=first + shift, end=last + shift)
