"""Expresses pooling and a linear head in the layers of Transformers' own classifiers.

Those read only the first token. So one more block is added, whose attention is even over all tokens: it
moves their mean to every position, and its norm is the features' own. No custom code is needed to load it.
Every weight and activation stays within float16, and no small value is added to a large one, which bfloat16
would round away.
"""

import math

import numpy as np
from scipy import fft

from regraft.backbones.text.config import CLASSIFIER_SUFFIX, EncoderConfig
from regraft.backbones.text.weights import Weights

# In config.json: says that the last block is that one, and how it pools.
POOLING_KEY = "regraft_pooling"
# In config.json: the factor by which the encoder's last norm was scaled down for that block.
SCALE_KEY = "regraft_output_scale"
# Applied twice, so that the mean drowns the token that it is added to.
_GAIN = 512.0
# Half of float16's range.
_LARGEST = 2.0**15
# Values pass unchanged through tanh once they are this small.
_TANH_SCALE = 2.0**-10
# Rotated features are about standard normal, so they pass through ReLU once raised by this much.
_RELU_SHIFT = 8.0

Dense = tuple[np.ndarray, np.ndarray]


def with_pooling(config: EncoderConfig, encoder: Weights, pooling: str) -> tuple[Weights, dict[str, object]]:
    """Returns the weights and the config.json of an encoder whose output is the features."""
    width = config.hidden_size
    inner = config.intermediate_size
    gain = _GAIN if pooling == "mean" else 0
    kernels = {
        **dict.fromkeys(("attention.self.query", "attention.self.key"), np.zeros((width, width))),
        **dict.fromkeys(("attention.self.value", "attention.output.dense"), gain * np.eye(width)),
        **dict.fromkeys(("attention.output.LayerNorm", "output.LayerNorm"), np.ones(width)),
        "intermediate.dense": np.zeros((inner, width)),
        "output.dense": np.zeros((width, inner)),
    }
    block = f"encoder.layer.{config.num_hidden_layers}"
    added = _named({f"{block}.{name}": (kernel, np.zeros(len(kernel))) for name, kernel in kernels.items()})
    # No output of a norm is larger than this. The scale is a power of two, so it can be undone exactly.
    weight, bias = (encoder[name] for name in _last_norm(config))
    largest = float(np.max(np.abs(weight) * math.sqrt(width) + np.abs(bias))) * gain**2
    scale = 2.0 ** -math.ceil(math.log2(max(largest / _LARGEST, 1)))
    deeper = config.model_copy(update={"num_hidden_layers": config.num_hidden_layers + 1})
    described = deeper.to_transformers(None) | {POOLING_KEY: pooling, SCALE_KEY: scale}
    return scaled(config, encoder, scale) | added, described


def scaled(config: EncoderConfig, encoder: Weights, factor: float) -> Weights:
    """Returns the weights of an encoder whose output is `factor` times as large."""
    return encoder | {name: encoder[name] * np.float32(factor) for name in _last_norm(config)}


def _last_norm(config: EncoderConfig) -> list[str]:
    block = f"encoder.layer.{config.num_hidden_layers - 1}"
    return [f"{block}.output.LayerNorm.{part}" for part in ("weight", "bias")]


def classifier(config: EncoderConfig, head: Weights) -> Weights:
    """Returns the family's two dense layers, which with their activation between them equal a linear head."""
    first, activation, last = config.family.classifier
    kernel = head["head.weight"].astype(np.float64)
    bias = head["head.bias"]
    classes, width = kernel.shape
    if 2 * classes <= width:
        # The first layer gives each logit and its negative. ReLU passes one of the two, and tanh both.
        signed = np.eye(width, classes) - np.eye(width, classes, -classes)
        inner = signed @ kernel, signed @ bias
        outer = signed.T / (2 if activation == "tanh" else 1), np.zeros(classes)
    else:
        # The rotation spreads the few large features over all units.
        rotation = fft.dct(np.eye(width), norm="ortho")
        shift = np.full(width, 0 if activation == "tanh" else min(_RELU_SHIFT, math.sqrt(width)))
        inner = rotation, shift
        outer = kernel @ rotation.T, bias - kernel @ rotation.T @ shift
    scale = max(_TANH_SCALE, np.abs(outer[0]).max() / _LARGEST) if activation == "tanh" else 1
    return _named({first: (inner[0] * scale, inner[1] * scale), last: (outer[0] / scale, outer[1])})


def no_classifier(config: EncoderConfig) -> Weights:
    """Returns a last layer of a shape that fits no classifier, so that loading the folder as one fails.

    Transformers would fill in a missing layer at random, and answer with it.
    """
    return _named({config.family.classifier[-1]: (np.zeros((1, 1)), np.zeros(1))})


def _named(layers: dict[str, Dense]) -> Weights:
    return {
        f"{name}.{part}": value.astype(np.float32)
        for name, pair in layers.items()
        for part, value in zip(("weight", "bias"), pair, strict=True)
    }


def described(config: EncoderConfig, labels: list[str], problem_type: str) -> dict[str, object]:
    """Returns what config.json says of a classifier."""
    return {
        "architectures": [config.family.class_prefix + CLASSIFIER_SUFFIX],
        "id2label": {str(number): label for number, label in enumerate(labels)},
        "label2id": {label: number for number, label in enumerate(labels)},
        "problem_type": problem_type,
    }
