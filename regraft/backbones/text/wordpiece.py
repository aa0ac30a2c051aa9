"""A checkpoint's WordPiece tokenizer, with its casing checked against its vocabulary."""

import json
import os

import tokenizers

from regraft import storage
from regraft.backbones.text.tokenizer import CONFIG, SAVED, SPECIAL_NAMES, Template, Tokenizer, check_size
from regraft.checkpoints import locate
from regraft.errors import RegraftError
from regraft.storage import fingerprints

VOCAB = "vocab.txt"
_SPECIAL = ("[CLS]", "[SEP]", "[UNK]")
# An uncased vocabulary has a few capitals all the same, such as mathematical ones.
_CASED_SHARE = 0.01


def describes(folder: str, saved: dict) -> bool:
    """Tells whether a folder, whose tokenizer.json holds `saved`, has a WordPiece vocabulary."""
    model = saved.get("model", {})
    is_saved = model.get("continuing_subword_prefix") == "##" and "merges" not in model
    return is_saved or os.path.isfile(f"{folder}/{VOCAB}")


def refuse_other_vocab(folder: str, tokenizer: Tokenizer, name: str) -> None:
    """Raises if there is a vocab.txt, as from --vocab-file, whose tokens are not those of `tokenizer`."""
    listed = _read_lines(folder)
    if "[CLS]" in listed and any(
        tokenizer.name_of(number) not in (token, "") for token, number in listed.items()
    ):
        raise RegraftError(
            f"The tokenizer of {name} is its {SAVED}, and {VOCAB} has other tokens.\n"
            f"Leave out --vocab-file, or use a copy without {VOCAB}."
        )


class WordPiece(Tokenizer):
    def __init__(
        self, folder: str, saved: dict, name: str, size: int, lower_case: bool | None, is_trained: bool
    ) -> None:
        config = locate.read_json(folder, CONFIG)
        normalizer = saved.get("normalizer") or {}
        added = saved.get("added_tokens") or _listed_additions(folder, config)
        self._ids = _read_vocab(folder, saved, name) | {token["content"]: token["id"] for token in added}
        check_size(max(self._ids.values()) + 1, size, name)
        configured = config.get("do_lower_case", normalizer.get("lowercase"))
        self.lower_case = _lower_case(self._ids, configured, lower_case, name, is_trained)
        self._strip_accents = config.get("strip_accents", normalizer.get("strip_accents"))
        self._split_chinese = config.get(
            "tokenize_chinese_chars", normalizer.get("handle_chinese_chars", True)
        )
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
        self._tokenizer.post_processor = tokenizers.processors.BertProcessing(
            ("[SEP]", self._sep), ("[CLS]", self._cls)
        )
        self._tokenizer.decoder = tokenizers.decoders.WordPiece()
        self._added = [token for token in added if not token.get("special")]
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


def _read_lines(folder: str) -> dict[str, int]:
    if not os.path.isfile(f"{folder}/{VOCAB}"):
        return {}
    text = storage.read_bytes(f"{folder}/{VOCAB}").decode("utf-8-sig", "replace")
    # Not splitlines: the Chinese vocabulary has U+2028 as a token.
    return {line.rstrip("\r"): number for number, line in enumerate(text.rstrip("\r\n").split("\n"))}


def _read_vocab(folder: str, saved: dict, name: str) -> dict[str, int]:
    if not describes(folder, saved):
        raise RegraftError(f"The model {name} has no {VOCAB} beside it. Name one with --vocab-file.")
    ids = _read_lines(folder) or saved["model"]["vocab"]
    if missing := [token for token in _SPECIAL if token not in ids]:
        raise RegraftError(f"The {VOCAB} of {name} lacks {missing[0]}, so it is not BERT's. Check the file.")
    return ids


def _listed_additions(folder: str, config: dict) -> list[dict]:
    """Reads the added tokens of a tokenizer that was saved without tokenizer.json."""
    if described := config.get("added_tokens_decoder"):
        return [token | {"id": int(number)} for number, token in described.items()]
    special = locate.read_json(folder, SPECIAL_NAMES).get("additional_special_tokens") or []
    listed = locate.read_json(folder, "added_tokens.json").items()
    return [{"content": token, "id": n, "special": token in (*special, *_SPECIAL)} for token, n in listed]


def _lower_case(
    ids: dict[str, int], by_files: object, by_user: bool | None, name: str, is_trained: bool
) -> bool:
    """Returns the casing: as set, or else as the vocabulary shows it.

    A setting that contradicts the vocabulary is refused, unless the model was trained with it.
    """
    if is_trained and by_files is not None and by_user in (None, by_files):
        return bool(by_files)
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
