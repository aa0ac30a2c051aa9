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
    """Holds a text's token ids, and a row for each token with its start and end in characters."""

    ids: np.ndarray
    offsets: np.ndarray


class Tokenizer:
    def __init__(self, folder: str, name: str, size: int, lower_case: bool | None = None) -> None:
        """Builds the tokenizer from a checkpoint's files.

        Args:
            folder: A local folder.
            name: What messages call the model.
            size: The number of word embeddings, which the vocabulary must suit.
            lower_case: The user's setting, which overrides the files'.
        """
        config, saved = locate.read_json(folder, _CONFIG), locate.read_json(folder, _TOKENIZER)
        normalizer = saved.get("normalizer") or {}
        self._ids = _read_vocab(folder, saved, name)
        if not 0.9 * size - 128 <= (count := max(self._ids.values()) + 1) <= size:
            raise RegraftError(
                f"The vocabulary of {name} has {count:,} tokens, but its configuration says {size:,}.\n"
                "They belong to different models. Name the right one with --vocab-file."
            )
        configured = config.get("do_lower_case", normalizer.get("lowercase"))
        self.lower_case = _lower_case(self._ids, configured, lower_case, name)
        self._strip_accents = config.get("strip_accents", normalizer.get("strip_accents"))
        self._split_chinese = config.get("tokenize_chinese_chars", True)
        self.fingerprint = fingerprints.of_values(self._ids, self.lower_case, self._strip_accents)[:16]
        self.cls, self.sep, self.unknown = (self._ids[token] for token in _SPECIAL)
        # Built here, not loaded: a saved one may truncate, and takes "[SEP]" in a passage for the real thing.
        self._tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(self._ids, unk_token="[UNK]"))
        self._tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(
            handle_chinese_chars=self._split_chinese,
            strip_accents=self._strip_accents,
            lowercase=self.lower_case,
        )
        self._tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        self._added = [token for token in saved.get("added_tokens", []) if not token.get("special")]
        self._tokenizer.add_tokens([token["content"] for token in self._added])

    def encode(self, texts: Sequence[str]) -> list[Encoding]:
        """Tokenizes the texts, without special tokens. A repeated text is tokenized once."""
        unique = list(dict.fromkeys(texts))
        encodings = {
            text: Encoding(np.array(tokens.ids, np.int32), np.array(tokens.offsets, np.int32).reshape(-1, 2))
            for text, tokens in zip(unique, self._tokenizer.encode_batch(unique), strict=True)
        }
        return [encodings[text] for text in texts]

    def write(self, folder: str) -> None:
        by_id = {number: token for token, number in self._ids.items()}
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

    def write_for_pairs(self, folder: str) -> None:
        """Is `write`, with a tokenizer.json that adds the special tokens by itself, for use elsewhere."""
        self.write(folder)
        whole = tokenizers.Tokenizer.from_str(self._tokenizer.to_str())
        whole.post_processor = tokenizers.processors.BertProcessing(("[SEP]", self.sep), ("[CLS]", self.cls))
        whole.decoder = tokenizers.decoders.WordPiece()
        whole.save(f"{folder}/{_TOKENIZER}")


def _read_vocab(folder: str, saved: dict, name: str) -> dict[str, int]:
    if os.path.isfile(f"{folder}/{VOCAB}"):
        text = storage.read_bytes(f"{folder}/{VOCAB}").decode("utf-8-sig", "replace")
        # Not splitlines: the Chinese vocabulary has U+2028 as a token.
        ids = {line.rstrip("\r"): number for number, line in enumerate(text.rstrip("\r\n").split("\n"))}
    elif saved.get("model", {}).get("continuing_subword_prefix") == "##":
        ids = saved["model"]["vocab"]
    else:
        raise RegraftError(f"The model {name} has no {VOCAB} beside it. Name one with --vocab-file.")
    if missing := [token for token in _SPECIAL if token not in ids]:
        raise RegraftError(f"The {VOCAB} of {name} lacks {missing[0]}, so it is not BERT's. Check the file.")
    return ids | {token["content"]: token["id"] for token in saved.get("added_tokens", [])}


def _lower_case(ids: dict[str, int], by_files: object, by_user: bool | None, name: str) -> bool:
    """Infers the casing from the vocabulary, and refuses a setting that contradicts it."""
    words = [token for token in ids if token[:1] not in "[<" and token.lower() != token.upper()]
    cased = sum(word != word.lower() for word in words) > _CASED_SHARE * len(words)
    setting = by_files if by_user is None else by_user
    if setting is None or bool(setting) != cased or not words:
        return not cased
    who = f"The tokenizer settings of {name} say" if by_user is None else "You asked"
    conflict = (
        "to lower the case, but its vocabulary has capitals, so they would never be used"
        if cased
        else "not to lower the case, but its vocabulary has no capitals, so any word with one is unknown"
    )
    flag = "--no-do-lower-case" if cased else "--do-lower-case"
    raise RegraftError(f"{who} {conflict}.\nPass {flag}, or name the right vocabulary with --vocab-file.")


def char_span(text: str, tokens: Encoding, first: int, last: int) -> tuple[int, int]:
    """Finds the characters of tokens `first` to `last`, with any final accent that normalising dropped."""
    start, end = int(tokens.offsets[first, 0]), int(tokens.offsets[last, 1])
    while end < len(text) and unicodedata.category(text[end]) == "Mn":
        end += 1
    return start, end
