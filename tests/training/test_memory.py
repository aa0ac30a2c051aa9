"""Batches that fit, and what happens when memory runs out."""

import re

import numpy as np
import pytest
import tensorflow as tf
from support.hungry import HungryJob, hunger
from support.tiny_bert import colour_rows, write_one_block
from support.two_devices import MIRRORED

from regraft import RegraftError
from regraft.backbones.text.config import EncoderConfig
from regraft.backbones.text.weights import EncoderCheckpoint
from regraft.backbones.vision import identify
from regraft.checkpoints.strip import strip_head
from regraft.tasks.images.network.classifier import Network
from regraft.tasks.images.network.forward import Forward, inference_batch_size
from regraft.tasks.qa.backbone import SPAN_HEAD
from regraft.tasks.qa.data.squad import parse_question
from regraft.tasks.qa.model import Predictor
from regraft.tasks.qa.network import SpanNetwork, new_head
from regraft.tasks.qa.windows import WindowSizes
from regraft.training.loop import train
from regraft.training.memory import batch_tokens, training_advice
from regraft.training.protocol import Devices

ONE_DEVICE = Devices(tf.distribute.get_strategy(), gpu=False, precision="float32")
TWO_DEVICES = Devices(MIRRORED, gpu=False, precision="float32")


def test_a_gpus_batch_follows_the_network_and_its_input(backbones):
    tiny = identify.of_backbone(backbones["dinov2"])
    sizes = {"hidden_size": 768, "num_attention_heads": 12, "patch_size": 14}
    base = tiny.model_copy(update={"config": tiny.config | sizes})
    resnet = identify.untrained("resnet50")
    # At 518 px, one image's attention scores are 12 x 1,370 x 1,370 values, or 90 MB.
    assert [inference_batch_size(base.at_size(size), gpu=True) for size in (224, 518, 2800)] == [128, 16, 1]
    assert [inference_batch_size(resnet.at_size(size), gpu=True) for size in (224, 1024)] == [128, 8]
    assert batch_tokens(EncoderConfig().widest(384), gpu=True) == 32_768
    assert batch_tokens(EncoderConfig(num_attention_heads=16).widest(4096), gpu=True) == 2 * 4096


@pytest.fixture(scope="module")
def network(one_layer_backbone):
    return Network.pretrained(identify.of_backbone(one_layer_backbone), one_layer_backbone, classes=1)


def hungry_forward(network, fits, xla):
    return Forward(network, lambda network, x: network.features(x) + hunger(x, fits, xla), xla)


PIXELS = np.random.default_rng(0).integers(256, size=(21, 8, 8, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("xla", "sizes"), [(False, [10, 5]), pytest.param(True, [16, 8, 4], marks=pytest.mark.sweep)]
)
def test_a_batch_of_images_halves_until_it_fits_and_stays_so(network, capsys, xla, sizes):
    forward = hungry_forward(network, 5, xla)
    np.testing.assert_allclose(forward(PIXELS), network.features(PIXELS), atol=1e-6)
    assert forward.batch_size == sizes[-1]
    assert set(map(int, re.findall(r"going on with (\d+)", capsys.readouterr().err))) == set(sizes)
    forward(PIXELS)
    assert not capsys.readouterr().err


def test_an_image_that_does_not_fit_alone_is_an_error(network):
    with pytest.raises(RegraftError, match=r"(?s)out of memory on a single image.*more memory"):
        hungry_forward(network, 0, xla=False)(PIXELS[:2])


def test_another_error_is_not_taken_for_a_lack_of_memory(network):
    forward = Forward(network, lambda _, x: tf.reshape(x, (5, -1)), xla=False)
    with pytest.raises(tf.errors.InvalidArgumentError):
        forward(PIXELS)
    assert forward.batch_size == 32


@pytest.fixture(scope="module")
def answer(tmp_path_factory):
    """Returns a function that makes a predictor with memory for so many windows, and gives its logits."""
    root = tmp_path_factory.mktemp("bert")
    strip_head(str(write_one_block(root / "bert")), str(root / "backbone"))
    checkpoint = EncoderCheckpoint(str(root / "backbone"), head=SPAN_HEAD)
    questions = [parse_question(row, row["context"], row["id"]) for row in colour_rows(12)]

    def make(fits):
        class Hungry(SpanNetwork):
            def with_features(self, inputs):
                logits, features = super().with_features(inputs)
                return logits + hunger(inputs["input_ids"], fits), features

        network = Hungry(checkpoint.config, new_head(32, 0) | checkpoint.weights())
        sizes = WindowSizes(max_seq_length=64, doc_stride=16, max_query_length=16)
        predictor = Predictor(checkpoint.tokenizer, network, sizes)
        return lambda: np.hstack([window for _, logits in predictor.run(questions) for window in logits])

    return make


def test_a_batch_of_windows_halves_until_it_fits_and_stays_so(answer, capsys):
    expected, run = answer(fits=12)(), answer(fits=4)
    np.testing.assert_allclose(run(), expected, atol=1e-5)
    assert "Out of memory with 12 windows at a time; going on with 6" in capsys.readouterr().err
    run()
    assert not capsys.readouterr().err
    with pytest.raises(RegraftError, match="out of memory on a single window"):
        answer(fits=0)()


@pytest.mark.parametrize(
    ("devices", "xla", "fits"),
    [
        (ONE_DEVICE, False, 4),
        (TWO_DEVICES, False, 2),
        pytest.param(ONE_DEVICE, True, 4, marks=pytest.mark.sweep),
        pytest.param(TWO_DEVICES, True, 2, marks=pytest.mark.sweep),
    ],
)
def test_training_that_runs_out_names_accumulation_steps_that_fit(tmp_path, devices, xla, fits):
    with pytest.raises(RegraftError, match=r"(?s)out of memory.*--accumulation-steps 2,"):
        train(HungryJob(devices, fits, xla), devices, str(tmp_path), "")
    assert train(HungryJob(devices, fits, xla, accumulation_steps=2), devices, str(tmp_path), "").steps == 4


@pytest.mark.parametrize(
    ("per_device", "steps", "advice"),
    [(64, 4, "--accumulation-steps 8,"), (15, 5, "--accumulation-steps 8,"), (8, 8, "--trainable-blocks")],
)
def test_the_advice_halves_what_a_device_takes_at_once_while_it_can(per_device, steps, advice):
    assert advice in training_advice(per_device, steps)
