"""Whole runs on small data, and on data with twins."""

import contextlib
import csv
import io
import json
import shutil

import numpy as np
import pytest
from PIL import ImageOps
from support.pictures import COLOURS, encoded, scene, write_files
from support.release_files import command, read_json, unpack
from support.spec_runner import Run, compiled, execute
from support.tiny_texts import labelled, write_csv, write_encoder, write_texts

import regraft
from regraft.model_card import Lineage


def tinted(number, label):
    """The classes overlap, so that a model makes some mistakes."""
    tint = 128 + 0.1 * (np.array(COLOURS[label]) - 128) + np.random.default_rng(number).normal(0, 6, 3)
    return scene(number, tint, (64, 48))


def exports(numbers, copies=1):
    files = {}
    for number in numbers:
        image = tinted(number, label := list(COLOURS)[number % 3])
        edits = image, ImageOps.mirror(image), image.crop((2, 1, 63, 46)), image.resize((96, 72))
        files |= {f"{label}/{number}-{n}.png": encoded(edit) for n, edit in enumerate(edits[:copies])}
    return files


def run(pipeline, out, **parameters):
    """Returns the metrics, and any verdict."""
    parameters |= {"work": out / "work", "results": out}
    values = {
        name: value if isinstance(value, int | float) else str(value) for name, value in parameters.items()
    }
    with contextlib.redirect_stderr(io.StringIO()):
        execute(compiled(pipeline), out.parent / (job := Run()).id, values, run=job)
    verdict = out / "verdict.json"
    return read_json(out / "metrics.json") | (read_json(verdict) if verdict.exists() else {})


GATED = regraft.pipelines.image_classification("features", gated=True)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("small")


@pytest.fixture(scope="module")
def first(root, one_layer_backbone):
    data = write_files(root / "photos", exports(range(45), copies=2))
    return run(GATED, root / "first", data=data, model=one_layer_backbone, registry=root / "models")


def test_a_head_is_scored_on_every_example_and_then_fitted_on_all(root, first):
    assert (first["method"], first["examples"], first["trained_on"]) == ("cross-validation", 90, 0)
    assert first["outcome"] == "promoted"
    assert "by 5-fold cross-validation" in first["summary"]
    assert "90 twins in 45 sets" in first["summary"]
    rows = list(csv.DictReader((root / "first/predictions.csv").read_text().splitlines()))
    assert 0.5 < first["accuracy"] == np.mean([row["label"] == row["predicted"] for row in rows]) < 1
    lineage = Lineage.of_model(str(root / "first/model"))
    assert (len(lineage.examples), len(lineage.validation)) == (90, 0)
    page = (root / "first/report.html").read_text()
    assert "<strong>cross-validation</strong>" in page
    assert "<h2>Twins</h2>" in page


def test_twins_share_a_fold(root, first):
    folds = read_json(root / "first/model/folds.json")["predictions"]
    links = read_json(root / "models/versions/1/examples.json")["links"]
    assert len(links) == 90
    assert all(folds[digest][0] == folds[leader][0] for digest, leader in links.items())


def test_evaluate_leaves_out_twins_of_what_was_learnt_even_without_their_originals(root, first, tmp_path):
    twins = {name: data for name, data in exports(range(20), 4).items() if name.endswith(("2.png", "3.png"))}
    data = write_files(tmp_path / "data", twins | exports(range(100, 112)))
    metrics = json.loads(command("evaluate", root / "first/model", data, "--out", tmp_path / "out", "--json"))
    assert (metrics["examples"], metrics["trained_on"]) == (12, 40)


@pytest.mark.parametrize("start", ["backbone", "registry"])
def test_the_next_week_compares_on_every_example_and_no_model_has_seen_one(
    start, root, first, one_layer_backbone, tmp_path
):
    models = shutil.copytree(root / "models", tmp_path / "models")
    data = write_files(tmp_path / "photos", exports(range(54), 2) | exports(range(3), 3))
    model = models if start == "registry" else one_layer_backbone
    week = run(GATED, tmp_path / "out", data=data, model=model, registry=models)
    # The first model has seen the twins of three new images.
    assert (week["examples"], week["left_out"], week["comparison"]["examples"]) == (111, 3, 108)
    assert week["comparison"]["current"]["value"] == pytest.approx(100 * first["accuracy"], abs=6)


def test_a_split_of_the_users_is_kept_and_still_compares_with_a_cross_validated_model(
    root, first, one_layer_backbone, tmp_path
):
    models = shutil.copytree(root / "models", tmp_path / "models")
    week = run(
        GATED,
        tmp_path / "out",
        data=root / "photos",
        model=one_layer_backbone,
        registry=models,
        split="80/10/10",
    )
    assert week["method"] == "test-split"
    assert week["comparison"]["examples"] == week["examples"] < 30


def test_a_registry_whose_splits_leaked_takes_its_next_week(one_layer_backbone, tmp_path):
    files = unpack(tmp_path / "release", "0.2")
    used = read_json(files / "registry/versions/1/model/model.json")["made_from"]["settings"]["preprocess"]
    photos = sorted((files / "photos").glob("*/*.png"))
    lines = (f"{path},{path.parent.name},{n // 3}\n" for n, path in enumerate(photos))
    (data := tmp_path / "l.csv").write_text("image,label,patient_id\n" + "".join(lines))
    week = run(
        GATED,
        tmp_path / "out",
        data=data,
        model=one_layer_backbone,
        registry=files / "registry",
        split=used["split"],
    )
    assert week["outcome"] == "promoted", week["reasons"]
    assert any("judged without that one" in reason for reason in week["reasons"])


@pytest.fixture(scope="module")
def encoder(root):
    return write_encoder(root / "encoder")


@pytest.mark.slow
def test_fine_tuning_that_does_not_clearly_gain_leaves_a_cross_validated_head(encoder, tmp_path):
    data = write_texts(tmp_path / "t.csv", 60)
    metrics = run(
        regraft.pipelines.text_classification(), out := tmp_path / "out", data=data, model=encoder, epochs=1
    )
    assert (metrics["method"], metrics["examples"]) == ("cross-validation", 60)
    card = read_json(out / "model/model.json")
    assert ([epoch["epoch"] for epoch in card["history"]], card["best_epoch"]) == ([0, 1], 0)
    assert card["made_from"]["settings"]["fine_tune"]["epochs"] == 1
    assert (out / "model/saved_model/saved_model.pb").exists()
    shouted = [(text.upper() + "!", labels[0]) for text, labels in labelled(60)[:9]]
    new = write_csv(tmp_path / "new.csv", [*shouted, ("red is the old red dog dog dog dog dog dog", "red")])
    scores = json.loads(command("evaluate", out / "model", new, "--out", tmp_path / "scores", "--json"))
    assert (scores["examples"], scores["trained_on"]) == (1, 9)


@pytest.mark.slow
def test_data_that_leaves_a_split_empty_still_gives_a_model_and_a_score(encoder, tmp_path):
    data = write_texts(tmp_path / "t.csv", 12)
    metrics = run(
        regraft.pipelines.text_classification(), tmp_path / "out", data=data, model=encoder, split_seed=3
    )
    assert (metrics["method"], metrics["examples"]) == ("cross-validation", 12)
    assert len(read_json(tmp_path / "out/model/model.json")["history"]) == 1
