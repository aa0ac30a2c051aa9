"""Inference in a GPU's precision, run on the CPU."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from support.feature_tables import embed_and_store
from support.tiny_bert import colour_rows, tensors, write_transformers

import regraft
from regraft.backbones.vision import identify
from regraft.checkpoints.strip import strip_head
from regraft.inference.load import model_folder
from regraft.records.manifest import Manifest
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.images.data.records import FORMAT
from regraft.tasks.images.network.classifier import Network
from regraft.tasks.images.network.embedder import ImageEmbedder
from regraft.tasks.images.network.forward import Forward
from regraft.tasks.images.train import ImageJob
from regraft.tasks.qa.model import QuestionModel
from regraft.tasks.settings import TaskSettings
from regraft.training.precision import FLOAT16, inference_precision
from regraft.training.protocol import Devices, Start


def network_of(backbone, precision):
    return Network.pretrained(identify.of_backbone(backbone), backbone, 1, precision)


def test_a_cpu_infers_in_float32():
    assert inference_precision() == "float32"


@pytest.mark.parametrize(
    "family",
    ["keras", *(pytest.param(name, marks=pytest.mark.sweep) for name in ("dinov2", "vit", "resnet"))],
)
def test_float16_features_are_close_to_float32s_and_cached_apart(
    records, backbones, one_layer_backbone, tmp_path, family
):
    images = list(FORMAT.read_split(records, Manifest.read(records), "test"))[:4]
    cache, backbone = FeatureCache(str(tmp_path), 1), backbones.get(family, one_layer_backbone)
    networks = [network_of(backbone, name) for name in (FLOAT16, "float32")]
    (ours, computed), (exact, computed_again), (_, cached) = (
        embed_and_store(ImageEmbedder(network, 4, cache), images) for network in (*networks, networks[0])
    )
    assert ours.dtype == np.float32
    assert [computed, computed_again, cached] == [4, 4, 0]
    assert 0 < np.abs(ours - exact).max() < 0.01 * np.abs(exact).max()


@pytest.fixture(scope="module")
def loud_backbone(tmp_path_factory):
    """Its features are 1,000 times each channel's mean, so float16 overflows on a mean above 65."""
    root = tmp_path_factory.mktemp("loud")
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.GlobalAvgPool2D()]
    layers += [keras.layers.Dense(3, kernel_initializer=keras.initializers.Identity(g)) for g in (255, 1000)]
    keras.Sequential([keras.Input((8, 8, 3)), *layers, keras.layers.Dense(5)]).save(root / "m.keras")
    strip_head(str(root / "m.keras"), str(root / "backbone"))
    return str(root / "backbone")


def test_an_image_that_overflows_float16_is_computed_in_float32(loud_backbone):
    network = network_of(loud_backbone, FLOAT16)
    pixels = np.stack([np.full((8, 8, 3), value, np.uint8) for value in (10, 200, 30)])
    assert np.isfinite(network.features(pixels)).all(axis=1).tolist() == [True, False, True]
    features = Forward(network, lambda network, x: network.features(x), xla=False)(pixels)
    assert features[:, 0] == pytest.approx([10_000, 200_000, 30_000], rel=2e-3)


def test_validation_that_overflows_uses_the_latest_weights(records, loud_backbone):
    devices = Devices(tf.distribute.get_strategy(), gpu=False, precision=FLOAT16)
    job = ImageJob(records, Start(loud_backbone), TaskSettings(), devices, work="")
    assert (job.validation_logits()[0] == 0).all()  # the head starts at zero
    job.network.head.bias.assign([1, 2, 3])
    assert (job.validation_logits()[0] == [1, 2, 3]).all()


@pytest.mark.parametrize(("gain", "overflows"), [(1, False), (1e6, True)])
def test_answers_in_float16_are_float32s_even_where_it_overflows(tmp_path, gain, overflows):
    weights = tensors("bert_tiny_after_squad")
    weights["bert/encoder/layer_0/intermediate/dense/kernel"] *= gain
    folder = model_folder(write_transformers(tmp_path / "bert", weights), TaskSettings())
    half, full = (
        [answer.null_odds for answer in QuestionModel(folder, TaskSettings(), name).predict(colour_rows(6))]
        for name in (FLOAT16, "float32")
    )
    assert half == pytest.approx(full, abs=5e-3)
    assert (half == full) == overflows


def test_float32_can_be_asked_for_where_there_is_a_gpu(colour_model, monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind=None: ["a GPU"])
    assert regraft.load(colour_model).network.precision == FLOAT16
    assert regraft.load(colour_model, precision="float32").network.precision == "float32"


def test_a_family_that_overflows_float16_never_runs_in_it(backbones):
    architecture = identify.of_backbone(backbones["vit"]).model_copy(update={"family": "dinov3_vit"})
    assert [Network(architecture, 2, name).precision for name in (FLOAT16, "mixed_bfloat16")] == [
        "float32",
        "mixed_bfloat16",
    ]
