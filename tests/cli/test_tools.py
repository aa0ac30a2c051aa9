"""count, show and check, as a user runs them."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from support.foreign import write_examples, write_inception
from support.pictures import COLOURS, speckled, write_classes, write_files
from typer.testing import CliRunner

from regraft import RegraftError, progress
from regraft.cli import app
from regraft.data.beam import pipeline
from regraft.records.manifest import Manifest
from regraft.tasks.images.data.scan import ReadListedImages, metering
from regraft.tasks.images.data.sources import list_images


def invoke(*arguments):
    """Runs a command in this process. The result's `exception` is the error that it would print."""
    return CliRunner().invoke(app, list(map(str, arguments)))


def output(*arguments):
    """Returns what a command prints, or raises its error."""
    if (result := invoke(*arguments)).exception:
        raise result.exception
    return result.stdout


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    """Ten rows: 8.png is a copy of 0.png, and 9.png is broken."""
    files = {f"{n}.png": speckled(n % 8) for n in range(9)} | {"9.png": b"x"}
    text = "image_url,label\n" + "".join(f"{n}.png,{('cat', 'Cat')[n % 2]}\n" for n in range(10))
    return write_files(tmp_path_factory.mktemp("listed"), files | {"l.csv": text.encode()}) / "l.csv"


@pytest.fixture(scope="module")
def shards(listed, ingest, tmp_path_factory):
    ingest(
        listed,
        out := tmp_path_factory.mktemp("shards"),
        compression="gzip",
        records_per_shard=3,
        allow="similar-labels",
    )
    return out


def test_count_reconciles_records_with_their_list_or_its_length(listed, shards):
    expected = "As expected: 10 rows = 8 written + 1 duplicate + 1 rejected\n"
    assert output("count", shards, "--expect", listed).endswith(expected)
    assert output("count", shards / "*.gz", "--expect", 10).endswith(expected)


@pytest.mark.parametrize(
    ("row", "message"),
    [("3.png,Cat\n10.png,cat", "lists 11 rows, but there are 8"), ("3.png,dog", "other names or labels")],
)
def test_count_refuses_another_list(listed, shards, tmp_path, row, message):
    (tmp_path / "other.csv").write_text(listed.read_text().replace("3.png,Cat", row))
    with pytest.raises(RegraftError, match=message):
        output("count", shards, "--expect", tmp_path / "other.csv")


@pytest.mark.parametrize(
    ("count", "equation"),
    [(9, "9 written + 0 duplicates + 1 rejected"), (8, "8 written + 1 duplicate + 1 rejected")],
)
def test_without_a_manifest_the_images_explain_the_difference(listed, tmp_path, count, equation):
    shard = write_examples(tmp_path / "a", [{"n": 1}] * count, "GZIP")
    assert equation in output("count", shard, "--expect", listed)


@pytest.mark.parametrize(("count", "message"), [(7, "3 too few"), (11, "1 too many")])
def test_a_difference_that_the_images_do_not_explain_is_an_error(listed, tmp_path, count, message):
    with pytest.raises(RegraftError, match=message):
        output("count", write_examples(tmp_path / "a", [{"n": 1}] * count, "GZIP"), "--expect", listed)


def test_count_by_label_needs_no_images_and_no_tensorflow(program, tmp_path):
    write_examples(tmp_path / "a.tfrecord", [{"label": n % 3 + 1} for n in range(7)])
    (tmp_path / "labels.txt").write_text("ant\nbee\nfly\n")
    command = [sys.executable, "-X", "importtime", program, "count", tmp_path, "--by-label", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["labels"] == {"ant": 3, "bee": 2, "fly": 2}
    assert "google_crc32c" in done.stderr
    assert "tensorflow" not in done.stderr
    assert "apache_beam" not in done.stderr


@pytest.mark.parametrize(
    "write",
    [
        pytest.param(lambda folder: write_inception(folder, {"train": 5}), id="records"),
        pytest.param(lambda folder: write_classes(folder, dict.fromkeys(COLOURS, 5)), id="folder"),
    ],
)
def test_show_draws_every_class_of_sorted_data(tmp_path, write):
    data, out = write(tmp_path / "in"), tmp_path / "sheet.png"
    assert output("show", data, "--out", out, "--images", 3).startswith("Drew 3 images of 3 classes")
    tiles = np.array_split(np.asarray(Image.open(out), float), 3, axis=1)
    for tile, colour in zip(tiles, COLOURS.values(), strict=True):
        assert np.abs(tile[60:140, 50:150].mean((0, 1)) - colour).max() < 15
        assert tile[190:].min() < 80  # the caption's text


def test_show_replaces_its_own_sheet_but_no_other_picture(photos, tmp_path):
    out = tmp_path / "sheet.png"
    for count in (1, 2):
        assert output("show", photos, "--out", out, "--images", count).startswith(f"Drew {count} images")
    out.write_bytes(speckled(0))
    with pytest.raises(RegraftError, match="not a sheet that Regraft drew"):
        output("show", photos, "--out", out)
    assert out.read_bytes() == speckled(0)


def test_check_reports_every_problem_at_once(listed):
    result = invoke("check", listed, "--model", "./missing.ckpt", "--split", "98/1/1")
    assert 'image from "image_url"' in result.stdout
    assert "4           0           0  Cat" in result.stdout
    assert "line 11: 9.png: not an image" in result.stdout
    assert "8.png is identical to 0.png" in result.stdout
    assert '"Cat" (4), "cat" (4)' in str(result.exception)
    assert isinstance(result.exception, RegraftError)
    assert "came out empty" in str(result.exception)
    assert "missing.ckpt was not found" in str(result.exception)


def test_check_passes_good_data_and_gives_the_splits_that_a_run_would(photos, records):
    checked = json.loads(output("check", photos, "--split", "60/20/20", "--json"))["splits"]
    written = Manifest.read(records).splits
    assert [s["per_label"] for s in checked.values()] == [s.per_label for s in written.values()]


def test_rows_done_and_rejected_are_shown_and_are_beam_counters(listed, tmp_path):
    events = []
    listing = list_images(str(listed))
    with progress.redirect_events(events.append), metering(listing), pipeline() as running:
        _ = running | ReadListedImages(listing, str(tmp_path))
    counters = running.result.metrics().query()["counters"]
    assert {c.key.metric.name: c.result for c in counters} == {"rows_read": 10, "rows_rejected": 1}
    assert events[-1].line().startswith("Reading images: 10/10, 1 rejected")


def test_count_expects_the_rows_that_start_like_comments(ingest, tmp_path):
    files = {"a.png": speckled(0), "# b.png": speckled(1), "l.csv": b"a.png,x\n# b.png,y\n# a.png,y\n"}
    ingest(listed := write_files(tmp_path / "in", files) / "l.csv", tmp_path / "out", split="none")
    assert "2 rows = 2 written" in output("count", tmp_path / "out", "--expect", listed)
