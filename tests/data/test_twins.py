"""Twins are found, and never lie on two sides of a split."""

import csv
import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from sklearn.datasets import load_digits
from support.pictures import encoded, scene, write_files
from support.table_files import write_table
from support.tiny_texts import write_csv

from regraft.data.example_index import ExampleIndex
from regraft.data.twins import sketch_of_text
from regraft.tasks import list_data, task_named
from regraft.tasks.settings import TaskSettings


def turned(image):
    """Saves it on its side, as a phone does."""
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(image.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif)


EDITS = {
    "re-encoded": lambda image: encoded(image, "JPEG", quality=40),
    "webp": lambda image: encoded(image, "WEBP"),
    "resized": lambda image: encoded(image.resize((700, 400)), "JPEG"),
    "cropped": lambda image: encoded(image.crop((10, 2, 156, 112))),
    "mirrored": lambda image: encoded(ImageOps.mirror(image)),
    "flipped": lambda image: encoded(ImageOps.flip(image)),
    "recoloured": lambda image: encoded(ImageOps.colorize(image.convert("L"), "navy", "yellow")),
    "all": lambda image: encoded(
        ImageEnhance.Brightness(ImageOps.mirror(image.crop((4, 6, 152, 118)))).enhance(0.8).resize((96, 96)),
        "JPEG",
    ),
    "transparent": lambda image: encoded(image.convert("RGBA")),
    "turned": turned,
}


def account_of(data, scratch, task="images", **flags):
    options = TaskSettings(**{"split": "40/30/30"} | flags)
    return task_named(task).account_for(list_data(task, str(data), options), str(scratch), options)


def splits_of(account):
    return {row.name: row.split for rows in account.splits.values() for row in rows}


def originals(count, folder="{label}"):
    return {f"{folder.format(label='ab'[n % 2])}/{n}.png": encoded(scene(n)) for n in range(count)}


def test_each_kind_of_copy_joins_its_original_and_nothing_else_moves(tmp_path):
    files = originals(60)
    copies = {f"{'ab'[n % 2]}/{n}-{kind}": edit(scene(n)) for n in range(6) for kind, edit in EDITS.items()}
    alone = splits_of(account_of(write_files(tmp_path / "data", files), tmp_path / "1"))
    account = account_of(write_files(tmp_path / "data", copies), tmp_path / "2")
    splits = splits_of(account)
    assert {name: splits[name] for name in copies} == {name: splits[f"{name[:3]}.png"] for name in copies}
    assert {name: splits[name] for name in list(files)[6:]} == {name: alone[name] for name in list(files)[6:]}
    leaks = account.separation.leaks
    assert (leaks.twins, leaks.sets, leaks.left_out, account.written) == (66, 6, 0, 120)


def test_a_copy_with_another_label_is_no_twin_and_allowed_twins_stay_where_they_fall(tmp_path):
    arrows = {"left/1.png": encoded(scene(0)), "right/1.png": EDITS["mirrored"](scene(0))}
    assert not account_of(write_files(tmp_path / "arrows", arrows), tmp_path / "1").separation.pairs
    copies = write_files(tmp_path / "copies", {f"a/{kind}": edit(scene(0)) for kind, edit in EDITS.items()})
    assert len(set(splits_of(account_of(copies, tmp_path / "2")).values())) == 1
    assert len(set(splits_of(account_of(copies, tmp_path / "3", allow="twins")).values())) > 1


def test_digits_and_single_colours_are_not_taken_for_twins(tmp_path):
    digits = load_digits()
    files = {
        f"{label}/{n}.png": encoded(Image.fromarray((pixels * 15).astype(np.uint8)).resize((64, 64)))
        for n, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True))
        if label < 3
    }
    files |= {f"0/flat{n}.png": encoded(Image.new("RGB", (40, 40), (n, 0, 0))) for n in range(20)}
    assert account_of(write_files(tmp_path / "data", files), tmp_path).separation.leaks.twins < 0.01 * len(
        files
    )


@pytest.mark.parametrize("keep_duplicates", [False, True])
def test_the_users_test_rows_stay_and_their_twins_leave_train(keep_duplicates, ingest, tmp_path):
    files = originals(20, "train/{label}")
    files |= {f"test/{'ab'[n % 2]}/{n}.jpg": EDITS["all"](scene(n)) for n in range(16, 24)}
    files["train/a/copy.png"] = files["train/a/16.png"]
    out = tmp_path / "out"
    manifest = ingest(write_files(tmp_path / "data", files), out, keep_duplicates=keep_duplicates)
    assert (manifest.splits["test"].records, manifest.written) == (8, 24)
    assert manifest.rejected == 4 + keep_duplicates
    assert manifest.first_rejections[0].reason == "is a twin of test/a/16.jpg, which is in the test split"
    assert manifest.notes == ["8 twins in 4 sets (0 moved to their twins' split, 4 left out)"]
    first = next(csv.DictReader(io.StringIO((out / "near_duplicates.csv").read_text())))
    assert list(first.values())[:4] == ["test/a/16.jpg", "test", "train/a/16.png", ""]
    index = ExampleIndex.read(str(out))
    assert len(index.links.keys() - set(index.digests())) == 4


def test_twins_in_two_groups_move_neither_group(tmp_path):
    rows = [{"text": f"text number {n}", "label": "ab"[n % 2], "group": n // 4} for n in range(60)]
    before = splits_of(account_of(write_table(tmp_path / "t.csv", rows), tmp_path, "text"))
    rows += [{"text": "Thanks" + "!" * n, "label": "a", "group": n} for n in range(15)]
    after = splits_of(account_of(write_table(tmp_path / "t.csv", rows), tmp_path, "text"))
    assert before.items() <= after.items()
    assert {after[name] for name in after.keys() - before.keys()} == {"test"}


def test_texts_that_differ_in_case_spacing_or_punctuation_share_a_split(tmp_path):
    forms = "Where is card {}?", "where is card {}", "WHERE  IS CARD {} !!", "Where-is card {}…"
    rows = [(form.format(n), "ab"[n % 2]) for n in range(30) for form in forms]
    splits = splits_of(account_of(write_csv(tmp_path / "t.csv", rows), tmp_path, "text"))
    in_order = [splits[f"t.csv:{line}"] for line in range(2, 122)]
    assert [len(set(in_order[n : n + 4])) for n in range(0, 120, 4)] == [1] * 30
    assert len(set(in_order)) == 3


@pytest.mark.parametrize(
    ("one", "other"), [("where is it", "where was it"), (":)", ":("), ("good 😀", "good 😡"), ("कल", "काल")]
)
def test_other_words_signs_or_vowels_make_another_text(one, other):
    assert sketch_of_text(one) != sketch_of_text(other)


def test_passages_that_are_twins_are_one_group(tmp_path):
    rows = [
        {"question": f"What is {n}?", "context": form.format(n // 2), "answer": "red"}
        for n, form in enumerate(["Thing {} is red.", "thing {} is red"] * 20)
    ]
    splits = splits_of(account_of(write_table(tmp_path / "q.csv", rows), tmp_path, "qa"))
    assert [splits[str(n)] for n in range(1, 41, 2)] == [splits[str(n)] for n in range(2, 41, 2)]


@pytest.mark.parametrize(("sets", "is_cross_validated"), [(4, False), (12, True)])
def test_too_few_sets_of_twins_cannot_fill_the_folds(sets, is_cross_validated, tmp_path):
    rows = [(f"this is text {n % sets}" + "!" * n, "ab"[n % 2]) for n in range(48)]
    options = TaskSettings()
    listing = list_data("text", str(write_csv(tmp_path / "t.csv", rows)), options)
    account = task_named("text").account_for(listing, str(tmp_path), options, cross_validate=True)
    assert account.cross_validated == is_cross_validated
