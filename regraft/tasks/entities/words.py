"""Joins a text's tokens into words, which are what a model tags."""

from typing import NamedTuple

from regraft.backbones.text.tokenizer import Encoding
from regraft.tasks.entities.data.documents import trimmed, widened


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
