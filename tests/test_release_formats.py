"""Files that release 0.1 wrote open with today's code, in another folder, and mean the same."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from pictures import COLOURS, speckled, write_files
from release_files import MODELS, command, defaults_of, predictions, read_json, unpack
from spec_runner import compiled, execute, read_spec

import regraft
from regraft import components


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("release"))


def step(component, root, artifacts, **parameters):
    (only,) = execute(compiled(component), root, parameters, artifacts).steps.values()
    return only


def examples_in(folder):
    shards = sorted(map(str, folder.glob("*.tfrecord*")))
    return [tf.train.Example.FromString(record.numpy()) for record in tf.data.TFRecordDataset(shards)]


def by_id(folder):
    with np.load(folder / "features.npz") as arrays:
        return dict(zip(arrays["ids"].tolist(), arrays["features"], strict=True))


@pytest.mark.parametrize("name", MODELS)
def test_a_model_predicts_what_it_did(files, name):
    assert predictions(files, name) == pytest.approx(read_json(files / "predictions.json")[name], abs=1e-3)


@pytest.mark.parametrize(("name", "rows"), [("image-records", 60), ("question-records", 90)])
def test_records_agree_with_their_manifest(files, tmp_path, name, rows):
    counted = step(components.count_records, tmp_path, {"records": files / name})
    assert sum(counted.artifacts["counts"]["metadata"].values()) == rows


@pytest.mark.parametrize("name", ["image-records", "features", "extracted"])
def test_the_count_command_finds_a_record_for_each_picture(files, name):
    assert "60 records" in command("count", files / name, "--expect", 60)


def test_a_model_scores_on_its_records_what_it_did(files, tmp_path):
    given = {"model": files / "question-model", "records": files / "question-records"}
    scores = step(components.evaluate, tmp_path, given).artifacts["metrics"]["metadata"]
    assert scores["f1"] == pytest.approx(read_json(files / "question-metrics.json")["f1"])


def test_a_stripped_bert_gives_the_records_that_it_did(files, tmp_path):
    given, data = {"backbone": files / "question-backbone"}, str(files / "questions.jsonl")
    made = step(components.preprocess, tmp_path, given, data=data, split="50/20/30").artifacts["records"]
    released = examples_in(files / "question-records")
    assert len(released) == 90
    assert examples_in(Path(made["uri"])) == released


def test_records_and_a_stripped_checkpoint_give_the_features_that_they_did(files, tmp_path):
    # Over the released output, which must be recognised as Regraft's own to be replaced.
    out = shutil.copytree(files / "extracted", tmp_path / "out", ignore=shutil.ignore_patterns("*.npz"))
    command("extract", files / "image-records", "--model", files / "image-backbone", "--out", out)
    with np.load(files / "extracted/features.npz") as released, np.load(out / "features.npz") as today:
        np.testing.assert_allclose(today["features"], released["features"], atol=1e-3)
        for name in ("ids", "labels", "splits", "label_names"):
            np.testing.assert_array_equal(today[name], released[name], err_msg=name)


def test_the_feature_extractor_agrees_with_the_extracted_features(files):
    vector = regraft.feature_extractor(files / "image-backbone")((files / "photos/red/000.png").read_bytes())
    np.testing.assert_allclose(vector, by_id(files / "extracted")["red/000.png"], atol=1e-3)


def test_a_classifier_can_be_fitted_on_features(files, tmp_path):
    given = {"features": files / "features", "backbone": files / "image-backbone"}
    model = step(components.fit_classifier, tmp_path, given, saved_model=False).artifacts["model"]["uri"]
    guesses = regraft.load(model).predict([speckled(1, colour) for colour in COLOURS.values()])
    assert [guess.label for guess in guesses] == list(COLOURS)


def test_the_registry_lists_its_current_version_where_it_now_lies(files):
    listed = json.loads(command("models", "list", files / "registry", "--json"))
    assert listed["current"] == 1
    assert [Path(version["folder"]) for version in listed["versions"]] == [files / "registry/versions/1"]


@pytest.fixture(scope="module")
def verdicts(files, tmp_path_factory):
    """Of two runs of today's pipeline into the released registry, after three pictures were added."""
    out = tmp_path_factory.mktemp("retraining")
    for name in ("photos", "registry"):
        shutil.copytree(files / name, out / name)
    write_files(out / "photos", {f"{name}/new.png": speckled(1, colour) for name, colour in COLOURS.items()})
    spec = compiled(regraft.pipelines.image_classification("features", gated=True))
    places = {"data": out / "photos", "model": files / "dinov2", "registry": out / "registry"}
    found = []
    for run in (out / "first", out / "second"):
        paths = places | {"work": run / "work", "results": run / "results"}
        execute(
            spec, run / "steps", {name: str(path) for name, path in paths.items()} | {"split": "50/20/30"}
        )
        found.append(read_json(run / "results/verdict.json"))
    return found


def test_a_new_model_is_compared_with_the_registrys_current_one(verdicts):
    verdict = verdicts[0]
    assert verdict["compared_with"] == 1
    assert verdict["comparison"]["current"]["value"] == 100
    assert verdict["comparison"]["examples"] >= 19  # the released test split, and any new picture in it
    assert verdict["outcome"] == "promoted"
    assert verdict["current"] == 2


def test_only_the_new_pictures_count_as_changes_since_the_released_version(verdicts):
    kinds = verdicts[0]["changes"]["kinds"]
    assert {kind: change["count"] for kind, change in kinds.items() if change["count"]} == {"added": 3}


def test_an_unchanged_run_into_the_registry_is_no_error(verdicts):
    assert verdicts[1]["outcome"] == "unchanged"
    assert verdicts[1]["current"] == 2


@pytest.fixture(scope="module")
def typed(files, tmp_path_factory):
    """What the release and today's code compile from one settings file."""
    path = tmp_path_factory.mktemp("compiled") / "pipeline.yaml"
    command("compile", "--config", files / "typed.yaml", "--out", path)
    return read_spec(files / "pipelines/typed.yaml"), read_spec(path)


def test_a_settings_file_gives_the_parameters_that_it_did(typed):
    released, today = map(defaults_of, typed)
    # The file names no classifier, and a newly compiled pipeline chooses its own.
    assert {name: today.get(name) for name in released} == released | {"classifier": "auto"}


@pytest.mark.parametrize("key", ["image", "resources"])
def test_a_settings_file_places_each_step_as_it_did(typed, key):
    released, today = (
        {name: executor["container"][key] for name, executor in spec["deploymentSpec"]["executors"].items()}
        for spec in typed
    )
    assert {name: today.get(name) for name in released} == released
