"""Files that each release wrote open with today's code, in another folder, and mean the same."""

import importlib
import json
import pkgutil
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from support.pictures import COLOURS, speckled, write_files
from support.release_files import ARCHIVES, MODELS, command, defaults_of, predictions, read_json, unpack
from support.spec_runner import compiled, execute, read_spec

import regraft
from regraft import components
from regraft.storage.documents import Document

# The latest version of each stored format that any release wrote.
WRITTEN = {
    "model.json": 4,
    **dict.fromkeys(("listing.json", "metrics.json"), 3),
    **dict.fromkeys(("examples.json", "trained_on.json", "manifest.json", "features.json"), 2),
    **dict.fromkeys(("marks.json", "findings.json", "export.json"), 2),
    **dict.fromkeys(("backbone.json", "reference.json", "gallery.json", "corrections.json"), 1),
    **dict.fromkeys(("registry.json", "version.json", "verdict.json"), 1),
    **dict.fromkeys(("batch.json", "drift.json", "comparison.json"), 1),
}


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    return {release: unpack(tmp_path_factory.mktemp("release"), release) for release in ARCHIVES}


@pytest.fixture(scope="module")
def files(releases):
    return releases["0.1"]


@pytest.fixture(scope="module")
def latest(releases):
    return releases["0.2"]


def step(component, root, artifacts, **parameters):
    (only,) = execute(compiled(component), root, parameters, artifacts).steps.values()
    return only


def examples_in(folder):
    shards = sorted(map(str, folder.glob("*.tfrecord*")))
    return [tf.train.Example.FromString(record.numpy()) for record in tf.data.TFRecordDataset(shards)]


def by_id(folder):
    with np.load(folder / "features.npz") as arrays:
        return dict(zip(arrays["ids"].tolist(), arrays["features"], strict=True))


def kinds_of(base):
    return [kind for child in base.__subclasses__() for kind in (child, *kinds_of(child))]


def holds(opened, stored):
    """Whether every stored value is still there. A checkpoint's name loses its folder, on purpose."""
    if isinstance(stored, dict):
        keys = stored.keys() - {"checkpoint", "source", "shards"}
        return all(key in opened and holds(opened[key], stored[key]) for key in keys)
    if isinstance(stored, list) and stored:
        return len(opened) == len(stored) and all(map(holds, opened, stored))
    return opened == stored or stored == []  # a long list lies in shards


@pytest.mark.parametrize("name", WRITTEN)
def test_every_version_of_a_format_opens_whole(releases, name):
    for module in pkgutil.walk_packages(regraft.__path__, "regraft."):
        if "Document" in Path(importlib.util.find_spec(module.name).origin).read_text():
            importlib.import_module(module.name)
    public = (kind for kind in kinds_of(Document) if not kind.__name__.startswith("_"))
    (kind,) = {kind for kind in public if getattr(kind, "FILE", "") == name}
    versions = set()
    for path in (path for folder in releases.values() for path in folder.rglob(name)):
        stored, opened = read_json(path), kind.read(str(path.parent)).model_dump(by_alias=True)
        assert holds(json.loads(json.dumps(opened, default=list)), stored), path
        versions.add(stored["format_version"])
    assert versions == set(range(1, WRITTEN[name] + 1))


@pytest.mark.parametrize(("release", "name"), [(key, name) for key in MODELS for name in MODELS[key]])
def test_a_model_predicts_what_it_did(releases, release, name):
    found = predictions(releases[release], name, MODELS[release][name])
    assert found == pytest.approx(read_json(releases[release] / "predictions.json")[name], abs=1e-3)


@pytest.mark.parametrize("run", ["long", "label-sets", "texts", "questions"])
def test_a_runs_model_scores_on_its_records_what_it_did(latest, tmp_path, run):
    given = {"model": latest / run / "out/model", "records": latest / run / "records"}
    scores = step(components.evaluate, tmp_path, given).artifacts["metrics"]["metadata"]
    stored = read_json(latest / run / "out/metrics.json")
    # A bootstrap's draws follow the order of the probabilities, down to their last digit.
    scores = {name: value for name, value in scores.items() if not name.endswith(("_low", "_high"))}
    assert scores == pytest.approx({name: stored[name] for name in scores}, abs=1e-3)
    assert scores["trained_on"] == 0


def test_a_long_lineage_still_names_what_its_model_has_seen(latest, tmp_path):
    scored = command("evaluate", latest / "long/out", latest / "photos", "--out", tmp_path, "--json")
    held_out = read_json(latest / "long/out/metrics.json")["examples"]
    assert (json.loads(scored)["examples"], json.loads(scored)["trained_on"]) == (held_out, 60 - held_out)


@pytest.mark.parametrize("run", ["kernel-images", "label-sets"])
def test_a_head_fitted_on_a_runs_features_is_as_good_as_its_own(latest, tmp_path, run):
    given = {"features": latest / run / "features", "backbone": latest / run / "backbone"}
    model = step(components.fit_classifier, tmp_path, given, saved_model=False, classifier="auto")
    cards = (Path(model.artifacts["model"]["uri"]), latest / run / "out/model")
    today, released = (read_json(card / "model.json")["history"][0]["validation"]["value"] for card in cards)
    assert today == pytest.approx(released, abs=0.1)


def test_a_registry_is_sound_and_an_output_folder_can_be_replaced(latest, tmp_path):
    assert "Nothing is damaged" in command("models", "verify", latest / "registry")
    out = shutil.copytree(latest / "batch", tmp_path / "batch")
    before = (out / "predictions.csv").read_text().splitlines()
    command("predict", latest / "registry", latest / "photos", "--out", out)
    after = (out / "predictions.csv").read_text().splitlines()
    assert [line.split(",")[:2] for line in after] == [line.split(",")[:2] for line in before]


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


@pytest.fixture(scope="module", params=["0.1", "0.2"])
def verdicts(releases, tmp_path_factory, request):
    """Of two runs of today's pipeline into the released registry, after three pictures were added."""
    out, files = tmp_path_factory.mktemp("retraining"), releases[request.param]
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


@pytest.mark.slow
def test_a_new_model_is_compared_with_the_registrys_current_one(verdicts):
    verdict = verdicts[0]
    assert verdict["compared_with"] == 1
    assert verdict["comparison"]["current"]["value"] == 100
    assert verdict["comparison"]["examples"] >= 19  # the released test split, and any new picture in it
    assert verdict["outcome"] == "promoted"
    assert verdict["current"] == 2


@pytest.mark.slow
def test_only_the_new_pictures_count_as_changes_since_the_released_version(verdicts):
    kinds = verdicts[0]["changes"]["kinds"]
    assert {kind: change["count"] for kind, change in kinds.items() if change["count"]} == {"added": 3}


@pytest.mark.slow
def test_an_unchanged_run_into_the_registry_is_no_error(verdicts):
    assert verdicts[1]["outcome"] == "unchanged"
    assert verdicts[1]["current"] == 2


@pytest.fixture(scope="module")
def typed(latest, tmp_path_factory):
    """What the last release and today's code compile from one settings file."""
    path = tmp_path_factory.mktemp("compiled") / "pipeline.yaml"
    command("compile", "--config", latest / "typed.yaml", "--out", path)
    return read_spec(latest / "pipelines/typed.yaml"), read_spec(path)


def test_a_settings_file_gives_the_parameters_that_it_did(typed):
    released, today = map(defaults_of, typed)
    # The file leaves max_drop out, which now stands for a limit that follows the noise.
    assert {name: today.get(name) for name in released} == released | {"max_drop": -1}


@pytest.mark.parametrize("key", ["image", "resources"])
def test_a_settings_file_places_each_step_as_it_did(typed, key):
    released, today = (
        {name: executor["container"][key] for name, executor in spec["deploymentSpec"]["executors"].items()}
        for spec in typed
    )
    assert {name: today.get(name) for name in released} == released
