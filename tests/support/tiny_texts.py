"""Texts that the tiny BERT of tiny_bert.py can learn: the labels are the colours that they name."""

import csv
import json

import numpy as np
from safetensors.numpy import save_file
from support.tiny_bert import COLOURS, THINGS, write_one_block, write_transformers

LABELS = COLOURS[:3]


def labelled(count, several=False, seed=0):
    """Returns distinct texts, each with its list of labels."""
    rng, rows = np.random.default_rng(seed), {}
    while len(rows) < count:
        labels = [c for c in LABELS if rng.random() < 0.4] if several else [LABELS[len(rows) % 3]]
        words = [*rng.choice([*THINGS, "the", "old"], rng.integers(3, 7)), *labels, *labels]
        rows[" ".join(rng.permutation(words))] = labels
    return list(rows.items())


def ordered_texts(count):
    """The label is whether "old" comes just before "cat", which the mean of the tokens hardly shows."""
    rng, rows = np.random.default_rng(0), {}
    while len(rows) < count:
        words = list(rng.choice([*COLOURS, "the", "is", "what", *THINGS[1:]], 7))
        label = ["before", "after"][len(rows) % 2]
        words.insert(rng.integers(8), "old cat" if label == "before" else "cat old")
        rows[" ".join(words)] = label
    return list(rows.items())


def write_csv(path, rows, header=("text", "label"), **dialect):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([header, *rows] if header else rows)
    return path


def write_texts(path, count, several=False, seed=0):
    return write_csv(path, [(text, "|".join(labels)) for text, labels in labelled(count, several, seed)])


def write_encoder(folder):
    return write_one_block(folder, write_transformers, spread=0.2)


# What a tokenizer, or the tidying before it, may take differently from one door to another.
AWKWARD = [
    "the red cat",
    "\ufeff \t The OLD  cat\r\nis\rblue \xa0\n",
    "a [SEP] b </s> c <s><pad> [PAD] [MASK] <mask>",
    "the green cat is old " * 800,
    "the" + " " * 20_000 + "blue cat",
    "x" * 20_000 + " red cat",
    "@cafe\u0301 北京 😀",
]


def write_modules(folder, width, pooling="mean", layers=(), **settings):
    """Makes an encoder's folder one of Sentence Transformers, and returns its Dense modules' weights.

    Each of `layers` is "Normalize", or a Dense module's activation and width.
    """
    files = {"1_Pooling/config.json": {"word_embedding_dimension": width, "pooling_mode": pooling}}
    files["sentence_bert_config.json"] = {"max_seq_length": settings.pop("max_seq_length", 12)}
    files["config_sentence_transformers.json"] = settings
    modules, weights, rng = [("Transformer", ""), ("Pooling", "1_Pooling")], [], np.random.default_rng(0)
    for number, layer in enumerate(layers, start=2):
        kind = "Normalize" if layer == "Normalize" else "Dense"
        modules.append((kind, path := f"{number}_{kind}"))
        if kind == "Dense":
            activation, units = layer
            files[f"{path}/config.json"] = {
                "in_features": width,
                "out_features": units,
                "activation_function": f"torch.nn.{activation}",
            }
            kernel, bias = (rng.normal(0, 0.5, shape).astype("float32") for shape in ((units, width), units))
            (folder / path).mkdir()
            save_file({"linear.weight": kernel, "linear.bias": bias}, folder / path / "model.safetensors")
            weights.append((kernel, bias))
            width = units
    files["modules.json"] = [
        {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for n, (kind, path) in enumerate(modules)
    ]
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return weights


def change_json(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))
