"""A report's examples and heat maps, and the corrected labels that come back from it."""

import hashlib
import html
import json
import re

import keras
import numpy as np
import pytest
from support.csv_files import read_rows
from support.pictures import COLOURS, speckled, write_classes, write_files
from support.release_files import command, read_json
from support.shards import write_parquet

from regraft import RegraftError
from regraft.backbones.vision import identify
from regraft.checkpoints.strip import strip_head
from regraft.classification.heads.head import Head
from regraft.data import corrections
from regraft.data.example_index import ExampleIndex
from regraft.evaluation import gallery
from regraft.steps.check_inputs import check_inputs
from regraft.tasks.images.network.classifier import Network
from regraft.tasks.images.network.heat_maps import HeatMaps
from regraft.tasks.settings import TaskSettings

STRAY = speckled(99, COLOURS["blue"])
DIGEST = hashlib.sha256(STRAY).hexdigest()


def labels_of(records):
    return {
        name: label for rows in ExampleIndex.read(str(records)).splits.values() for name, label, _ in rows
    }


@pytest.fixture
def data(tmp_path):
    return write_files(
        write_classes(tmp_path / "in", {"red": 2, "blue": 2}, size=(41, 32)), {"red/stray.png": STRAY}
    )


def write(tmp_path, text):
    (path := tmp_path / "corrections.csv").write_text(text)
    return str(path)


def test_a_hash_corrects_an_image_and_its_copies_under_any_name(data, ingest, tmp_path):
    write_files(data, {"blue/copy.png": STRAY})
    assert ingest(data, tmp_path / "before", max_rejected=1).rejected == 2
    path = write(tmp_path, f"file,label,sha256\nmoved/since.png,blue,{DIGEST.upper()}\n")
    manifest = ingest(data, tmp_path / "after", split="none", corrections=path)
    assert (manifest.rejected, manifest.duplicates, manifest.warnings) == (0, 1, [])
    assert manifest.split("all").per_label == {"blue": 3, "red": 2}


def test_a_name_corrects_its_row_and_the_image_keeps_its_split(data, ingest, tmp_path):
    before = ingest(data, tmp_path / "before")
    after = ingest(data, tmp_path / "after", corrections=write(tmp_path, "Label;File\nblue;red/stray.png\n"))
    assert labels_of(tmp_path / "after") == labels_of(tmp_path / "before") | {"red/stray.png": "blue"}
    assert after.fingerprint != before.fingerprint
    indices = [ExampleIndex.read(str(tmp_path / name)) for name in ("before", "after")]
    assert len({str([list(index.digests(split)) for split in index.splits]) for index in indices}) == 1


def test_a_shards_rows_are_corrected_and_its_classes_keep_their_numbers(ingest, tmp_path):
    rows = [
        {"image": image, "label": label} for image, label in ((speckled(1), 0), (speckled(2), 1), (STRAY, 0))
    ]
    data = write_parquet(tmp_path / "in.parquet", rows, {"label": ["red", "blue"]})
    manifest = ingest(
        data, tmp_path / "out", split="none", corrections=write(tmp_path, f"sha256,label\n{DIGEST},blue")
    )
    assert manifest.split("all").per_label == {"blue": 2, "red": 1}
    assert manifest.source_ids == {"blue": 1, "red": 0}


def test_a_correction_that_matches_nothing_stops_a_run_and_a_new_class_is_named(data, ingest, tmp_path):
    path = write(tmp_path, "file,label\nstray.png,blue\nred/000.png,'=bleu\n")
    warnings = " ".join(
        ingest(data, tmp_path / "out", split="none", corrections=path, allow="unused-corrections").warnings
    )
    assert "check their spelling: =bleu." in warnings
    with pytest.raises(RegraftError, match=r"names files that are not in the data: stray\.png\."):
        ingest(data, tmp_path / "out", for_training=True, corrections=path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,blue\n", 'needs a header with the columns "file" and "label"'),
        ("file,label\na.png,\n", "line 2 lacks a file or a label"),
        ("file,label\na.png,x\na.png,y\n", 'line 3 calls a.png "y", and an earlier line "x"'),
        ("file,label,sha256\na.png,x,1.2E+63\n", r'line 2: "1\.2E\+63" is no SHA-256'),
    ],
)
def test_a_file_that_cannot_be_followed_is_refused(text, message, tmp_path):
    with pytest.raises(RegraftError, match=message):
        corrections.read(write(tmp_path, text))


def test_editing_the_file_changes_the_listing_so_that_no_cache_serves_old_labels(data, tmp_path):
    def listing(label):
        options = TaskSettings(
            mode="scratch", corrections=write(tmp_path, f"file,label\nred/000.png,{label}")
        )
        return check_inputs("images", str(data), "resnet18", str(tmp_path / "work"), options).listing

    assert listing("blue") == listing("blue") != listing("red")


def test_a_report_shows_each_cells_images_and_carries_earlier_corrections(colour_model, data, tmp_path):
    path = write(tmp_path, "file,label\nblue/000.png,red\n")
    command("evaluate", colour_model, data, "--out", out := tmp_path / "out", "--corrections", path)
    page = (out / "report.html").read_text()
    cells = dict(re.findall(r'(?s)id="cell-(\d-\d)" hidden>(.*?)</section>', page))
    shown = {cell: sorted(re.findall(r'data-file="(.*?)"', text)) for cell, text in cells.items()}
    assert shown == {
        "0-0": ["blue/001.png"],
        "2-0": ["blue/000.png", "red/stray.png"],
        "2-2": ["red/000.png", "red/001.png"],
    }
    assert [cells[cell].count("What spoke for") for cell in ("0-0", "2-0")] == [0, 2]
    assert f'data-file="red/stray.png" data-label="red" data-sha256="{DIGEST}"' in page
    earlier = json.loads(html.unescape(re.search(r'data-earlier="(.*?)"', page)[1]))
    assert earlier == [{"file": "blue/000.png", "label": "red", "sha256": ""}]
    assert (
        read_json(out / "metrics.json")["accuracy"]
        == 3 / 5
        == np.mean([r["label"] == r["predicted"] for r in read_rows(out / "predictions.csv")])
    )


def test_a_rare_confusion_gets_an_example_however_common_the_others_are():
    truth, predicted = [f"t{n % 20}" for n in range(2000)] + ["rare"], ["p"] * 2001
    chosen = gallery.choose(truth, predicted, [0.9] * 2000 + [0.1])
    assert len(chosen) == len(set(chosen)) == 200
    assert 2000 in chosen


def keras_backbone(root, pooled):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(8, 4, 4, activation="tanh")]
    layers += [keras.layers.GlobalAvgPool2D(), *[keras.layers.Dense(8)] * pooled, keras.layers.Dense(3)]
    keras.Sequential([keras.Input((32, 32, 3)), *layers]).save(root / "m.keras")
    strip_head(str(root / "m.keras"), str(root / "backbone"))
    return str(root / "backbone")


@pytest.mark.parametrize("kind", ["vit", "convolutions", "pooled"])
def test_a_heat_map_peaks_on_the_patch_that_decides_the_class(kind, backbones, tmp_path):
    folder = backbones[kind] if kind == "vit" else keras_backbone(tmp_path, kind == "pooled")
    network, corners = (
        Network.pretrained(identify.of_backbone(folder).at_size(None), folder, 2),
        [(0, 24), (16, 8)],
    )
    views = np.full((3, 32, 32, 3), 128, np.float32)
    for view, (top, left) in zip(views, corners, strict=False):
        view[top : top + 8, left : left + 8] = COLOURS["red"]
    *marked, plain = network.features(views).numpy()
    direction = np.mean(marked, axis=0) - plain
    network.set_head(Head(np.stack([0 * direction, direction], axis=1), np.zeros(2)))
    heat_maps = HeatMaps(network)
    for view, (top, left) in zip(views, corners, strict=False):
        grid = heat_maps(view, 1)
        row, column = (32 * n // len(grid) // 8 * 8 for n in np.unravel_index(grid.argmax(), grid.shape))
        assert (row, column) == (top, left)


def test_a_name_in_the_data_does_not_correct_its_namesake_in_held_out_data(data, tmp_path):
    held_out = write_files(tmp_path / "test", {"red/stray.png": speckled(5), "blue/1.png": speckled(6)})
    path = write(tmp_path, "file,label\nred/stray.png,blue\n")
    command("preprocess", data, "--test-data", held_out, "--out", tmp_path / "out", "--corrections", path)
    labels = labels_of(tmp_path / "out")
    assert (labels["red/stray.png"], labels["test/red/stray.png"]) == ("blue", "red")
