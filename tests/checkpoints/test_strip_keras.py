import json

import h5py
import keras
import numpy as np
import pytest
from keras import layers
from keras.src.legacy.saving.legacy_h5_format import save_weights_to_hdf5_group

from regraft import RegraftError
from regraft.checkpoints.strip import strip_head
from regraft.settings import CheckpointOptions

PIXELS = np.random.default_rng(0).uniform(0, 1, (2, 8, 8, 3)).astype("float32")


def two_headed():
    """Returns the model, and the model that stripping should leave."""
    pixels = keras.Input((8, 8, 3))
    early = layers.BatchNormalization()(layers.Conv2D(4, 3)(pixels))
    side = layers.Dense(6, activation="relu")(layers.Flatten()(layers.Conv2D(2, 3)(early)))
    hidden = layers.Dense(5, activation="relu", name="hidden")(layers.GlobalAvgPool2D()(early))
    outputs = [
        layers.Dense(5, name="aux")(side),
        layers.Softmax()(layers.Dense(5)(layers.Dropout(0.1)(hidden))),
    ]
    return keras.Model(pixels, outputs), keras.Model(pixels, hidden)


def nested():
    base = keras.Sequential([keras.Input((8, 8, 3)), layers.DepthwiseConv2D(3), layers.Conv2D(4, 1)])
    top = keras.Sequential([layers.GlobalAvgPool2D(), layers.Dense(7, activation="relu"), layers.Dense(5)])
    model = keras.Sequential([keras.Input((8, 8, 3)), base, top])
    return model, keras.Sequential([keras.Input((8, 8, 3)), base, *top.layers[:2]])


def convolutional():
    backbone = [
        keras.Input((8, 8, 3)),
        layers.Conv2D(5, 1, activation="relu"),
        layers.GlobalAvgPool2D(keepdims=True),
    ]
    return keras.Sequential([*backbone, layers.Conv2D(5, 1), layers.Flatten()]), keras.Sequential(backbone)


def stripped(source, out, **options):
    description = strip_head(str(source), str(out), CheckpointOptions(**options))
    return description, keras.saving.load_model(out / description.checkpoint)


def assert_same(model, expected, pixels=PIXELS):
    assert [w.tobytes() for w in model.get_weights()] == [w.tobytes() for w in expected.get_weights()]
    np.testing.assert_allclose(model(pixels), expected(pixels), atol=1e-6)


@pytest.mark.parametrize("build", [two_headed, nested, convolutional])
@pytest.mark.parametrize("name", ["m.keras", "m.h5", "m.weights.h5"])
def test_every_kind_of_file_gives_the_backbone_as_a_keras_model(tmp_path, build, name):
    model, backbone = build()
    (model.save_weights if "weights" in name else model.save)(tmp_path / name)
    (tmp_path / "m.json").write_text(model.to_json())
    description, result = stripped(tmp_path / name, tmp_path / "out")
    assert description.classes == 5
    assert_same(result, backbone)


def dense(width, activation=None):
    return layers.Dense(width, activation=activation)


@pytest.mark.parametrize(
    ("top", "width"),
    [
        (lambda x: [dense(5, "softmax")(x), dense(1, "relu")(dense(7, "relu")(x))], 6),
        (lambda x: [dense(5, "softmax")(x), dense(4)(dense(7, "relu")(x))], 6),
        (lambda x: layers.Softmax()(layers.BatchNormalization()(dense(5)(x))), 6),
        (lambda x: layers.Concatenate()([dense(5, "softmax")(x), dense(4, "softmax")(x)]), 6),
        (lambda x: layers.LeakyReLU()(dense(16)(x)), 16),
        (lambda x: keras.ops.relu(dense(16)(x)), 16),
        (lambda x: layers.UnitNormalization()(dense(16)(x)), 16),
    ],
)
def test_scores_go_and_hidden_layers_stay(tmp_path, top, width):
    pixels = keras.Input((8, 8, 3))
    keras.Model({"image": pixels}, top(layers.GlobalAvgPool2D()(layers.Conv2D(6, 3)(pixels)))).save(
        tmp_path / "m.keras"
    )
    assert stripped(tmp_path / "m.keras", tmp_path / "out")[1]({"image": PIXELS}).shape == (2, width)


def test_a_stripped_model_is_recognised_when_its_file_is_moved(tmp_path):
    keras.Sequential([keras.Input((3,)), layers.Dense(4), layers.Dense(2)]).save(tmp_path / "m.keras")
    strip_head(str(tmp_path / "m.keras"), str(tmp_path / "once"))
    moved = (tmp_path / "once/backbone.keras").rename(tmp_path / "moved.keras")
    assert stripped(moved, tmp_path / "twice")[0].dropped == []


def test_patterns_cut_a_keras_model_only_from_its_end(tmp_path):
    model, _ = two_headed()
    model.save(tmp_path / "m.keras")
    assert stripped(tmp_path / "m.keras", tmp_path / "out", drop="hidden")[1].output.shape == (None, 4)
    with pytest.raises(RegraftError, match="hidden/bias, hidden/kernel would be cut off too"):
        stripped(tmp_path / "m.keras", tmp_path / "out", drop="batch_normalization*")


def test_keras_2s_obsolete_arguments_and_slashes_are_read(tmp_path):
    top = [layers.DepthwiseConv2D(3, name="a_b"), layers.GlobalAvgPool2D(), layers.Dense(2)]
    model = keras.Sequential([keras.Input((8, 8, 3)), *top])
    model.save(tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        config = json.loads(file.attrs["model_config"])
        config["config"]["layers"][1]["config"] |= {"groups": 1, "name": "a/b"}
        file.attrs["model_config"] = json.dumps(config)
    result = stripped((tmp_path / "m.h5").rename(tmp_path / "old.keras"), tmp_path / "out")[1]
    assert_same(result, keras.Sequential([keras.Input((8, 8, 3)), *top[:2]]))


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_stored_code_is_not_run(tmp_path, name):
    doubling = layers.Lambda(lambda x: 2 * x, output_shape=(3,))
    keras.Sequential([keras.Input((3,)), doubling, layers.Dense(4), layers.Dense(2)]).save(tmp_path / name)
    with pytest.raises(RegraftError, match="Lambda and custom layers are not run"):
        stripped(tmp_path / name, tmp_path / "out")


@pytest.mark.parametrize("name", ["m.weights.h5", "legacy.h5"])
def test_bare_weights_load_into_the_users_own_headless_model(tmp_path, name):
    def build(*head):
        backbone = [layers.Conv2D(4, 3), layers.GlobalAvgPool2D(), layers.Dense(7, activation="relu")]
        return keras.Sequential([keras.Input((8, 8, 3)), *backbone, *head])

    model, headless = build(layers.Dense(5)), build()
    if name == "legacy.h5":
        with h5py.File(tmp_path / name, "w") as file:
            save_weights_to_hdf5_group(file, model)
    else:
        model.compile("adam", "mse")
        model.optimizer.build(model.trainable_variables)
        model.save_weights(tmp_path / name)
    description = strip_head(str(tmp_path / name), str(tmp_path / "out"))
    headless.load_weights(tmp_path / "out" / description.checkpoint)
    assert description.classes == 5
    assert description.kept == 4
    assert [w.tobytes() for w in headless.get_weights()] == [w.tobytes() for w in model.get_weights()[:4]]
    with pytest.raises(RegraftError, match="do not fit MobileNet"):
        stripped(tmp_path / name, tmp_path / "out", architecture="MobileNet")


def test_bare_weights_of_an_application_are_recognised(tmp_path):
    model = keras.applications.MobileNet(weights=None, classes=7)
    model.save_weights(tmp_path / "m.weights.h5")
    description, result = stripped(tmp_path / "m.weights.h5", tmp_path / "out")
    assert description.architecture == "MobileNet"
    assert description.classes == 7
    assert [w.tobytes() for w in result.get_weights()] == [w.tobytes() for w in model.get_weights()[:-2]]


@pytest.mark.parity
def test_a_real_keras_2_mobilenet_loses_only_its_last_convolution(real_data, tmp_path):
    description, result = stripped(real_data / "checkpoints/keras_mobilenet_v1_025", tmp_path)
    assert description.dropped == ["conv_preds/bias", "conv_preds/kernel"]
    assert description.classes == 1000
    assert result.output.shape == (None, 1, 1, 256)
