"""Every family's outputs, against those of the library that its checkpoints come from."""

import importlib.resources
import json

import numpy as np
import pytest
from support.paths import FIXTURES
from support.tiny_models import seeded_references, write_seeded

from regraft.backbones.text.encoder import Dropout, Encoder
from regraft.backbones.text.weights import EncoderCheckpoint
from regraft.backbones.vision.families import FAMILIES
from regraft.backbones.vision.identify import of_backbone
from regraft.checkpoints.strip import strip_head
from regraft.tasks.images.network.augmentation import center_crop
from regraft.tasks.images.network.classifier import Network
from regraft.tasks.qa import windows
from regraft.tasks.qa.backbone import SPAN_HEAD
from regraft.tasks.qa.data.squad import Question
from regraft.tokens.windows import pad_batch

REAL = json.loads((FIXTURES / "reference_features.json").read_text())
# test_starting_points.py and test_keras_as_saved.py check the last two.
WITHOUT_SEEDS = {"dinov2", "vit", "resnet", "application", "keras"}


def cosine(ours, theirs):
    return ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs)


def features(model, folder, *photos):
    strip_head(str(model), str(folder))
    network = Network.pretrained(of_backbone(str(folder)).at_size(None), str(folder), classes=2)
    files = (importlib.resources.files("sklearn.datasets.images") / name for name in photos)
    views = [center_crop(file.read_bytes(), network.architecture.preprocessing) for file in files]
    return network.features(np.stack(views)).numpy()


def test_every_family_has_a_reference():
    assert FAMILIES.keys() - seeded_references().keys() == WITHOUT_SEEDS


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=pytest.mark.sweep if " " in case else pytest.mark.slow)
        for case in seeded_references()
    ],
)
def test_a_tiny_network_with_seeded_weights_agrees_with_pytorch(case, tmp_path):
    ours = features(write_seeded(tmp_path / "in", case), tmp_path / "out", "china.jpg", "flower.jpg")
    theirs = np.array(seeded_references()[case]["features"])
    assert of_backbone(str(tmp_path / "out")).family == case.split()[0]
    print(*map(cosine, ours, theirs), cosine(ours[0] - ours[1], theirs[0] - theirs[1]))
    assert min(map(cosine, ours, theirs)) > 0.9999
    # Seeded biases give both photos much in common, which could hide a wrong padding or position.
    assert cosine(ours[0] - ours[1], theirs[0] - theirs[1]) > 0.9999
    np.testing.assert_allclose(np.linalg.norm(ours, axis=1), np.linalg.norm(theirs, axis=1), rtol=2e-3)


@pytest.mark.parity
@pytest.mark.parametrize("name", REAL["features"])
def test_features_of_a_real_photo_agree_with_pytorch(hub, tmp_path, name):
    print(found := cosine(features(name, tmp_path, "china.jpg")[0], np.array(REAL["features"][name])))
    assert found > 0.9999


@pytest.mark.parity
@pytest.mark.parametrize("name", REAL["texts"])
def test_the_tokens_and_states_of_a_real_sentence_agree_with_pytorch(hub, tmp_path, name):
    strip_head(name, str(tmp_path))
    checkpoint, theirs = EncoderCheckpoint(str(tmp_path), head=SPAN_HEAD), REAL["texts"][name]
    (example,) = windows.make_examples(
        [Question("", *REAL["pair"])], checkpoint.tokenizer, windows.WindowSizes()
    )
    assert example.windows[0].ids.tolist() == theirs["ids"]
    padded = pad_batch(example.windows, checkpoint.tokenizer.template, 64, 384)
    states = Encoder(checkpoint.config, checkpoint.weights()).encode(padded, Dropout(None))[0].numpy()
    print(found := cosine(states[: len(theirs["ids"])].mean(0) - states[0], np.array(theirs["states"])))
    assert found > 0.9999
