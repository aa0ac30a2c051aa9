"""What every tokenizer gives: ids with their offsets, and the template for a pair of texts."""

import json
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tokenizers

from regraft.errors import RegraftError
from regraft.parallel import batched_by_size
from regraft.storage import fingerprints

SAVED = "tokenizer.json"
CONFIG = "tokenizer_config.json"
SPECIAL_NAMES = "special_tokens_map.json"
# The class with which Transformers runs tokenizer.json as it is.
AS_SAVED = "PreTrainedTokenizerFast"
# In tokenizer_config.json: how many of tokenizer.json's first normalizers do what Regraft does by itself.
STEPS_KEY = "regraft_normalizers"
# A log probability below that of any way to spell a special token's name from other pieces.
_NEVER = -200.0
_CHARACTERS_AT_ONCE = 1 << 19
# No text holds this, as Unicode keeps it for a program's own use.
_NONCHARACTER = "\ufdd0"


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
        fingerprint: Identifies its vocabulary and casing, in stored records.
    """

    template: Template
    unknown: int
    lower_case: bool
    fingerprint: str
    _tokenizer: tokenizers.Tokenizer

    def encode(self, texts: Sequence[str]) -> list[Encoding]:
        """Tokenizes the texts, without special tokens. A repeated text is tokenized once."""
        unique = list(dict.fromkeys(texts))
        # The library's own results take some hundred bytes a token, so few are held at once.
        batches = batched_by_size(unique, len, _CHARACTERS_AT_ONCE)
        encoded = (
            one for batch in batches for one in self._tokenizer.encode_batch(batch, add_special_tokens=False)
        )
        encodings = {
            text: Encoding(np.array(tokens.ids, np.int32), np.array(tokens.offsets, np.int32).reshape(-1, 2))
            for text, tokens in zip(unique, encoded, strict=True)
        }
        return [encodings[text] for text in texts]

    @abstractmethod
    def write(self, folder: str) -> None:
        """Writes its files, as Transformers reads them."""

    def whole_fingerprint(self) -> str:
        """Returns a hash that changes with anything that would change the ids."""
        return fingerprints.of_bytes(self._tokenizer.to_str().encode())

    def standalone(self, steps: Sequence[dict] = ()) -> tokenizers.Tokenizer:
        """Returns a copy for use elsewhere, which adds the special tokens and pads.

        Args:
            steps: Normalizers, as tokenizer.json describes them, that come before its own.
        """
        saved = json.loads(self._tokenizer.to_str())
        if steps:
            normalizers = [*steps, *filter(None, [saved["normalizer"]])]
            saved["normalizer"] = {"type": "Sequence", "normalizers": normalizers}
            # Or the text would be cut at these first, and the steps applied to each part.
            for token in saved["added_tokens"]:
                token["normalized"] |= not token["special"]
            # "first" looks at the text's original start, which a step may have removed.
            if (saved["pre_tokenizer"] or {}).get("prepend_scheme") == "first":
                saved["pre_tokenizer"]["prepend_scheme"] = "always"
        copy = tokenizers.Tokenizer.from_str(json.dumps(saved))
        copy.enable_padding(pad_id=self.template.pad, pad_token=self.name_of(self.template.pad))
        return copy

    def name_of(self, token: int) -> str:
        """Returns a token's text, or "" if the id is unused."""
        return self._tokenizer.id_to_token(token) or ""

    def added_words(self) -> list[str]:
        """Lists the tokens that were added to the vocabulary, and are looked for in a text as they are."""
        added = self._tokenizer.get_added_tokens_decoder().values()
        return [token.content for token in added if not token.special]


def build(saved: dict) -> tokenizers.Tokenizer:
    """Builds what tokenizer.json describes, but so that no text can spell a special token.

    The library's own switch for that is not saved, so it would not hold in an export.
    """
    model = saved["model"]
    special = {token["content"] for token in saved["added_tokens"] if token["special"]}
    pieces = model["vocab"]
    if isinstance(pieces, list):  # Unigram, whose likeliest pieces they are
        model = model | {"vocab": [(piece, _NEVER if piece in special else score) for piece, score in pieces]}
    in_vocab = special & dict(pieces).keys()
    # The others only keep their places, as the ids of added tokens follow from their order.
    added = [
        token | {"content": _NONCHARACTER + token["content"].removeprefix(_NONCHARACTER), "normalized": False}
        if token["special"]
        else token
        for token in saved["added_tokens"]
        if token["content"] not in in_vocab
    ]
    return tokenizers.Tokenizer.from_str(json.dumps(saved | {"model": model, "added_tokens": added}))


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
    start = int(tokens.offsets[first, 0])
    end = int(tokens.offsets[last, 1])
    while end < len(text) and unicodedata.category(text[end]) == "Mn":
        end += 1
    start = end - len(text[start:end].lstrip())
    return start, start + len(text[start:end].rstrip())
