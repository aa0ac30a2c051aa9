"""The public Beam transforms, in pipelines of a user's own."""

import json
import re
import runpy
import shutil
from pathlib import Path

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.testing.util import assert_that, equal_to
from support.feature_tables import read_table
from support.paths import DOCS
from support.pictures import speckled, write_files
from support.task_parts import extract_features

from regraft import transforms
from regraft.classification.extraction import Extraction
from regraft.transforms import AssignSplits, DecodeImages, FindDuplicates, ReadImages, Row, WriteShards

PAGE = DOCS / "scaling.md"


def lines(pattern):
    return sorted(line for path in Path().glob(pattern) for line in path.read_text().splitlines())


@pytest.mark.slow
def test_the_example_in_the_docs_writes_the_records_and_features_of_the_steps(
    photos, backbones, ingest, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    ingest(photos, tmp_path / "expected", split="80/10/10")
    extract_features(
        Extraction(str(tmp_path / "expected"), backbones["vit"], str(tmp_path / "expected-features"))
    )
    original = min((shutil.copytree(photos, tmp_path / "photos") / "red").iterdir())
    extra = {"red/zz.png": original.read_bytes(), "red/bad.png": b"junk", "unsorted/1.png": speckled(1)}
    write_files(tmp_path / "photos", extra)
    (code,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    Path("example.py").write_text(code.replace("facebook/dinov2-small", backbones["vit"]))
    runpy.run_path("example.py")

    shards = {path.name: path.read_bytes() for path in Path("records").iterdir()}
    assert shards == {path.name: path.read_bytes() for path in Path("expected").glob("*.tfrecord")}
    assert lines("rejected*") == ["red/bad.png: not an image in a known format; save it as JPEG or PNG"]
    features = dict(map(json.loads, lines("features*")))
    expected = read_table("expected-features", "train")
    assert len(features) == 90
    np.testing.assert_allclose([features[name] for name in expected.ids], expected.vectors, atol=1e-3)


def test_a_users_own_rows_are_decoded_deduplicated_and_split(tmp_path):
    images = {
        "1": speckled(1),
        "2": speckled(1),
        "3": speckled(3),
        "4": speckled(3),
        "5": speckled(5),
        "6": b"",
    }
    write_files(tmp_path, images)
    rows = [Row(str(tmp_path / name), name, "b" if name == "4" else "a") for name in [*images, "7"]]
    rows[1] = Row(rows[1].path, "2", "a", split="test")
    with beam.Pipeline("FnApiRunner") as pipeline:
        decoded = pipeline | beam.Create(rows) | DecodeImages()
        found = decoded.images | FindDuplicates(str(tmp_path / "scratch"), buckets=2)
        for label, (collection, function, expected) in {
            "unreadable": (decoded.rejected, lambda row: row.name, ["6", "7"]),
            "conflicting": (found.rejected, lambda row: row.name, ["3", "4"]),
            "copies": (found.duplicates, lambda row: (row.name, row.original.name), [("1", "2")]),
            "kept": (
                found.unique | AssignSplits("100/0/0"),
                lambda row: (row.name, row.split),
                [("2", "test"), ("5", "train")],
            ),
        }.items():
            assert_that(collection | f"Map {label}" >> beam.Map(function), equal_to(expected), label=label)


def test_rows_without_a_split_are_refused_and_not_dropped(photos, tmp_path):
    scratch = str(tmp_path / "scratch")
    with (
        pytest.raises(Exception, match="passed through AssignSplits"),
        beam.Pipeline("FnApiRunner") as pipeline,
    ):
        _ = (pipeline | ReadImages(str(photos), scratch)).images | WriteShards(
            str(tmp_path), scratch, buckets=1
        )


def test_each_public_transform_is_one_and_is_in_the_docs():
    for name in set(transforms.__all__) - {"Row"}:
        assert issubclass(getattr(transforms, name), beam.PTransform)
        assert f"`{name}(" in PAGE.read_text()
