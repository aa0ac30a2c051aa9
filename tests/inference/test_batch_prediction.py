"""regraft predict --out: every row of any source, and what is written about them."""

import csv
import json
import re
import shutil
import tempfile
import zipfile

import numpy as np
import pytest
from support.csv_files import read_rows
from support.foreign import write_examples
from support.pictures import COLOURS, speckled, write_classes, write_files
from support.release_files import command, read_json
from support.shards import write_parquet, write_tar
from support.tiny_bert import colour_rows, write_one_block, write_rows, write_transformers

import regraft
from regraft import RegraftError, progress, storage
from regraft.data.row_counts import RowCountError
from regraft.escaping import unescape_cell
from regraft.inference.batch import output, parts
from regraft.inference.load import find_model
from regraft.runners import prediction
from regraft.tasks import detect_task, task_named
from regraft.tasks.settings import PredictionSettings, TaskSettings

RED, GREEN, BLUE = (speckled(1000, COLOURS[name]) for name in ("red", "green", "blue"))
# In order, with a copy and a broken file.
IMAGES = {"a.png": RED, "b.png": GREEN, "c.png": b"junk", "d.png": BLUE, "e.png": RED}


def as_folder(root):
    places = {"a.png": "", "b.png": "train/cat/", "c.png": "train/dog/", "d.png": "u/v/w/", "e.png": "val/"}
    files = {f"{places[name]}{name}": data for name, data in IMAGES.items()}
    return write_files(root / "in", files | {"labels.csv": b"image,label\na.png,x\n", ".DS_Store": b""})


def as_archive(root):
    with zipfile.ZipFile(root / "in.zip", "w") as archive:
        for name, data in IMAGES.items():
            archive.writestr(f"photos/{name}", data)
    return root / "in.zip"


def as_list(root):
    lines = [
        "image,label,split",
        "a.png,,train",
        "b.png,x,later",
        "c.png,x,",
        "d.png,x,test,y",
        "e.png,,test",
    ]
    return write_files(root, IMAGES | {"in.csv": "\n".join(lines).encode()}) / "in.csv"


def as_paths(root):
    return write_files(root, IMAGES | {"in.txt": "\n".join(IMAGES).encode()}) / "in.txt"


def as_pattern(root):
    return write_files(root, IMAGES) / "*.png"


def as_tfrecords(root):
    labels = [{"label": 0}, {"label": [1, 2]}, {"label": 1}, {}, {"label": 0.5}]
    rows = zip(IMAGES.items(), labels, strict=True)
    return write_examples(
        root / "in.tfrecord", [{"image": data, "filename": n} | own for (n, data), own in rows]
    )


def as_parquet(root):
    rows = [{"image": {"bytes": data, "path": name}, "label": None} for name, data in IMAGES.items()]
    write_parquet(root / "in/extra-00000-of-00001.parquet", rows[:2])
    write_parquet(root / "in/train-00000-of-00001.parquet", [row | {"label": 1} for row in rows[2:]])
    return root / "in"


def as_webdataset(root):
    return write_tar(root / "in.tar", [("a.cls", b"0"), ("b.cls", b"1\n2"), *IMAGES.items()])


def as_bare_shards(root):
    for number, names in enumerate((list(IMAGES)[:2], list(IMAGES)[2:])):
        write_tar(root / f"in/{number}.tar", [(name, IMAGES[name]) for name in names])
    return root / "in"


SOURCES = [
    as_folder,
    as_archive,
    as_list,
    as_paths,
    as_pattern,
    as_tfrecords,
    as_parquet,
    as_webdataset,
    as_bare_shards,
]


def predict(model, data, out, *flags):
    return json.loads(
        command(
            "predict", model, *(data if isinstance(data, list) else [data]), "--out", out, "--json", *flags
        )
    )


@pytest.mark.parametrize("write", SOURCES)
def test_every_readable_image_gets_a_row_and_can_be_labelled_for_a_run(write, colour_model, tmp_path):
    (tmp_path / "data").mkdir()
    summary = predict(colour_model, write(tmp_path / "data"), out := tmp_path / "out")
    rows = [(row["input"][-5:], row["label"]) for row in read_rows(out / "predictions.csv")]
    assert sorted(rows) == [("a.png", "red"), ("b.png", "green"), ("d.png", "blue"), ("e.png", "red")]
    (rejected,) = read_rows(out / "rejected.csv")
    assert rejected["input"].endswith("c.png")
    assert rejected["reason"].startswith("not an image")
    assert (summary["rows"], summary["predicted"], summary["rejected"]) == (5, 4, 1)

    fill_in(out / "to_label.csv", "label", lambda row: f"my {row['model_says']}")
    listing = task_named("images").list_data(str(out / "to_label.csv"), "", "", TaskSettings())
    labelled = {
        file.label: (out / file.location(listing.sources[0].base())).read_bytes() for file in listing.files
    }
    assert len(listing.files) == 3
    assert labelled == {"my red": RED, "my green": GREEN, "my blue": BLUE}


def fill_in(path, column, value):
    rows = [row | {column: value(row)} for row in read_rows(path)]
    with open(path, "w", newline="") as file:
        (writer := csv.DictWriter(file, rows[0])).writeheader()
        writer.writerows(rows)


def test_several_inputs_keep_their_names_apart_and_a_missing_one_is_a_row(
    colour_model, tmp_path, monkeypatch
):
    monkeypatch.chdir(write_files(tmp_path, {"one/1.png": RED, "two/1.png": BLUE, "=1.png": GREEN}))
    predict(colour_model, ["one", "=1.png", "gone.png", "two"], "out", "--top-k", 5)
    rows = read_rows("out/predictions.csv")
    assert [(row["input"], row["label"]) for row in rows] == [
        ("one/1.png", "red"),
        ("'=1.png", "green"),
        ("two/1.png", "blue"),
    ]
    assert [row["input"] for row in read_rows("out/rejected.csv")] == ["gone.png"]
    (expected,) = regraft.load(colour_model).predict(RED)
    listed = {rows[0][f"label_{n}"]: float(rows[0][f"probability_{n}"]) for n in (1, 2, 3)}
    assert listed == pytest.approx(expected.probabilities, abs=1e-6)
    assert float(rows[0]["unfamiliarity"]) == pytest.approx(expected.unfamiliarity, abs=0.05)


def usual_images(folder, count):
    rng = np.random.default_rng(5)
    colours = [list(COLOURS.values())[n] for n in rng.integers(3, size=count)]
    return write_files(folder, {f"{n:04}.png": speckled([5, n], colour) for n, colour in enumerate(colours)})


def test_strangers_are_drift_and_fail_the_command_only_when_asked(colour_model, tmp_path):
    data, out = usual_images(tmp_path / "in", 90), tmp_path / "out"
    assert predict(colour_model, data, out, "--fail-on-drift")["drifted"] is False
    write_files(data, {f"<b>{n}.png": speckled(n, (230, 230, 20 * n % 99)) for n in range(20)})
    assert predict(colour_model, data, out, "--to-label", 5)["drifted"] is True
    assert "of the inputs are unlike the training data" in read_json(out / "drift.json")["reasons"][0]
    # One label says what they are, and they may be out of scope.
    assert [row["source"][:3] == "<b>" for row in read_rows(out / "to_label.csv")] == [True, *[False] * 4]
    page = (out / "report.html").read_text()
    assert page.count('alt="&lt;b&gt;') == 15 + 1
    assert "<b>" not in page
    with pytest.raises(RegraftError, match="have drifted, and --fail-on-drift"):
        predict(colour_model, data, tmp_path / "again", "--fail-on-drift")
    assert len(read_rows(tmp_path / "again/predictions.csv")) == 110


def test_labels_that_were_filled_in_and_a_users_own_files_are_never_replaced(colour_model, tmp_path):
    data, out = usual_images(tmp_path / "in", 3), tmp_path / "out"
    predict(colour_model, data, out)
    fill_in(out / "to_label.csv", "label", lambda row: "red")
    with pytest.raises(RegraftError, match=r"to_label\.csv has been edited"):
        predict(colour_model, data, out)
    dated = predict(colour_model, data, out, "--dated")["out"]
    assert len(read_rows(f"{dated}/predictions.csv")) == 3
    assert [row["label"] for row in read_rows(out / "to_label.csv")] == ["red"] * 3
    with pytest.raises(RegraftError, match=r"already holds predictions\.csv"):
        predict(colour_model, data, write_files(tmp_path / "mine", {"predictions.csv": b"mine"}))
    with pytest.raises(RegraftError, match="is inside the data folder"):
        predict(colour_model, data, data / "out")


def test_when_nothing_can_be_read_the_last_results_stay(colour_model, tmp_path):
    predict(colour_model, usual_images(tmp_path / "in", 2), out := tmp_path / "out")
    with pytest.raises(RegraftError, match=r"could be read \(1 rejected\)\.\n  a\.png: the file is empty"):
        predict(colour_model, write_files(tmp_path / "bad", {"a.png": b""}), out)
    assert len(read_rows(out / "predictions.csv")) == 2


def stop_before_publishing(model, data, out):
    """Leaves every part, as a kill at the last moment does: a folder stands where a result must go."""
    (blocker := out / "to_label/x").mkdir(parents=True)
    names = [f"to_label/{regraft.storage.fingerprints.of_bytes(RED)[:16]}.png"]
    write_files(out, dict.fromkeys(names, b"mine"))
    with pytest.raises(RegraftError, match="which Regraft did not write"):
        predict(model, data, out, "--to-label", 2000)
    shutil.rmtree(blocker.parent)
    return sorted(out.glob(".regraft-resume/*/*.[0-9]"))


@pytest.mark.slow
def test_a_shard_resumes_from_its_whole_parts_and_never_from_another_shards(colour_model, tmp_path, capfd):
    def write_shard(colours):
        images = [RED, *(speckled(n, COLOURS[name], size=(8, 8)) for n, name in enumerate(colours))]
        return write_parquet(tmp_path / "in.parquet", [{"image": data} for data in images])

    data, out = write_shard(["green"] * 699), tmp_path / "out"
    first, second, _ = stop_before_publishing(colour_model, data, out)
    first.write_text(first.read_text().replace('"green"', '"blue"'))  # so that its use shows
    second.write_text(second.read_text()[:-9])
    predict(colour_model, data, out, "--to-label", 0)
    assert [row["label"] for row in read_rows(out / "predictions.csv")] == ["red"] + ["blue"] * 255 + [
        "green"
    ] * 444
    assert "Resuming after 256 inputs" in capfd.readouterr().err
    assert not (out / ".regraft-resume").exists()

    stop_before_publishing(colour_model, data, out)
    predict(colour_model, write_shard(["blue"] * 699), out)
    assert [row["label"] for row in read_rows(out / "predictions.csv")] == ["red"] + ["blue"] * 699


def test_a_row_or_a_chunk_that_a_runner_loses_is_noticed(tmp_path):
    chunks = [parts.save_chunk(str(tmp_path), number, []) for number in range(2)]
    parts.store(chunks[0], 0, [parts.Outcome("a", "")])
    parts.finish(chunks[0], 2)
    with pytest.raises(RowCountError, match="2 chunks counted, but 1 after predicting"):
        list(parts.gather(chunks))
    with pytest.raises(RowCountError, match="2 rows counted, but 1 after predicting"):
        list(parts.gather(chunks[:1]))


def test_a_model_without_a_reference_cannot_tell_and_cannot_be_asked_to(colour_model, tmp_path):
    model = shutil.copytree(colour_model, tmp_path / "model", ignore=shutil.ignore_patterns("reference.*"))
    data, out = write_classes(tmp_path / "in", {"red": 2}), tmp_path / "out"
    with pytest.raises(RegraftError, match=r"(?s)keeps no reference.*leave out --fail-on-drift"):
        predict(model, data, out, "--fail-on-drift")
    assert not out.exists()
    assert "Cannot tell whether the inputs have drifted:\n  The model keeps no reference" in command(
        "predict", model, data, "--out", out
    )
    assert [row["unfamiliarity"] for row in read_rows(out / "predictions.csv")] == ["", ""]


def test_a_batch_too_small_to_judge_does_not_pass(colour_model, tmp_path):
    with pytest.raises(RegraftError, match=r"(?s)Cannot tell.*With 4 inputs.*Predict a larger batch"):
        predict(colour_model, usual_images(tmp_path / "in", 4), out := tmp_path / "out", "--fail-on-drift")
    written = read_json(out / "drift.json")
    assert (written["verdict"], written["drifted"]) == ("cannot tell", None)
    assert re.search(r"(?s)Cannot tell.*Predict a larger batch", (out / "report.html").read_text())

    (out / "drift.json").write_text('{"format_version": 1, "drifted": null, "reasons": [], "checks": []}')
    with pytest.raises(RegraftError, match="keeps no reference"):
        output.refuse_results(str(out), fail_on_drift=True, max_rejected=0)


def test_too_many_rejected_inputs_fail_the_command_once_the_rest_are_written(colour_model, tmp_path):
    data = write_files(usual_images(tmp_path / "in", 8), {"a.png": b"junk", "b.png": b""})
    with pytest.raises(RegraftError, match="2 of 10 rows were rejected, over the limit of 1%"):
        predict(colour_model, data, out := tmp_path / "out")
    assert [len(read_rows(out / name)) for name in ("predictions.csv", "rejected.csv")] == [8, 2]
    assert predict(colour_model, data, out, "--max-rejected", 0.2)["rejected"] == 2


def spoil(model):
    """Overwrites a model's files in place, with other labels and a reference that nothing fits."""
    card, baseline = read_json(model / "model.json"), read_json(model / "reference.json")
    (model / "model.json").write_text(json.dumps(card | {"labels": ["x", "y", "z"]}))
    (model / "reference.json").write_text(json.dumps(baseline | {"predicted": [500, 1, 1]}))


@pytest.mark.parametrize("change", [spoil, shutil.rmtree])
def test_a_model_that_is_replaced_during_a_batch_changes_nothing(change, colour_model, tmp_path):
    model = shutil.copytree(colour_model, tmp_path / "run/model")
    data, out = usual_images(tmp_path / "in", 90), tmp_path / "out"
    changed = []

    def on_event(event):
        if event.text.startswith("Reading") and not changed:
            changed.append(change(model))

    with progress.redirect_events(on_event):
        prediction.here(PredictionSettings(model=str(model.parent), out=str(out)), [str(data)])
    assert changed
    assert {row["label"] for row in read_rows(out / "predictions.csv")} == set(COLOURS)
    assert read_json(out / "drift.json")["drifted"] is False


def test_a_model_that_is_replaced_as_it_is_downloaded_is_read_again(colour_model, bucket, upload, tmp_path):
    model = shutil.copytree(colour_model, tmp_path / "model")
    upload(model, "model")
    downloads = []

    def on_event(event):
        downloads.append(event)
        if len(downloads) == 1:
            storage.remove(f"{bucket}/model/reference.npy")
        elif len(downloads) == 2:
            spoil(model)
            upload(model, "model")

    with progress.redirect_events(on_event):
        loaded = regraft.load(f"{bucket}/model")
    assert loaded.labels == ["x", "y", "z"]
    assert loaded.predict(RED)[0].unfamiliarity is not None


def test_a_models_copy_goes_when_it_is_no_longer_used(colour_model, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    found = find_model(colour_model, TaskSettings())
    assert len(list(tmp_path.rglob("model.keras"))) == 1
    del found
    assert not list(tmp_path.iterdir())


def test_every_question_gets_a_row_and_can_be_labelled_for_a_run(tmp_path):
    model = write_one_block(tmp_path / "bert", write_transformers, "bert_tiny_after_squad", 0.3)
    rows = [row | {"context": f'- {row["context"]}\r\n"Red", she said.'} for row in colour_rows(4)]
    data = write_rows(tmp_path / "in.jsonl", [*rows, rows[0], {"id": "bare", "question": "Why?"}])
    summary = predict(model, data, out := tmp_path / "out", "--top-k", 2)
    assert (summary["rows"], summary["predicted"]) == (6, 5)
    expected = regraft.load(model).predict([*rows, rows[0]])
    assert [
        (row["input"], unescape_cell(row["answer"]), float(row["score"]), unescape_cell(row["answer_2"]))
        for row in read_rows(out / "predictions.csv")
    ] == [(p.id, p.answer, pytest.approx(p.score, abs=1e-5), p.candidates[1].text) for p in expected]
    assert [(row["input"], row["reason"]) for row in read_rows(out / "rejected.csv")] == [
        ("bare", "has no passage")
    ]

    fill_in(out / "to_label.csv", "answer", lambda row: "" if row["source"] == "q0-1" else "she said")
    questions = [
        found.value
        for found in task_named("qa").inputs.from_argument(str(out / "to_label.csv"), TaskSettings())
    ]
    assert detect_task(str(out / "to_label.csv")) == "qa"
    assert {q.context: q.answers and q.answers[0].text for q in questions} == {
        row["context"].replace("\r", ""): None if row["id"] == "q0-1" else "she said" for row in rows
    }


def test_copies_that_a_users_own_table_may_name_are_never_replaced(colour_model, tmp_path):
    predict(colour_model, data := as_archive(tmp_path), out := tmp_path / "out")
    shutil.copy(out / "to_label.csv", out / "labelled.csv")
    with pytest.raises(RegraftError, match=r"holds labelled\.csv, which may label the images in to_label/"):
        predict(colour_model, data, out)


def test_a_dated_run_leaves_what_another_would_resume_from(colour_model, tmp_path):
    data = write_parquet(tmp_path / "in.parquet", [{"image": RED}])
    (part,) = stop_before_publishing(colour_model, data, out := tmp_path / "out")
    predict(colour_model, usual_images(tmp_path / "other", 2), out, "--dated")
    assert list(out.glob(".regraft-resume/*/*.[0-9]")) == [part]


def test_a_rejection_that_may_have_passed_is_not_resumed_from(tmp_path):
    outcomes = [parts.Outcome("a", "", "not an image"), parts.Outcome("b", "", "Permission denied", True)]
    parts.store(chunk := str(tmp_path / "chunk"), 0, outcomes)
    assert (parts.reusable(chunk), len(list(parts.stored(chunk)))) == (1, 2)
