"""A work folder does not grow from week to week."""

import json
import os
import subprocess

import pytest
from support.toy_weeks import TOY, register, write_numbers

from regraft import storage
from regraft.runners import tidying
from regraft.steps._generations import Generation, save_listing
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks import list_data
from regraft.tasks.settings import TaskSettings


@pytest.mark.slow
def test_a_local_one_keeps_one_output_of_each_step_and_still_serves_them(program, tmp_path):
    def week(rows, *flags):
        data = write_numbers(tmp_path / "a.numbers", rows) if rows else tmp_path / "a.numbers"
        command = [program, "run", data, "--out", tmp_path / "out", "--mode", "scratch", *flags]
        done = subprocess.run(
            command, env=os.environ | {"PYTHONPATH": str(TOY)}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        files = (path for path in (tmp_path / "out/work").rglob("*") if path.is_file())
        return sum("tensorboard" not in path.parts for path in files), done.stderr

    first, _ = week(100)
    assert week(110)[0] == first
    files, log = week(0, "--epochs", "2")
    assert files == first
    assert "preprocess: reused" in log.replace("\n  ", ": ")


def test_what_a_runs_parameters_lead_into_stays_as_do_earlier_outputs_after_a_failure(tmp_path):
    (tmp_path / "cache").mkdir()
    for week in range(4):
        (records := tmp_path / f"steps/run-{week}/preprocess/records").mkdir(parents=True)
        (entry := tmp_path / f"cache/{week}.json").write_text(json.dumps({"records": {"uri": str(records)}}))
        for path in (entry, records.parents[1]):
            os.utime(path, (week, week))

    def left():
        return sorted(path.parts[-3][-1] for path in tmp_path.glob("steps/*/*/records"))

    tidying.tidy(tmp_path, [str(tmp_path / "steps/run-0/preprocess/records"), 3], has_succeeded=False)
    assert left() == ["0", "2", "3"]
    tidying.tidy(tmp_path, [], has_succeeded=True)
    assert (left(), os.listdir(tmp_path / "cache")) == (["3"], ["3.json"])


def test_one_in_a_bucket_keeps_two_generations_and_never_names_a_removed_listing_again(
    s3_bucket, tmp_path, monkeypatch
):
    register(monkeypatch)
    listings = {
        rows: list_data("signs", str(write_numbers(tmp_path / f"{rows}.numbers", rows)), TaskSettings())
        for rows in (10, 20)
    }

    def run(rows, hours):
        if Generation.is_in(s3_bucket):
            last = Generation.read(s3_bucket)
            last.model_copy(update={"began": last.began - 3600 * hours}).write(s3_bucket)
        address = save_listing(listings[rows], s3_bucket)
        storage.write_bytes(f"{s3_bucket}/shards/{abs(hash(address))}/train", b"1")
        return address

    addresses = [run(rows, 168) for rows in (10, 20, 10, 20, 10)]
    assert len(set(addresses)) == 5
    assert [storage.is_folder(address) for address in addresses] == [False] * 3 + [True] * 2
    assert len(list(storage.walk(f"{s3_bucket}/shards"))) == 2
    assert run(10, 168) == addresses[-1]
    # Of two runs within the hour, the first may still be reading.
    run(20, 0)
    run(10, 1)
    assert storage.is_folder(addresses[-1])


def test_the_feature_cache_forgets_the_networks_that_were_used_longest_ago(tmp_path):
    cache = FeatureCache(str(tmp_path), 1)
    keys = [f"{number:032x}" for number in range(20)]
    for key in (*keys, keys[0]):
        (network := cache.for_network(key, 2, 1)).mark_used()
        storage.write_bytes(f"{network.folder}/pack", b"1")
    cache.trim([])
    assert sorted(os.listdir(tmp_path / "features-2")) == [keys[0], *keys[5:]]
