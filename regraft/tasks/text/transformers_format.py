"""Expresses pooling and a linear head in the layers of Transformers' own classifiers.

Those read only the first token. So one more block is added, whose attention is even over all tokens: it
moves their mean to every position, and its norm is the features' own. No custom code is needed to load it.
"""

import numpy as np

from regraft.backbones.text.config import CLASSIFIER_SUFFIX, EncoderConfig
from regraft.backbones.text.weights import Weights

# In config.json: says that the last block is that one, and how it pools.
POOLING_KEY = "regraft_pooling"
# Applied twice, so that the mean drowns the token that it is added to. That overflows float16.
_GAIN = 512.0
# Features pass unchanged through tanh once they are this small, and through ReLU once raised by this much.
_TANH_SCALE, _RELU_SHIFT = 2.0**-10, 64.0


def on_top(config: EncoderConfig, pooling: str, head: Weights | None) -> tuple[Weights, dict[str, object]]:
    """Returns the weights to add to the encoder's, and the content of config.json."""
    width, inner, family = config.hidden_size, config.intermediate_size, config.family
    identity, zeros = np.eye(width), np.zeros(width)
    layers = {
        **dict.fromkeys(("attention.self.query", "attention.self.key"), 0 * identity),
        **dict.fromkeys(
            ("attention.self.value", "attention.output.dense"), identity * _GAIN * (pooling == "mean")
        ),
        **dict.fromkeys(("attention.output.LayerNorm", "output.LayerNorm"), zeros + 1),
        "intermediate.dense": np.zeros((inner, width)),
        "output.dense": np.zeros((width, inner)),
    }
    block = f"encoder.layer.{config.num_hidden_layers}"
    dense = {f"{block}.{name}": (weight, np.zeros(len(weight))) for name, weight in layers.items()}
    deeper = config.model_copy(update={"num_hidden_layers": config.num_hidden_layers + 1})
    described = deeper.to_transformers(None) | {POOLING_KEY: pooling}
    if head:
        (first, activation, last), kernel = family.classifier, head["head.weight"].astype(np.float64)
        scale, shift = (_TANH_SCALE, 0) if activation == "tanh" else (1, _RELU_SHIFT)
        dense[first] = scale * identity, zeros + shift
        dense[last] = kernel / scale, head["head.bias"] - shift * kernel.sum(axis=1)
        described["architectures"] = [family.class_prefix + CLASSIFIER_SUFFIX]
    weights = {
        f"{name}.{part}": value.astype(np.float32)
        for name, pair in dense.items()
        for part, value in zip(("weight", "bias"), pair, strict=True)
    }
    return weights, described


def described(labels: list[str], multi_label: bool) -> dict[str, object]:
    """Returns what config.json says of a classifier's labels."""
    return {
        "id2label": {str(number): label for number, label in enumerate(labels)},
        "label2id": {label: number for number, label in enumerate(labels)},
        "problem_type": f"{'multi' if multi_label else 'single'}_label_classification",
    }
