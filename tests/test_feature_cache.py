"""The cache of frozen features, and what the features say of the data."""

import csv

import numpy as np
import pytest
from pictures import speckled, write_files

from regraft import progress, storage
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.images.features.audit import audit
from regraft.tasks.images.features.dataset import read_table
from regraft.tasks.images.features.extract import extract_features


@pytest.mark.parametrize("in_bucket", [False, True])
def test_the_cache_mends_itself_tells_networks_apart_and_keeps_to_its_size(
    records, backbones, tmp_path, bucket, in_bucket
):
    work = bucket if in_bucket else str(tmp_path / "work")

    def extracted(family="vit", gigabytes=1.0, size=None):
        notes = []
        with progress.redirect_events(notes.append):
            extract_features(
                records, backbones[family], str(tmp_path / "out"), size, cache=FeatureCache(work, gigabytes)
            )
        return int(notes[-1].text.split()[0]), read_table(str(tmp_path / "out"), "train").vectors

    def entries():
        return [entry for entry in storage.walk(work) if not entry.name.endswith("last-used")]

    count, vectors = extracted()
    cut, flipped, swapped, other = (f"{work}/{entry.name}" for entry in entries()[:4])
    data = storage.read_bytes(flipped)
    for path, content in (
        (cut, b""),
        (flipped, bytes([data[0] ^ 1]) + data[1:]),
        (swapped, storage.read_bytes(other)),
    ):
        storage.write_bytes(path, content)
    again, same = extracted()
    assert (count, again) == (90, 3)
    np.testing.assert_allclose(same, vectors, atol=1e-5)
    if not in_bucket:
        assert extracted(size=48)[0] == 90
        room = 100 * len(data)
        assert extracted("dinov2", room / 1e9)[0] == 90
        assert room / 2 < sum(entry.size for entry in entries()) <= room
        assert extracted("dinov2", room / 1e9)[0] == 0


def test_a_saved_again_copy_in_another_split_is_found(ingest, backbones, tmp_path):
    rng = np.random.default_rng(0)
    files = {
        f"{split}/{label}/{n}.png": speckled([n, len(split), len(label)], rng.uniform(0, 255, 3), spread=90)
        for split in ("train", "test")
        for label in ("=1+1", "x")
        for n in range(15)
    }
    files["test/x/=copy.png"] = files["train/x/3.png"] + b"another file, the same picture"
    ingest(write_files(tmp_path / "data", files), tmp_path / "records", split="100/0/0")
    extract_features(str(tmp_path / "records"), backbones["vit"], str(tmp_path / "features"))
    twin = audit(str(tmp_path / "features"), str(tmp_path / "out")).twins[0]
    assert (twin.file, twin.like, twin.similarity) == ("test/x/=copy.png", "train/x/3.png", 1)
    rows = list(csv.DictReader((tmp_path / "out/mislabelled.csv").read_text().splitlines()))
    assert (len(rows), {row["label"] for row in rows}) == (61, {"'=1+1", "x"})
