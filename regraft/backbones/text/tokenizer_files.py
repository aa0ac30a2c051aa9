"""Chooses how a checkpoint's tokenizer is read, and refuses one whose tokens Regraft cannot reproduce."""

import json
import os

import tokenizers

from regraft import storage
from regraft.backbones.text import wordpiece
from regraft.backbones.text.tokenizer import (
    AS_SAVED,
    CONFIG,
    SAVED,
    SPECIAL_NAMES,
    STEPS_KEY,
    Template,
    Tokenizer,
    build,
    check_size,
)
from regraft.checkpoints import locate
from regraft.errors import RegraftError
from regraft.model_card import ModelCard
from regraft.storage import fingerprints

# Transformers' classes, without "Tokenizer" and "Fast", that are BERT's under another name.
_LIKE_BERT = ("Bert", "ConvBert", "DistilBert", "Electra", "LayoutLM", "MobileBert", "SqueezeBert")
# Those that do nothing to a text but what tokenizer.json says.
_DESCRIBED = (
    *("PreTrained", "TokenizersBackend", "Roberta", "XLMRoberta", "Camembert", "Albert", "Herbert"),
    *("Bart", "Longformer", "MPNet", "BigBird", "Deberta", "DebertaV2", "RemBert"),
)
_VOCAB = "vocab.json"
_MERGES = "merges.txt"
_SENTENCEPIECE = "sentencepiece.bpe.model"


def read_tokenizer(folder: str, name: str, size: int, lower_case: bool | None, is_trained: bool) -> Tokenizer:
    """Opens the tokenizer that a folder's files describe.

    The family does not decide: some BERTs have XLM-RoBERTa's tokenizer, and some RoBERTas BERT's.

    Args:
        folder: A local folder.
        name: What messages call the model.
        size: The number of the model's word embeddings.
        lower_case: The casing that the user asked for, if any.
        is_trained: Whether the model was trained for a task with these files, so that their settings rule.
    """
    settings = locate.read_json(folder, locate.CONFIG) | locate.read_json(folder, CONFIG)
    stated = str(settings.get("tokenizer_class") or "")
    kind = stated.removesuffix("Fast").removesuffix("Tokenizer")
    saved = locate.read_json(folder, SAVED)
    is_described = bool(saved) and kind in _DESCRIBED
    has_vocab = wordpiece.describes(folder, saved)
    is_known = kind in ("", *_LIKE_BERT) or is_described or (kind in _DESCRIBED and not has_vocab)
    # A model that Regraft made was trained on the tokens that its files give, whatever else they say.
    is_own = ModelCard.is_in(folder)
    if not (is_known or is_own):
        raise RegraftError(
            f"The model {name} cuts texts into tokens with {stated}, which Regraft cannot run.\n"
            f"Use another model. If a {SAVED} gives the same tokens, put it in a copy of the folder, and set "
            f'tokenizer_class to "{AS_SAVED}" in {CONFIG}.'
        )
    splitter = saved.get("pre_tokenizer") or {}
    if splitter.get("type") == "ByteLevel" and "add_prefix_space" in settings and not is_own:
        splitter["add_prefix_space"] = bool(settings["add_prefix_space"])  # as Transformers does
    if is_described or (not has_vocab and _has_saved_tokenizer(folder, saved)):
        tokenizer = SavedTokenizer(folder, saved, name, size, lower_case)
        wordpiece.refuse_other_vocab(folder, tokenizer, name)
        return tokenizer
    return wordpiece.WordPiece(folder, saved, name, size, lower_case, is_trained)


def _has_saved_tokenizer(folder: str, saved: dict) -> bool:
    """Tells whether a folder, whose tokenizer.json holds `saved`, has such a tokenizer or a part of one."""
    return bool(saved) or any(os.path.isfile(f"{folder}/{n}") for n in (_VOCAB, _MERGES, _SENTENCEPIECE))


class SavedTokenizer(Tokenizer):
    """Any tokenizer that tokenizer.json describes, or a byte-level BPE from vocab.json and merges.txt."""

    def __init__(
        self,
        folder: str,
        saved: dict,
        name: str,
        size: int | None,
        lower_case: bool | None,
        with_steps: bool = False,
    ) -> None:
        """`with_steps` keeps the normalizers that Regraft added for use elsewhere."""
        self._settings = {file: locate.read_json(folder, file) for file in (CONFIG, SPECIAL_NAMES)}
        settings = self._settings[CONFIG] | self._settings[SPECIAL_NAMES]
        if not saved and not all(os.path.isfile(f"{folder}/{file}") for file in (_VOCAB, _MERGES)):
            raise RegraftError(
                f"The model {name} has neither {SAVED} nor both of {_VOCAB} and {_MERGES}.\n"
                "In Transformers, load it with AutoTokenizer, and call save_pretrained() on its folder."
            )
        try:
            saved = saved or _byte_level(folder, settings)
            self._saved: dict = saved | {"truncation": None, "padding": None}
            if (steps := self._settings[CONFIG].pop(STEPS_KEY, 0)) and not with_steps:
                normalizers = self._saved["normalizer"]["normalizers"][steps:]
                self._saved["normalizer"] = normalizers[0] if normalizers else None
            self._tokenizer = build(self._saved)
        except RegraftError:
            raise
        except Exception as error:  # the library raises nothing narrower
            raise RegraftError(
                f"The tokenizer of {name} cannot be read: {error}. Download it again."
            ) from None
        if size:
            check_size(self._tokenizer.get_vocab_size(), size, name)
        self.unknown = self._id_of(settings.get("unk_token") or "<unk>", -1)
        self.template = self._read_template(self._id_of(settings.get("pad_token") or "<pad>", 0), name)
        self.fingerprint = fingerprints.of_values(self._saved)[:16]
        upper, lower = self.encode(["A", "a"])
        self.lower_case = upper.ids.tolist() == lower.ids.tolist()
        if lower_case not in (None, self.lower_case):
            flag = "--do-lower-case" if lower_case else "--no-do-lower-case"
            raise RegraftError(f"The tokenizer of {name} decides its own casing. Leave out {flag}.")

    def _id_of(self, token: str | dict, default: int) -> int:
        content = token["content"] if isinstance(token, dict) else token
        added = (entry["id"] for entry in self._saved["added_tokens"] if entry["content"] == content)
        token_id = next(added, self._tokenizer.token_to_id(content))
        return default if token_id is None else token_id

    def _read_template(self, pad: int, name: str) -> Template:
        pair = self._tokenizer.encode("a", "a")
        first, second = ([n for n, of in enumerate(pair.sequence_ids) if of == text] for text in (0, 1))
        if not (first and second and first[0] > 0 and second[-1] == len(pair.ids) - 2):
            raise RegraftError(
                f"The tokenizer of {name} does not open a pair of texts with a special token and close it "
                "with one.\nUse the tokenizer that the model was trained with."
            )
        opening = pair.ids[: first[0]]
        between = pair.ids[first[-1] + 1 : second[0]]
        return Template(tuple(opening), tuple(between), pair.ids[-1], pair.type_ids[second[0]], pad)

    def write(self, folder: str) -> None:
        for file, content in (self._settings | {SAVED: self._saved}).items():
            if content:
                storage.write_bytes(f"{folder}/{file}", json.dumps(content).encode())


def _byte_level(folder: str, settings: dict) -> dict:
    """Describes RoBERTa's tokenizer as tokenizer.json would."""
    prefix_space = bool(settings.get("add_prefix_space"))
    built = tokenizers.Tokenizer(tokenizers.models.BPE.from_file(f"{folder}/{_VOCAB}", f"{folder}/{_MERGES}"))
    built.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=prefix_space)
    built.decoder = tokenizers.decoders.ByteLevel()
    ids = built.get_vocab()
    built.add_special_tokens([token for token in ("<s>", "<pad>", "</s>", "<unk>", "<mask>") if token in ids])
    added = locate.read_json(folder, "added_tokens.json")
    built.add_tokens(sorted(added, key=added.__getitem__))
    built.post_processor = tokenizers.processors.RobertaProcessing(
        ("</s>", ids["</s>"]), ("<s>", ids["<s>"]), add_prefix_space=prefix_space
    )
    return json.loads(built.to_str())
