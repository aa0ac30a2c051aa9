"""Turns texts and pairs of them into token ids, of which each keeps only so many."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regraft.backbones.text.tokenizer import Template, Tokenizer

# So many characters are tokenised at first for each token that is wanted, and more if they give too few.
_CHARACTERS_PER_TOKEN = 16
# Cutting a text changes only the tokens of its last word, and WordPiece gives a word at most 100.
_SPARE_TOKENS = 128


class Tokens(NamedTuple):
    """The ids of one text, or of each of a pair, without special tokens."""

    parts: Sequence[np.ndarray]
    truncated: bool = False

    def wrapped(self, template: Template) -> np.ndarray:
        """Returns them as one sequence, with the special tokens."""
        first, *others = self.parts
        rest = [part for ids in others for part in (template.between, ids)]
        return np.concatenate([template.opening, first, *rest, [template.closing]]).astype(np.int32)


def room_in(length: int, template: Template, parts: int = 1) -> int:
    return length - len(template.opening) - (parts - 1) * len(template.between) - 1


def encode(
    texts: Sequence[Sequence[str]], tokenizer: Tokenizer, length: int, prompt: str = ""
) -> list[Tokens]:
    """Tokenizes each example's one or two texts after their prompt, for `length` with the special tokens."""
    starts = iter(_starts([prompt + text for parts in texts for text in parts], tokenizer, length))
    encoded = []
    for parts in ([next(starts) for _ in example] for example in texts):
        sizes = list(map(len, parts))
        kept = _shares(sizes, room_in(length, tokenizer.template, len(parts)))
        encoded.append(Tokens([ids[:size] for ids, size in zip(parts, kept, strict=True)], kept != sizes))
    return encoded


def _shares(sizes: list[int], room: int) -> list[int]:
    """Shortens the longer text first, as Transformers does."""
    if sum(sizes) <= room or len(sizes) == 1:
        return [min(size, room) for size in sizes]
    shorter = min(*sizes, room // 2)
    return [room - shorter, shorter] if sizes[0] > sizes[1] else [shorter, room - shorter]


def _starts(texts: Sequence[str], tokenizer: Tokenizer, wanted: int) -> list[np.ndarray]:
    """Returns at least the `wanted` first ids of each text. The rest of a long one is not even tokenised."""
    characters = _CHARACTERS_PER_TOKEN * (wanted + _SPARE_TOKENS)
    ids_of = dict[int, np.ndarray]()
    while pending := [n for n in range(len(texts)) if n not in ids_of]:
        starts = tokenizer.encode([texts[n][:characters] for n in pending])
        for number, start in zip(pending, starts, strict=True):
            if len(texts[number]) <= characters or len(start.ids) >= wanted + _SPARE_TOKENS:
                ids_of[number] = start.ids
        characters *= 4
    return [ids_of[n] for n in range(len(texts))]
