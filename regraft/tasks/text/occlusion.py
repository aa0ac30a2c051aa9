"""Weighs a text's words by leaving out each in turn, which suits every kind of head."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from regraft.evaluation.explanation import Word
from regraft.tasks.text.value import Text, TextPair, parts_of

# Chinese, Japanese and Thai have no spaces, so there each character counts as a word.
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")


def count_words(text: Text) -> int:
    return sum(len(_WORD.findall(part)) for part in parts_of(text))


def weighed_words(text: Text, log_odds: Callable[[Sequence[Text]], np.ndarray], most: int) -> list[Word]:
    """Returns the heaviest first, with offsets in `str(text)`. Past `most` words, it weighs passages."""
    parts = parts_of(text)
    length = max(1, -(-count_words(text) // most))
    spans = []
    variants = list[Text]()
    for number, part in enumerate(parts):
        # The second of a pair ends the whole.
        offset = len(str(text)) - len(part) if number else 0
        words = list(_WORD.finditer(part))
        for first in range(0, len(words), length):
            start = words[first].start()
            end = words[first : first + length][-1].end()
            spans.append((offset + start, offset + end))
            rest = (part[:start] + part[end:].removeprefix(" ")).strip()
            variants.append(
                rest if len(parts) == 1 else TextPair._make([*parts[:number], rest, *parts[number + 1 :]])
            )
    whole, *without = log_odds([text, *variants]).tolist()
    weighed = (
        Word(text=str(text)[start:end], start=start, end=end, weight=round(whole - odds, 4))
        for (start, end), odds in zip(spans, without, strict=True)
    )
    return sorted(weighed, key=lambda word: -word.weight)
