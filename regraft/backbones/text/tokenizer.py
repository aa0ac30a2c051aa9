"""A checkpoint's WordPiece tokenizer, with its casing checked against its vocabulary."""

import json
import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tokenizers

from regraft import storage
from regraft.checkpoints import locate
from regraft.errors import RegraftError
from regraft.storage import fingerprints

VOCAB, _TOKENIZER, _CONFIG = "vocab.txt", "tokenizer.json", "tokenizer_config.json"
_SPECIAL = ("[CLS]", "[SEP]", "[UNK]")
# An uncased vocabulary has a few capitals all the same, such as mathematical ones.
_CASED_SHARE = 0.01


@dataclass(frozen=True)
class Encoding:
    ids: np.ndarray
    offsets: np.ndarray  # a row for each token: where it starts and ends in the text, in characters


class Tokenizer:
    def __init__(self, folder: str, model_name: str, size: int, lower_case: bool | None = None) -> None:
        """`size` is the number of embeddings. `lower_case` is the user's word, which overrides the files'."""
        config, saved = locate.read_json(folder, _CONFIG), locate.read_json(folder, _TOKENIZER)
        normalizer = saved.get("normalizer") or {}
        self._vocab = _read_vocab(folder, saved, model_name)
        if not 0.9 * size - 128 <= (count := max(self._vocab.values()) + 1) <= size:
            raise RegraftError(
                f"The vocabulary of {model_name} has {count:,} tokens, but its configuration says {size:,}.\n"
                "They belong to different models. Name the right one with --vocab-file."
            )
        configured = (
            config.get("do_lower_case", normalizer.get("lowercase")) if lower_case is None else lower_case
        )
        self.lower_case = _check_casing(self._vocab, configured, lower_case is not None, model_name)
        self._strip_accents = config.get("strip_accents", normalizer.get("strip_accents"))
        self._split_chinese = config.get("tokenize_chinese_chars", True)
        self.fingerprint = fingerprints.of_values(self._vocab, self.lower_case, self._strip_accents)[:16]
        self.cls, self.sep, self.unknown = (self._vocab[token] for token in _SPECIAL)
        # Built here, not loaded: a saved one may truncate, and takes "[SEP]" in a passage for the real thing.
        self._tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(self._vocab, unk_token="[UNK]"))
        self._tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(
            handle_chinese_chars=self._split_chinese,
            strip_accents=self._strip_accents,
            lowercase=self.lower_case,
        )
        self._tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        self._added = [token for token in saved.get("added_tokens", []) if not token.get("special")]
        self._tokenizer.add_tokens([token["content"] for token in self._added])

    def encode(self, texts: Sequence[str]) -> list[Encoding]:
        """A text that recurs, as a passage does for each of its questions, is tokenised once."""
        unique = list(dict.fromkeys(texts))
        encodings = {
            text: Encoding(np.array(tokens.ids, np.int32), np.array(tokens.offsets, np.int32).reshape(-1, 2))
            for text, tokens in zip(unique, self._tokenizer.encode_batch(unique), strict=True)
        }
        return [encodings[text] for text in texts]

    def write(self, folder: str) -> None:
        by_id = {number: token for token, number in self._vocab.items()}
        lines = (by_id.get(number, f"[repeated{number}]") + "\n" for number in range(max(by_id) + 1))
        storage.write_bytes(f"{folder}/{VOCAB}", "".join(lines).encode())
        config = {
            "do_lower_case": self.lower_case,
            "strip_accents": self._strip_accents,
            "tokenize_chinese_chars": self._split_chinese,
        }
        storage.write_bytes(f"{folder}/{_CONFIG}", json.dumps(config, indent=2).encode())
        if self._added:
            self._tokenizer.save(f"{folder}/{_TOKENIZER}")


def _read_vocab(folder: str, saved: dict, model_name: str) -> dict[str, int]:
    if os.path.isfile(f"{folder}/{VOCAB}"):
        text = storage.read_bytes(f"{folder}/{VOCAB}").decode("utf-8-sig", "replace")
        # Not splitlines: the Chinese vocabulary has U+2028 as a token.
        ids = {line.rstrip("\r"): number for number, line in enumerate(text.rstrip("\r\n").split("\n"))}
    elif saved.get("model", {}).get("continuing_subword_prefix") == "##":
        ids = saved["model"]["vocab"]
    else:
        raise RegraftError(f"The model {model_name} has no {VOCAB} beside it. Name one with --vocab-file.")
    if missing := [token for token in _SPECIAL if token not in ids]:
        raise RegraftError(
            f"The {VOCAB} of {model_name} lacks {missing[0]}, so it is not BERT's. Check the file."
        )
    return ids | {token["content"]: token["id"] for token in saved.get("added_tokens", [])}


def _check_casing(ids: dict[str, int], configured: object, by_user: bool, model_name: str) -> bool:
    words = [token for token in ids if token[:1] not in "[<" and token.lower() != token.upper()]
    cased = sum(word != word.lower() for word in words) > _CASED_SHARE * len(words)
    if configured is None or bool(configured) != cased or not words:
        return not cased
    has, effect = (
        ("has capitals", "they would never be used")
        if cased
        else ("has no capitals", "any word with one would be unknown")
    )
    who = "You asked" if by_user else f"The tokenizer settings of {model_name} say"
    raise RegraftError(
        f"{who} {'to' if cased else 'not to'} lower the case, but its vocabulary {has}, so {effect}.\n"
        f"Pass --{'no-' * cased}do-lower-case, or name the right vocabulary with --vocab-file."
    )


def char_span(text: str, tokens: Encoding, first: int, last: int) -> tuple[int, int]:
    """The characters of a run of tokens, with any accent that normalising dropped from its end."""
    start, end = int(tokens.offsets[first, 0]), int(tokens.offsets[last, 1])
    while end < len(text) and unicodedata.category(text[end]) == "Mn":
        end += 1
    return start, end
