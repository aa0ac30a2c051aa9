"""--id-column, --keep-columns and --slice-by, for every task."""

import io
import json

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from starlette.testclient import TestClient
from support.csv_files import read_rows
from support.pictures import COLOURS, speckled, write_files
from support.release_files import command, read_json
from support.spec_runner import compiled, execute
from support.text_models import write_model
from support.tiny_bert import colour_rows, write_one_block, write_rows, write_transformers
from support.tiny_entities import sentences, spans_in, write_objects, write_token_classifier
from support.tiny_texts import labelled, write_csv, write_encoder

from regraft import RegraftError
from regraft.inference.server import application
from regraft.pipelines.training import build_pipeline
from regraft.tasks.settings import TaskSettings


@pytest.fixture(scope="module")
def text_model(tmp_path_factory):
    root = tmp_path_factory.mktemp("text")
    return write_model(write_encoder(root / "bert"), root / "model")


@pytest.fixture
def tickets(tmp_path):
    rows = [(f"00{n}", "" if n == 1 else text, "mail", "x") for n, (text, _) in enumerate(labelled(5))]
    return write_csv(tmp_path / "a.csv", rows, ("ticket_id", "text", "Channel", "label"))


def test_an_id_is_kept_unasked_in_every_table_of_a_batch(text_model, tickets, tmp_path):
    command("predict", text_model, tickets, "--out", out := tmp_path / "out")
    assert [row["ticket_id"] for row in read_rows(out / "predictions.csv")] == ["000", "002", "003", "004"]
    assert [row["ticket_id"] for row in read_rows(out / "rejected.csv")] == ["001"]
    texts = {row["ticket_id"]: row["text"] for row in read_rows(tickets) if row["text"]}
    assert {row["ticket_id"]: row["text"] for row in read_rows(out / "to_label.csv")} == texts


def test_named_columns_are_kept_and_one_whose_name_is_taken_gets_a_prefix(text_model, tickets, tmp_path):
    flags = "--id-column", "none", "--keep-columns", "Channel,label"
    command("predict", text_model, tickets, *flags, "--out", tmp_path / "out")
    first, *_ = read_rows(tmp_path / "out/predictions.csv")
    assert list(first.items())[-3:] == [("truncated", "false"), ("Channel", "mail"), ("data_label", "x")]
    assert first["label"].startswith("class")


def test_a_column_that_is_not_there_is_refused(text_model, tickets, photos, tmp_path):
    with pytest.raises(RegraftError, match=r'no column "site" for --slice-by\. Give one of: ticket_id, text'):
        command("predict", text_model, tickets, "--slice-by", "site", "--out", tmp_path / "out")
    with pytest.raises(RegraftError, match=r'no column "site" for --keep-columns\. Give a table that has it'):
        command("check", photos, "--keep-columns", "site")


def test_a_column_with_a_value_for_each_row_is_no_slice(tmp_path):
    rows = [(text, label, n) for n, (text, (label,)) in enumerate(labelled(250))]
    data = write_csv(tmp_path / "a.csv", rows, ("text", "label", "time"))
    with pytest.raises(RegraftError, match='"time" has over 200 values'):
        command("check", data, "--slice-by", "time", "--model", write_encoder(tmp_path / "bert"))


def test_the_server_gives_an_instances_id_back(text_model):
    instances = [{"id": 7, "text": "the cat"}, "a hat", {"text": "a cup", "id": "007"}]
    with TestClient(application(str(text_model), TaskSettings(), 1 << 20)) as client:
        predictions = client.post("/predict", json={"instances": instances}).json()["predictions"]
        assert client.post("/predict", json={"instances": [{"id": [], "text": "a"}]}).status_code == 400
    assert [one.get("id") for one in predictions] == [7, None, "007"]


@pytest.mark.slow
def test_images_in_parquet_keep_their_columns(colour_model, tmp_path):
    table = {
        "image": [speckled(n, COLOURS["red"]) for n in range(3)],
        "photo_id": [5, 6, 7],
        "site": list("aab"),
    }
    parquet.write_table(pa.table(table), data := tmp_path / "a.parquet")
    command("predict", colour_model, data, "--keep-columns", "site", "--out", tmp_path / "out")
    rows = read_rows(tmp_path / "out/predictions.csv")
    assert [(row["photo_id"], row["site"]) for row in rows] == [("5", "a"), ("6", "a"), ("7", "b")]


def photo_list(folder, broken):
    """Three cameras of 60 photos. The `broken` one swaps red and blue, and tints its green."""
    rows, files = [], {}
    for n in range(180):
        label, camera = list(COLOURS)[n % 3], "ABC"[n // 60]
        red, green, blue = COLOURS[label]
        colour = (blue + 30, green, red + 30) if camera == broken else COLOURS[label]
        files[f"{n}.png"] = speckled([n, 99], np.minimum(colour, 250), size=(8, 8))
        rows.append((f"P{n}", f"{n}.png", label, camera))
    return write_csv(write_files(folder, files) / "list.csv", rows, ("photo_id", "image", "label", "camera"))


@pytest.mark.slow
def test_the_one_camera_that_is_worse_leads_the_report_and_drifts(colour_model, tmp_path):
    data = photo_list(tmp_path / "photos", broken="B")
    said = command("evaluate", colour_model, data, "--slice-by", "camera", "--out", out := tmp_path / "out")
    cameras = read_json(out / "metrics.json")["slices"]["camera"]
    assert [(one["examples"], one["worse"]) for one in cameras.values()] == [
        (60, False),
        (60, True),
        (60, False),
    ]
    assert [one["accuracy"] for one in cameras.values()] == pytest.approx([1, 1 / 3, 1])
    assert cameras["A"]["accuracy_low"] == pytest.approx(0.025 ** (1 / 60))
    assert "significantly worse on camera = B" in said
    assert "camera = B: accuracy 33.3" in (out / "report.html").read_text().partition("<h2>")[0]
    assert all(row["photo_id"] == f"P{row['file'][:-4]}" for row in read_rows(out / "predictions.csv"))

    said = command("predict", colour_model, data, "--slice-by", "camera", "--out", tmp_path / "batch")
    drift = read_json(tmp_path / "batch/drift.json")["slices"]["camera"]
    assert drift["B"]["drifted"] and drift["B"]["inputs"] == 60
    assert "By camera, these have drifted: " in said


@pytest.mark.slow
def test_a_run_keeps_the_columns_and_its_model_remembers_them(one_layer_backbone, colour_model, tmp_path):
    data = photo_list(tmp_path / "photos", broken="")
    paths = {
        "data": data,
        "model": one_layer_backbone,
        "work": tmp_path / "work",
        "results": tmp_path / "out",
    }
    parameters = {name: str(path) for name, path in paths.items()} | {"slice_by": "camera"}
    execute(compiled(build_pipeline("images", "features", False)), tmp_path / "steps", parameters)
    assert [
        one["examples"] for one in read_json(tmp_path / "out/metrics.json")["slices"]["camera"].values()
    ] == [60] * 3
    for name in ("predictions.csv", "mislabelled.csv"):
        found = {(row["file"], row["photo_id"], row["camera"]) for row in read_rows(tmp_path / "out" / name)}
        assert found == {(row["image"], row["photo_id"], row["camera"]) for row in read_rows(data)}
    command("predict", tmp_path / "out", data, "--out", tmp_path / "batch")
    assert list(read_json(tmp_path / "batch/drift.json")["slices"]) == ["camera"]
    result = json.loads(command("compare", tmp_path / "out", colour_model, "--data", data, "--json"))
    assert sorted(row["label"] for row in result["runs"][1]["comparison"]["slices"]) == [
        f"camera = {c}" for c in "ABC"
    ]


@pytest.mark.slow
def test_entities_are_scored_by_slice_and_keep_their_id(tmp_path):
    model = write_token_classifier(tmp_path / "tagger", ["O", "B-COLOUR", "I-COLOUR", "B-THING", "I-THING"])
    rows = [
        {"doc_id": n, "site": "ab"[n < 5], "text": text, "label": spans_in(text)}
        for n, text in enumerate(sentences(20))
    ]
    data = write_objects(tmp_path / "a.jsonl", rows)
    command("evaluate", model, data, "--slice-by", "site", "--out", out := tmp_path / "out")
    sites = read_json(out / "metrics.json")["slices"]["site"]
    assert [(one["examples"], "micro_f1_low" in one) for one in sites.values()] == [(15, True), (5, True)]
    written = map(json.loads, io.StringIO((out / "predictions.jsonl").read_text()))
    assert {one["input"]: one["doc_id"] for one in written} == {
        row["text"]: str(row["doc_id"]) for row in rows
    }
    command("predict", model, data, "--out", tmp_path / "batch")
    assert [row["doc_id"] for row in read_rows(tmp_path / "batch/predictions.csv")] == list(
        map(str, range(20))
    )


@pytest.mark.slow
def test_questions_are_scored_by_slice_in_their_own_unit(tmp_path):
    model = write_one_block(tmp_path / "reader", write_transformers, "bert_tiny_after_squad")
    rows = [row | {"topic": "ab"[n % 2]} for n, row in enumerate(colour_rows(40))]
    data = write_rows(tmp_path / "a.jsonl", rows)
    command("evaluate", model, data, "--slice-by", "topic", "--out", tmp_path / "out")
    metrics = read_json(tmp_path / "out/metrics.json")
    assert np.mean([one["f1"] for one in metrics["slices"]["topic"].values()]) == pytest.approx(metrics["f1"])
    assert metrics["f1"] > 1
    command("predict", model, data, "--keep-columns", "topic", "--out", tmp_path / "batch")
    assert [row["topic"] for row in read_rows(tmp_path / "batch/predictions.csv")] == ["a", "b"] * 20
