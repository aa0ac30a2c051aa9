"""Steps fetch from a bucket only the shards that they need, and keep few of them."""

import collections
import dataclasses
import os
import re
import shutil
import tempfile
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.servers import Site

from regraft import progress, storage
from regraft.records import streaming
from regraft.records.manifest import Manifest, Shard, Split
from regraft.records.streaming import ShardReader
from regraft.records.tfrecord import write_records
from regraft.training.epochs import record_batches
from regraft.training.protocol import Devices, Recipe

SIZES = [7, 0, 12, 9, 1, 14]
RECORDS = [b"%02d" % n for n in range(sum(SIZES))]
SPLIT = Split(
    records=len(RECORDS),
    examples=len(RECORDS),
    per_label={},
    shards=[Shard(file=str(number), records=size) for number, size in enumerate(SIZES)],
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, records = tmp_path_factory.mktemp("shards"), iter(RECORDS)
    for shard in SPLIT.shards:
        write_records(str(folder / shard.file), [next(records) for _ in range(shard.records)])
    return folder


@pytest.fixture
def site(folder):
    """The shards on a web server, which counts the requests for each."""
    with Site() as server:
        server.files |= {path.name: path.read_bytes() for path in folder.iterdir()}
        yield server


def fetched(site):
    return {name: count for (method, name), count in list(site.requests.items()) if method == "GET"}


def recipe(batch_size):
    return Recipe(epochs=1, batch_size=batch_size, learning_rate=1, weight_decay=0, patience=1, seed=0)


def worker(number, workers, replicas=1):
    return Devices(
        SimpleNamespace(num_replicas_in_sync=workers * replicas), False, "float32", number, workers
    )


@given(st.integers(0, 43), st.integers(0, 43))
def test_any_range_of_records_is_read_exactly(folder, start, stop):
    assert list(ShardReader(str(folder)).read(SPLIT.spans(start, stop))) == RECORDS[start:stop]


@given(st.integers(2, 6), st.integers(1, 3), st.integers(1, 50))
def test_over_all_workers_each_record_carries_weight_once(folder, workers, replicas, batch_size):
    weighted, lengths = [], set()
    for devices in (worker(number, workers, replicas) for number in range(workers)):
        batches = list(record_batches(ShardReader(str(folder)), SPLIT, recipe(batch_size), devices, 0))
        own = devices.replica_indices(recipe(batch_size))[devices.worker * replicas :][:replicas]
        weighted += [batch[slot] for batch in batches for slots in own for slot in slots if slot < len(batch)]
        lengths.add(tuple(map(len, batches)))
    assert sorted(weighted) == RECORDS
    assert lengths == {tuple(min(batch_size, 43 - start) for start in range(0, 43, batch_size))}


@pytest.mark.parametrize(("number", "own"), [(0, "023"), (1, "345")])
def test_a_worker_fetches_only_its_own_shards_and_each_only_once(site, number, own):
    reader = ShardReader(site.url, keep=True)
    epochs = [list(record_batches(reader, SPLIT, recipe(4), worker(number, 2), epoch)) for epoch in range(3)]
    assert epochs[0] != epochs[1]
    assert fetched(site) == collections.Counter(own)


def test_shards_past_the_limit_are_fetched_again_and_not_kept(site, monkeypatch):
    monkeypatch.setattr(streaming, "_DISK_SHARE", 200 / shutil.disk_usage(tempfile.gettempdir()).free)
    reader, spans = ShardReader(site.url, keep=True), SPLIT.spans(0, 28)
    assert [list(reader.read(spans)) for _ in range(2)] == [RECORDS[:28]] * 2
    assert fetched(site) == {"0": 1, "2": 2, "3": 2}  # of 126, 216 and 162 bytes


def test_one_shard_is_fetched_ahead_and_no_more(site):
    records = ShardReader(site.url).read(SPLIT.spans(0, 43))
    assert next(records) == b"00"
    for _ in range(1000):
        time.sleep(0 if "2" in fetched(site) else 0.01)
    records.close()
    assert set(fetched(site)) == {"0", "2"}


@pytest.mark.slow
def test_training_scoring_and_the_gate_never_open_another_split(
    records, one_layer_backbone, bucket, tmp_path
):
    from regraft.steps import evaluate, fine_tune, promote

    def artifact(name):
        path = name if "://" in name else str(tmp_path / name)
        return SimpleNamespace(uri=path, path=path, metadata={}, log_metric=print, log_confusion_matrix=print)

    def only(*splits):
        """A copy of the records that lacks the other splits' shards."""
        folder = f"{bucket}/{'-'.join(splits)}"
        for name in os.listdir(records):
            if not re.match(r"(train|validation|test)-", name) or name.startswith(splits):
                storage.copy(f"{records}/{name}", f"{folder}/{name}")
        return artifact(folder)

    model, scores, tested = artifact("model"), artifact("scores"), only("test")
    start, cache = artifact(one_layer_backbone), os.environ["XDG_CACHE_HOME"]
    before = {entry.name for entry in storage.walk(cache)}
    fine_tune.run(
        records=only("train", "validation"), model=model, start=start, scratch_model="", work="", epochs=1
    )
    shared = {"model": model, "records": tested, "evaluation": scores, "work": "", "feature_cache_gb": 0}
    evaluate.run(**shared, metrics=artifact("metrics"), confusion=artifact("confusion"), split="test")
    unnamed = dict.fromkeys(("base", "settings", "image", "began"), "")
    for run in "12":
        promote.run(
            **shared, **unnamed, verdict=artifact("verdict"), registry=str(tmp_path / "models"), run=run
        )
    assert (tmp_path / "verdict/verdict.json").exists()
    assert not [e.name for e in storage.walk(cache) if "tfrecord" in e.name and e.name not in before]
    assert Manifest.read(tested.uri) == Manifest.read(records)


@pytest.mark.slow
def test_data_that_outgrows_the_disk_is_staged_in_the_bucket(photos, records, s3_bucket):
    from support.shards import files
    from support.task_parts import IMAGES

    from regraft.data.listing import Listing
    from regraft.tasks.images.data.sources import list_images
    from regraft.tasks.settings import TaskSettings

    storage.copy_folder(str(photos), f"{s3_bucket}/photos")
    listing = list_images(f"{s3_bucket}/photos")
    listing = Listing(
        **dict(listing) | {"files": [dataclasses.replace(f, size=1 << 50) for f in listing.files]}
    )
    staged = set()

    def look(event):
        if event.text == "Writing records":
            staged.update(entry.name for entry in storage.walk(f"{s3_bucket}/out"))

    with progress.redirect_events(look):
        IMAGES.preprocess(listing, f"{s3_bucket}/out", TaskSettings(split="60/20/20", shards=2))
    assert any("scratch/plans" in name for name in staged)
    assert not any(name.endswith(".pack") for name in staged)
    assert files(f"{s3_bucket}/out") == files(records)
