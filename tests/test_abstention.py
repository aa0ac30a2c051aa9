"""--target-precision: how the threshold is picked, stored, applied and reported."""

import json

import numpy as np
import pytest
from csv_files import read_rows
from pictures import speckled, write_files
from release_files import command, read_json
from spec_runner import compiled, execute

import regraft
from regraft.evaluation import abstention
from regraft.pipelines import image_classification


def choose(target, *groups):
    """Each group is a confidence, and how many answers of it were right and wrong."""
    confidence = np.concatenate([[level] * (right + wrong) for level, right, wrong in groups])
    correct = np.concatenate([[True] * right + [False] * wrong for _, right, wrong in groups])
    return abstention.choose(confidence, correct.astype(bool), target)


def test_the_threshold_stops_where_the_counted_mistakes_pass_the_target():
    chosen = choose(0.9, (0.99, 18, 1), (0.98, 0, 1), (0.96, 5, 1), (0.95, 0, 3))
    assert (chosen.answered, chosen.mistakes, chosen.examples, chosen.is_shown) == (20, 2, 29, True)
    assert chosen.threshold == pytest.approx(0.97)


def test_lucky_guesses_do_not_lower_the_threshold():
    # It expects 2.2 mistakes among the first 25, where 2.5 are allowed, and 4.6 among all 29.
    chosen = choose(0.9, (0.99, 19, 1), (0.6, 5, 0), (0.4, 4, 0))
    assert (chosen.answered, chosen.threshold) == (25, pytest.approx(0.5))


def test_enough_examples_overrule_a_model_that_is_too_modest():
    # Without a mistake, 29 answers show 90%, as 0.9^29 is 0.047.
    assert choose(0.9, (0.7, 29, 0)).is_shown
    assert not choose(0.9, (0.7, 28, 0)).is_shown


def test_a_target_that_is_met_nowhere_gives_a_threshold_above_every_mistake():
    chosen = choose(0.99, (0.9, 3, 0), (0.8, 2, 1), (0.7, 9, 0))
    assert (chosen.answered, chosen.mistakes, chosen.is_shown) == (3, 0, False)


def test_a_model_whose_surest_answer_is_wrong_answers_nothing():
    chosen = choose(0.9, (0.99, 0, 1), (0.9, 2, 1))
    assert chosen.answered == 0
    assert chosen.threshold > 0.99


def test_the_target_holds_on_new_examples_of_a_calibrated_model():
    rng, answered, right = np.random.default_rng(0), 0, 0
    for _ in range(200):
        confidence = 1 - 0.5 * rng.random((2, 500)) ** 6
        correct = rng.random((2, 500)) < confidence
        kept = confidence[1] >= abstention.choose(confidence[0], correct[0], 0.98).threshold
        answered, right = answered + kept.sum(), right + correct[1][kept].sum()
    assert 0.98 < right / answered < 0.99
    assert answered > 0.6 * 200 * 500


def test_the_curve_has_the_precision_at_each_coverage():
    points = abstention.curve([0.6, 0.9, 0.8, 0.8], [False, True, True, False])
    assert points == [(0.9, 0.25, 1), (0.8, 0.75, 0.666667), (0.6, 1, 0.5)]


@pytest.fixture(scope="module", params=["features", "fine-tune"])
def out(request, one_layer_backbone, tmp_path_factory):
    """A run on two classes whose brightness overlaps, so that the model is often wrong between them."""
    root, rng = tmp_path_factory.mktemp("overlap"), np.random.default_rng(0)
    files = {
        f"{label}/{n}.png": speckled([mean, n], (rng.normal(mean, 25),) * 3, size=(8, 8), spread=2)
        for label, mean in (("dark", 100), ("light", 150))
        for n in range(300)
    }
    paths = {"data": write_files(root / "data", files), "work": root / "work", "results": root / "out"}
    given = {"model": one_layer_backbone, "split": "40/30/30", "target_precision": 0.95, "epochs": 1}
    spec = compiled(image_classification(request.param))
    execute(spec, root / "steps", {name: str(path) for name, path in paths.items()} | given)
    return root / "out"


def test_a_run_stores_its_threshold_and_reports_what_it_does_on_test_data(out):
    card, metrics = read_json(out / "model/model.json"), read_json(out / "metrics.json")
    threshold = card["abstention"]["threshold"]
    assert card["format_version"] == 3
    kept = [row for row in read_rows(out / "predictions.csv") if float(row["probability"]) >= threshold]
    precision = np.mean([row["label"] == row["predicted"] for row in kept])
    assert 0.2 < metrics["abstention"]["coverage"] == len(kept) / metrics["examples"] < 0.9
    assert metrics["abstention"]["precision"] == pytest.approx(precision)
    assert metrics["accuracy"] < 0.9 < precision
    assert f"is right on <strong>{precision:.1%}</strong>" in (out / "report.html").read_text()


def test_it_abstains_between_the_classes_unless_a_threshold_overrides_it(out, tmp_path):
    files = write_files(tmp_path / "in", {f"{n}.png": speckled(0, (n,) * 3, spread=2) for n in (125, 230)})
    paths = [files / "125.png", files / "230.png"]
    assert [prediction.label for prediction in regraft.load(out).predict(paths)] == [None, "light"]
    assert [line.split("\t")[1] for line in command("predict", out, *paths).splitlines()] == ["", "light"]
    assert json.loads(command("predict", out, paths[0], "--json", "--threshold", 0))["label"] is not None
    command("predict", out, files, "--out", tmp_path / "batch")
    rows = read_rows(tmp_path / "batch/predictions.csv")
    assert [(row["label"], row["abstained"]) for row in rows] == [("", "true"), ("light", "false")]
    assert rows[0]["label_1"] in ("dark", "light")


def test_a_model_without_a_target_keeps_the_format_that_earlier_releases_open(colour_model):
    card = read_json(f"{colour_model}/model.json")
    assert card["format_version"] == 1
    assert "abstention" not in card
