"""Loads TF-slim's checkpoints into keras.applications' Inceptions, by an explicit map."""

import re

import keras

from regraft.backbones.vision.base import check_weights_match
from regraft.checkpoints import keras_internals, locate, tensorflow_format
from regraft.checkpoints.types import natural_key

_STEM = ["Conv2d_1a_3x3", "Conv2d_2a_3x3", "Conv2d_2b_3x3", "Conv2d_3b_1x1", "Conv2d_4a_3x3"]
_ROOTS = {"InceptionV3": "InceptionV3", "InceptionResNetV2": "InceptionResnetV2"}
_LEAVES = {"kernel": "weights", "bias": "biases"}


def _block(scope: str, *branches: str) -> list[str]:
    return [
        f"{scope}/Branch_{index}/{name if name.startswith('Conv') else f'Conv2d_{name}'}"
        for index, branch in enumerate(branches)
        for name in branch.split()
    ]


def _inception_v3() -> list[str]:
    one = "0a_1x1"
    five = "0a_1x1 0b_5x5"
    double = "0a_1x1 0b_3x3 0c_3x3"
    seven = "0a_1x1 0b_1x7 0c_7x1"
    long = "0a_1x1 0b_7x1 0c_1x7 0d_7x1 0e_1x7"
    forked = "0a_1x1 0b_3x3 0c_1x3 0d_3x1"
    # The irregular names in 5c, 6a and 7b are slim's own.
    return [
        *_STEM,
        *_block("Mixed_5b", one, five, double, "0b_1x1"),
        *_block("Mixed_5c", one, "0b_1x1 Conv_1_0c_5x5", double, "0b_1x1"),
        *_block("Mixed_5d", one, five, double, "0b_1x1"),
        *_block("Mixed_6a", "1a_1x1", "0a_1x1 0b_3x3 1a_1x1"),
        *(scope for letter in "bcde" for scope in _block(f"Mixed_6{letter}", one, seven, long, "0b_1x1")),
        *_block("Mixed_7a", "0a_1x1 1a_3x3", f"{seven} 1a_3x3"),
        *_block("Mixed_7b", one, "0a_1x1 0b_1x3 0b_3x1", forked, "0b_1x1"),
        *_block("Mixed_7c", one, "0a_1x1 0b_1x3 0c_3x1", forked, "0b_1x1"),
    ]


def _inception_resnet_v2() -> tuple[list[str], dict[str, str]]:
    """Returns the scopes of the convolutions that Keras numbers, in order, and of those that it names."""
    numbered = [*_STEM, *_block("Mixed_5b", "1x1", "0a_1x1 0b_5x5", "0a_1x1 0b_3x3 0c_3x3", "0b_1x1")]
    named = {"conv_7b": "Conv2d_7b_1x1"}

    def repeat(scope: str, kind: str, count: int, *branches: str) -> None:
        for block in (f"{kind}_{n}" for n in range(1, count + 1)):
            where = "Block8" if block == "block8_10" else f"{scope}/{block}"
            numbered.extend(_block(where, *branches))
            named[f"{block}_conv"] = f"{where}/Conv2d_1x1"

    repeat("Repeat", "block35", 10, "1x1", "0a_1x1 0b_3x3", "0a_1x1 0b_3x3 0c_3x3")
    numbered += _block("Mixed_6a", "1a_3x3", "0a_1x1 0b_3x3 1a_3x3")
    repeat("Repeat_1", "block17", 20, "1x1", "0a_1x1 0b_1x7 0c_7x1")
    numbered += _block("Mixed_7a", "0a_1x1 1a_3x3", "0a_1x1 1a_3x3", "0a_1x1 0b_3x3 1a_3x3")
    repeat("Repeat_2", "block8", 10, "1x1", "0a_1x1 0b_1x3 0c_3x1")
    return numbered, named


def _variables(model: keras.Model, application: str) -> dict[str, keras.Variable]:
    numbered, scopes = (_inception_v3(), {}) if application == "InceptionV3" else _inception_resnet_v2()
    # Keras numbers layers as it makes them; model.layers is in another order.
    automatic = [layer.name for layer in model.layers if re.fullmatch(r"conv2d(_\d+)?", layer.name)]
    scopes |= dict(zip(sorted(automatic, key=natural_key), numbered, strict=True))
    variables = {}
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            scope = f"{scopes[keras_internals.producer(layer.input)[0].name]}/BatchNorm"
        else:
            scope = scopes.get(layer.name, "")
        for variable in layer.weights:
            variables[f"{_ROOTS[application]}/{scope}/{_LEAVES.get(variable.name, variable.name)}"] = variable
    return variables


def load_weights(model: keras.Model, application: str, prefix: str) -> None:
    root = f"{_ROOTS[application]}/"
    # A user's own scope, like tower_0/, may stand before slim's.
    stored = tensorflow_format.read_tensors(locate.files_at(prefix))
    tensors = {name[max(name.find(root), 0) :]: value for name, value in stored.items()}
    variables = _variables(model, application)
    shared = [name for name in variables if name in tensors]
    check_weights_match(
        f"slim's {_ROOTS[application]}",
        missing=[name for name in variables if name not in tensors],
        misshapen=[f"{n} {list(tensors[n].shape)}" for n in shared if tensors[n].shape != variables[n].shape],
        unused=sorted(tensors.keys() - variables.keys()),
    )
    for name, variable in variables.items():
        variable.assign(tensors[name])
