"""count, show and check, as a user runs them."""

import json
import subprocess
import sys

import numpy as np
import pytest
from foreign import write_examples, write_inception
from pictures import COLOURS, speckled, write_files
from PIL import Image

from regraft import progress
from regraft.tasks.images.data.scan import scan_listing
from regraft.tasks.images.sources import list_images


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    """Ten rows: 8.png is a copy of 0.png, and 9.png is broken."""
    files = {f"{n}.png": speckled(n % 8) for n in range(9)} | {"9.png": b"x"}
    text = "image_url,label\n" + "".join(f"{n}.png,{('cat', 'Cat')[n % 2]}\n" for n in range(10))
    return write_files(tmp_path_factory.mktemp("listed"), files | {"l.csv": text.encode()}) / "l.csv"


def test_count_reconciles_records_with_their_list_and_no_other(listed, cli, ingest, tmp_path):
    ingest(listed, tmp_path / "out", compression="gzip", records_per_shard=3)
    for path, expect in (("out", listed), ("out/*.gz", 10)):
        done = cli("count", tmp_path / path, "--expect", expect)
        assert done.stdout.endswith("As expected: 10 rows = 8 written + 1 duplicate + 1 rejected\n")
    for text, message in (
        (listed.read_text() + "10.png,cat\n", "lists 11 rows, but there are 8"),
        (listed.read_text().replace("3.png,Cat", "3.png,dog"), "other names or labels"),
    ):
        (tmp_path / "other.csv").write_text(text)
        done = cli("count", tmp_path / "out", "--expect", tmp_path / "other.csv")
        assert (done.returncode, message in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("records", "status", "message"),
    [
        (9, 0, "9 written + 0 duplicates + 1 rejected"),
        (8, 0, "1 duplicate + 1"),
        (7, 1, "3 too few"),
        (11, 1, "1 too many"),
    ],
)
def test_without_a_manifest_the_images_explain_the_difference(
    listed, cli, tmp_path, records, status, message
):
    done = cli("count", write_examples(tmp_path / "a", [{"n": 1}] * records, "GZIP"), "--expect", listed)
    assert (done.returncode, message in done.stdout + done.stderr) == (status, True)


def test_count_by_label_needs_no_images_and_no_tensorflow(program, tmp_path):
    write_examples(tmp_path / "a.tfrecord", [{"label": n % 3 + 1} for n in range(7)])
    (tmp_path / "labels.txt").write_text("ant\nbee\nfly\n")
    command = [sys.executable, "-X", "importtime", program, "count", tmp_path, "--by-label", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["labels"] == {"ant": 3, "bee": 2, "fly": 2}
    assert "google_crc32c" in done.stderr
    assert "tensorflow" not in done.stderr
    assert "apache_beam" not in done.stderr


def test_show_draws_every_class_of_sorted_records_and_spares_other_pictures(cli, tmp_path):
    data, out = write_inception(tmp_path / "in", {"train": 30}), tmp_path / "sheet.png"
    for _ in range(2):
        assert cli("show", data, "--out", out, "--images", 3).stdout.startswith("Drew 3 images of 3 classes")
    tiles = np.array_split(np.asarray(Image.open(out), float), 3, axis=1)
    for tile, colour in zip(tiles, COLOURS.values(), strict=True):
        assert np.abs(tile[60:140, 50:150].mean((0, 1)) - colour).max() < 15
        assert tile[190:].min() < 80  # the caption's ink
    out.write_bytes(speckled(0))
    assert (cli("show", data, "--out", out).returncode, out.read_bytes()) == (1, speckled(0))


def test_check_tells_everything_at_once(listed, cli):
    done = cli("check", listed, "--model", "./missing.ckpt", "--split", "98/1/1")
    for part in (
        'image from "image_url"',
        "4           0           0  Cat",
        "line 11: 9.png: not an image",
        "8.png is identical to 0.png",
    ):
        assert part in done.stdout
    assert '"Cat" (4), "cat" (4)' in done.stdout
    assert (
        done.returncode,
        "came out empty" in done.stderr,
        "missing.ckpt was not found" in done.stderr,
    ) == (1, True, True)


def test_check_passes_good_data_and_gives_the_splits_that_a_run_would(photos, records, cli):
    done = cli("check", photos, "--split", "60/20/20", "--json")
    with open(f"{records}/manifest.json") as file:
        written = json.load(file)["splits"]
    assert done.returncode == 0
    assert [s["per_label"] for s in json.loads(done.stdout)["splits"].values()] == [
        s["per_label"] for s in written.values()
    ]


def test_rows_done_and_rejected_are_shown_and_are_beam_counters(listed, tmp_path):
    events = []
    with progress.redirect_events(events.append):
        _, counters = scan_listing(list_images(str(listed)), str(tmp_path))
    assert counters == {"rows_read": 10, "rows_rejected": 1}
    assert events[-1].line().startswith("Reading images: 10/10, 1 rejected")
