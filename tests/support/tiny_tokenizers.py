"""The files of a WordPiece, a byte-level BPE and a Unigram tokenizer, for the words of tiny_bert.py."""

import json
import string

import tokenizers
from support.tiny_bert import TOKENS, WORDS

SIZE = 300  # a model's embeddings, which suit all three
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]


def write_wordpiece(folder):
    spare = [f"[unused{n}]" for n in range(SIZE - len(TOKENS))]
    (folder / "vocab.txt").write_text("\n".join(TOKENS + spare) + "\n", "utf-8")


def write_byte_level(folder):
    """As deepset/roberta-base-squad2 has it, without tokenizer.json."""
    merges = ["t h", "th e", "Ġ the", "c a", "ca t", "Ġ cat"]
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokens = [*SPECIAL, *alphabet, *(merge.replace(" ", "") for merge in merges), "<mask>"]
    (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *merges]) + "\n", "utf-8")


def write_unigram(folder):
    """Saved with truncation and padding on, as a training script leaves it."""
    pieces = ["▁", *string.printable.strip(), *(f"▁{word}" for word in WORDS)]
    pieces += [f"spare{n}" for n in range(200 - len(pieces))]
    built = tokenizers.Tokenizer(
        tokenizers.models.Unigram([*((t, 0.0) for t in SPECIAL), *((p, -8.0) for p in pieces)], 3)
    )
    built.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    built.add_special_tokens(SPECIAL)
    built.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> </s> $B </s>", [("<s>", 0), ("</s>", 2)]
    )
    built.enable_truncation(8)
    built.enable_padding(length=8)
    built.save(str(folder / "tokenizer.json"))
