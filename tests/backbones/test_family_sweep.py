"""Takes every family from its checkpoint to an export, and builds every network of keras.applications."""

import importlib.resources

import keras
import keras_hub  # noqa: F401  (registers its layers, as a user's program must)
import numpy as np
import pytest
import tensorflow as tf
from support.exports import assert_agrees_on_images, fitted
from support.image_families import TINY, strip_tiny
from support.image_jobs import ONE_DEVICE, flattened, job_of, take_steps
from support.release_files import command
from support.tiny_models import seeded_references

import regraft
from regraft.backbones.vision import identify
from regraft.backbones.vision.families import FAMILIES
from regraft.checkpoints.applications import APPLICATIONS
from regraft.checkpoints.strip import strip_head
from regraft.tasks.images.network.augmentation import center_crop
from regraft.tasks.images.network.classifier import Network
from regraft.tasks.images.network.files import write_network
from regraft.tasks.images.network.heat_maps import HeatMaps

pytestmark = pytest.mark.sweep


def pixels_for(network):
    size = network.architecture.preprocessing.size
    return np.random.default_rng(0).uniform(0, 255, (2, size, size, 3)).astype(np.float32)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_goes_from_strip_to_features_fine_tuning_saving_and_export(family, records, tmp_path):
    model = fitted(strip_tiny(family, tmp_path)[0], records, tmp_path, TINY[family].size)
    network = regraft.load(model).network
    pixels = pixels_for(network)
    logits = network.model(pixels).numpy()
    np.testing.assert_allclose(keras.saving.load_model(model / "model.keras")(pixels), logits, atol=1e-3)
    grid = HeatMaps(network)(pixels[0], 0)
    assert grid.shape[0] == grid.shape[1]

    job = job_of(records, str(model), batch_size=4, trainable_blocks=1, learning_rate=1e-3)
    top = [v for layer in job.network.backbone.blocks[-1] for v in layer.trainable_weights]
    lower = [v for layer in job.network.backbone.blocks[0] for v in layer.weights]
    top_before, lower_before = flattened(top), flattened(lower)
    assert np.isfinite(take_steps(job, ONE_DEVICE, 2)).all()
    assert not np.array_equal(flattened(top), top_before)
    assert np.array_equal(flattened(lower), lower_before)

    # The model can start another run.
    strip_head(str(model), again := str(tmp_path / "again"))
    features = Network.pretrained(identify.of_backbone(again), again, classes=2).features(pixels)
    np.testing.assert_allclose(features, network.last_block(network.features(pixels)), atol=1e-4)

    for form in ("onnx", "litert"):
        command("export", model, "--format", form, "--out", tmp_path / form)
        assert_agrees_on_images(model, tmp_path / form)


@pytest.mark.parametrize("family", [name for name, family in FAMILIES.items() if family.self_describing])
def test_a_family_runs_in_mixed_precision_at_another_size(family, tmp_path):
    folder, _ = strip_tiny(family, tmp_path)
    native = identify.of_backbone(folder)
    architecture = native.at_size(None if native.fixed_size else 48)
    exact, mixed = (Network.pretrained(architecture, folder, 2, p) for p in ("float32", "mixed_float16"))
    expected, found = (network.features(pixels_for(exact)).numpy() for network in (exact, mixed))
    assert 0 < np.abs(found - expected).max() < 0.03 * np.abs(expected).max()


@pytest.mark.parametrize("family", [name for name in FAMILIES if name in seeded_references()])
def test_a_familys_saved_model_crops_and_answers_as_the_network_does(family, tmp_path):
    folder, _ = strip_tiny(family, tmp_path)
    network = Network.pretrained(identify.of_backbone(folder), folder, classes=2)
    photo = (importlib.resources.files("sklearn.datasets.images") / "china.jpg").read_bytes()
    view = center_crop(photo, network.architecture.preprocessing)[None]
    features = network.features(view).numpy()[0]
    # A head under which the first logit is 1 only for these very features.
    network.head.set_weights([np.c_[features / (features @ features), 0 * features], np.zeros(2)])
    write_network(network, ["a", "b"], str(tmp_path))
    serve = tf.saved_model.load(str(tmp_path / "saved_model")).signatures["serving_default"]
    found = serve(image_bytes=[photo])["probabilities"].numpy()[0, 0]
    assert found == pytest.approx(1 / (1 + np.exp(-1)), abs=3e-3)


@pytest.mark.parametrize("name", APPLICATIONS)
def test_every_application_builds_with_its_known_kernels(name):
    network = Network(identify.untrained(name), classes=2)
    assert all(network.backbone.blocks)
    assert len(network.features.output_shape) == 2
    kernels = (w for w in network.backbone.weights if len(w.shape) == 4)
    # Keras gives NASNetLarge a few more at a fixed size than at an open one.
    assert sum(np.prod(w.shape) for w in kernels) == pytest.approx(APPLICATIONS[name].kernel_values, rel=1e-3)
