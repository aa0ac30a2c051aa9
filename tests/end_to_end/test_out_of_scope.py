"""--none-label and regraft calibrate, through the pipeline and every door."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
import tokenizers
from starlette.testclient import TestClient
from support.csv_files import read_rows
from support.exports import preprocessed, run_file
from support.pictures import COLOURS, speckled, write_classes
from support.release_files import command, read_json
from support.spec_runner import compiled, execute
from support.tiny_texts import labelled, write_csv, write_encoder

import regraft
from regraft import RegraftError
from regraft.inference.server import application
from regraft.pipelines.training import build_pipeline
from regraft.tasks.settings import TaskSettings

pytestmark = pytest.mark.slow


def strangers(count, seed=0):
    rng = np.random.default_rng(seed)
    words = ["paris", "cafe", "what", "is", "colour", "black", *"他住在北京"]
    return list(dict.fromkeys(" ".join(rng.choice(words, 7)) for _ in range(count)))


def tickets(path, known, unknown, seed=0):
    rows = [(text, label) for text, (label,) in labelled(known, seed=seed)]
    return write_csv(path, rows + [(text, "other") for text in strangers(unknown, seed)])


KNOWN = [text for text, _ in labelled(30, seed=7)]
TEXTS = [*KNOWN, *strangers(30, seed=7), *(f"{a} {b}" for a, b in zip(KNOWN, strangers(30, 8), strict=True))]
RUNS = {
    "head": ("features", {"classifier": "logistic", "search": "none"}),
    "n-grams": ("features", {"classifier": "auto", "search": "model,mode,ngrams"}),
    "tuned": ("fine-tune", {"epochs": 3, "learning_rate": 0.005, "split": "45/40/15"}),
}


@pytest.fixture(scope="module", params=RUNS)
def out(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("run")
    mode, settings = RUNS[request.param]
    paths = {"data": tickets(root / "a.csv", 900, 200), "model": write_encoder(root / "bert")}
    paths |= {"work": root / "work", "results": root / "out"}
    given = {"none_label": "other", "target_precision": 0.9, "class_precision": "red=0.93"}
    parameters = {name: str(path) for name, path in paths.items()} | given | settings
    execute(compiled(build_pipeline("text", mode, False)), root / "steps", parameters)
    assert read_json(root / "out/model/model.json")["network"].get("encoder", True) == (
        request.param != "n-grams"
    )
    return root / "out"


def test_examples_out_of_scope_are_no_class_and_are_scored_apart(out):
    card, metrics = read_json(out / "model/model.json"), read_json(out / "metrics.json")
    assert card["labels"] == metrics["labels"] == ["blue", "green", "red"]
    assert card["format_version"] == 9
    rows = read_rows(out / "predictions.csv")
    theirs = [row["abstained"] == "true" for row in rows if row["label"] == "other"]
    assert metrics["examples"] == len(rows) - len(theirs)
    assert (metrics["none"]["examples"], metrics["none"]["recall"]) == (len(theirs), np.mean(theirs))
    assert np.mean(theirs) > 0.8
    right = [row["label"] == row["predicted"] for row in rows if row["abstained"] == "false"]
    assert metrics["abstention"]["precision"] == np.mean(right)
    assert metrics["abstention"]["coverage"] > 0.7
    assert metrics["abstention"]["per_class"]["red"]["target_precision"] == 0.93
    assert "examples that are out of scope, it abstains on" in (out / "report.html").read_text()


def test_a_model_of_small_data_abstains_on_strangers_that_it_was_never_shown(tmp_path):
    paths = {"data": tickets(tmp_path / "a.csv", 240, 0), "model": write_encoder(tmp_path / "bert")}
    paths |= {"work": tmp_path / "work", "results": (out := tmp_path / "out")}
    settings = {"target_precision": 0.9, "classifier": "logistic", "search": "none"}
    parameters = {name: str(path) for name, path in paths.items()} | settings
    execute(compiled(build_pipeline("text", "features", False)), tmp_path / "steps", parameters)
    assert read_json(out / "metrics.json")["method"] == "cross-validation"
    found = [one.label for one in regraft.load(out).predict(TEXTS)]
    assert found[:30].count(None) < 10 and found[30:60].count(None) > 24


def test_predict_batches_and_the_server_abstain_alike(out, tmp_path):
    expected = [one.label for one in regraft.load(out).predict(TEXTS)]
    assert expected[:30].count(None) < 10 and expected[30:60].count(None) > 24
    command("predict", out, write_csv(tmp_path / "a.csv", zip(TEXTS), ["text"]), "--out", tmp_path / "batch")
    assert [row["label"] or None for row in read_rows(tmp_path / "batch/predictions.csv")] == expected
    assert read_json(tmp_path / "batch/batch.json")["abstained"] == expected.count(None)
    with TestClient(application(str(out), TaskSettings(), 1 << 20)) as client:
        served = client.post("/predict", json={"instances": TEXTS}).json()["predictions"]
    assert [one["label"] for one in served] == expected


def assert_saved_model_agrees(model):
    encoded = tokenizers.Tokenizer.from_file(f"{model}/tokenizer.json").encode_batch(TEXTS)
    served = tf.saved_model.load(f"{model}/saved_model").signatures["serving_default"](
        input_ids=tf.constant([one.ids for one in encoded]),
        attention_mask=tf.constant([one.attention_mask for one in encoded]),
    )
    expected = [one.probability for one in regraft.load(model).predict(TEXTS)]
    np.testing.assert_allclose(served["probability"], expected, atol=1e-3)


@pytest.mark.parametrize("form", ["onnx", "litert"])
def test_an_export_abstains_as_predict_does(out, form, tmp_path):
    command("export", out, "--format", form, "--out", exported := tmp_path / "exported")
    about = read_json(exported / "export.json")
    encoded = tokenizers.Tokenizer.from_file(str(exported / "tokenizer.json")).encode_batch(TEXTS)
    (rows,) = run_file(exported, [one.ids for one in encoded], [one.attention_mask for one in encoded])
    best = [(about["labels"][row.argmax()], row.max()) for row in rows]
    found = [
        label if p >= about["class_thresholds"].get(label, about["threshold"]) else None for label, p in best
    ]
    assert found == [one.label for one in regraft.load(out).predict(TEXTS)]
    assert_saved_model_agrees(out / "model")


def test_a_model_without_its_scope_does_not_answer_as_if_it_had_none(out, tmp_path):
    (shutil.copytree(out / "model", tmp_path / "model") / "scope.npz").unlink()
    with pytest.raises(RegraftError, match=r"scope\.npz is missing or damaged"):
        regraft.load(tmp_path / "model")


def test_calibrating_on_noisier_traffic_lowers_the_confidence_and_keeps_the_likeliest_classes(out, tmp_path):
    rows = [
        (text, "blue" if n % 8 == 0 else label) for n, (text, (label,)) in enumerate(labelled(600, seed=3))
    ]
    data = write_csv(tmp_path / "a.csv", rows + [(text, "other") for text in strangers(100, 3)])
    flags = "--target-precision", 0.6, "--class-precision", "red=0.65", "--allow", "twins"
    command("calibrate", out, data, *flags, "--out", new := tmp_path / "new")
    before, after = (regraft.load(model).predict(KNOWN) for model in (out, new))
    assert [max(one.probabilities, key=one.probabilities.get) for one in after] == [
        max(one.probabilities, key=one.probabilities.get) for one in before
    ]
    # One in twelve of its labels is now another than the model's answer.
    sure = [
        [max(one.probabilities.values()) / sum(one.probabilities.values()) for one in x]
        for x in (before, after)
    ]
    assert np.mean(sure[0]) > 0.95
    assert np.mean(sure[1]) == pytest.approx(11 / 12, abs=0.08)
    card = read_json(new / "model.json")
    assert [rule["target_precision"] for rule in (card["abstention"], *card["label_targets"])] == [0.6, 0.65]
    assert_saved_model_agrees(new)
    assert "score unknown" in command("evaluate", new, data, "--out", tmp_path / "scores")


def test_calibrating_gives_a_stored_image_model_a_rule_that_its_export_follows(colour_model, tmp_path):
    sizes = dict.fromkeys(COLOURS, 40)
    data = write_classes(tmp_path / "photos", sizes, size=(30, 30))
    command("calibrate", colour_model, data, "--target-precision", 0.9, "--out", new := tmp_path / "new")
    photos = [
        speckled(0, colour, size=(30, 30)) for colour in (COLOURS["red"], (220, 200, 30), (250, 150, 150))
    ]
    assert None not in [one.label for one in regraft.load(colour_model).predict(photos)]
    predictions = regraft.load(new).predict(photos)
    assert [one.label for one in predictions] == ["red", None, None]
    command("export", new, "--out", exported := tmp_path / "exported")
    about = read_json(exported / "export.json")
    (rows,) = run_file(exported, [preprocessed(photo, about["preprocessing"]) for photo in photos])
    assert (rows.max(axis=1) >= about["threshold"]).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"red": 10, "blue": 10}, "Only 20 of the data's examples are new"),
        ({"red": 30, "grey": 30}, "does not know these classes: grey"),
    ],
)
def test_calibrate_refuses_data_that_cannot_serve(colour_model, sizes, message, tmp_path):
    data = write_classes(tmp_path / "photos", sizes, size=(30, 30))
    with pytest.raises(RegraftError, match=message):
        command("calibrate", colour_model, data, "--out", tmp_path / "new")
    assert not (tmp_path / "new/model.json").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--none-label", "Other"), '--none-label names "Other", which no example has'),
        (
            ("--class-precision", "pink=0.9"),
            "--class-precision names pink. The classes are: blue, green, red",
        ),
        (("--class-precision", "red=0.99"), "it takes 459 labelled examples of that class, and there are 30"),
    ],
)
def test_check_refuses_a_class_that_is_not_there_or_too_small(photos, flags, message):
    with pytest.raises(RegraftError, match=message):
        command("check", photos, *flags)
