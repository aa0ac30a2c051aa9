"""ConvNeXt's last norm was trained after pooling, and Keras puts it first in a model without its top."""

import keras
import numpy as np
import pytest
from keras.src.applications.convnext import ConvNeXt

from regraft.backbones.vision import identify
from regraft.checkpoints.strip import strip_head
from regraft.settings import CheckpointOptions
from regraft.tasks.images.network.classifier import Network

PIXELS = np.random.default_rng(0).uniform(0, 255, (2, 64, 64, 3)).astype("float32")


def convnext(**top):
    return ConvNeXt([1, 0, 0, 0], [4] * 4, weights=None, input_shape=(64, 64, 3), name="convnext", **top)


@pytest.fixture
def bare():
    keras.utils.set_random_seed(0)
    model = convnext(include_top=False)
    model.layers[-1].set_weights([np.float32([1, 2, 3, 4]), np.float32([0, 1, 0, -1])])
    return model


def features(model, folder):
    model.save(folder / "m.keras")
    backbone = str(folder / "backbone")
    strip_head(str(folder / "m.keras"), backbone, CheckpointOptions(input_scaling="none"))
    return Network.pretrained(identify.of_backbone(backbone), backbone, classes=1).features(PIXELS).numpy()


def test_a_convnext_without_its_top_gives_the_features_that_its_head_was_trained_on(bare, tmp_path):
    whole = convnext(classes=4, classifier_activation=None)
    whole.set_weights([*bare.get_weights(), np.eye(4), np.zeros(4)])
    expected = whole(PIXELS).numpy()
    assert np.abs(expected - bare(PIXELS).numpy().mean(axis=(1, 2))).max() > 0.01
    assert features(bare, tmp_path) == pytest.approx(expected, abs=1e-4)


def test_a_convnext_that_was_stripped_with_its_norm_first_keeps_that_order(bare, tmp_path):
    bare.name = "convnext_headless"  # as release 0.1 left it
    assert features(bare, tmp_path) == pytest.approx(bare(PIXELS).numpy().mean(axis=(1, 2)), abs=1e-4)


def test_a_convnext_trained_under_a_head_of_its_own_keeps_its_order(bare, tmp_path):
    scores = keras.layers.GlobalAvgPool2D()(keras.layers.Conv2D(3, 1)(bare.output))
    found = features(keras.Model(bare.input, scores), tmp_path)
    assert found == pytest.approx(bare(PIXELS).numpy().mean(axis=(1, 2)), abs=1e-4)
