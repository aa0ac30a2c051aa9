"""The contract that every entry in the table of backbone families must meet."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from support.image_families import TINY, Tiny, strip_tiny, write_from_reference
from support.tiny_models import seeded_references

from regraft import RegraftError
from regraft.backbones.vision import identify
from regraft.backbones.vision.families import FAMILIES
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.model_card import ModelCard
from regraft.tasks.images.network import files
from regraft.tasks.images.network.classifier import Network

# These run in every `make test`, and the others in the sweep.
QUICK = list(TINY)
# Their weights and pooling are checked in test_source_libraries.py.
TINY |= {name: Tiny(partial(write_from_reference, name)) for name in FAMILIES if name in seeded_references()}
EVERY = [pytest.param(name, marks=() if name in QUICK else pytest.mark.sweep) for name in FAMILIES]
quick_only = pytest.mark.parametrize("name", QUICK, indirect=True)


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


@pytest.mark.slow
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
    files.write_network(network, ["a", "b"], str(tmp_path), saved_model=False)
    card = ModelCard.model_construct(labels=["a", "b"], network=network.architecture.model_dump(mode="json"))
    np.testing.assert_array_equal(
        files.read_network(str(tmp_path), card).features(pixels), network.features(pixels)
    )
