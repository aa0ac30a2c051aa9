"""--target-precision: how the threshold is picked, stored, applied and reported."""

import json
import re

import numpy as np
import pytest
from scipy import special, stats
from support.csv_files import read_rows
from support.pictures import speckled, write_files
from support.release_files import command, read_json
from support.spec_runner import compiled, execute
from support.tiny_texts import write_encoder, write_texts

import regraft
from regraft import RegraftError
from regraft.classification import head_evidence, precision_target
from regraft.classification.evidence import Evidence, Part
from regraft.classification.heads.head_search import choose_head
from regraft.classification.heads.problem import Problem
from regraft.data.example_index import ExampleIndex
from regraft.evaluation import abstention
from regraft.model_card import Abstention, Lineage
from regraft.objectives.multi_label import MultiLabel
from regraft.objectives.single_label import SingleLabel
from regraft.pipelines.training import build_pipeline


def part(*levels, size=1):
    """Each level is a confidence, and how many answers of it were right and wrong. `size` is a group's."""
    confidence = np.concatenate([[level] * (right + wrong) for level, right, wrong in levels])
    correct = np.concatenate([[1] * right + [0] * wrong for _, right, wrong in levels]).astype(int)
    return Part(np.log(np.c_[1 - confidence, confidence]), correct, np.arange(len(correct)) // size)


def evidence(validation, *folds):
    return Evidence(SingleLabel(), ["a", "b"], validation, folds)


def test_it_takes_44_right_answers_to_show_90_percent():
    assert 0.9**44 < 0.01 < 0.9**43
    assert evidence(part((0.7, 44, 0))).rules(0.9)
    assert not evidence(part((0.99, 43, 0))).rules(0.9)


def test_the_threshold_falls_for_as_long_as_an_exact_test_shows_the_target():
    assert stats.binom.cdf(4, 100, 0.1) < 0.025 < stats.binom.cdf(5, 110, 0.1)
    (rule,) = evidence(part((0.99, 60, 0), (0.98, 36, 4), (0.96, 9, 1), (0.95, 5, 5))).rules(0.9)
    assert (rule.answered, rule.mistakes, rule.examples, rule.is_shown) == (100, 4, 120, True)
    assert rule.threshold == pytest.approx(0.97)


def test_a_sure_mistake_is_outweighed_by_enough_right_answers():
    (rule,) = evidence(part((0.999, 0, 1), (0.9, 200, 0), (0.6, 0, 50))).rules(0.95)
    assert (rule.answered, rule.mistakes) == (201, 1)


def test_a_group_is_one_piece_of_evidence():
    assert evidence(part((0.9, 440, 0), size=10)).rules(0.9)
    assert not evidence(part((0.9, 430, 0), size=10)).rules(0.9)


@pytest.mark.parametrize(("examples", "target", "slips"), [(250, 0.95, 0), (2250, 0.99, 0.002)])
def test_the_target_holds_in_nine_runs_of_ten(examples, target, slips):
    rng, held = np.random.default_rng(0), []
    for _ in range(200):
        logits = np.c_[np.zeros(examples), rng.normal(5, 10**0.5, examples)]
        labels = (rng.random(examples) >= slips).astype(int)
        for rule in evidence(Part(logits, labels, np.arange(examples))).rules(target):
            margin = special.logit(rule.threshold)
            above, below = stats.norm.sf(margin, 5, 10**0.5), stats.norm.cdf(-margin, 5, 10**0.5)
            held.append(((1 - slips) * above + slips * below) / (above + below) >= target)
    assert len(held) > 100
    assert np.mean(held) >= 0.9


def test_a_refusal_names_a_target_that_is_shown_and_the_examples_for_the_one_that_is_not():
    found = evidence(part((0.9, 200, 0), (0.6, 25, 25)))
    assert 0.97**200 < 0.01 < 0.98**200
    # 459 of them must be answered, and four in five are.
    with pytest.raises(
        RegraftError, match=r"(?s)it takes about (5[89]|6[0-3])0\..*--target-precision 0.97, the"
    ):
        raise found.refusal(0.99)
    with pytest.raises(RegraftError, match="wrong too often for 20 times as many"):
        raise evidence(part((0.9, 970, 30))).refusal(0.99)


def test_folds_do_not_vouch_for_a_model_that_fails_on_validation_data():
    folds = part((0.9, 2000, 0))
    assert evidence(part((0.9, 97, 3)), folds).rules(0.95)
    assert not (shifted := evidence(part((0.9, 85, 15)), folds)).rules(0.95)
    assert "does worse on validation data" in str(shifted.refusal(0.95))


def test_every_label_must_show_the_target():
    truth = np.arange(400)[:, None] < [200, 51]
    found = Evidence(MultiLabel(), ["common", "rare"], Part(8.0 * truth - 4, truth, np.arange(400)))
    assert [rule.answered for rule in found.rules(0.9)] == [200, 51]
    assert not found.rules(0.95)
    assert "0.95 for rare with" in str(found.refusal(0.95))


@pytest.mark.parametrize("classifier", ["auto", "svm", "logistic"])
def test_a_head_that_only_remembers_its_groups_shows_nothing(classifier):
    rng, groups = np.random.default_rng(0), np.arange(300) // 3
    vectors, labels = (
        rng.normal(size=(100, 200)).astype(np.float32)[groups],
        rng.integers(2, size=100)[groups],
    )
    train, validation = (
        Problem(vectors[rows], labels[rows], 2, 200) for rows in np.split(np.arange(300), [294])
    )
    choice = choose_head(classifier, train, validation)
    apart, together = (
        head_evidence.of_head(choice, train, validation, "ab", numbers[:294], np.full(6, -1))
        for numbers in (np.arange(300), groups)
    )
    assert apart.rules(0.8)
    assert not together.rules(0.8)


def test_what_an_ancestor_was_trained_on_is_no_evidence_and_nor_is_its_group():
    rows = [("", "a", digest) for digest in "pqrs"]
    examples = ExampleIndex(splits={"train": rows}, groups={"p": "patient", "q": "patient"})
    lineage = Lineage(examples=["p", "r"], validation=["r"])
    groups = precision_target.group_numbers(examples, "train", range(4), lineage)
    assert (groups >= 0).tolist() == [False, False, True, True]
    assert not evidence(part((0.9, 500, 0))._replace(groups=np.full(500, groups[0]))).rules(0.9)


def test_a_stored_threshold_that_was_never_shown_still_opens():
    stored = {"target_precision": 0.99, "threshold": 0.9, "examples": 20, "answered": 3, "mistakes": 0}
    assert not Abstention(**stored, is_shown=False).is_floor


def test_the_curve_has_the_precision_at_each_coverage():
    points = abstention.curve([0.6, 0.9, 0.8, 0.8], [False, True, True, False])
    assert points == [(0.9, 0.25, 1), (0.8, 0.75, 0.666667), (0.6, 1, 0.5)]


@pytest.fixture(scope="module")
def overlap(tmp_path_factory):
    """Two classes whose brightness overlaps, so that a model is often wrong between them."""
    rng = np.random.default_rng(0)
    files = {
        f"{label}/{n}.png": speckled([mean, n], (rng.normal(mean, 25),) * 3, size=(8, 8), spread=2)
        for label, mean in (("dark", 100), ("light", 150))
        for n in range(300)
    }
    return write_files(tmp_path_factory.mktemp("overlap"), files)


def run(root, data, model, mode, task="images", **settings):
    paths = {"data": data, "model": model, "work": root / "work", "results": root / "out"}
    parameters = {name: str(path) for name, path in paths.items()} | {"split": "55/15/30", "epochs": 1}
    execute(compiled(build_pipeline(task, mode, False)), root / "steps", parameters | settings)
    return root / "out"


@pytest.fixture(scope="module", params=["features", pytest.param("fine-tune", marks=pytest.mark.slow)])
def out(request, overlap, one_layer_backbone, tmp_path_factory):
    return run(
        tmp_path_factory.mktemp("run"), overlap, one_layer_backbone, request.param, target_precision=0.9
    )


def test_a_run_stores_its_threshold_and_reports_what_it_does_on_test_data(out):
    card, metrics = read_json(out / "model/model.json"), read_json(out / "metrics.json")
    threshold = card["abstention"]["threshold"]
    assert card["format_version"] == 9
    assert card["abstention"]["examples"] == 600 - metrics["examples"]
    kept = [row for row in read_rows(out / "predictions.csv") if float(row["probability"]) >= threshold]
    precision = np.mean([row["label"] == row["predicted"] for row in kept])
    assert 0.2 < metrics["abstention"]["coverage"] == len(kept) / metrics["examples"] < 0.9
    assert metrics["abstention"]["precision"] == pytest.approx(precision)
    assert metrics["accuracy"] < precision
    assert f"is right on <strong>{precision:.1%}</strong>" in (out / "report.html").read_text()


def test_the_target_holds_on_the_population_that_the_data_was_drawn_from(out, tmp_path):
    greys = np.arange(20, 231, 2)
    folder = write_files(tmp_path, {f"{n}.png": speckled(0, (n,) * 3, size=(8, 8), spread=2) for n in greys})
    answers = np.array(
        [found.label for found in regraft.load(out).predict([folder / f"{n}.png" for n in greys])]
    )
    dark, light = (stats.norm.pdf(greys, mean, 25) for mean in (100, 150))
    right = dark[answers == "dark"].sum() + light[answers == "light"].sum()
    wrong = light[answers == "dark"].sum() + dark[answers == "light"].sum()
    assert right / (right + wrong) >= 0.9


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


@pytest.mark.parametrize(
    ("mode", "splits"), [("fine-tune", "train and validation"), ("scratch", "validation")]
)
def test_too_few_examples_stop_a_run_before_any_network_runs(
    mode, splits, photos, one_layer_backbone, tmp_path
):
    model = "resnet18" if mode == "scratch" else one_layer_backbone
    with pytest.raises(RegraftError, match=rf"(?s)it takes 459 {splits} examples.*can show 0.\d+ at most"):
        run(tmp_path, photos, model, mode, target_precision=0.99)
    assert not [*tmp_path.rglob("features.json"), *tmp_path.rglob("resume")]


@pytest.mark.slow
def test_a_target_that_nothing_can_show_stops_before_fine_tuning_and_the_one_it_names_runs(
    overlap, one_layer_backbone, tmp_path
):
    with pytest.raises(RegraftError, match="the highest that it shows") as raised:
        run(tmp_path / "first", overlap, one_layer_backbone, "fine-tune", target_precision=0.985)
    assert not list(tmp_path.rglob("resume"))
    highest = float(re.findall(r"give --target-precision ([\d.]+),", str(raised.value))[0])
    out = run(tmp_path / "second", overlap, one_layer_backbone, "fine-tune", target_precision=highest)
    assert read_json(out / "model/model.json")["abstention"]["target_precision"] == highest


@pytest.mark.slow
def test_a_trained_network_that_cannot_show_the_target_gives_no_model_yet(
    overlap, one_layer_backbone, tmp_path, capsys
):
    with pytest.raises(RegraftError, match=r"cannot show --target-precision 0\.975 with its"):
        run(tmp_path, overlap, one_layer_backbone, "fine-tune", split="30/40/30", target_precision=0.975)
    assert "Epoch 1/1" in capsys.readouterr().err
    assert not (tmp_path / "out/model").exists()
    out = run(tmp_path, overlap, one_layer_backbone, "fine-tune", split="30/40/30", target_precision=0.85)
    assert len(read_json(out / "model/model.json")["history"]) == 2
    assert "Epoch 1/1" not in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("split", "epochs"), [("80/10/10", 0), pytest.param("50/40/10", 1, marks=pytest.mark.sweep)]
)
def test_a_head_for_several_labels_is_kept_as_it_was_shown_unless_training_can_show_more(
    split, epochs, tmp_path
):
    data, model = write_texts(tmp_path / "a.csv", 500, several=True), write_encoder(tmp_path / "bert")
    given = {
        "task": "text",
        "split": split,
        "target_precision": 0.9,
        "class_weights": True,
        "classifier": "svm",
    }
    head, tuned = (run(tmp_path / mode, data, model, mode, **given) for mode in ("features", "fine-tune"))
    before, card = (read_json(out / "model/model.json") for out in (head, tuned))
    assert len(card["history"]) == 1 + epochs
    assert card["thresholds"] == [rule["threshold"] for rule in card["label_targets"]]
    assert (card["thresholds"] == before["thresholds"]) == (card["best_epoch"] == 0)
    if not card["best_epoch"]:
        ours, theirs = (regraft.load(out).predict(["the red cat"])[0].probabilities for out in (tuned, head))
        assert ours == pytest.approx(theirs, rel=1e-3)


def test_check_says_that_there_are_too_few_examples(photos):
    with pytest.raises(RegraftError, match="it takes 459 train and validation examples"):
        command("check", photos, "--split", "60/20/20", "--target-precision", 0.99)
