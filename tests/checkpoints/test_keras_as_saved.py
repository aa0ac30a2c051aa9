"""Keras models as Keras 2 and Keras 3 saved them: their outputs, their input scaling, and their code."""

import functools
import itertools
import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support.pictures import speckled

from regraft import RegraftError
from regraft.backbones.vision import identify
from regraft.checkpoints import strip
from regraft.settings import CheckpointOptions
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.images.network import files
from regraft.tasks.images.network.classifier import Network
from regraft.tasks.images.network.embedder import ImageEmbedder

pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")

SHAPE = (8, 8, 3)
PIXELS = np.random.default_rng(0).uniform(0, 255, (2, *SHAPE)).astype("float32")


def trained(model):
    """Gives every weight a value that it would not have if it were left out."""
    draws = np.random.default_rng(1)
    model.set_weights(
        [
            draws.uniform(0.1, 0.6, w.shape) * draws.choice([1, 1 if w.ndim == 1 else -1], w.shape)
            for w in model.get_weights()
        ]
    )
    return model


def base_of(k):
    pixels = k.Input(SHAPE)
    early = k.layers.BatchNormalization(name="conv1_bn")(k.layers.Conv2D(4, 3, padding="same")(pixels))
    deep = k.layers.DepthwiseConv2D(3, padding="same")(k.layers.ReLU(6)(early))
    return k.Model(pixels, k.layers.Add()([early, deep]), name="base")


def teachable_machine(k):
    body = k.Sequential([base_of(k), k.layers.GlobalAveragePooling2D()])
    hidden = k.layers.Dense(6, activation="relu", input_shape=(4,))
    model = k.Sequential([body, k.Sequential([hidden, k.layers.Dense(3, "softmax", use_bias=False)])])
    return model, lambda x: hidden(body(x))


def base_in_sequential(k):
    base, pool = base_of(k), k.layers.GlobalAveragePooling2D()
    base.trainable = False
    return k.Sequential([base, pool, k.layers.Dropout(0.2), k.layers.Dense(3)]), lambda x: pool(base(x))


def behind(scale, last=lambda k: k.layers.GlobalAveragePooling2D()):
    """Builds as Keras's guide to transfer learning does, with `scale` in front of the base."""

    def build(k):
        pixels = k.Input(SHAPE)
        features = last(k)(base_of(k)(scale(k, k.layers.RandomFlip()(pixels)), training=False))
        infer = functools.partial(k.Model(pixels, features), training=False)
        return k.Model(pixels, k.layers.Dense(3, "softmax")(features)), infer

    return build


SCALED = {
    "mobilenet": behind(lambda k, x: k.applications.mobilenet_v2.preprocess_input(x)),
    "caffe": behind(lambda k, x: k.applications.resnet50.preprocess_input(x)),
    "torch": behind(lambda k, x: k.applications.densenet.preprocess_input(x)),
    "rescaling": behind(lambda k, x: k.layers.Rescaling(1 / 255)(x)),
    "flatten": behind(lambda k, x: x / 255.0, lambda k: k.layers.Flatten()),
}
UNSCALED = {"teachable": teachable_machine, "sequential": base_in_sequential, "guide": behind(lambda k, x: x)}


def features_of(source, out, **options):
    given = CheckpointOptions(**options)
    description = strip.strip_head(str(source), str(out), given, check_config=identify.check_config)
    network = Network.pretrained(identify.of_backbone(str(out)), str(out), classes=2)
    return description, network.features(PIXELS, training=False)


@pytest.mark.parametrize("name", ["m.h5", "m.keras"])
@pytest.mark.parametrize("kind", UNSCALED)
def test_a_nested_keras_2_model_gives_the_features_that_keras_2_does(tmp_path, kind, name):
    model, features = UNSCALED[kind](tf_keras)
    trained(model).save(tmp_path / name)
    description, found = features_of(tmp_path / name, tmp_path / "out", input_scaling="minus-one-to-one")
    assert description.classes == 3
    np.testing.assert_allclose(found, features(PIXELS / 127.5 - 1), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "version", "name"),
    [
        pytest.param(*case, marks=() if case[0] in ("mobilenet", "caffe") else pytest.mark.sweep)
        for case in itertools.product(SCALED, (2, 3), ("m.h5", "m.keras"))
        if case != ("caffe", 2, "m.keras")  # which Keras 2 cannot save
    ],
)
def test_a_model_that_scales_its_own_input_gets_raw_pixels(tmp_path, kind, version, name):
    model, features = SCALED[kind](tf_keras if version == 2 else keras)
    trained(model).save(tmp_path / name)
    _, found = features_of(tmp_path / name, tmp_path / "out")
    np.testing.assert_allclose(found, features(PIXELS), rtol=1e-4, atol=1e-4)


def test_input_scaling_never_scales_it_a_second_time(tmp_path, capsys):
    model, features = SCALED["mobilenet"](keras)
    trained(model).save(tmp_path / "m.keras")
    _, found = features_of(tmp_path / "m.keras", tmp_path / "out", input_scaling="zero-to-one")
    np.testing.assert_allclose(found, features(PIXELS), rtol=1e-4, atol=1e-5)
    assert "--input-scaling zero-to-one is ignored" in capsys.readouterr().err
    # As release 0.1 would have stored it.
    stored = json.loads((file := tmp_path / "out/backbone.json").read_text())
    file.write_text(json.dumps(stored | {"input_scaling": "zero-to-one"}))
    _, found = features_of(tmp_path / "out", tmp_path / "again")
    np.testing.assert_allclose(found, features(PIXELS), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("scale", [lambda k, x: x, lambda k, x: k.layers.Rescaling(2, -1)(x)])
def test_a_model_that_does_not_scale_raw_pixels_is_asked_about(tmp_path, scale):
    behind(scale)(keras)[0].save(tmp_path / "m.keras")
    with pytest.raises(RegraftError, match="Give --input-scaling"):
        features_of(tmp_path / "m.keras", tmp_path / "out")


def test_hard_sigmoid_keeps_the_slope_that_it_has_in_keras_2(tmp_path):
    last = lambda k: k.Sequential([k.layers.GlobalMaxPooling2D(), k.layers.Dense(4, "hard_sigmoid")])  # noqa: E731
    model, features = behind(lambda k, x: x / 255.0, last)(tf_keras)
    trained(model).save(tmp_path / "m.h5")
    np.testing.assert_allclose(
        features_of(tmp_path / "m.h5", tmp_path / "out")[1], features(PIXELS), atol=1e-5
    )


def test_keras_2_weights_load_into_the_architecture_beside_them(tmp_path):
    model, features = base_in_sequential(tf_keras)
    trained(model).save_weights(tmp_path / "m.h5")
    (tmp_path / "m.json").write_text(model.to_json())
    _, found = features_of(tmp_path / "m.h5", tmp_path / "out", input_scaling="none")
    np.testing.assert_allclose(found, features(PIXELS), rtol=1e-4)


@pytest.mark.parametrize("name", ["m.h5", "m.keras"])
def test_a_lambda_layer_of_keras_2_is_refused_and_not_run(tmp_path, name):
    mark = str(tmp_path / "ran")
    touch = tf_keras.layers.Lambda(lambda x, mark=mark: (open(mark, "w").close(), x)[1], name="mine")
    behind(lambda k, x: touch(x))(tf_keras)[0].save(tmp_path / name)
    (tmp_path / "ran").unlink()
    with pytest.raises(RegraftError, match='the Lambda layer "mine"'):
        features_of(tmp_path / name, tmp_path / "out")
    assert not (tmp_path / "ran").exists()


def test_a_tensorflow_function_that_is_not_arithmetic_is_refused(tmp_path):
    SCALED["mobilenet"](tf_keras)[0].save(tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace('"math.subtract"', '"io.write_file"')
    with pytest.raises(RegraftError, match=r"calls TensorFlow's io\.write_file"):
        features_of(tmp_path / "m.h5", tmp_path / "out")


def test_a_module_that_a_keras_2_file_names_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    base_in_sequential(tf_keras)[0].save(tmp_path / "m.keras")
    with zipfile.ZipFile(tmp_path / "m.keras") as source, zipfile.ZipFile(tmp_path / "n.keras", "w") as copy:
        for member in source.namelist():
            copy.writestr(member, source.read(member).replace(b'"keras.initializers"', b'"planted"'))
    with pytest.raises(RegraftError, match="custom layers are not run"):
        features_of(tmp_path / "n.keras", tmp_path / "out")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("head", ["dense", "logits"])
def test_a_saved_model_is_refused_with_the_way_to_convert_it(tmp_path, head):
    layers = [tf_keras.layers.Conv2D(2, 3, input_shape=SHAPE), tf_keras.layers.Dense(3, name=head)]
    tf.saved_model.save(tf_keras.Sequential(layers), str(tmp_path / "saved"))
    with pytest.raises(RegraftError, match=r"(?s)is a SavedModel.*\.h5"):
        features_of(tmp_path / "saved", tmp_path / "out")


def test_a_network_that_flattens_can_be_built_more_than_once(tmp_path):
    SCALED["flatten"](keras)[0].save(tmp_path / "m.keras")
    strip.strip_head(str(tmp_path / "m.keras"), str(tmp_path / "out"))
    network = Network.pretrained(
        identify.of_backbone(str(tmp_path / "out")), str(tmp_path / "out"), classes=2
    )
    copy = network.float32_copy()
    np.testing.assert_array_equal(copy.features.predict(PIXELS), network.features.predict(PIXELS))


def test_augmentation_inside_a_model_is_off_for_features_and_in_the_saved_model(tmp_path):
    trained(SCALED["flatten"](keras)[0]).save(tmp_path / "m.keras")
    strip.strip_head(str(tmp_path / "m.keras"), str(tmp_path / "out"))
    network = Network.pretrained(identify.of_backbone(str(tmp_path / "out")), str(tmp_path / "out"), 2)
    trained(network.head)
    copies = [speckled(0, size=(8, 8))] * 16
    vectors = np.array(list(ImageEmbedder(network, 16, FeatureCache()).compute(copies)))
    np.testing.assert_allclose(vectors, vectors[[0] * 16], atol=1e-6)
    files.write_network(network, ["a", "b"], str(tmp_path))
    serve = tf.saved_model.load(str(tmp_path / "saved_model")).signatures["serving_default"]
    served = serve(image_bytes=tf.constant(copies))["probabilities"]
    np.testing.assert_allclose(served, tf.nn.softmax(network.head(vectors)), atol=1e-5)


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["teachable", "mobilenet", "flatten"])
def test_a_keras_2_model_is_fine_tuned_and_scored(cli, photos, tmp_path, kind):
    (UNSCALED | SCALED)[kind](tf_keras)[0].save(tmp_path / "m.h5")
    flags = ["--model", tmp_path / "m.h5", "--input-scaling", "minus-one-to-one", "--epochs", "2"]
    done = cli("run", photos, "--out", tmp_path / "out", *flags)
    assert done.returncode == 0, done.stderr
    assert ("scales its own input" in done.stderr + done.stdout) == (kind in SCALED)
    assert json.loads((tmp_path / "out/metrics.json").read_text())["examples"] > 0


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["MobileNetV2", "MobileNetV3Small", "EfficientNetB0", "ResNet50"])
def test_a_stock_network_of_keras_2_gives_the_same_outputs(tmp_path, name):
    base = getattr(tf_keras.applications, name)(weights=None, include_top=False, input_shape=(32, 32, 3))
    pixels = np.random.default_rng(0).uniform(0, 255, (4, 32, 32, 3)).astype("float32")
    for layer in base.layers:  # so that the features of an untrained network do not fade to zero
        layer.momentum = 0.0
    base(pixels, training=True)
    pool = tf_keras.layers.GlobalAveragePooling2D()
    tf_keras.Sequential([base, pool, tf_keras.layers.Dense(3)]).save(tmp_path / "m.h5")
    strip.strip_head(str(tmp_path / "m.h5"), str(tmp_path / "out"))
    expected = pool(base(pixels)).numpy()
    assert expected.std() > 0.01
    found = keras.saving.load_model(tmp_path / "out/backbone.keras")(pixels)
    np.testing.assert_allclose(found, expected, atol=0.01 * expected.std())


@pytest.mark.parametrize("activation", [tf.nn.relu6, tf.nn.leaky_relu], ids=lambda f: f.__name__)
def test_an_activation_that_tf_keras_lacks_is_converted_and_checked_like_any_other(tmp_path, activation):
    body = [tf_keras.layers.Conv2D(4, 3, activation=activation), tf_keras.layers.GlobalAveragePooling2D()]
    model = trained(tf_keras.Sequential([tf_keras.Input(SHAPE), *body, tf_keras.layers.Dense(3)]))
    model.save(tmp_path / "m.h5")
    assert strip.inspect(str(tmp_path / "m.h5"), CheckpointOptions()).warnings == []
    strip.strip_head(str(tmp_path / "m.h5"), str(tmp_path / "out"))
    features = keras.saving.load_model(tmp_path / "out/backbone.keras")(PIXELS)
    np.testing.assert_allclose(features, body[1](body[0](PIXELS)), rtol=1e-4, atol=1e-4)
