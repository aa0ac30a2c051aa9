"""A tuned network in a blend with a head on what training left alone."""

import numpy as np
import pytest
from scipy import special
from support.csv_files import read_rows
from support.exports import assert_agrees_on_images, fitted
from support.image_jobs import ONE_DEVICE, job_of, take_steps
from support.release_files import command, read_json
from support.spec_runner import compiled, execute
from support.task_parts import extract_features
from support.tiny_texts import ordered_texts, write_csv, write_encoder

import regraft
from regraft.checkpoints.strip import strip_head
from regraft.classification import side_head
from regraft.classification.extraction import Extraction
from regraft.classification.fitting import InnerOptions
from regraft.model_card import ModelCard
from regraft.objectives.class_scores import ACCURACY
from regraft.records.manifest import Manifest
from regraft.settings import ClassifierOptions
from regraft.tasks.images.data.records import FORMAT
from regraft.tasks.images.features import fit_classifier


@pytest.fixture(scope="module")
def blended(backbones, records, tmp_path_factory):
    """Returns a model folder, and the logits that the search judged it by."""
    root = tmp_path_factory.mktemp("blend")
    features, linear = str(root / "features"), str(root / "linear")
    extract_features(Extraction(records, backbones["dinov2"], features, join_blocks=True))
    fit_classifier(features, backbones["dinov2"], linear, InnerOptions(classifier="logistic"), False)
    job = job_of(records, linear, learning_rate=1e-2)
    assert side_head.fit(features, 0, ClassifierOptions(), ACCURACY) is None
    job.side = side_head.fit(features, job.frozen_blocks, ClassifierOptions(), ACCURACY)
    take_steps(job, ONE_DEVICE, 2)
    alone = job.held_out().logits
    job.adopt(job.blend())
    assert not np.allclose(alone, job.held_out().logits, atol=0.01)
    (model := root / "model").mkdir()
    labels, network = job.export(str(model))
    fields = {"task": "images", "history": [], "best_epoch": 0, "measure": "accuracy"}
    ModelCard.create(labels=labels, network=network, made_from=job.made_from, **fields).write(str(model))
    return model, job.held_out().logits


@pytest.mark.slow
def test_the_saved_blend_gives_the_answers_that_it_was_judged_by(blended, records):
    model, logits = blended
    images = [record.data for record in FORMAT.read_split(records, Manifest.read(records), "validation")]
    found = np.array([list(one.probabilities.values()) for one in regraft.load(model).predict(images)])
    np.testing.assert_allclose(np.log(found), special.log_softmax(logits, axis=1), atol=0.05)
    assert read_json(model / "model.json")["format_version"] == 8


@pytest.mark.parametrize(
    "export", [pytest.param("onnx", marks=pytest.mark.slow), pytest.param("litert", marks=pytest.mark.sweep)]
)
def test_a_blend_is_exported(blended, export, tmp_path):
    command("export", blended[0], "--format", export, "--out", tmp_path)
    assert_agrees_on_images(blended[0], tmp_path)


@pytest.mark.slow
def test_a_blend_can_be_started_from(blended, records, tmp_path):
    (blended[0] / "trained_on.json").write_text('{"format_version": 1, "examples": []}')
    strip_head(str(blended[0]), backbone := str(tmp_path / "backbone"))
    again, tuned = (regraft.load(one).network for one in (fitted(backbone, records, tmp_path), blended[0]))
    pixels = np.full((1, *tuned.features.input_shape[1:]), 90.0)
    np.testing.assert_allclose(again.features(pixels), tuned.features(pixels), atol=1e-5)


@pytest.mark.slow
def test_a_barely_tuned_encoder_gains_from_ngrams(tmp_path):
    values = {
        "data": write_csv(tmp_path / "a.csv", ordered_texts(400)),
        "model": write_encoder(tmp_path / "b"),
    }
    values |= {"work": tmp_path / "work", "results": tmp_path, "split": "60/20/20", "search": "mode,ngrams"}
    values = {name: str(value) for name, value in values.items()} | {"epochs": 2, "classifier": "auto"}
    execute(compiled(regraft.pipelines.text_classification()), tmp_path / "steps", values)
    scores = {row["candidate"]: float(row["score"]) for row in read_rows(tmp_path / "leaderboard.csv")}
    assert scores["b, fine-tuned"] < 0.9 < scores["b, fine-tuned, with n-grams"]
