"""Parquet and WebDataset."""

import json
import shutil

import pytest
from support.pictures import speckled, write_files
from support.shards import write_parquet, write_tar

from regraft import RegraftError, storage
from regraft.data import parquet
from regraft.data.example_index import ExampleIndex

NAMES = ["owl", "hen", "jay"]
CLASSES = {"label": NAMES}


def embedded(labels, first=0, **columns):
    return [
        {"image": {"bytes": speckled(n), "path": f"{n}.png"}, "label": label}
        | {name: values[n - first] for name, values in columns.items()}
        for n, label in enumerate(labels, first)
    ]


@pytest.fixture
def read(ingest, tmp_path):
    def run(data, **options):
        return ingest(data, tmp_path / "out", **{"split": "100/0/0"} | options)

    return run


def per_label(manifest):
    return {name: split.per_label for name, split in manifest.splits.items()}


def write_repository(folder, test_labels=(2, 0), test_classes=CLASSES):
    write_parquet(
        folder / "data/train-00000-of-00002.parquet", embedded([0, 0, 1]), CLASSES, row_group_size=2
    )
    write_parquet(folder / "data/train-00001-of-00002.parquet", embedded([2], 3), CLASSES)
    write_parquet(folder / "data/test-00000-of-00001.parquet", embedded(test_labels, 4), test_classes)
    return write_files(folder, {"README.md": b"Birds", "assets/logo.png": speckled(99)})


BIRDS = {"train": {"hen": 1, "jay": 1, "owl": 2}, "test": {"jay": 1, "owl": 1}}


def test_a_hugging_face_repository_keeps_its_class_names_numbers_and_splits(read, tmp_path):
    manifest = read(write_repository(tmp_path / "birds"))
    assert per_label(manifest) == BIRDS
    assert manifest.source_ids == {"owl": 0, "hen": 1, "jay": 2}
    assert "4.png" in (tmp_path / "out" / ExampleIndex.FILE).read_text()


def test_a_repository_in_a_bucket_reads_the_same(read, s3_bucket, tmp_path):
    for entry in storage.walk(local := str(write_repository(tmp_path / "birds"))):
        storage.copy(f"{local}/{entry.name}", f"{s3_bucket}/birds/{entry.name}")
    assert per_label(read(f"{s3_bucket}/birds")) == BIRDS


def test_each_shards_numbers_go_by_its_own_names(read, tmp_path):
    assert per_label(read(write_repository(tmp_path / "birds", (0, 1), {"label": ["jay", "owl"]}))) == BIRDS


def test_a_test_split_of_minus_ones_is_left_out(read, tmp_path):
    manifest = read(write_repository(tmp_path / "birds", (-1, -1)))
    assert per_label(manifest) == {"train": BIRDS["train"]}
    assert manifest.accounting() == "4 rows = 4 written + 0 duplicates + 0 rejected"
    assert manifest.warnings[0].startswith("The test split has no labels, so it was left out (2 examples)")


def test_a_pandas_table_with_a_split_and_a_patient_is_read_as_a_list_would_be(read, tmp_path):
    rows = [
        {"png": speckled(n), "class": label, "split": split, "patient_id": patient, "vector": [0.5, 0.1]}
        for n, (label, split, patient) in enumerate(
            [
                (1.0, "train", 7),
                (2.0, "train", 8),
                (float("nan"), "train", 9),
                (1.0, "test", 6),
                (1.0, "test", 5),
            ]
        )
    ]
    manifest = read(write_parquet(tmp_path / "scans.parquet", rows))
    assert per_label(manifest) == {"train": {"1": 1, "2": 1}, "test": {"1": 2}}
    assert [(r.where, r.reason) for r in manifest.first_rejections] == [
        ("scans.parquet, row 3", "has no label")
    ]
    assert any('same "patient_id" are kept in one split' in warning for warning in manifest.warnings)


def test_paths_in_place_of_bytes_lead_to_the_files(read, tmp_path):
    write_files(tmp_path / "birds", {f"images/{n}.png": speckled(n) for n in range(6)})
    for split, numbers in (("train", range(4)), ("test", (4, 5))):
        rows = [
            {"image": {"bytes": None, "path": f"images/{n}.png"}, "label": (0, 0, 1, 2, 2, 0)[n]}
            for n in numbers
        ]
        write_parquet(tmp_path / f"birds/data/{split}-00000-of-00001.parquet", rows, CLASSES)
    assert per_label(read(tmp_path / "birds")) == BIRDS


def test_of_two_columns_of_classes_the_user_chooses(read, tmp_path):
    rows = [{"img": row["image"], "fine": n, "coarse": 0} for n, row in enumerate(embedded("abc"))]
    path = write_parquet(tmp_path / "birds.parquet", rows, {"fine": NAMES, "coarse": ["bird"]})
    with pytest.raises(RegraftError, match=r"several columns of classes: fine, coarse\. Give --label-column"):
        read(path)
    assert read(path, label_column="fine").labels == sorted(NAMES)


def test_shards_of_no_known_split_are_named_and_left_out(read, tmp_path):
    write_parquet(
        write_repository(tmp_path / "birds") / "data/extra-00000-of-00001.parquet", embedded([1], 9), CLASSES
    )
    manifest = read(tmp_path / "birds")
    assert per_label(manifest) == BIRDS
    assert "and not: data/extra." in manifest.warnings[0]


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda shard: shard.unlink(), "lacks shard 1 of its 2"),
        (
            lambda shard: shard.write_bytes(shard.read_bytes()[:-9]),
            "00001-of-00002.parquet cannot be read as",
        ),
        (lambda shard: shard.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda shard: shutil.copytree(shard.parent, shard.parent.with_name("small")), "several data sets"),
        (lambda shard: write_parquet(shard, [{"text": "a", "label": 0}]), "has no column image.bytes"),
    ],
)
def test_a_damaged_or_mixed_repository_says_what_to_do(read, tmp_path, harm, message):
    harm(write_repository(tmp_path / "birds") / "data/train-00001-of-00002.parquet")
    with pytest.raises(RegraftError, match=message):
        read(tmp_path / "birds")


def test_boxes_are_refused_by_name(read, tmp_path):
    rows = [
        {"image": row["image"], "objects": {"bbox": [[0.0, 0, 4, 4]], "category": [1]}}
        for row in embedded("ab")
    ]
    with pytest.raises(RegraftError, match="lists boxes"):
        read(write_parquet(tmp_path / "d.parquet", rows))


def test_rows_that_are_stored_together_past_the_limit_are_refused_unread(read, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "MAX_PAGE_BYTES", 8 * len(speckled(0)))
    with pytest.raises(RegraftError, match="row_group_size=100"):
        read(write_parquet(tmp_path / "one.parquet", embedded([0, 1] * 6)))
    assert (
        read(write_parquet(tmp_path / "many.parquet", embedded([0, 1] * 6), row_group_size=2)).written == 12
    )


def samples(labels, first=0, extension="cls"):
    pairs = (
        ((f"{n}.png", speckled(n)), (f"{n}.{extension}", label.encode()))
        for n, label in enumerate(labels, first)
    )
    return [member for pair in pairs for member in pair]


@pytest.mark.parametrize("data", ["", "*.tar"])
def test_webdataset_shards_keep_their_splits_and_take_the_names_beside_them(read, tmp_path, data):
    write_tar(tmp_path / "w/birds-train-0.tar", samples(["0", "0\r\n", "\ufeff1"]))
    write_tar(tmp_path / "w/birds-train-1.tar", samples("2", 3))
    write_tar(tmp_path / "w/birds-test-0.tar", samples("20", 4))
    write_files(tmp_path / "w", {"classnames.txt": "\n".join(NAMES).encode()})
    assert per_label(read(tmp_path / "w" / data)) == BIRDS


def test_a_range_of_shards_must_be_whole(read, tmp_path):
    for n in range(2):
        write_tar(tmp_path / f"w/0{n}.tar", samples("ab", 2 * n))
    assert read(tmp_path / "w/{00..01}.tar").written == 4
    with pytest.raises(RegraftError, match=r"lacks 02\.tar"):
        read(tmp_path / "w/{00..02}.tar")


def test_a_shard_that_was_packed_again_in_another_order_reads_the_same(read, tmp_path):
    members = sorted(samples("aab"), key=lambda member: member[0][::-1])
    members = [(f"./all/{name}", content) for name, content in [("._0.png", b"x"), *members]]
    assert per_label(read(write_tar(tmp_path / "w.tgz", members, "w:gz"))) == {"train": {"a": 2, "b": 1}}


def test_samples_that_lack_a_part_are_rejected_rows(read, tmp_path):
    members = [*samples(["a", "b", "a\nb"]), ("8.png", speckled(8)), ("9.cls", b"a")]
    manifest = read(write_tar(tmp_path / "w.tar", members), max_rejected=1)
    assert [(r.file, r.reason[:12]) for r in manifest.first_rejections] == [
        ("2.png", "has several "),
        ("8.png", "has no label"),
        ("9.cls", "has no image"),
    ]


def test_a_label_in_json_is_found_or_asked_for(read, tmp_path):
    def shard(key):
        return write_tar(
            tmp_path / f"{key}.tar", samples([json.dumps({"w": 4, key: n}) for n in "ab"], 0, "json")
        )

    assert read(shard("label")).labels == ["a", "b"]
    with pytest.raises(RegraftError, match="Give --label-key one of: w, bird"):
        read(shard("bird"))
    assert read(shard("bird"), label_key="bird").labels == ["a", "b"]


def test_a_mask_beside_each_image_is_no_example(read, tmp_path):
    members = [*samples("ab"), ("0.seg.png", speckled(8)), ("1.seg.png", speckled(9))]
    assert read(write_tar(tmp_path / "w.tar", members)).rows == 2
    with pytest.raises(RegraftError, match="Give --image-key"):
        read(write_tar(tmp_path / "w.tar", [*members, ("0.jpg", speckled(7))]))


def test_a_tar_of_class_folders_with_json_notes_is_no_webdataset(read, tmp_path):
    members = [
        (f"{folder}/{name}", content)
        for n, folder in enumerate("xy")
        for name, content in samples(['{"label": 1}'], n, "json")
    ]
    assert read(write_tar(tmp_path / "w.tar", members)).labels == ["x", "y"]


def test_a_shard_that_is_cut_short_fails(read, tmp_path):
    write_tar(tmp_path / "w/0.tar", samples("ab"))
    cut = write_tar(tmp_path / "w/1.tar", samples("ab", 2))
    cut.write_bytes(cut.read_bytes()[:7000])
    with pytest.raises(RegraftError, match=r"1\.tar cannot be unpacked"):
        read(tmp_path / "w")
