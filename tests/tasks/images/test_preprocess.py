import csv
import json
import os
import shutil
import subprocess
import sys

import pytest
import tensorflow as tf
from support.pictures import RED_HEIC, speckled, write_classes, write_files
from support.task_parts import IMAGES

from regraft import RegraftError
from regraft.tasks.images.data.records import FORMAT
from regraft.tasks.images.data.sources import list_images
from regraft.tasks.settings import TaskSettings


def read_csv(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def splits_of(folder, manifest):
    return {
        record.name: split
        for split in manifest.splits
        if manifest.splits[split].records
        for record in FORMAT.read_split(str(folder), manifest, split)
    }


def test_tensorflow_reads_the_records_under_inceptions_keys(tmp_path, ingest):
    jpeg = speckled(0, kind="JPEG")
    write_files(tmp_path / "in", {"cat/a.png": speckled(1), "dog/deep/b.png": jpeg})
    ingest(tmp_path / "in", tmp_path / "out", split="none", compression="gzip")
    dataset = tf.data.TFRecordDataset(str(tmp_path / "out/all-00000-of-00001.tfrecord.gz"), "GZIP")
    examples = [
        tf.train.Example.FromString(record).features.feature for record in dataset.as_numpy_iterator()
    ]
    (dog,) = (e for e in examples if e["image/class/text"].bytes_list.value == [b"dog"])
    assert dog["image/encoded"].bytes_list.value == [jpeg]
    assert dog["image/format"].bytes_list.value == [b"JPEG"]
    assert dog["image/filename"].bytes_list.value == [b"dog/deep/b.png"]
    assert dog["image/class/label"].int64_list.value == [1]
    assert dog["image/height"].int64_list.value == [32]
    assert dog["image/width"].int64_list.value == [40]


def test_truncated_and_empty_files_are_rejected_by_name(tmp_path, ingest):
    whole = speckled(0, size=(256, 256), kind="JPEG")
    data = write_classes(tmp_path / "in", {"a": 4, "b": 4})
    write_files(data, {"a/half.jpg": whole[: len(whole) // 2], "b/empty.jpg": b""})
    manifest = ingest(data, tmp_path / "out", max_rejected=0.2)
    assert (manifest.rows, manifest.written, manifest.rejected) == (10, 8, 2)
    half, empty = read_csv(tmp_path / "out/rejected.csv")
    assert (half["file"], empty["file"]) == ("a/half.jpg", "b/empty.jpg")
    assert empty["reason"] == "the file is empty"
    assert "truncated" in half["reason"]


def test_files_are_read_by_content_and_wrong_extensions_are_counted(tmp_path, ingest):
    kinds = {"a/a.jpg": "PNG", "a/b.JPG": "BMP", "b/c.webp": "WEBP", "c/d.tif": "TIFF"}
    files = {name: speckled(len(name), kind=kind) for name, kind in kinds.items()}
    data = write_files(tmp_path / "in", files | {"c/e.heic": RED_HEIC})
    manifest = ingest(data, tmp_path / "out", split="none")
    assert manifest.labels == ["a", "b", "c"]
    assert manifest.written == 5
    assert manifest.warnings[0].endswith("read by content: 2 (a/a.jpg, a/b.JPG).")


def test_one_reject_is_allowed_but_more_fail_and_leave_the_earlier_output(tmp_path, ingest):
    data = write_files(write_classes(tmp_path / "in", {"a": 4, "b": 4}), {"a/x.jpg": b"x"})
    ingest(data, tmp_path / "out")
    before = (tmp_path / "out/manifest.json").read_bytes()
    write_files(data, {"b/y.jpg": b"y"})
    with pytest.raises(RegraftError, match=r"(?s)2 of 10 rows were rejected.*b/y.jpg.*--max-rejected"):
        ingest(data, tmp_path / "out")
    assert (tmp_path / "out/manifest.json").read_bytes() == before
    assert len(read_csv(tmp_path / "out/rejected-in-failed-run.csv")) == 2


def test_hidden_and_side_files_are_neither_classes_nor_rejects(tmp_path, ingest):
    side = [".ipynb_checkpoints/x.jpg", "__MACOSX/cat/a.jpg", "cat/._a.jpg", "dog/Thumbs.db", "LICENSE.txt"]
    data = write_files(write_classes(tmp_path / "in", {"cat": 2, "dog": 2}), dict.fromkeys(side, b"junk"))
    manifest = ingest(data, tmp_path / "out")
    assert manifest.labels == ["cat", "dog"]
    assert (manifest.rows, manifest.rejected, manifest.ignored) == (4, 0, 5)


@pytest.mark.slow
def test_one_ignored_file_is_named_in_the_singular(tmp_path, cli):
    data = write_files(write_classes(tmp_path / "in", {"cat": 2, "dog": 2}), {"LICENSE.txt": b"junk"})
    assert "; 1 other file ignored" in cli("check", data).stdout
    assert "; 1 other file ignored" in cli("preprocess", data, "--out", tmp_path / "out").stderr


def test_links_are_followed_and_strays_accounted_for(tmp_path, ingest):
    data = write_files(write_classes(tmp_path / "in", {"a": 2}), {"loose.png": speckled(9)})
    (data / "b").symlink_to(write_classes(tmp_path / "elsewhere", {"b": 2}) / "b")
    (data / "a/circle").symlink_to(data)
    (data / "a/gone.jpg").symlink_to(tmp_path / "nowhere")
    manifest = ingest(data, tmp_path / "out", max_rejected=0.5)
    assert manifest.labels == ["a", "b"]
    assert manifest.written == 4
    assert [row["file"] for row in read_csv(tmp_path / "out/rejected.csv")] == ["a/gone.jpg", "loose.png"]


def test_data_sorted_by_class_is_mixed_when_written(tmp_path, ingest):
    manifest = ingest(write_classes(tmp_path / "in", {"A": 100, "B": 100}, size=(4, 4)), tmp_path / "out")
    labels = [record.labels[0] for record in FORMAT.read_split(str(tmp_path / "out"), manifest, "train")]
    assert all(6 <= sum(labels[start : start + 32]) <= 26 for start in range(0, 128, 32))


def test_shard_sizes_are_exact_and_a_rerun_leaves_no_stale_shard(tmp_path, ingest):
    data, out = write_classes(tmp_path / "in", {"a": 5, "b": 5}), tmp_path / "out[1]"
    write_files(out, {"all-notes.txt": b"mine"})

    def sizes():
        return [len(list(tf.data.TFRecordDataset(str(file)))) for file in sorted(out.glob("*.tfrecord"))]

    ingest(data, out, split="none", records_per_shard=3)
    assert sizes() == [3, 3, 3, 1]
    ingest(data, out, split="none", shards=3)
    assert sizes() == [4, 3, 3]
    assert (out / "all-notes.txt").read_bytes() == b"mine"


@pytest.mark.parametrize("name", ["manifest.json", "rejected.csv"])
def test_a_users_own_file_is_never_overwritten(photos, tmp_path, ingest, name):
    write_files(tmp_path, {name: b"mine"})
    with pytest.raises(RegraftError, match=f"{name}, which Regraft did not write"):
        ingest(photos, tmp_path)
    assert (tmp_path / name).read_bytes() == b"mine"


def test_equal_data_gives_equal_bytes_wherever_it_lies(photos, tmp_path, ingest):
    copy = shutil.copytree(photos, tmp_path / "copy", copy_function=shutil.copyfile)
    for data, out in ((photos, "one"), (copy, "two")):
        ingest(data, tmp_path / out, compression="gzip")
    one, two = ({f.name: f.read_bytes() for f in (tmp_path / out).iterdir()} for out in ("one", "two"))
    assert "train-00000-of-00001.tfrecord.gz" in one
    assert one == two


def test_copies_are_written_once_and_conflicts_not_at_all(tmp_path, ingest):
    twin, disputed = speckled(100), speckled(101)
    files = {"a/z.png": twin, "a/y.png": twin, "a/c.png": disputed, "b/c.png": disputed}
    manifest = ingest(
        write_files(write_classes(tmp_path / "in", {"b": 3}), files), tmp_path / "out", max_rejected=1
    )
    assert manifest.accounting() == "7 rows = 4 written + 1 duplicate + 2 rejected"
    assert read_csv(tmp_path / "out/duplicates.csv") == [{"file": "a/z.png", "identical_to": "a/y.png"}]
    assert (
        read_csv(tmp_path / "out/rejected.csv")[0]["reason"] == 'identical to b/c.png, which is labelled "b"'
    )


def test_more_data_and_new_names_move_no_image_to_another_split(tmp_path, ingest):
    data = write_classes(tmp_path / "in", {"a": 50, "b": 50}, size=(4, 4))
    before = splits_of(tmp_path / "1", ingest(data, tmp_path / "1"))
    write_classes(data, {"a": 60}, size=(4, 4))
    (data / "b").rename(data / "c")
    after = splits_of(tmp_path / "2", ingest(data, tmp_path / "2"))
    assert {name: after[name.replace("b/", "c/")] for name in before} == before
    assert splits_of(tmp_path / "3", ingest(data, tmp_path / "3", split_seed=1)) != after


def test_the_users_splits_are_kept_and_a_copy_stays_only_in_the_held_out_one(tmp_path, ingest):
    write_classes(tmp_path / "in/train", {"a": 30, "b": 30}, size=(4, 4))
    write_classes(tmp_path / "in/Test", {"a": 1}, size=(4, 4))
    manifest = ingest(tmp_path / "in", tmp_path / "out")
    splits = splits_of(tmp_path / "out", manifest)
    assert [name for name in splits if splits[name] == "test"] == ["Test/a/000.png"]
    assert "train/a/000.png" not in splits
    assert manifest.splits["validation"].records > 0
    assert manifest.warnings[-2:] == [
        "The test split has no examples of: b.",
        "Copies in several splits were kept only in the held-out one: Test/a/000.png.",
    ]


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("seg_train/seg_train/cat seg_test/seg_test/cat", [("cat", "test"), ("cat", "")]),
        ("images/cat images/dog", [("cat", ""), ("dog", "")]),
        ("bus train", [("bus", ""), ("train", "")]),
        ("0 1", [("0", ""), ("1", "")]),
        ("pred test/cat train/cat", "and beside them pred"),
        ("test train", "has no class folders"),
    ],
)
def test_splits_and_generic_folders_are_not_taken_for_classes(tmp_path, folders, expected):
    write_files(tmp_path, {f"{folder}/1.jpg": b"" for folder in folders.split()})
    if isinstance(expected, str):
        with pytest.raises(RegraftError, match=expected):
            list_images(str(tmp_path))
    else:
        assert [(file.label, file.split) for file in list_images(str(tmp_path)).files] == expected


def test_separate_folders_share_one_list_of_labels(tmp_path):
    data = write_classes(tmp_path / "in", {"1": 3, "2": 3, "10": 3})
    held_out = write_files(tmp_path / "held", {"2/x.png": speckled(7)})
    manifest = IMAGES.preprocess(list_images(str(data), str(held_out)), str(tmp_path / "out"), TaskSettings())
    assert manifest.labels == ["1", "10", "2"]
    assert [
        record.labels[0] for record in FORMAT.read_split(str(tmp_path / "out"), manifest, "validation")
    ] == [2]


def test_a_rare_class_that_a_split_lacks_is_named(tmp_path, ingest):
    manifest = ingest(
        write_classes(tmp_path / "in", {"a": 95, "b": 4, "rare": 1}, size=(4, 4)), tmp_path / "out"
    )
    assert sum("rare" in warning for warning in manifest.warnings) == 2


def test_too_little_data_for_a_run_says_how_much_is_needed(tmp_path, ingest):
    with pytest.raises(RegraftError, match=r"(?s)With 2 usable examples.*came out empty.*needs about 50"):
        ingest(write_classes(tmp_path / "in", {"a": 1, "b": 1}), tmp_path / "out", for_training=True)


def test_one_folder_given_as_two_splits_is_named_as_the_cause(photos, tmp_path):
    held_out = str(write_classes(tmp_path / "held", {"a": 2}))
    with pytest.raises(RegraftError, match="validation data is all in the test data too"):
        IMAGES.preprocess(
            list_images(str(photos), held_out, held_out), str(tmp_path / "out"), TaskSettings(), True
        )


def test_odd_names_stay_text(tmp_path, ingest):
    latin = os.fsdecode(b"caf\xe9.png")
    files = {"=1+1/bad,\n.jpg": b"x", f"cafe\u0301/{latin}": speckled(0), "caf\u00e9/a::b.png": speckled(1)}
    manifest = ingest(write_files(tmp_path / "in", files), tmp_path / "out", split="none")
    assert manifest.labels == ["caf\u00e9"]
    assert "cafe\u0301/caf\\xe9.png" in splits_of(tmp_path / "out", manifest)
    assert (
        (tmp_path / "out/rejected.csv")
        .read_text()
        .startswith("file,label,reason,where\n\"'=1+1/bad,\n.jpg\",'=1+1,")
    )


def test_output_inside_the_data_is_refused(tmp_path, ingest):
    with pytest.raises(RegraftError, match="inside the data folder"):
        ingest(write_classes(tmp_path, {"a": 1}), tmp_path / "records")


_MEASURE = """
import gc, json, sys, tracemalloc
from regraft.tasks.images.data import sources
from support.task_parts import IMAGES
from regraft.tasks.settings import TaskSettings
IMAGES.preprocess(sources.list_images(sys.argv[1]), sys.argv[1] + "-out", TaskSettings())  # lazy imports
gc.freeze()
peaks = []
for data in sys.argv[1:]:
    tracemalloc.start()
    IMAGES.preprocess(sources.list_images(data), data + "-out", TaskSettings())
    peaks.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
print(json.dumps([peaks, sorted(sys.modules)]))
"""


@pytest.mark.slow
def test_pixels_are_never_all_in_memory_and_neither_tensorflow_nor_prism_is_used(tmp_path):
    # Padding makes the files large and leaves them cheap to decode.
    files = [(f"{n % 2}/{n}.png", speckled(n, size=(4, 4)) + bytes(200_000)) for n in range(200)]
    small, large = (write_files(tmp_path / str(n), dict(files[:n])) for n in (40, 200))
    done = subprocess.run([sys.executable, "-c", _MEASURE, small, large], capture_output=True, check=True)
    (few, many), modules = json.loads(done.stdout)
    assert many - few < 160 * 200_000 / 8
    assert not {"tensorflow", "keras", "apache_beam.runners.portability.prism_runner"} & set(modules)


@pytest.mark.parity
def test_flower_photos_add_up(real_data, tmp_path, ingest):
    manifest = ingest(real_data / "flower_photos", tmp_path)
    assert manifest.accounting() == "3,670 rows = 3,666 written + 2 duplicates + 2 rejected"


@pytest.mark.parity
def test_every_odd_image_is_read(real_data, tmp_path, ingest):
    manifest = ingest(real_data / "odd_images", tmp_path, keep_duplicates=True)
    assert manifest.rejected == 0
    assert manifest.written > 100
