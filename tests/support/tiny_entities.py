"""Texts whose entities a tiny BERT can learn: colours, and things with any "old" before them."""

import json
import re

import numpy as np
from safetensors.numpy import load_file, save_file
from support.tiny_bert import COLOURS, THINGS, WIDTH
from support.tiny_texts import change_json, write_encoder

_ENTITY = re.compile(rf"\b((?P<COLOUR>{'|'.join(COLOURS)})|(?P<THING>(old )?({'|'.join(THINGS)})))\b")


def sentences(count, seed=0):
    rng, texts = np.random.default_rng(seed), {}
    while len(texts) < count:
        things = [f"{rng.choice(['', 'old '])}{thing}" for thing in rng.choice(THINGS, 2)]
        parts = [*things, rng.choice(COLOURS), *rng.choice(["the", "is", "what", "paris", "?", "😀", "b"], 4)]
        texts[" ".join(rng.permutation(parts))] = None
    return list(texts)


def spans_in(text):
    return [
        (found.start(), found.end(), "COLOUR" if found["COLOUR"] else "THING")
        for found in _ENTITY.finditer(text)
    ]


def write_objects(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), "utf-8")
    return path


def write_entities(path, count, seed=0):
    return write_objects(path, ({"text": text, "label": spans_in(text)} for text in sentences(count, seed)))


def write_token_classifier(folder, tags):
    """Writes a checkpoint with seeded weights, as Transformers saves a token classifier."""
    write_encoder(folder)
    weights = {k: v for k, v in load_file(folder / "model.safetensors").items() if k.startswith("bert.")}
    head = np.random.default_rng(0).normal(0, 1, (len(tags), WIDTH + 1)).astype("float32")
    weights |= {"classifier.weight": head[:, 1:].copy(), "classifier.bias": head[:, 0].copy()}
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    change_json(
        folder / "config.json", architectures=["BertForTokenClassification"], id2label=dict(enumerate(tags))
    )
    return folder
