import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from support.foreign import write_examples, write_inception
from support.pictures import speckled, write_files

from regraft import RegraftError
from regraft.records.manifest import Manifest
from regraft.tasks.images.data.records import FORMAT
from regraft.tasks.images.data.scan import scan_listing
from regraft.tasks.images.data.sources import list_images

ARRAY = np.arange(0, 240, 5, dtype=np.uint8).reshape(4, 4, 3)


@pytest.fixture
def convert(ingest, tmp_path):
    def run(examples, beside=None, **options):
        write_examples(tmp_path / "in/data.tfrecord", examples, "ZLIB")
        manifest = ingest(
            write_files(tmp_path / "in", beside or {}), tmp_path / "out", split="none", **options
        )
        return manifest, list(FORMAT.read_split(str(tmp_path / "out"), manifest, "all"))

    return run


def numbered(*ids):
    return [{"image": speckled(n), "label": number} for n, number in enumerate(ids)]


def test_inceptions_records_keep_their_names_and_splits_and_are_mixed(ingest, tmp_path):
    manifest = ingest(write_inception(tmp_path / "in", {"train": 60, "validation": 4}), tmp_path / "out")
    assert manifest.labels == ["blue", "green", "red"]
    assert manifest.source_ids == {"red": 1, "green": 2, "blue": 3}
    assert manifest.splits["validation"].per_label == dict.fromkeys(manifest.labels, 4)
    assert manifest.splits["train"].records + manifest.splits["test"].records == 180
    train = list(FORMAT.read_split(str(tmp_path / "out"), manifest, "train"))
    assert {record.labels[0] for record in train[:16]} == {0, 1, 2}
    assert len({record.name for record in train}) == len(train)
    assert all(
        np.asarray(Image.open(io.BytesIO(r.data))).mean((0, 1)).argmax() == 2 - r.labels[0] for r in train
    )


@pytest.mark.parametrize(
    ("image", "label", "value"),
    [
        ("image/encoded", "image/class/label", 4),
        ("image", "labels", 4),
        ("img_raw", "label", "4"),
        ("image_raw", "class", 4.0),
    ],
)
def test_the_usual_keys_are_known(convert, image, label, value):
    manifest, (record,) = convert([{image: speckled(0), label: value}])
    assert manifest.labels == ["4"]
    assert record.data == speckled(0)


def test_an_unknown_layout_shows_its_keys_and_the_flags(convert):
    examples = [{"photo": speckled(0), "kind": "cat", "box": [0.5, 1.0]}]
    with pytest.raises(
        RegraftError, match=r"box \(float x 2\), kind \(3 bytes\), photo .*\n.*--image-key KEY --label-key"
    ):
        convert(examples)
    assert convert(examples, image_key="photo", label_key="kind")[0].labels == ["cat"]


@pytest.mark.parametrize("ids", [(1, 2, 3), (0, 5, 9)])
def test_any_three_numbers_make_three_classes_named_by_them(convert, ids):
    manifest, records = convert(numbered(*ids))
    assert manifest.labels == [str(number) for number in ids]
    assert sorted(record.labels[0] for record in records) == [0, 1, 2]


@pytest.mark.parametrize(
    ("name", "text", "ids"),
    [
        ("labels.txt", "5:ant\r\n9:bee\r\n", (5, 9)),
        ("labels.txt", "ant\nbee\n", (1, 2)),
        ("classes.txt", "\ufeffant\nbee\n\n", (0, 1)),
        ("labels.txt", "background\nant\nbee\n", (1, 2)),
        ("label.labels.txt", "fly\nant\nbee\nwasp\n", (1, 2)),
        ("label_map.pbtxt", "item {\n id: 2\n name: 'bee'\n}\nitem { name: \"ant\" id: 1 }", (1, 2)),
        ("labels.txt", "# classes\nant\nbee\n", (0, 1)),
        ("labels.txt", "id,name\n0,ant\n1,bee\n", (0, 1)),
        ("labels.txt", "bee 0\nant 1\n", (1, 0)),
        ("labels.json", '{"ant": 3, "bee": 4}', (3, 4)),
    ],
)
def test_names_come_from_a_file_beside_the_records(tmp_path, name, text, ids):
    write_examples(tmp_path / "in/data.tfrecord", numbered(*ids))
    write_files(tmp_path / "in", {name: text.encode()})
    rows = scan_listing(list_images(str(tmp_path / "in")), str(tmp_path))
    assert [(row.label, row.source_id) for row in rows] == [("ant", ids[0]), ("bee", ids[1])]


def test_names_that_could_count_from_0_or_1_are_not_guessed(convert):
    with pytest.raises(RegraftError, match="could count from 0 or from 1"):
        convert(numbered(1, 2), {"labels.txt": b"ant\nbee\nfly\n"})


def test_label_names_beside_the_training_data_also_serve_the_validation_data(tmp_path):
    write_files(
        write_examples(tmp_path / "a/x.tfrecord", numbered(0, 1)).parent, {"labels.txt": b"ant\nbee\nfly"}
    )
    held_out = write_examples(tmp_path / "b/x.tfrecord", [{"image": speckled(7), "label": 1}])
    rows = scan_listing(list_images(str(tmp_path / "a"), str(held_out)), str(tmp_path))
    assert [row.label for row in rows] == ["ant", "bee", "bee"]


def test_two_classes_with_one_name_stay_two(convert):
    assert convert(numbered(0, 1), {"labels.txt": b"crane\ncrane\n"})[0].labels == ["crane (0)", "crane (1)"]


def test_a_bad_record_is_rejected_by_its_number(convert):
    examples = [*numbered(0, 1, -1), {"image": b"junk", "label": 1}, {"image": speckled(9), "label": [1, 2]}]
    manifest, _ = convert(examples, {"dataset_info.json": b"{}"}, max_rejected=1)
    assert [(item.where, item.reason[:12]) for item in manifest.first_rejections] == [
        ("data.tfrecord, record 3", "has no label"),
        ("data.tfrecord, record 4", "not an image"),
        ("data.tfrecord, record 5", "has several "),
    ]


@pytest.mark.parametrize(
    ("features", "options"),
    [
        ({"image_raw": ARRAY.tobytes(), "height": 4, "width": 4}, {}),
        ({"image_raw": ARRAY.tobytes()}, {"raw_shape": "4x4x3"}),
        (
            {"image_raw": (ARRAY / 255).astype("float32").tobytes(), "height": 4, "width": 4},
            {"raw_dtype": "float32"},
        ),
        ({"image": (ARRAY / 127.5 - 1).ravel().tolist()}, {"raw_shape": "4x4x3"}),
        ({"image": "tensor"}, {}),
    ],
)
def test_raw_pixels_become_the_same_picture(convert, features, options):
    features = {k: tf.io.serialize_tensor(ARRAY).numpy() if v == "tensor" else v for k, v in features.items()}
    _, (record,) = convert([features | {"label": 0}], **options)
    assert np.array_equal(Image.open(io.BytesIO(record.data)), ARRAY)


@pytest.mark.parametrize(
    "features",
    [
        {"image_raw": ARRAY.tobytes()},
        {"image_raw": ARRAY.astype("float32").tobytes(), "height": 4, "width": 4, "depth": 3},
        {"image_raw": ARRAY[..., 0].astype("float32").tobytes(), "height": 4, "width": 4},
    ],
)
def test_the_shape_and_type_of_raw_pixels_are_never_guessed(convert, features):
    with pytest.raises(RegraftError, match=r"--raw-shape .* --raw-dtype"):
        convert([features | {"label": 0}])


def test_one_empty_shard_is_fine_but_an_empty_split_or_pattern_is_not(ingest, tmp_path):
    data = write_inception(tmp_path / "in", {"train": 3, "test": 1})
    (data / "test-00000-of-00002").write_bytes(b"")
    assert ingest(data, tmp_path / "out").splits["test"].records == 2
    (data / "test-00001-of-00002").write_bytes(b"")
    with pytest.raises(RegraftError, match=r"test records are all empty: .*test-\*-of-00002"):
        ingest(data, tmp_path / "out")
    with pytest.raises(RegraftError, match=r"trian-\* was not found"):
        ingest(data / "trian-*", tmp_path / "out")


def test_stray_sets_of_shards_and_damage_do_not_pass(ingest, tmp_path):
    data = write_inception(tmp_path / "in", {"train": 20, "train_old": 1})
    assert "Several sets of shards" in ingest(data, tmp_path / "out").warnings[0]
    assert ingest(data / "train-*", tmp_path / "out").rows == 60
    shard = data / "train-00001-of-00002"
    shard.write_bytes(shard.read_bytes()[:-3])
    with pytest.raises(RegraftError, match=r"train-00001-of-00002, record 40 .*: the file ends"):
        ingest(data, tmp_path / "out")
    write_examples(data / "train-00000-of-00001", numbered(1))
    with pytest.raises(RegraftError, match="two sets of train-"):
        ingest(data, tmp_path / "out")


def test_regrafts_own_records_come_through_unchanged(records, ingest, tmp_path):
    assert ingest(records, tmp_path, shards=2).fingerprint == Manifest.read(records).fingerprint


@pytest.mark.parity
@pytest.mark.parametrize(
    ("name", "rows"), [("tfrecorder_gz", 6), ("tfx_flowers", 25), ("imagenet_layout_synthetic", 128)]
)
def test_records_that_others_wrote_are_read(real_data, ingest, tmp_path, name, rows):
    manifest = ingest(real_data / "tfrecords" / name, tmp_path)
    assert (manifest.rows, manifest.written) == (rows, rows)
