"""slim checkpoints, Keras models, keras.applications and earlier Regraft models, as --model."""

import json
import socket
import urllib.request

import h5py
import keras
import numpy as np
import pytest
from keras import layers
from keras.src.legacy.saving.legacy_h5_format import save_weights_to_hdf5_group
from support.pictures import speckled, write_files
from support.task_parts import extract_features
from support.tf_checkpoints import FIXTURES, save_v2, slim_tensors

import regraft
from regraft import RegraftError
from regraft.backbones.vision import identify
from regraft.checkpoints.applications import APPLICATIONS
from regraft.checkpoints.strip import strip_head
from regraft.classification.extraction import Extraction
from regraft.settings import CheckpointOptions, ClassifierOptions
from regraft.steps.evaluate import evaluate
from regraft.steps.fine_tune import fine_tune
from regraft.steps.report import write_report
from regraft.tasks.images.features import fit_classifier
from regraft.tasks.images.network.classifier import Network
from regraft.tasks.settings import TaskSettings
from regraft.training.protocol import Start

PIXELS = np.random.default_rng(0).uniform(0, 255, (2, 32, 32, 3)).astype("float32")


def network_of(source, out, size=None, **options):
    strip_head(str(source), str(out), CheckpointOptions(**options))
    return Network.pretrained(identify.of_backbone(str(out)).at_size(size), str(out), classes=2)


def save_keras_model(path, *first, shape=(32, 32, 3), pooling=layers.GlobalAvgPool2D):
    """Saves the usual transfer-learning model, with its base frozen. Returns it without its head."""
    keras.utils.set_random_seed(0)
    base = keras.Sequential(
        [keras.Input(shape), layers.Conv2D(8, 3), layers.BatchNormalization(), layers.ReLU()]
    )
    base.trainable = False
    backbone = [
        keras.Input(shape),
        *first,
        base,
        pooling(),
        layers.Dropout(0.1),
        layers.Dense(9, activation="tanh"),
    ]
    keras.Sequential([*backbone, layers.Dense(4, activation="softmax")]).save(path)
    return keras.Sequential(backbone)


@pytest.fixture(
    scope="module",
    params=["slim_inception_v3", pytest.param("slim_inception_resnet_v2", marks=pytest.mark.parity)],
)
def slim(request, tmp_path_factory):
    """A layout's name, and the network loaded from a checkpoint of that layout."""
    root = tmp_path_factory.mktemp("slim")
    return request.param, network_of(save_v2(root / "model.ckpt", slim_tensors(request.param)), root / "out")


@pytest.mark.slow
def test_slim_checkpoints_give_slims_own_features(slim):
    layout, network = slim
    scaled = np.random.RandomState(0).uniform(-1, 1, (2, 13, 13, 3)).repeat(23, 1).repeat(23, 2)
    expected = np.load(FIXTURES / f"{layout}.npz")["features"]
    assert np.abs(network.features((scaled + 1) * 127.5).numpy() - expected).max() < 1e-3


def test_a_slim_checkpoint_with_a_renamed_tensor_is_refused(slim, tmp_path):
    layout, network = slim
    tensors = slim_tensors(layout)
    norm = next(name for name in tensors if name.endswith("/Conv2d_2a_3x3/BatchNorm/beta"))[: -len("/beta")]
    tensors[f"{norm}/gamma"] = tensors.pop(f"{norm}/beta")
    strip_head(str(save_v2(tmp_path / "model.ckpt", tensors)), str(tmp_path / "out"))
    architecture = network.architecture
    with pytest.raises(RegraftError, match=rf"missing: {norm}/beta\n  not part of the network: {norm}/gamma"):
        architecture.traits.load_weights(network.backbone, architecture, f"{tmp_path}/out/backbone.ckpt")


@pytest.mark.parametrize(
    ("scaling", "recipe"),
    [
        ("minus-one-to-one", keras.applications.mobilenet.preprocess_input),
        ("imagenet", keras.applications.densenet.preprocess_input),
        ("caffe", keras.applications.resnet50.preprocess_input),
        ("zero-to-one", lambda pixels: pixels / 255),
        ("none", lambda pixels: pixels),
    ],
)
def test_each_input_scaling_is_keras_own(tmp_path, scaling, recipe):
    backbone = save_keras_model(tmp_path / "m.keras")
    network = network_of(tmp_path / "m.keras", tmp_path / "out", input_scaling=scaling)
    np.testing.assert_allclose(network.features(PIXELS), backbone(recipe(PIXELS.copy())), atol=1e-4)


def test_scaling_is_asked_for_unless_the_model_does_it_itself(tmp_path):
    save_keras_model(tmp_path / "m.keras")
    with pytest.raises(RegraftError, match="Give --input-scaling"):
        network_of(tmp_path / "m.keras", tmp_path / "out")
    backbone = save_keras_model(tmp_path / "m.keras", layers.RandomFlip(), layers.Rescaling(1 / 255))
    features = network_of(tmp_path / "m.keras", tmp_path / "out").features(PIXELS, training=False)
    np.testing.assert_allclose(features, backbone(PIXELS, training=False), atol=1e-5)


def test_a_keras_model_takes_another_size_only_if_it_can(tmp_path):
    def at(size, **how):
        save_keras_model(tmp_path / "m.keras", **how)
        return network_of(tmp_path / "m.keras", tmp_path / "out", size, input_scaling="none")

    assert at(48).features(np.zeros((1, 48, 48, 3))).shape == (1, 9)
    with pytest.raises(RegraftError, match="takes only 32 px"):
        at(48, pooling=layers.Flatten)
    with pytest.raises(RegraftError, match="takes any size"):
        at(None, shape=(None, None, 3))
    with pytest.raises(RegraftError, match="square RGB"):
        at(None, shape=(32, 32, 1))


@pytest.mark.slow
def test_a_users_keras_model_is_fine_tuned_and_then_serves_as_a_start(records, tmp_path):
    backbone = save_keras_model(tmp_path / "m.h5", layers.Rescaling(1 / 255))
    strip_head(str(tmp_path / "m.h5"), str(tmp_path / "backbone"))
    options = TaskSettings(epochs=4, batch_size=8, learning_rate=0.03)
    card = fine_tune(records, Start(str(tmp_path / "backbone")), str(tmp_path / "model"), options)
    assert max(epoch.validation.value for epoch in card.history) == 1
    trained = keras.saving.load_model(tmp_path / "model/model.keras")
    same = [
        np.array_equal(a, b) for a, b in zip(backbone.get_weights(), trained.get_weights()[:-2], strict=True)
    ]
    assert same == [False, False, True, True, True, True, False, False]  # BatchNorm's four stay

    again = network_of(tmp_path / "model", tmp_path / "again")
    np.testing.assert_allclose(trained.layers[-1](again.features(PIXELS)), trained(PIXELS), atol=1e-5)


@pytest.mark.parametrize("classes", [31, pytest.param(764, marks=pytest.mark.sweep)])
@pytest.mark.slow
def test_many_classes_are_scored_and_reported_from_an_earlier_transformer(
    backbones, records, ingest, tmp_path, classes
):
    def fit(records, backbone, name):
        extract_features(Extraction(records, backbone, str(tmp_path / f"{name}-features")))
        options = ClassifierOptions(classifier="logistic")
        fit_classifier(str(tmp_path / f"{name}-features"), backbone, str(tmp_path / name), options, False)
        return str(tmp_path / name)

    again = network_of(fit(records, backbones["dinov2"], "earlier"), tmp_path / "again")
    original = network_of(backbones["dinov2"], tmp_path / "original")
    np.testing.assert_array_equal(again.features(PIXELS), original.features(PIXELS))

    with pytest.raises(RegraftError, match="takes only 32 px"):
        identify.of_backbone(str(tmp_path / "again")).at_size(48)

    many = write_files(
        tmp_path / "many", {f"class {n % classes}/{n}.png": speckled(n) for n in range(max(classes, 93))}
    )
    ingest(many, tmp_path / "records", allow="odd-classes")
    model = fit(str(tmp_path / "records"), str(tmp_path / "again"), "model")
    evaluate(model, str(tmp_path / "records"), str(tmp_path / "scores"))
    write_report(model, str(tmp_path / "records"), str(tmp_path / "scores"), str(tmp_path / "report.html"))
    assert len(regraft.load(model).labels) == classes
    assert len(json.loads((tmp_path / "scores/metrics.json").read_text())["per_class"]) == classes
    assert f"With {classes} classes" in (tmp_path / "report.html").read_text()


@pytest.fixture
def offline_keras(tmp_path, monkeypatch):
    """Gives Keras an empty cache, and a proxy on loopback that refuses its downloads."""
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setattr(urllib.request, "_opener", None)  # it holds the proxies of its first use
        monkeypatch.setattr("keras.src.backend.config._KERAS_DIR", str(tmp_path))
        yield


def test_an_application_that_cannot_be_downloaded_says_why(offline_keras, tmp_path):
    with pytest.raises(RegraftError, match=r"could not get the ImageNet weights of MobileNet.*refused"):
        strip_head("mobilenet", str(tmp_path / "out"))


def test_an_application_is_loaded_from_keras_own_cache(offline_keras, tmp_path):
    model = keras.applications.MobileNet(weights=None, include_top=False)
    (tmp_path / "models").mkdir()
    with h5py.File(tmp_path / "models/mobilenet_1_0_224_tf_no_top.h5", "w") as file:
        save_weights_to_hdf5_group(file, model)
    network = network_of("keras.applications.MobileNet", tmp_path / "out", 32)
    loaded = network.backbone.model.get_weights()
    assert [w.tobytes() for w in loaded] == [w.tobytes() for w in model.get_weights()]
    assert network.architecture.preprocessing.mean == [0.5] * 3


@pytest.mark.parametrize("name", APPLICATIONS)
def test_each_applications_scaling_is_that_of_its_module(name):
    module = __import__(getattr(keras.applications, name).__module__, fromlist=["preprocess_input"])
    spec = identify.untrained(name).preprocessing
    ours = (PIXELS / 255 - spec.mean) / spec.std
    np.testing.assert_allclose(
        ours[..., ::-1] if spec.bgr else ours, module.preprocess_input(PIXELS.copy()), atol=1e-3
    )


def test_inception_from_scratch_states_its_smallest_size():
    architecture = identify.untrained("inception_v3")
    assert architecture.config == {"name": "InceptionV3"}
    assert architecture.preprocessing.size == 299
    with pytest.raises(RegraftError, match="at least 75"):
        architecture.at_size(64)
