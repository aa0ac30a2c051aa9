"""Joins a text's tokens into words, which are what a model tags."""

import bisect
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from regraft.backbones.text.tokenizer import Encoding
from regraft.tasks.entities.data.documents import Span, trimmed, widened


class Word(NamedTuple):
    """Its characters, and its first and last token."""

    start: int
    end: int
    first: int
    last: int


def words_of(text: str, tokens: Encoding) -> list[Word]:
    """Goes by the text and not by the tokenizer, some of which keep a comma with the word before it."""
    words = list[Word]()
    for number, offsets in enumerate(tokens.offsets.tolist()):
        start, end = trimmed(text, *offsets)
        if start == end:
            continue
        if words and start < words[-1].end:
            end = widened(text, 0, max(end, words[-1].end))[1]
            words[-1] = words[-1]._replace(end=end, last=number)
        else:
            words.append(Word(*widened(text, start, end), number, number))
    return words


def token_tags(words: Sequence[Word], count: int, spans: Iterable[Span], labels: Sequence[str]) -> np.ndarray:
    """Returns the number of each of `count` tokens' tags, in the order of `tags.iob2`."""
    numbers = np.zeros(count, np.int32)
    for span in spans:
        first = bisect.bisect_right(words, span.start, key=lambda word: word.end)
        last = bisect.bisect_left(words, span.end, key=lambda word: word.start) - 1
        if first <= last:
            begin = 1 + 2 * labels.index(span.label)
            numbers[words[first].first : words[last].last + 1] = begin + 1
            numbers[words[first].first] = begin
    return numbers
