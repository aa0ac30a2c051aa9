"""A text classifier in Transformers' format, with seeded weights, whose answer moves with every token."""

import numpy as np
from safetensors.numpy import load_file, save_file
from support.tiny_bert import WIDTH, write_one_block, write_transformers
from support.tiny_texts import LABELS


def write_classifier(folder):
    config = {"architectures": ["BertForSequenceClassification"], "id2label": dict(enumerate(LABELS))}
    write_one_block(folder, write_transformers, spread=0.3, **config)
    weights = load_file(folder / "model.safetensors")
    weights = {name: value for name, value in weights.items() if name.startswith("bert.")}
    weights["classifier.weight"] = np.random.default_rng(0).normal(0, 0.5, (3, WIDTH)).astype("float32")
    weights["classifier.bias"] = np.zeros(3, "float32")
    save_file(weights, folder / "model.safetensors")
    return folder
