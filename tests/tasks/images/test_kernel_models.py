"""Models whose head is a kernel, or reads several blocks, in each form that they are stored or reused in."""

import functools
import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax
from support.feature_tables import read_table
from support.task_parts import extract_features

import regraft
from regraft.backbones.vision.base import Architecture, KernelShape
from regraft.backbones.vision.identify import of_backbone
from regraft.checkpoints.strip import strip_head
from regraft.classification.extraction import Extraction
from regraft.classification.features import Features
from regraft.classification.heads.problem import Problem
from regraft.classification.heads.ridge import KERNEL
from regraft.data.example_index import ExampleIndex
from regraft.model_card import ModelCard
from regraft.records.manifest import Manifest
from regraft.settings import ClassifierOptions
from regraft.steps.fine_tune import fine_tune
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.images.data.records import FORMAT
from regraft.tasks.images.features import fit_classifier
from regraft.tasks.images.network import files
from regraft.tasks.images.network.augmentation import center_crop
from regraft.tasks.images.network.classifier import Network
from regraft.tasks.settings import TaskSettings
from regraft.training.protocol import Start


def sweep(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


@pytest.fixture(scope="module")
def joined_features(records, backbones, tmp_path_factory):
    @functools.cache
    def run(family):
        folder = str(tmp_path_factory.mktemp("features"))
        extract_features(Extraction(records, backbones[family], folder, join_blocks=True))
        return folder

    return run


@pytest.fixture(scope="module")
def kernel_model(backbones, joined_features, tmp_path_factory):
    """Returns a model folder with a kernel head, whatever `auto` would choose, and that head."""

    @functools.cache
    def run(family, reads_all):
        folder, features = str(tmp_path_factory.mktemp("model")), joined_features(family)
        options, joined = ClassifierOptions(classifier="logistic"), Features.read(features).joined_blocks
        card = fit_classifier(features, backbones[family], folder, options, saved_model=False)
        table = read_table(features, "train", joined=bool(joined))
        problem = Problem(table.vectors, table.labels, 3, table.vectors.shape[1] // (len(joined) + 1))
        head = next(KERNEL.fit(problem if reads_all else problem.last_block(), [10])).scaled(3)
        shape = KernelShape(inputs=len(head.centres.mean), centres=len(table.labels))
        architecture = Architecture(**Features.read(features).architecture).model_copy(
            update={"joined_blocks": joined, "kernel": shape}
        )
        network = Network.pretrained(architecture, backbones[family], 3)
        network.set_head(head)
        files.write_network(network, card.labels, folder)
        card.model_copy(update={"network": architecture.model_dump()}).write(folder)
        return folder, head

    return run


def images_of(records, split):
    return [record.data for record in FORMAT.read_split(records, Manifest.read(records), split)]


def probabilities(folder, images):
    return np.array([list(row.probabilities.values()) for row in regraft.load(folder).predict(images)])


CASES = pytest.mark.parametrize(
    ("family", "reads_all"),
    [("dinov2", True), sweep("dinov2", False), sweep("vit", True), sweep("resnet", False)],
)


@CASES
@pytest.mark.slow
def test_every_saved_form_gives_the_fitted_heads_probabilities(
    records, joined_features, kernel_model, family, reads_all
):
    (folder, head), images = kernel_model(family, reads_all), images_of(records, "test")
    vectors = read_table(joined_features(family), "test", joined=family != "resnet").vectors
    expected = softmax(head.logits(vectors), axis=1)
    np.testing.assert_allclose(probabilities(folder, images), expected, atol=2e-3)

    spec = Architecture(**Features.read(joined_features(family)).architecture).preprocessing
    stock = keras.saving.load_model(f"{folder}/model.keras", safe_mode=True)
    logits = stock(np.stack([center_crop(image, spec) for image in images]))
    np.testing.assert_allclose(softmax(logits, axis=1), expected, atol=2e-3)
    served = tf.saved_model.load(f"{folder}/saved_model").signatures["serving_default"](image_bytes=images)
    np.testing.assert_allclose(served["probabilities"], expected, atol=0.03)


@CASES
@pytest.mark.slow
def test_such_a_model_is_a_backbone_like_any_other(
    records, joined_features, kernel_model, tmp_path, family, reads_all
):
    strip_head(kernel_model(family, reads_all)[0], backbone := str(tmp_path / "backbone"))
    assert (of_backbone(backbone).joined_blocks, of_backbone(backbone).kernel) == ([], None)
    extract_features(Extraction(records, backbone, str(tmp_path / "features"), splits=["test"]))
    again, first = (
        read_table(x, "test").vectors for x in (str(tmp_path / "features"), joined_features(family))
    )
    np.testing.assert_allclose(again, first, atol=2e-3, rtol=1e-3)


@CASES
@pytest.mark.slow
def test_fine_tuning_starts_from_the_kernel_head_and_leaves_its_centres(
    records, kernel_model, tmp_path, family, reads_all
):
    folder, head = kernel_model(family, reads_all)
    card = fine_tune(records, Start(folder), str(tmp_path), TaskSettings(epochs=1, learning_rate=1e-5))
    labels = [record.labels[0] for record in FORMAT.read_split(records, Manifest.read(records), "validation")]
    frozen = probabilities(folder, images_of(records, "validation")).argmax(axis=1)
    assert card.history[0].validation.value == pytest.approx(np.mean(frozen == labels))
    assert card.format_version == 2
    tuned = files.read_network(str(tmp_path), card).get_head()
    np.testing.assert_array_equal(tuned.centres.directions, head.centres.directions)


@pytest.mark.slow
def test_joining_blocks_changes_no_stored_vector_and_needs_no_second_pass(
    records, backbones, joined_features, tmp_path
):
    def extract(**options):
        extract_features(Extraction(records, backbones["dinov2"], str(tmp_path / "out"), **options))
        return read_table(str(tmp_path / "out"), "train", joined="join_blocks" in options).vectors

    plain, joined = extract(), read_table(joined_features("dinov2"), "train", joined=True).vectors
    assert joined.shape[1] == 3 * plain.shape[1]
    np.testing.assert_allclose(joined[:, -plain.shape[1] :], plain, atol=1e-5)
    in_two_halves = extract(
        join_blocks=True, cache=FeatureCache(str(tmp_path / "work")), for_fine_tuning=True
    )
    np.testing.assert_allclose(in_two_halves, joined, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("classifier", "version"), [("auto", 2), ("svm", 1), (None, 1)])
def test_only_a_model_with_joined_blocks_or_a_kernel_has_a_later_format(
    backbones, joined_features, tmp_path, classifier, version
):
    options = ClassifierOptions(classifier=classifier)
    fit_classifier(joined_features("dinov2"), backbones["dinov2"], str(tmp_path), options, saved_model=False)
    stored = json.loads(Path(tmp_path, ModelCard.FILE).read_text())
    assert stored["format_version"] == version
    assert ("joined_blocks" in stored["network"]) == (version == 2)


def test_the_records_tell_cross_validation_their_groups(photos, ingest, tmp_path):
    rows = [f"{path},{path.parent.name},{path.stem}" for path in photos.glob("*/*.png")]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,subject", *rows]))
    ingest(tmp_path / "list.csv", tmp_path / "records", group_column="subject")
    index = ExampleIndex.read(str(tmp_path / "records"))
    keys = [set(index.group_keys(split)) for split in ("train", "validation", "test")]
    # Each class has a photo of each subject.
    assert [3 * len(groups) for groups in keys] == list(map(len, index.splits.values()))
    assert len(set.union(*keys)) == 30
