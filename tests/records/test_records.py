import gzip
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from regraft import RegraftError
from regraft.cli import app
from regraft.data import accounting, twins
from regraft.data.beam import beam, pipeline
from regraft.data.listing import Listing, Source
from regraft.data.sorter import Sorter
from regraft.data.splits import assign, shares
from regraft.records.count import count, verify
from regraft.records.manifest import Manifest, Shard, Split
from regraft.records.shard_files import plan_shards
from regraft.records.streaming import ShardReader, shuffled
from regraft.records.tfrecord import read_records, write_records
from regraft.tasks.settings import TaskSettings


def written_by_tensorflow(path, records, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


def total(*paths):
    return sum(file.records for file in count([str(path) for path in paths]))


@pytest.mark.parametrize(("name", "compression"), [("a.gz", ""), ("a.tfrecord", "GZIP"), ("a", "ZLIB")])
def test_compression_is_detected_from_the_content(tmp_path, name, compression):
    records = [b"x" * 35_615, b"", b"last"]  # the first length reads like gzip's magic number
    assert list(read_records(str(written_by_tensorflow(tmp_path / name, records, compression)))) == records


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-5], r"record 3 \(byte 52\): the file ends"),
        (lambda data: data[:40] + b"!" + data[41:], r"record 2 \(byte 26\): the data's checksum"),
        (lambda data: data[:27] + b"!" + data[28:], r"record 2 \(byte 26\): the length's checksum"),
        (lambda data: gzip.compress(data)[:-9], "compressed stream is cut short"),
    ],
)
def test_corruption_is_reported_with_its_record_and_offset(tmp_path, damage, message):
    path = written_by_tensorflow(tmp_path / "a.tfrecord", [b"0123456789"] * 3)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(RegraftError, match=rf"a\.tfrecord, .*{message}"):
        total(path)


def test_a_gap_in_a_set_of_shards_is_noticed(tmp_path):
    shards = [written_by_tensorflow(tmp_path / f"t-0000{n}-of-00003", [b"x"] * n) for n in range(3)]
    for paths in ([tmp_path], [tmp_path / "t-*"], [*shards, tmp_path]):
        assert total(*paths) == 3
    shards.pop(1).unlink()
    for paths in ([tmp_path], [tmp_path / "t-*"], shards):
        with pytest.raises(RegraftError, match="lacks shard 1 of its 3"):
            total(*paths)
    assert total(shards[1]) == 2


def test_a_pattern_that_matches_nothing_is_an_error(tmp_path):
    with pytest.raises(RegraftError, match=r"No file matches .*trian-\*"):
        total(tmp_path / "trian-*")


@pytest.fixture
def copy(records, tmp_path):
    return Path(shutil.copytree(records, tmp_path / "copy"))


def test_only_the_files_in_the_manifest_count(copy):
    shutil.copy(copy / "train-00000-of-00002.tfrecord", copy / "train_old-00000-of-00001.tfrecord")
    assert sum(verify(str(copy)).values()) == 90
    assert total(copy) == 90


def test_a_missing_or_short_shard_fails_verification(copy):
    shard = copy / "train-00001-of-00002.tfrecord"
    write_records(str(shard), list(read_records(str(shard)))[:2])
    with pytest.raises(RegraftError, match="holds 2 records, but the manifest says"):
        verify(str(copy))
    shard.unlink()
    with pytest.raises(RegraftError, match=f"lacks {shard.name}"):
        verify(str(copy))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"rows": 91}, "does not add up"), ({"format_version": 6}, "later Regraft"), ({"splits": 1}, "damaged")],
)
def test_a_wrong_manifest_is_refused(copy, change, message):
    path = copy / Manifest.FILE
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(RegraftError, match=message):
        verify(str(copy))


def test_the_count_command_prints_the_total_and_each_file_as_json(records):
    counts = json.loads(CliRunner().invoke(app, ["count", records, "--json"]).stdout)
    assert counts["records"] == 90
    assert len(counts["files"]) == 6
    assert set(counts["files"][0]) == {"path", "records"}


def test_the_program_exits_with_an_error_if_the_count_is_not_the_expected_one(records, cli):
    process = cli("count", records, "--expect", 91)
    assert process.stderr.splitlines()[0] == "error: Expected 91 records, but found 90."
    assert process.returncode == 1


def test_a_hash_always_gets_the_same_split():
    # printf 0:a | sha256sum gives 9df3c5fa..., which is 0.617 of the range.
    assert assign("a", 0, shares("62/19/19")) == "train"
    assert assign("a", 0, shares("61/1/38")) == "validation"


def test_each_epoch_sees_every_record_once_in_its_own_order(tmp_path):
    records = [str(n).encode() for n in range(3000)]
    for name, part in (("a", records[:1500]), ("b", records[1500:])):
        write_records(str(tmp_path / name), part)
    split = Split(
        records=3000, shards=[Shard(file=name, records=1500) for name in "ab"], per_label={}, examples=3000
    )
    first, again, second = (
        list(shuffled(ShardReader(str(tmp_path)), split.spans(), np.random.default_rng(s))) for s in (1, 1, 2)
    )
    assert first == again
    assert first != second
    assert sorted(first) == sorted(records)
    assert sorted(second) == sorted(records)


def account_of(rows, options):
    listing = Listing(
        task="images", sources=[Source(location="", folder="", about="", rows=len(rows))], files=[], ignored=0
    )
    supplied = {row.split for row in rows} - {""}
    rows = [row.but(number=number, supplied=" ".join(supplied)) for number, row in enumerate(rows)]
    with tempfile.TemporaryDirectory() as scratch:
        sorter = Sorter(scratch, options, 2)
        with pipeline() as running:
            usable = running | "Usable" >> beam.Create([row for row in rows if not row.problem])
            sorter.add(
                usable, running | "Bad" >> beam.Create([row for row in rows if row.problem]), listing, ()
            )
        return sorter.account(listing, supplied, twins.with_equal_sketches, has_classes=False)


@settings(max_examples=12)
@given(
    st.lists(st.tuples(st.sampled_from("abcdefgh "), st.sampled_from("xy"), st.sampled_from(["", "test"]))),
    st.booleans(),
)
def test_every_row_is_counted_once_and_duplicates_share_a_split(drawn, keep):
    rows = [
        accounting.Row("", str(n), label, 1, split, digest.strip(), "bad" if digest == " " else "")
        for n, (digest, label, split) in enumerate(drawn)
    ]
    account = account_of(rows, TaskSettings(keep_duplicates=keep))
    written = [(row, split) for split, members in account.splits.items() for row in members]
    counted = [row.name for row, _ in written] + [row.name for row in account.duplicates]
    counted += [rejection.file for rejection in account.rejections]
    assert sorted(counted) == sorted(row.name for row in rows)
    placements = {(row.digest, row.label, split) for row, split in written}
    assert len(placements) == len({row.digest for row, _ in written})


@given(st.integers(1, 5000), st.integers(1, 300))
def test_records_per_shard_fills_every_shard_but_the_last(records, size):
    sizes = [s.records for s in plan_shards("t", records, 0, TaskSettings(records_per_shard=size))]
    assert sum(sizes) == records
    assert set(sizes[:-1]) <= {size}
    assert 0 < sizes[-1] <= size


@given(st.integers(1, 5000), st.integers(1, 300))
def test_a_number_of_shards_shares_the_records_evenly(records, shards):
    sizes = [s.records for s in plan_shards("t", records, 0, TaskSettings(shards=shards))]
    assert sum(sizes) == records
    assert len(sizes) == shards
    assert max(sizes) - min(sizes) <= 1


@settings(max_examples=20)
@given(st.lists(st.binary(max_size=2000), max_size=8), st.sampled_from(["", "GZIP", "ZLIB"]))
def test_records_make_the_round_trip_through_tensorflow(tmp_path_factory, records, compression):
    folder = tmp_path_factory.mktemp("trip")
    assert list(read_records(str(written_by_tensorflow(folder / "theirs", records, compression)))) == records
    write_records(ours := str(folder / ("ours.gz" if compression else "ours")), records)
    assert list(tf.data.TFRecordDataset(ours, compression and "GZIP").as_numpy_iterator()) == records


@pytest.mark.slow
@settings(max_examples=8)
@given(st.dictionaries(st.text(min_size=1), st.sampled_from(["", "p", "q"])), st.data(), st.integers(0, 9))
def test_no_example_changes_split_when_others_come_or_go(groups, data, seed):
    def splits(digests):
        rows = [accounting.Row("", d, "x", 1, digest=d, group=groups[d]) for d in digests]
        account = account_of(rows, TaskSettings(split="34/33/33", split_seed=seed))
        return {row.name: name for name, members in account.splits.items() for row in members}

    kept = [digest for digest in groups if data.draw(st.booleans())]
    assert splits(reversed(kept)).items() <= splits(groups).items()


def test_joined_gzip_files_are_read_to_the_end_and_a_cut_one_names_its_record(tmp_path):
    records = [np.random.default_rng(n).bytes(50_000) for n in range(10)]
    path = written_by_tensorflow(tmp_path / "a", records, "GZIP")
    path.write_bytes(path.read_bytes() * 2)
    assert list(read_records(str(path))) == records * 2
    path.write_bytes(path.read_bytes()[:-75_000])
    with pytest.raises(RegraftError, match=r"record 19 \(byte 900,288 once unpacked\)"):
        total(path)


def test_by_default_shards_follow_the_datas_size():
    assert len(plan_shards("t", 1000, 250_000_000, TaskSettings())) == 3
