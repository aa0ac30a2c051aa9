"""What every tokenizer gives: ids with their offsets, and the template for a pair of texts."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tokenizers

from regraft.errors import RegraftError

SAVED, CONFIG = "tokenizer.json", "tokenizer_config.json"


@dataclass(frozen=True)
class Encoding:
    """Holds a text's token ids, and a row for each token with its start and end in characters."""

    ids: np.ndarray
    offsets: np.ndarray


@dataclass(frozen=True)
class Template:
    """The special tokens of a pair: `opening`, the first text, `between`, the second text, and `closing`."""

    opening: tuple[int, ...]
    between: tuple[int, ...]
    closing: int
    second_segment: int  # the token type of the second text
    pad: int


class Tokenizer(ABC):
    """A checkpoint's tokenizer. The names of special tokens in a text are only text to it.

    Attributes:
        template: How it joins a pair.
        unknown: The id of the unknown token, or -1 if it has none.
        lower_case: Whether it lowers the case.
        fingerprint: Changes with anything that would change the ids.
    """

    template: Template
    unknown: int
    lower_case: bool
    fingerprint: str
    _tokenizer: tokenizers.Tokenizer

    def encode(self, texts: Sequence[str]) -> list[Encoding]:
        """Tokenizes the texts, without special tokens. A repeated text is tokenized once."""
        unique = list(dict.fromkeys(texts))
        self._tokenizer.encode_special_tokens = True  # set here, as pickling for a worker forgets it
        encoded = self._tokenizer.encode_batch(unique, add_special_tokens=False)
        encodings = {
            text: Encoding(np.array(tokens.ids, np.int32), np.array(tokens.offsets, np.int32).reshape(-1, 2))
            for text, tokens in zip(unique, encoded, strict=True)
        }
        return [encodings[text] for text in texts]

    @abstractmethod
    def write(self, folder: str) -> None:
        """Writes its files, as Transformers reads them."""

    def write_for_pairs(self, folder: str) -> None:
        """Is `write`, with a tokenizer.json that adds the special tokens by itself, for use elsewhere."""
        self.write(folder)


def check_size(tokens: int, embeddings: int, name: str) -> None:
    if not 0.9 * embeddings - 128 <= tokens <= embeddings:
        raise RegraftError(
            f"The vocabulary of {name} has {tokens:,} tokens, but its configuration says {embeddings:,}.\n"
            "They belong to different models. Copy the right one, or name a vocab.txt with --vocab-file."
        )


def char_span(text: str, tokens: Encoding, first: int, last: int) -> tuple[int, int]:
    """Finds the characters of tokens `first` to `last`, with any final accent that normalising dropped.

    Some tokens hold whitespace, which is left off both ends.
    """
    start, end = int(tokens.offsets[first, 0]), int(tokens.offsets[last, 1])
    while end < len(text) and unicodedata.category(text[end]) == "Mn":
        end += 1
    start = end - len(text[start:end].lstrip())
    return start, start + len(text[start:end].rstrip())
