"""A checkpoint's WordPiece tokenizer, with its casing checked against its vocabulary."""

import json
import os

import tokenizers

from regraft import storage
from regraft.backbones.text.tokenizer import CONFIG, SAVED, Template, Tokenizer, check_size
from regraft.checkpoints import locate
from regraft.errors import RegraftError
from regraft.storage import fingerprints

VOCAB = "vocab.txt"
_SPECIAL = ("[CLS]", "[SEP]", "[UNK]")
# An uncased vocabulary has a few capitals all the same, such as mathematical ones.
_CASED_SHARE = 0.01


def describes(folder: str, saved: dict) -> bool:
    """Tells whether a folder, whose tokenizer.json holds `saved`, has a WordPiece vocabulary."""
    return (
        os.path.isfile(f"{folder}/{VOCAB}") or saved.get("model", {}).get("continuing_subword_prefix") == "##"
    )


class WordPiece(Tokenizer):
    def __init__(self, folder: str, saved: dict, name: str, size: int, lower_case: bool | None) -> None:
        config = locate.read_json(folder, CONFIG)
        normalizer = saved.get("normalizer") or {}
        self._ids = _read_vocab(folder, saved, name)
        check_size(max(self._ids.values()) + 1, size, name)
        configured = config.get("do_lower_case", normalizer.get("lowercase"))
        self.lower_case = _lower_case(self._ids, configured, lower_case, name)
        self._strip_accents = config.get("strip_accents", normalizer.get("strip_accents"))
        self._split_chinese = config.get("tokenize_chinese_chars", True)
        self.fingerprint = fingerprints.of_values(self._ids, self.lower_case, self._strip_accents)[:16]
        self._cls, self._sep, self.unknown = (self._ids[token] for token in _SPECIAL)
        self.template = Template((self._cls,), (self._sep,), self._sep, 1, self._ids.get("[PAD]", 0))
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

    def write(self, folder: str) -> None:
        by_id = {number: token for token, number in self._ids.items()}
        lines = (by_id.get(number, f"[repeated{number}]") + "\n" for number in range(max(by_id) + 1))
        storage.write_bytes(f"{folder}/{VOCAB}", "".join(lines).encode())
        config = {
            "do_lower_case": self.lower_case,
            "strip_accents": self._strip_accents,
            "tokenize_chinese_chars": self._split_chinese,
        }
        storage.write_bytes(f"{folder}/{CONFIG}", json.dumps(config, indent=2).encode())
        if self._added:
            self._tokenizer.save(f"{folder}/{SAVED}")

    def write_for_pairs(self, folder: str) -> None:
        self.write(folder)
        whole = tokenizers.Tokenizer.from_str(self._tokenizer.to_str())
        whole.post_processor = tokenizers.processors.BertProcessing(
            ("[SEP]", self._sep), ("[CLS]", self._cls)
        )
        whole.decoder = tokenizers.decoders.WordPiece()
        whole.save(f"{folder}/{SAVED}")


def _read_vocab(folder: str, saved: dict, name: str) -> dict[str, int]:
    if os.path.isfile(f"{folder}/{VOCAB}"):
        text = storage.read_bytes(f"{folder}/{VOCAB}").decode("utf-8-sig", "replace")
        # Not splitlines: the Chinese vocabulary has U+2028 as a token.
        ids = {line.rstrip("\r"): number for number, line in enumerate(text.rstrip("\r\n").split("\n"))}
    elif describes(folder, saved):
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
