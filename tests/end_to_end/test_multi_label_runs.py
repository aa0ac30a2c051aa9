"""Models with several labels, of texts and of images, from the pipeline to every use of them."""

import csv
import json
from types import SimpleNamespace

import numpy as np
import pytest
import tokenizers
from sklearn.metrics import f1_score
from starlette.testclient import TestClient
from support.exports import run_file
from support.pictures import speckled, write_files
from support.release_files import command, read_json
from support.spec_runner import compiled, execute
from support.tiny_texts import LABELS, labelled, write_csv, write_encoder, write_texts

import regraft
from regraft.inference.server import application
from regraft.pipelines.training import build_pipeline
from regraft.tasks.settings import TaskSettings

CHANNELS = ["red", "green", "blue"]


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_lights(folder, count, seed=0):
    """An image's labels are the channels that are bright."""
    lit = np.random.default_rng(seed).random((count, 3)) < 0.45
    write_files(
        folder, {f"{n}.png": speckled([seed, n], 60 + 130 * row, (12, 8)) for n, row in enumerate(lit)}
    )
    return write_csv(
        folder / "a.csv", [(f"{n}.png", *row * 1) for n, row in enumerate(lit)], ("image", *CHANNELS)
    )


def run(root, task, data, model, mode, gated=False, **settings):
    paths = {"data": data, "model": model, "work": root / "work", "results": root / "out"}
    paths |= {"registry": root / "models"} if gated else {}
    parameters = {key: str(path) for key, path in paths.items()} | {"split": "50/25/25"} | settings
    execute(compiled(build_pipeline(task, mode, gated)), root / "steps", parameters)
    return root / "out"


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    root = tmp_path_factory.mktemp("texts")
    data, model = write_texts(root / "a.csv", 400, several=True), write_encoder(root / "bert")
    return SimpleNamespace(**locals(), out=run(root, "text", data, model, "features", gated=True))


def test_the_scores_are_those_of_the_predictions_and_the_gate_promotes_by_them(texts):
    metrics, rows = read_json(texts.out / "metrics.json"), rows_of(texts.out / "predictions.csv")
    truth, predicted = (
        [[x in row[key].split("|") for x in LABELS] for row in rows] for key in ("labels", "predicted")
    )
    assert metrics["macro_f1"] == pytest.approx(f1_score(truth, predicted, average="macro"))
    assert metrics["macro_f1"] > 0.9
    assert (metrics["format_version"], read_json(texts.out / "model/model.json")["format_version"]) == (3, 7)
    verdict = read_json(texts.out / "verdict.json")
    assert (verdict["outcome"], verdict["measure"]) == ("promoted", "macro F1")


def test_the_report_shows_misses_false_alarms_and_missing_labels_as_text(texts, tmp_path):
    rows = [("<i>red</i> red red cat", "blue"), ("the blue blue car", "blue|green")]
    command("evaluate", texts.out, write_csv(tmp_path / "a.csv", rows), "--out", tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    assert "Misses of <strong>green</strong>: 1" in page
    assert "False alarms of <strong>red</strong>: 1" in page
    assert '<option value="blue|red">add red</option>' in page
    assert "&lt;i&gt;red&lt;/i&gt;" in page
    assert "Probably missing labels" in (texts.out / "report.html").read_text()


def test_the_command_python_and_the_server_agree(texts):
    text, model = "red cat red blue blue", regraft.load(texts.out)
    (expected,), printed = model.predict(text), json.loads(command("predict", texts.out, text, "--json"))
    assert sorted(expected.labels) == ["blue", "red"]
    assert printed == {"input": text, "labels": expected.labels, "probabilities": expected.probabilities}
    assert len(json.loads(command("predict", texts.out, text, "--json", "--threshold", 0))["labels"]) == 3
    with TestClient(application(str(texts.out / "model"), TaskSettings(), 1 << 20)) as client:
        answer = client.post("/predict", json={"instances": [{"content": text}, "the old hat"]}).json()
        assert client.post("/predict", json={"text": text}).status_code == 400
    assert [row["labels"] for row in answer["predictions"]] == [expected.labels, []]


def test_a_batch_has_a_column_for_each_label_and_drifts_when_their_mix_does(texts, tmp_path):
    usual = labelled(150, several=True, seed=1)
    data = write_csv(
        tmp_path / "a.csv", [*((n, text) for n, (text, _) in enumerate(usual)), (9, "")], ("id", "text")
    )
    summary = json.loads(command("predict", texts.out, data, "--out", tmp_path / "one", "--json"))
    assert (summary["predicted"], summary["rejected"], summary["drifted"]) == (150, 1, False)
    rows = rows_of(tmp_path / "one/predictions.csv")
    assert list(rows[0]) == [
        "input",
        "labels",
        "unfamiliarity",
        *(f"probability_{x}" for x in sorted(LABELS)),
        "where",
        "truncated",
    ]
    assert [row["input"] for row in rows] == [text for text, _ in usual]
    red = write_csv(tmp_path / "b.csv", [row for row in labelled(300, seed=2) if row[1] == ["red"]])
    summary = json.loads(command("predict", texts.out, red, "--out", tmp_path / "two", "--json"))
    assert any("mix of predicted classes" in reason for reason in summary["reasons"])


@pytest.mark.slow
@pytest.mark.parametrize("flags", [("onnx",), ("litert", "--quantize", "int8")], ids=str)
def test_an_export_takes_its_own_tokenizers_ids_and_states_the_thresholds(texts, flags, tmp_path):
    command("export", texts.out, "--format", *flags, "--data", texts.data, "--out", tmp_path)
    encoded = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode("the red hat red")
    ((found,),), card = (
        run_file(tmp_path, [encoded.ids], [encoded.attention_mask]),
        read_json(tmp_path / "export.json"),
    )
    assert [x for x, given in zip(card["labels"], found >= card["thresholds"], strict=True) if given] == [
        "red"
    ]
    assert card["score"]["export"] > 90


@pytest.mark.slow
def test_a_second_week_is_fine_tuned_and_compared_for_each_label(tmp_path):
    model = write_encoder(tmp_path / "bert")
    for count, mode in ((300, "features"), (400, "fine-tune")):
        data = write_texts(tmp_path / "a.csv", count, several=True)
        out = run(tmp_path, "text", data, model, mode, True, epochs=1, measure="mean-average-precision")
    comparison = read_json(out / "verdict.json")["comparison"]
    assert sorted(row["label"] for row in comparison["classes"]) == sorted(LABELS)
    assert comparison["new"]["value"] == pytest.approx(
        100 * read_json(out / "metrics.json")["mean_average_precision"]
    )
    assert (
        json.loads(command("compare", out, out, "--data", data, "--on-split", "test", "--json"))["examples"]
        > 50
    )


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["features", "fine-tune"])
def test_images_learn_several_labels_from_the_whole_picture(mode, one_layer_backbone, tmp_path):
    import tensorflow as tf

    out = run(tmp_path, "images", write_lights(tmp_path / "data", 160), one_layer_backbone, mode, epochs=1)
    assert read_json(out / "metrics.json")["macro_f1"] > 0.95
    card = read_json(out / "model/model.json")
    assert card["network"]["preprocessing"]["crop"] is None
    images = [speckled(0, (190, 60, 190)), speckled(0, (60, 60, 60))]
    assert [sorted(one.labels) for one in regraft.load(out).predict(images)] == [["blue", "red"], []]
    served = tf.saved_model.load(str(out / "model/saved_model")).signatures["serving_default"](
        image_bytes=images
    )
    assert served["given"].numpy().tolist() == [[True, False, True], [False] * 3]
