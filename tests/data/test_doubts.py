"""Data that would be misread stops preprocess as it does a run, and the error names the way on."""

import io
import itertools

import numpy as np
import pytest
from PIL import Image, ImageDraw
from support.pictures import encoded, speckled, write_classes, write_files
from support.shards import write_tar
from support.tiny_bert import row, write_rows
from support.tiny_texts import write_csv, write_encoder

from regraft import RegraftError
from regraft.steps.preprocess import preprocess_data
from regraft.tasks import list_data
from regraft.tasks.settings import TaskSettings


def two_classes(folder, content, names=("a/{}.png", "b/{}.png")):
    seeds = itertools.count()
    return write_files(folder, {name.format(n): content(next(seeds)) for name in names for n in range(6)})


def ten_bits(seed):
    return encoded(Image.fromarray(np.random.default_rng(seed).integers(0, 1024, (16, 16), np.uint16)))


def drawing(seed, colour="white"):
    image = Image.new("RGBA", (32, 32))
    ImageDraw.Draw(image).line((0, seed, 31, 31 - 2 * seed), colour, 3)
    return encoded(image)


def with_test_list(folder):
    write_files(folder, {"meta/test.txt": b"a/photo0\nb/photo1"})
    return two_classes(folder / "images", speckled, ("a/photo{}.png", "b/photo{}.png"))


def unanswered(folder):
    rows = [row(str(n), f"the old cat {n} is red", "red") for n in range(6)]
    return write_rows(folder / "q.jsonl", [*rows, row("blank", "the old dog") | {"answers": ""}])


CASES = {
    "masks": (
        "masks",
        lambda folder: two_classes(folder, speckled, ("a/{}.png", "a/{}_mask.png", "b/x{}.png")),
    ),
    "case": ("similar-labels", lambda folder: write_classes(folder, {"Red": 4, "red": 4})),
    "no label": ("similar-labels", lambda folder: write_classes(folder, {"red": 4, "unlabeled": 4})),
    "joined": ("joined-labels", lambda folder: write_classes(folder, {"a": 4, "b": 4, "a b": 4})),
    "ten bits": ("blank-images", lambda folder: two_classes(folder, ten_bits)),
    "white drawings": ("blank-images", lambda folder: two_classes(folder, drawing)),
    "a test list": ("unused-splits", with_test_list),
    "empty answers": ("empty-answers", unanswered),
    "unknown texts": (
        "unknown-tokens",
        lambda folder: write_csv(
            folder / "t.csv", [(f"старый дом {'я' * n} да", "ab"[n % 2]) for n in range(8)]
        ),
    ),
    "unknown passages": (
        "unknown-tokens",
        lambda folder: write_rows(
            folder / "q.jsonl", [row(str(n), f"дом {'я' * n} да", "дом") for n in range(8)]
        ),
    ),
}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return str(write_encoder(tmp_path_factory.mktemp("encoder")))


@pytest.mark.parametrize(("kind", "write"), CASES.values(), ids=CASES)
def test_it_stops_before_any_record_is_left_and_goes_on_with_the_flag(kind, write, encoder, tmp_path):
    (folder := tmp_path / "data").mkdir()
    data, out = str(write(folder)), tmp_path / "out"
    with pytest.raises(RegraftError, match=f"--allow {kind}"):
        preprocess_data(data, str(out), TaskSettings(model=encoder))
    assert not list(out.glob("*.tfrecord"))
    manifest = preprocess_data(data, str(out), TaskSettings(model=encoder, allow=[kind]))
    assert manifest.written == manifest.rows
    assert manifest.warnings


def test_an_unknown_kind_is_refused_with_the_known_ones():
    with pytest.raises(RegraftError, match=r"should be among blank-images, .*masks"):
        TaskSettings(allow="mask")


def test_dark_drawings_on_transparency_are_read_and_one_blank_image_is_only_warned_of(ingest, tmp_path):
    data = two_classes(tmp_path / "data", lambda seed: drawing(seed, "black" if seed else "white"))
    manifest = ingest(data, tmp_path / "out", split="none")
    (warning,) = manifest.warnings
    assert warning.startswith("1 image would come out blank or flat. a/0.png is white on transparency")


def test_the_limit_on_rejected_rows_holds_for_each_class(ingest, tmp_path):
    data = write_classes(tmp_path / "data", {"red": 30, "blue": 30}, size=(4, 4))
    write_files(data, {f"green/{n}.png": b"broken" for n in range(2)})
    with pytest.raises(RegraftError, match=r'(?s)2 of 2 "green".*green/0\.png.*--max-rejected'):
        ingest(data, tmp_path / "out", max_rejected=0.05)
    assert ingest(data, tmp_path / "out", max_rejected=1).labels == ["blue", "red"]


@pytest.mark.parametrize("named", [True, False])
def test_test_data_whose_labels_have_another_name_is_never_dropped(named, tmp_path):
    rows = [(f"this is text {n}", "ab"[n % 2]) for n in range(8)]
    train = write_csv(tmp_path / "train.csv", rows, ("text", "mood"))
    test = write_csv(tmp_path / "test.csv", rows, ("text", "gold"))
    with pytest.raises(RegraftError, match=r'has no column "mood".*Rename'):
        list_data("text", str(train if named else tmp_path), TaskSettings(test_data=test if named else None))


@pytest.mark.parametrize("several", [None, True])
def test_a_first_row_that_does_not_fit_the_numbers_below_it_is_the_header(several, tmp_path):
    lines = "".join(f"id_{n},{n % 2},{1 - n % 2}\n" for n in range(8))
    write_files(tmp_path, {f"id_{n}.png": speckled(n) for n in range(8)})
    (tmp_path / "l.csv").write_text("IMAGE\\LABEL,owl,hen\n" + lines)
    files = list_data("images", str(tmp_path / "l.csv"), TaskSettings(multi_label=several)).files
    assert [file.label.strip("\x1f") for file in files] == ["hen", "owl"] * 4


def test_shards_that_were_joined_with_cat_are_read_whole(ingest, tmp_path):
    joined = io.BytesIO()
    for start in (0, 4):
        members = [(f"{n}.png", speckled(n)) for n in range(start, start + 4)]
        members += [(f"{n}.cls", b"%d" % (n % 2)) for n in range(start, start + 4)]
        joined.write(write_tar(tmp_path / "part.tar", members).read_bytes())
    (tmp_path / "all.tar").write_bytes(joined.getvalue())
    assert ingest(tmp_path / "all.tar", tmp_path / "out", split="none").written == 8
