"""Whole runs that choose between a frozen model and fine-tuning."""

import csv

import keras
import numpy as np
import pytest
from support.pictures import speckled, write_files
from support.release_files import command, read_json
from support.spec_runner import compiled, execute
from support.tiny_bert import WIDTH
from support.tiny_texts import write_encoder, write_modules, write_texts

import regraft
from regraft.tasks.settings import Settings


@pytest.mark.parametrize(
    ("task", "flags", "search", "classifier"),
    [
        ("text", {}, "model,mode,ngrams", "auto"),
        ("text", {"model": "a/b"}, "mode,ngrams", "auto"),
        ("text", {"mode": "features"}, "model,ngrams", "auto"),
        ("text", {"mode": "fine-tune"}, "model", "logistic"),
        ("text", {"learning_rate": 1e-5}, "model", "logistic"),
        ("text", {"classifier": "svm"}, "model,mode", "svm"),
        ("text", {"transformers_compatible": True}, "model,mode", "logistic"),
        ("text", {"search": "none"}, "none", "logistic"),
        ("images", {}, "model,mode,size,view", "auto"),
        ("images", {"image_size": 112, "augmentation": "crop"}, "model,view", "auto"),
        ("images", {"mode": "scratch"}, None, "logistic"),
        ("qa", {}, None, None),
    ],
)
def test_a_run_searches_whatever_no_flag_names(task, flags, search, classifier):
    parameters = Settings(**flags).parameters(task)
    assert (parameters.get("search"), parameters.get("classifier")) == (search, classifier)


def test_what_transformers_cannot_run_is_refused_with_its_flag(tmp_path):
    write_modules(write_encoder(tmp_path / "bert"), WIDTH, layers=[("Tanh", 4)])
    with pytest.raises(regraft.RegraftError, match="Transformers cannot run the Dense modules"):
        command(
            "check",
            write_texts(tmp_path / "a.csv", 60),
            "--model",
            tmp_path / "bert",
            "--transformers-compatible",
        )


def test_a_model_for_transformers_reads_one_window_of_its_own_length(tmp_path):
    write_modules(write_encoder(tmp_path / "bert"), WIDTH, max_seq_length=12)
    flags = write_texts(tmp_path / "a.csv", 60), "--model", tmp_path / "bert", "--transformers-compatible"
    assert "cut short at 12 tokens" in command("check", *flags)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The label is how red an image is. The backbone's one feature is mostly how blue it is."""
    root, rng = tmp_path_factory.mktemp("search"), np.random.default_rng(0)
    files = {
        f"{label}/{n}.png": speckled(n, (red, 128, rng.uniform(40, 215)), (8, 8))
        for n, (label, red) in enumerate([("dull", 90), ("red", 166)] * 250)
    }
    write_files(root / "photos", files)
    layers = [keras.layers.Rescaling(1, -128), keras.layers.GlobalAvgPool2D(), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((8, 8, 3)), *layers, keras.layers.Dense(5)])
    layers[-1].set_weights([np.array([[0.0005], [0], [0.001]]), np.zeros(1)])
    model.save(root / "m.keras")
    return root


def run(root, out, **parameters):
    values = {"data": root / "photos", "model": root / "m.keras", "work": out / "work", "results": out}
    values |= {"split": "50/35/15", "search": "mode", "allow": "twins"} | parameters
    pipeline = regraft.pipelines.image_classification()
    execute(
        compiled(pipeline),
        out / "steps",
        {name: value if isinstance(value, float) else str(value) for name, value in values.items()},
    )
    rows = csv.DictReader((out / "leaderboard.csv").read_text().splitlines())
    return {row["candidate"].partition(", ")[2]: row for row in rows}, read_json(out / "model/model.json")


def test_fine_tuning_that_clearly_gains_wins(root, tmp_path):
    rows, card = run(root, tmp_path)
    assert {name: row["chosen"] for name, row in rows.items()} == {"frozen": "false", "fine-tuned": "true"}
    assert float(rows["frozen"]["score"]) < 0.8 < 0.95 < read_json(tmp_path / "metrics.json")["accuracy"]
    assert card["best_epoch"] > 0
    assert not list(tmp_path.glob("model/*.npz")) + list(tmp_path.glob("work/resume/*/*.npz"))
    assert "MB, " in command("compare", tmp_path, tmp_path / "model", "--data", root / "photos")


@pytest.mark.slow
def test_a_model_that_makes_no_mistakes_is_not_fine_tuned(root, photos, one_layer_backbone, tmp_path):
    rows, card = run(root, tmp_path, data=photos, model=one_layer_backbone)
    assert (list(rows), len(card["history"])) == (["frozen"], 1)
    assert "so no gain could be shown" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "model/saved_model/saved_model.pb").exists()


@pytest.mark.slow
def test_fine_tuning_must_win_where_the_frozen_model_cannot_show_the_target(root, tmp_path):
    rows, card = run(root, tmp_path, target_precision=0.96)
    assert {name: row["chosen"] for name, row in rows.items()} == {"frozen": "false", "fine-tuned": "true"}
    assert card["abstention"]["target_precision"] == 0.96
    assert card["abstention"]["answered"] > 0.9 * card["abstention"]["examples"]


@pytest.mark.slow
def test_a_candidate_that_diverges_leaves_the_frozen_model(root, tmp_path):
    rows, card = run(root, tmp_path, learning_rate=1e38)
    assert (list(rows), card["best_epoch"]) == (["frozen"], 0)
    assert "is not finite" in read_json(tmp_path / "model/leaderboard.json")["passed_over"][0]


@pytest.mark.slow
def test_with_time_a_transformer_is_tuned_at_its_top_and_then_in_every_block(root, backbones, tmp_path):
    files = {
        f"{'ab'[n % 2]}/{n}.png": speckled(n, (124 + 4 * (n % 2), 128, 128), (32, 32)) for n in range(160)
    }
    data = write_files(tmp_path / "photos", files)
    rows, _ = run(root, tmp_path / "out", data=data, model=backbones["dinov2"], time_limit="1h")
    assert list(rows)[:2] == ["frozen", "fine-tuned"]
    assert list(rows)[-1] == "fine-tuned in every block"
    assert [row["chosen"] for row in rows.values()].count("true") == 1
