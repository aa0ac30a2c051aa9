"""Turns texts into the network's input, of which each keeps only its start."""

from collections.abc import Sequence

import numpy as np

from regraft.backbones.text.tokenizer import Tokenizer
from regraft.tokens.padding import pad

# So many characters are tokenised at first for each token that is wanted, and more if they give too few.
_CHARACTERS_PER_TOKEN = 16
# Cutting a text changes only the tokens of its last word, and WordPiece gives a word at most 100.
_SPARE_TOKENS = 128


def room_in(length: int, tokenizer: Tokenizer) -> int:
    return length - len(tokenizer.template.opening) - 1


def encode(texts: Sequence[str], tokenizer: Tokenizer, length: int, prompt: str = "") -> list[np.ndarray]:
    """Returns the first ids of each text after its prompt, without special tokens.

    They are those of the whole text, though the rest of a long one is not even tokenised.
    """
    room = room_in(length, tokenizer)
    characters = _CHARACTERS_PER_TOKEN * (room + _SPARE_TOKENS)
    ids_of = dict[int, np.ndarray]()
    while pending := [n for n in range(len(texts)) if n not in ids_of]:
        starts = tokenizer.encode([prompt + texts[n][:characters] for n in pending])
        for number, start in zip(pending, starts, strict=True):
            if len(texts[number]) <= characters or len(start.ids) >= room + _SPARE_TOKENS:
                ids_of[number] = start.ids[:room]
        characters *= 4
    return [ids_of[n] for n in range(len(texts))]


def padded(
    texts: Sequence[np.ndarray], tokenizer: Tokenizer, length: int, multiple: int = 1
) -> dict[str, np.ndarray]:
    """Adds the special tokens, and pads to the longest text, rounded up to a multiple within `length`."""
    template = tokenizer.template
    wrapped = [np.array([*template.opening, *ids.tolist(), template.closing]) for ids in texts]
    ids, mask = pad(wrapped, template.pad, multiple, length)
    return {"input_ids": ids, "attention_mask": mask}
