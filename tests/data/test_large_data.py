"""Data that is spilled, bucketed and sharded gives what data that fits in memory does."""

import csv
import hashlib
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.image_sources import SAMPLES
from support.pictures import speckled, write_files
from support.small_limits import shrink

from regraft import storage
from regraft.checkpoints.strip import strip_head
from regraft.classification.extraction import Extraction
from regraft.data.example_index import ExampleIndex
from regraft.data.listing import Listing
from regraft.errors import DamagedError
from regraft.evaluation import data_changes
from regraft.model_card import Lineage
from regraft.records.manifest import Manifest
from regraft.settings import ClassifierOptions, GateOptions
from regraft.tasks.images.data.records import FORMAT
from regraft.tasks.images.data.sources import list_images
from regraft.tasks.images.decoding import normalise

# 60 images, a copy, two copies that disagree, and a broken one.
EXAMPLES = [(f"{'ab'[n % 2]}/{n}.png", "ab"[n % 2], speckled(n)) for n in range(60)]
EXAMPLES += [("a/copy.png", "a", speckled(0)), ("a/rival.png", "a", speckled(1)), ("b/bad.png", "b", b"junk")]
OPTIONS = {"split": "60/20/20", "max_rejected": 0.1}


def contents(folder, *left_out):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(left_out)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("folder", {"shards": 4}),
        ("list", {"records_per_shard": 7, "keep_duplicates": True}),
        ("tfrecords", {"shards": 50, "compression": "gzip", "split_seed": 3}),
        *(
            pytest.param(form, {}, marks=pytest.mark.sweep)
            for form in ("parquet", "split-lists", "webdataset")
        ),
    ],
)
def test_many_buckets_write_the_bytes_that_one_does(form, options, ingest, tmp_path, monkeypatch):
    data = SAMPLES[form](tmp_path / "in", EXAMPLES)
    manifest = ingest(data, tmp_path / "small", **OPTIONS, **options)
    shrink(monkeypatch)
    ingest(data, tmp_path / "large", **OPTIONS, **options)
    assert manifest.rejected == 3
    assert manifest.duplicates == (0 if "keep_duplicates" in options else 1)
    assert contents(tmp_path / "large", ".", "examples") == contents(tmp_path / "small", ".", "examples")
    small, large = (ExampleIndex.read(str(tmp_path / name)) for name in ("small", "large"))
    assert (small.format_version, large.format_version) == (1, 2)
    assert {name: list(rows) for name, rows in large.splits.items()} == small.splits
    assert list(large.group_keys("train")) == list(small.group_keys("train"))


def test_records_come_in_the_order_of_their_salted_hashes(ingest, tmp_path, monkeypatch):
    shrink(monkeypatch)
    data = SAMPLES["folder"](tmp_path / "in", EXAMPLES[:60])
    manifest = ingest(data, tmp_path / "out", split="none", shards=7, split_seed=5)

    def key(example):
        return hashlib.sha256(f"order:5:{hashlib.sha256(example[2]).hexdigest()}".encode()).digest()

    assert [shard.records for shard in manifest.shards()] == [9, 9, 9, 9, 8, 8, 8]
    names = [record.name for record in FORMAT.read_split(str(tmp_path / "out"), manifest, "all")]
    assert names == [name for name, _, _ in sorted(EXAMPLES[:60], key=key)]


def test_a_large_photo_keeps_its_files_hash_and_is_stored_as_predict_sees_it(ingest, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (2100, 2100), np.uint8)
    Image.fromarray(noise).save(buffer := io.BytesIO(), "JPEG", quality=30)
    files = {"a/whole.png": (photo := buffer.getvalue()), "a/cut.jpg": photo[:-1000], "b/1.png": speckled(1)}
    manifest = ingest(write_files(tmp_path / "in", files), tmp_path / "out", split="none")
    records = {record.name: record for record in FORMAT.read_split(str(tmp_path / "out"), manifest, "all")}
    assert records["a/whole.png"].digest == hashlib.sha256(photo).hexdigest()
    assert records["a/whole.png"].data == normalise(photo).data
    assert Image.open(io.BytesIO(records["a/whole.png"].data)).size == (1024, 1024)
    assert [rejection.reason[:13] for rejection in manifest.first_rejections] == ["damaged image"]
    assert "named for one format but holding another" in manifest.warnings[0]


def test_names_that_recur_in_distant_records_are_told_apart(ingest, tmp_path, monkeypatch):
    shrink(monkeypatch)
    examples = [("same.png" if n in (0, 29) else f"{n}.png", "ab"[n % 2], speckled(n)) for n in range(30)]
    ingest(SAMPLES["parquet"](tmp_path / "in", examples), tmp_path / "out", split="none")
    names = {name for name, _, _ in ExampleIndex.read(str(tmp_path / "out")).splits["all"]}
    assert names - {name for name, _, _ in examples} == {f"same.png (data.parquet, row {n})" for n in (1, 30)}


def test_groups_stay_whole_and_shared_ids_are_noticed_across_buckets(ingest, tmp_path, monkeypatch):
    shrink(monkeypatch)
    rows = "".join(f"{name},{label},g{n // 4},p{n % 3}\n" for n, (name, label, _) in enumerate(EXAMPLES[:60]))
    files = {name: data for name, _, data in EXAMPLES} | {
        "l.csv": f"image,label,group,patient\n{rows}".encode()
    }
    manifest = ingest(write_files(tmp_path / "in", files) / "l.csv", tmp_path / "out", **OPTIONS)
    index = ExampleIndex.read(str(tmp_path / "out"))
    assert sorted(key for split in index.splits for key in set(index.group_keys(split))) == sorted(
        f"g{n}" for n in range(15)
    )
    assert any('same "patient" lie in several splits' in warning for warning in manifest.warnings)


def test_a_long_listing_is_stored_in_shards_and_its_address_follows_its_content(tmp_path, monkeypatch):
    data, work = SAMPLES["folder"](tmp_path / "in", EXAMPLES), str(tmp_path / "work")
    shrink(monkeypatch)
    folder = (listing := list_images(str(data))).save(work)
    assert json.loads(Path(folder, Listing.FILE).read_text())["files"] == []
    assert list(Listing.read(folder).files) == list(listing.files)
    assert list_images(str(data)).save(work) == folder
    (data / "b/bad.png").write_bytes(b"other junk")
    assert list_images(str(data)).save(work) != folder


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("[]")])
def test_a_long_lineage_is_stored_in_shards_whose_damage_is_noticed(damage, tmp_path, monkeypatch):
    shrink(monkeypatch)
    digests = [f"{n:03}" for n in range(50)]
    Lineage(examples=[]).add(digests[:30], digests[30:45]).write(str(tmp_path))
    lineage = Lineage.read(str(tmp_path)).add(digests[40:], digests[:5])
    assert list(lineage.examples) == digests
    assert list(lineage.trained()) == digests[:30] + digests[40:]
    damage(min(tmp_path.glob("trained_on-*.json")))
    with pytest.raises(DamagedError, match="missing or damaged"):
        Lineage.read(str(tmp_path))


@pytest.mark.slow
def test_sharded_indexes_and_lineages_pass_through_a_registry_and_a_warm_start(
    photos, one_layer_backbone, ingest, tmp_path, monkeypatch
):
    from support.task_parts import extract_features

    from regraft import registry
    from regraft.steps.conclude import conclude
    from regraft.steps.evaluate import evaluate
    from regraft.steps.promote import promote
    from regraft.tasks.images.features import fit_classifier

    shrink(monkeypatch)
    records, features, model, scores, models = (str(tmp_path / name) for name in "rfmsv")
    data = shutil.copytree(photos, tmp_path / "in")
    ingest(data, records, split="60/20/20")
    extract_features(Extraction(records, one_layer_backbone, features))
    fit_classifier(features, one_layer_backbone, model, ClassifierOptions(), saved_model=False)
    assert (
        evaluate(model, records, scores, "train").metrics["trained_on"]
        == Manifest.read(records).splits["train"].records
    )
    assert evaluate(model, records, scores).metrics["trained_on"] == 0
    verdict = promote(model, records, scores, registry.named(models), GateOptions(), run="1")
    conclude(models, "1", str(tmp_path / "out"))
    assert not list((tmp_path / "out").glob("examples*"))
    with open(tmp_path / "out/predictions.csv") as file:
        tested = len(list(csv.DictReader(file)))

    strip_head(models, str(tmp_path / "backbone"))
    assert len(Lineage.inherited(str(tmp_path / "backbone")).examples) == 90 - tested
    removed = min((data / "red").iterdir())
    removed.unlink()
    ingest(data, records, split="60/20/20")
    storage.remove_folder(features)
    changes = data_changes.changes(ExampleIndex.read(verdict.folder), ExampleIndex.read(records))
    assert {kind: change.first for kind, change in changes.kinds.items() if change.count} == {
        "removed": [f"red/{removed.name}"]
    }
