"""The contract that every entry in the table of backbone families must meet."""

import re
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from functools import partial
from typing import Any

import h5py
import keras
import numpy as np
import pytest
from tf_checkpoints import read, save_v2, slim_tensors
from tiny_models import read_checkpoint, seeded_references, write_checkpoint, write_seeded

from regraft import RegraftError
from regraft.backbones.vision import identify
from regraft.backbones.vision.families import FAMILIES
from regraft.checkpoints.strip import StrippedCheckpoint, strip_head
from regraft.model_card import ModelCard
from regraft.tasks.images.model import export
from regraft.tasks.images.model.network import Network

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
# These run in every `make test`, and the others in the sweep.
QUICK = list(TINY)
# Their weights and pooling are checked in test_source_libraries.py.
TINY |= {name: Tiny(partial(write_from_reference, name)) for name in FAMILIES if name in seeded_references()}
EVERY = [pytest.param(name, marks=() if name in QUICK else pytest.mark.sweep) for name in FAMILIES]
quick_only = pytest.mark.parametrize("name", QUICK, indirect=True)


def strip_tiny(name, root, complete=True):
    """Returns the stripped folder, and the checkpoint's path in it."""
    assert name in TINY, f"Add a tiny checkpoint of the {name} family to TINY."
    folder = str(root / "stripped")
    return folder, f"{folder}/{strip_head(str(TINY[name].write(root / 'in', complete)), folder).checkpoint}"


@pytest.fixture(scope="module")
def stripped(tmp_path_factory):
    return {name: strip_tiny(name, tmp_path_factory.mktemp(name)) for name in FAMILIES}


@pytest.fixture(scope="module", params=EVERY)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def network(name, stripped):
    folder, _ = stripped[name]
    return Network.pretrained(identify.of_backbone(folder).at_size(TINY[name].size), folder, classes=2)


@pytest.fixture
def pixels(network):
    size = network.architecture.preprocessing.size
    return np.random.default_rng(0).uniform(0, 255, (1, size, size, 3)).astype(np.float32)


def test_identifying_any_family_imports_no_tensorflow(stripped):
    code = """
import sys
from regraft.backbones.vision import identify
print(*(identify.of_backbone(folder).at_size(None, "fast").family for folder in sys.argv[1:]))
print([module for module in ("tensorflow", "keras", "keras_hub") if module in sys.modules])
"""
    folders = [folder for folder, _ in stripped.values()]
    done = subprocess.run([sys.executable, "-c", code, *folders], capture_output=True, text=True)
    assert done.stdout.splitlines() == [" ".join(FAMILIES), "[]"], done.stderr


def test_only_its_own_family_matches_a_checkpoint(name, stripped):
    folder, _ = stripped[name]
    description = StrippedCheckpoint.read(folder)
    assert [other for other, family in FAMILIES.items() if family.match(folder, description)] == [name]


@quick_only
def test_the_backbone_holds_the_checkpoints_weights(name, stripped, network):
    def summaries(arrays):
        """What transposing and reshaping leave unchanged."""
        return {(array.size, float(array.min()), float(array.max())) for array in arrays}

    _, path = stripped[name]
    assert summaries(network.backbone.model.get_weights()) == summaries(TINY[name].read(path))


def test_a_checkpoint_that_lacks_a_tensor_is_refused(name, network, tmp_path):
    with pytest.raises(RegraftError, match=r"missing: |cannot load"):
        _, path = strip_tiny(name, tmp_path, complete=False)
        FAMILIES[name].load_weights(network.backbone, network.architecture, path)


def test_the_stem_blocks_and_norm_hold_each_weight_once(network):
    backbone = network.backbone
    assert len(backbone.blocks) == network.architecture.blocks
    assert all(backbone.blocks)
    layers = [
        *backbone.stem,
        *(layer for block in backbone.blocks for layer in block),
        backbone.norm,
        *backbone.pooler,
    ]
    held = [id(weight) for layer in layers if layer is not None for weight in layer.weights]
    assert sorted(held) == sorted(map(id, backbone.weights))


@quick_only
def test_features_are_the_pooled_output_for_scaled_pixels(name, network, pixels):
    outputs = network.backbone.model(TINY[name].scale(pixels)).numpy()[0]
    np.testing.assert_allclose(network.features(pixels)[0], TINY[name].pool(outputs), rtol=1e-3, atol=1e-4)


def test_lower_and_top_blocks_run_apart_if_activations_are_cached(name, network, pixels):
    shape = FAMILIES[name].token_shape(network.architecture)
    assert shape or not FAMILIES[name].caches_activations
    if FAMILIES[name].caches_activations:
        tokens = network.run_lower_blocks(pixels, 1)
        assert tokens.shape == (1, *shape)
        np.testing.assert_allclose(network.run_top_blocks(tokens, 1), network.features(pixels), atol=1e-5)


def test_a_stateless_family_has_no_batch_norm_or_seeds(name, network):
    has_state = network.batch_norms() or len(network.model.variables) > len(network.model.weights)
    assert FAMILIES[name].stateful or not has_state


def test_a_saved_model_loads_with_the_same_features(network, pixels, tmp_path):
    export.write_network(network, ["a", "b"], str(tmp_path), saved_model=False)
    card = ModelCard.model_construct(labels=["a", "b"], network=network.architecture.model_dump(mode="json"))
    np.testing.assert_array_equal(
        export.read_network(str(tmp_path), card).features(pixels), network.features(pixels)
    )
