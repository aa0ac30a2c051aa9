"""Inception's records through preprocessing and a linear probe in a bucket, and the model put to use."""

import json

import pytest
from support.foreign import write_examples, write_inception
from support.pictures import COLOURS, speckled
from support.task_parts import extract_features

import regraft
from regraft import storage
from regraft.classification.extraction import Extraction
from regraft.settings import ClassifierOptions
from regraft.steps.evaluate import evaluate_on
from regraft.tasks.images.features import fit_classifier
from regraft.tasks.images.train import ImageJob
from regraft.tasks.settings import EvaluateOptions, TaskSettings
from regraft.training.devices import visible_devices
from regraft.training.protocol import Start

RECORDS, MODEL = "gs://shared/foreign/records", "gs://shared/foreign/model"

pytestmark = pytest.mark.usefixtures("trained")


@pytest.fixture(scope="module")
def trained(emulator, ingest, one_layer_backbone, tmp_path_factory):
    data = write_inception(tmp_path_factory.mktemp("in"), {"train": 4, "validation": 2, "test": 2})
    ingest(data, RECORDS, for_training=True)
    features = str(tmp_path_factory.mktemp("features"))
    extract_features(Extraction(RECORDS, one_layer_backbone, features))
    fit_classifier(features, one_layer_backbone, MODEL, ClassifierOptions(), saved_model=False)


def test_labels_numbered_from_one_make_three_classes_that_remember_their_numbers():
    card = json.loads(storage.read_bytes(f"{MODEL}/model.json"))
    assert card["labels"] == ["blue", "green", "red"]
    assert card["made_from"]["source_ids"] == {"red": 1, "green": 2, "blue": 3}


def test_fine_tuning_remembers_the_numbers_too(one_layer_backbone):
    job = ImageJob(RECORDS, Start(one_layer_backbone), TaskSettings(), visible_devices(), "")
    assert job.made_from.source_ids == {"red": 1, "green": 2, "blue": 3}


def test_evaluate_scores_every_split_and_knows_the_classes_by_number(tmp_path):
    examples = [{"image": speckled(n, COLOURS["red"]), "label": 1} for n in range(5)]
    write_examples(tmp_path / "in/train.tfrecord", [*examples[:3], {"image": b"x", "label": 1}])
    write_examples(tmp_path / "in/test.tfrecord", examples[3:])
    evaluate_on(MODEL, str(tmp_path / "in"), str(tmp_path / "out"), EvaluateOptions())
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    predictions = regraft.load(MODEL).predict([example["image"] for example in examples])
    assert [scores["examples"] for scores in metrics["per_class"]] == [0, 0, 5]
    assert metrics["accuracy"] == sum(prediction.label == "red" for prediction in predictions) / 5
    assert "6 rows = 5 written + 0 duplicates + 1 rejected" in (tmp_path / "out/report.html").read_text()


def test_preprocess_never_replaces_a_model(photos, ingest):
    with pytest.raises(regraft.RegraftError, match="output of another command"):
        ingest(photos, MODEL)
