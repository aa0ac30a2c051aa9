"""Turns texts into the network's input."""

from collections.abc import Sequence

import numpy as np

from regraft.backbones.text.tokenizer import Tokenizer

# For each token that the model takes. The rest of a long text is not even tokenised.
READ_CHARACTERS = 40


def room_in(length: int, tokenizer: Tokenizer) -> int:
    return length - len(tokenizer.template.opening) - 1


def encode(texts: Sequence[str], tokenizer: Tokenizer, length: int) -> list[np.ndarray]:
    """Returns the ids of each text's start, without special tokens."""
    encodings = tokenizer.encode([text[: READ_CHARACTERS * length] for text in texts])
    return [encoding.ids[: room_in(length, tokenizer)] for encoding in encodings]


def padded(
    texts: Sequence[np.ndarray], tokenizer: Tokenizer, length: int, multiple: int = 1
) -> dict[str, np.ndarray]:
    """Adds the special tokens, and pads to the longest text, rounded up to a multiple within `length`."""
    template = tokenizer.template
    sizes = np.array([len(template.opening) + len(ids) + 1 for ids in texts])
    width = min(-(-sizes.max() // multiple) * multiple, length)
    batch = np.full((len(texts), width), template.pad, np.int32)
    for row, ids, size in zip(batch, texts, sizes, strict=True):
        row[:size] = [*template.opening, *ids.tolist(), template.closing]
    return {"input_ids": batch, "attention_mask": (np.arange(width) < sizes[:, None]).astype(np.int32)}
