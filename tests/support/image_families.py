"""A tiny checkpoint of each family of image backbones."""

import re
import zipfile
from dataclasses import dataclass
from functools import partial
from typing import Any

import h5py
import keras
import numpy as np
from support.tf_checkpoints import read, save_v2, slim_tensors
from support.tiny_models import read_checkpoint, write_checkpoint, write_seeded

from regraft.checkpoints.strip import strip_head

NOT_BACKBONE = "classifier|text_model|head"


def write_safetensors(family, missing, folder, complete):
    return write_checkpoint(folder, family, edit=lambda tensors: complete or tensors.pop(missing))


def write_from_reference(family, folder, complete):
    def spoil(tensors):
        del tensors[
            min(name for name in tensors if name.endswith(".bias") and not re.search(NOT_BACKBONE, name))
        ]

    return write_seeded(folder, family, (lambda tensors: None) if complete else spoil)


def write_slim(folder, complete):
    tensors = slim_tensors("slim_inception_v3")
    if not complete:
        del tensors["InceptionV3/Conv2d_1a_3x3/weights"]
    return save_v2(folder / "model.ckpt", tensors)


def write_keras(folder, complete):
    keras.utils.set_random_seed(0)
    convolutions = [keras.layers.Conv2D(4, 3, bias_initializer="random_normal") for _ in range(5)]
    head = keras.layers.Conv2D(2, 1, activation="softmax")
    folder.mkdir()
    path = folder / "model.keras"
    keras.Sequential([keras.Input((16, 16, 3)), keras.layers.Rescaling(1 / 255), *convolutions, head]).save(
        path
    )
    if not complete:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(folder / "parts")
        with h5py.File(folder / "parts/model.weights.h5", "r+") as file:
            del file["layers/conv2d/vars/1"]
        with zipfile.ZipFile(path, "w") as archive:
            for name in ("config.json", "metadata.json", "model.weights.h5"):
                archive.write(folder / "parts" / name, name)
    return path


def read_slim(path):
    return read(path).values()


def read_keras(path):
    return keras.saving.load_model(path).get_weights()


def average(feature_map):
    return feature_map.mean(axis=(0, 1))


def class_token_and_average(tokens):
    return np.r_[tokens[0], tokens[1:].mean(axis=0)]


@dataclass(frozen=True)
class Tiny:
    """A family's smallest checkpoint, and what to expect of it."""

    write: Any  # (folder, complete) to its path. If not complete, it lacks one tensor.
    read: Any = read_checkpoint  # a stripped checkpoint's path to its weights
    scale: Any = lambda pixels: (pixels / 255 - [0.4, 0.5, 0.6]) / [0.2, 0.25, 0.3]
    pool: Any = average
    size: int | None = None


TINY = {
    "dinov2": Tiny(
        partial(write_safetensors, "dinov2", "dinov2.layernorm.bias"), pool=class_token_and_average
    ),
    "vit": Tiny(partial(write_safetensors, "vit", "vit.layernorm.bias"), pool=class_token_and_average),
    "resnet": Tiny(partial(write_safetensors, "resnet", "bn1.running_var")),
    "application": Tiny(write_slim, read_slim, lambda pixels: pixels / 127.5 - 1, size=75),
    "keras": Tiny(write_keras, read_keras, lambda pixels: pixels),
}


def strip_tiny(name, root, complete=True):
    """Returns the stripped folder, and the checkpoint's path in it."""
    assert name in TINY, f"Add a tiny checkpoint of the {name} family to TINY."
    folder = str(root / "stripped")
    return folder, f"{folder}/{strip_head(str(TINY[name].write(root / 'in', complete)), folder).checkpoint}"
