"""The feature cache, and the data audit that reads features."""

import contextlib
import csv
import hashlib
import os

import numpy as np
import pytest
from support.feature_tables import read_table
from support.pictures import speckled, write_files
from support.task_parts import extract_features

from regraft import progress, storage
from regraft.classification.audit.run import audit
from regraft.classification.extraction import Extraction
from regraft.storage.feature_cache import FeatureCache

DIGESTS = [hashlib.sha256(bytes([n])).hexdigest() for n in range(40)]
VECTORS = np.arange(120, dtype=np.float32).reshape(40, 3)
ENTRY_BYTES = 24  # a key, three floats and a checksum


@pytest.fixture(params=["folder", "bucket", "s3_bucket"])
def work(request, tmp_path):
    return str(tmp_path) if request.param == "folder" else request.getfixturevalue(request.param)


def entries(work):
    return [entry for entry in storage.walk(work) if not entry.name.endswith("last-used")]


def open_cache(work, network="a", room=1000):
    """`room` is in entries."""
    return FeatureCache(work, room * ENTRY_BYTES / 1e9).for_network(network * 32, 3, len(DIGESTS))


def fill(cache, rows):
    with contextlib.closing(cache.writer()) as writer:
        writer.put((DIGESTS[row], VECTORS[row]) for row in rows)


def fetched(cache, count):
    return cache.reader().fetch(DIGESTS[:count])[1].result()


def hits(cache, count):
    return sorted(fetched(cache, count))


def test_vectors_come_back_exactly_from_few_objects_and_only_for_their_network(work):
    fill(open_cache(work), range(39, 9, -1))
    fill(open_cache(work), [1, 3])
    missing, found = open_cache(work).reader().fetch(DIGESTS[:12])
    assert missing == [0, 2, 4, 5, 6, 7, 8, 9]
    assert {row: list(vector) for row, vector in found.result().items()} == {
        row: list(VECTORS[row]) for row in (1, 3, 10, 11)
    }
    assert len(entries(work)) == 2
    assert hits(open_cache(work, "b"), 40) == []


def test_truncated_corrupt_and_misplaced_entries_are_misses_until_stored_again(work):
    fill(cache := open_cache(work), range(5))
    (path,) = (f"{work}/{entry.name}" for entry in entries(work))
    data = bytearray(storage.read_bytes(path)[:-1])  # 40 bytes of keys, and 16 for each entry
    data[40] ^= 1
    data[56:72] = data[72:88]
    storage.write_bytes(path, bytes(data))
    storage.write_bytes(f"{path}.stray", b"no pack")
    assert hits(cache, 5) == [2, 3]
    fill(cache, [0, 1, 4])
    assert hits(cache, 5) == [0, 1, 2, 3, 4]


def test_what_is_missing_is_known_without_waiting_for_the_store(tmp_path):
    """A named pipe in a pack's place blocks whoever opens it."""
    fill(cache := open_cache(str(tmp_path)), [0])
    reader, (pack,) = cache.reader(), tmp_path.rglob("*.pack")
    pack.unlink()
    os.mkfifo(pack)
    missing, found = reader.fetch(DIGESTS[:2])
    assert missing == [1]
    assert not found.done()
    pack.write_bytes(b"")
    assert found.result() == {}


def test_trimming_evicts_unused_examples_and_then_the_least_recently_used_network(work):
    older, newer = open_cache(work, "b"), open_cache(work, "a")
    for cache in (older, newer):
        cache.mark_used()
        fill(cache, [0, 1])
        fill(cache, [2])
    storage.write_bytes(f"{work}/features-1/{'a' * 32}/{DIGESTS[0]}", b"an entry of release 0.1")
    FeatureCache(work, 2.5 * ENTRY_BYTES / 1e9).trim(keep=DIGESTS[:2])
    assert hits(older, 3) == []
    assert hits(newer, 3) == [0, 1]
    assert len(entries(work)) == 1


def test_data_that_does_not_fit_caches_a_fixed_subset(tmp_path):
    fill(cache := open_cache(str(tmp_path), room=20), range(40))
    assert hits(cache, 40) == [index for index, digest in enumerate(DIGESTS) if digest < "8"]


@pytest.mark.parametrize(
    "other_network", [{"size": 48}, pytest.param({"family": "dinov2"}, marks=pytest.mark.sweep)]
)
@pytest.mark.slow
def test_extraction_computes_only_what_is_missing_and_trims_the_cache(
    records, backbones, tmp_path, other_network
):
    work, out = str(tmp_path / "work"), str(tmp_path / "out")

    def images_computed(family="vit", gigabytes=1.0, size=None):
        events = []
        with progress.redirect_events(events.append):
            extract_features(
                Extraction(records, backbones[family], out, cache=FeatureCache(work, gigabytes)),
                size,
                batch_size=256,
            )
        return int(events[-1].text.split()[0])

    assert images_computed() == 90
    vectors, first = read_table(out, "train").vectors, entries(work)[0]
    storage.write_bytes(f"{work}/{first.name}", storage.read_bytes(f"{work}/{first.name}")[:-1])
    assert images_computed() == 1
    np.testing.assert_allclose(read_table(out, "train").vectors, vectors, atol=1e-5)

    room = 100 * first.size / 90
    assert images_computed(gigabytes=room / 1e9, **other_network) == 90
    assert room / 2 < sum(entry.size for entry in entries(work)) <= room
    assert first.name not in {entry.name for entry in entries(work)}
    assert images_computed(gigabytes=room / 1e9, **other_network) == 0


def test_the_audit_escapes_its_csv(ingest, backbones, tmp_path):
    rng = np.random.default_rng(0)
    files = {
        f"{split}/{label}/{n}.png": speckled([n, len(split), len(label)], rng.uniform(0, 255, 3), spread=90)
        for split in ("train", "test")
        for label in ("=1+1", "x")
        for n in range(15)
    }
    ingest(write_files(tmp_path / "data", files), tmp_path / "records", split="100/0/0")
    extract_features(Extraction(str(tmp_path / "records"), backbones["vit"], str(tmp_path / "features")))
    audit(str(tmp_path / "features"), str(tmp_path / "out"))
    rows = list(csv.DictReader((tmp_path / "out/mislabelled.csv").read_text().splitlines()))
    assert len(rows) == 60
    assert {row["label"] for row in rows} == {"'=1+1", "x"}
