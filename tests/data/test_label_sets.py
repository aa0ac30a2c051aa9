"""Reading images that have any number of labels, and telling them from those that have one."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.pictures import speckled, write_files
from support.release_files import command, read_json
from support.tiny_texts import write_csv

from regraft import RegraftError
from regraft.data import label_sets
from regraft.data.refusals import refuse_too_many_rejections
from regraft.objectives.results import refuse_too_many_scores
from regraft.records import tf_example
from regraft.records.tfrecord import write_records
from regraft.tasks import task_named
from regraft.tasks.images.data.readers.lists import portable_copy
from regraft.tasks.images.data.sources import list_images
from regraft.tasks.settings import TaskSettings

NAMES = ["cat", "dog", "sun"]
SETS = [["cat"], ["dog"], ["sun"], ["cat", "dog"], ["dog", "sun"], ["cat", "sun"], NAMES, []] * 2
ROWS = [(f"{n}.png", labels) for n, labels in enumerate(SETS)]
IMAGES = {name: speckled(n, size=(8, 8)) for n, (name, _) in enumerate(ROWS)}


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path / "data", IMAGES)


def flags(labels):
    return [int(name in labels) for name in NAMES]


def lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def joined(separator):
    return lambda d: write_csv(d / "a.csv", [(f, separator.join(s)) for f, s in ROWS], ("image", "labels"))


def parquet(folder, **columns):
    pq.write_table(pa.table(columns), folder / "a.parquet")
    return folder / "a.parquet"


def vertex(folder):
    rows = [{"imageGcsUri": f, "classificationAnnotations": [{"displayName": x} for x in s]} for f, s in ROWS]
    return lines(folder / "a.jsonl", rows)


def numbers(folder):
    (folder / "names.txt").write_text("\n".join(NAMES))
    return lines(folder / "a.jsonl", [{"image": f, "labels": list(map(NAMES.index, s))} for f, s in ROWS])


NO_DOUBT = {
    "columns": lambda d: write_csv(d / "a.csv", [(f, *flags(s)) for f, s in ROWS], ("image", *NAMES)),
    "json": lambda d: lines(d / "a.jsonl", [{"image": f, "labels": s} for f, s in ROWS]),
    "parquet": lambda d: parquet(d, image=list(IMAGES), labels=SETS),
    "automl": lambda d: write_csv(d / "a.csv", [(f, *s) for f, s in ROWS], None),
    "vertex": vertex,
}
IN_DOUBT = {
    "bars": joined("|"),
    "commas": joined(", "),
    "spaces": joined(" "),
    "printed lists": lambda d: write_csv(d / "a.csv", [(f, str(s)) for f, s in ROWS], ("image", "tags")),
}


def listed(path, **options):
    listing = list_images(str(path), options=TaskSettings(**options))
    assert [file.problem for file in listing.files if file.problem] == []
    return listing, [label_sets.members(file.label) for file in listing.files]


def account_of(path, tmp_path, **options):
    options = TaskSettings(split="none", **options)
    return task_named("images").account_for(
        list_images(str(path), options=options), str(tmp_path / "scratch"), options
    )


def sets_in(account):
    return sorted(label_sets.members(row.label) for row in account.splits["all"])


@pytest.mark.parametrize("form", NO_DOUBT)
def test_a_form_that_leaves_no_doubt_needs_no_flag(folder, form):
    listing, found = listed(NO_DOUBT[form](folder))
    assert listing.multi_label
    assert found == SETS


@pytest.mark.parametrize("form", IN_DOUBT)
def test_labels_in_one_cell_stay_one_class_until_the_flag_is_given(folder, form):
    path = IN_DOUBT[form](folder)
    assert not list_images(str(path)).multi_label
    assert listed(path, multi_label=True)[1] == SETS


def test_the_doubt_about_joined_labels_names_the_flag(folder, tmp_path):
    assert any("--multi-label" in doubt.text for doubt in account_of(joined("|")(folder), tmp_path).doubts)


def test_a_space_inside_a_label_separates_nothing(folder):
    path = write_csv(folder / "a.csv", [("0.png", "hot dog"), ("1.png", "ice cream"), ("2.png", "")], None)
    assert listed(path, multi_label=True)[1] == [["hot dog"], ["ice cream"], []]
    assert listed(path, label_separator="space")[1] == [["dog", "hot"], ["cream", "ice"], []]


def test_flags_beside_a_possible_label_are_asked_about(folder):
    rows = [(f, len(s), *flags(s)) for f, s in ROWS]
    path = write_csv(folder / "a.csv", rows, ("image", "severity", *NAMES))
    with pytest.raises(RegraftError, match="give --multi-label"):
        list_images(str(path))
    assert listed(path, multi_label=True)[1] == SETS
    assert listed(path, label_column="cat,sun")[1] == [[x for x in s if x != "dog"] for s in SETS]


def test_a_flag_that_is_neither_0_nor_1_rejects_its_row(folder):
    rows = [*((f, *flags(s)) for f, s in ROWS * 2), ("0.png", 1, "?", 0)]
    listing = list_images(str(write_csv(folder / "a.csv", rows, ("image", *NAMES))))
    assert [file.problem for file in listing.files if file.problem] == ['has neither 0 nor 1 in "dog"']


def test_data_whose_odd_rows_may_be_rejected_keeps_one_label(folder):
    rows = [{"image": f, "labels": s} for f, s in ROWS]
    tolerant = list_images(str(lines(folder / "a.jsonl", rows)), options=TaskSettings(max_rejected=0.7))
    assert not tolerant.multi_label
    one_slip = list_images(str(lines(folder / "b.jsonl", rows[:4])))
    assert [file.problem for file in one_slip.files] == ["", "", "", "has several labels"]


def test_repeated_rows_are_refused_with_the_flags_name_and_merged_with_it(folder, tmp_path):
    path = write_csv(folder / "a.csv", [(f, x) for f, s in ROWS for x in s or [""]], ("image", "label"))
    with pytest.raises(RegraftError, match="give --multi-label"):
        refuse_too_many_rejections(account_of(path, tmp_path), 0.01, "")
    account = account_of(path, tmp_path, multi_label=True)
    assert sets_in(account) == sorted(SETS)
    assert account.accounting() == "26 rows = 16 written + 10 duplicates + 0 rejected"


def test_an_image_in_two_class_folders_gets_both_labels(tmp_path):
    data = write_files(tmp_path / "data", {f"{x}/{f}": IMAGES[f] for f, s in ROWS for x in s})
    assert sets_in(account_of(data, tmp_path, multi_label=True)) == sorted(filter(None, SETS))


def test_numbers_take_their_names_and_corrections_replace_a_whole_set(folder, tmp_path):
    write_csv(tmp_path / "fixes.csv", [("0.png", "sun|dog"), ("1.png", "|")], ("file", "label"))
    options = {"label_names": folder / "names.txt", "corrections": tmp_path / "fixes.csv"}
    account = account_of(numbers(folder), tmp_path, **options)
    assert sets_in(account) == sorted([["dog", "sun"], [], *SETS[2:]])


def test_held_out_data_is_read_as_the_training_data_is(folder):
    test = write_csv(folder / "test.csv", [("0.png", "cat dog"), ("1.png", "")], ("image", "labels"))
    listing = list_images(str(joined(" ")(folder)), "", str(test), TaskSettings(multi_label=True))
    assert [label_sets.members(file.label) for file in listing.files[-2:]] == [["cat", "dog"], []]


def test_a_list_that_is_staged_keeps_its_sets(folder):
    listing, _ = listed(joined(" ")(folder), multi_label=True)
    rows = portable_copy(listing, 0)["list.jsonl"].splitlines()
    assert [json.loads(row)["labels"] for row in rows] == SETS


@pytest.mark.parametrize("encode", [list, lambda s: list(map(NAMES.index, s)), flags], ids=range(3))
def test_tfrecords_hold_names_numbers_or_a_vector(encode, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/labels.txt").write_text("\n".join(NAMES))
    records = (tf_example.encode({"image": IMAGES[f], "label": encode(s)}) for f, s in ROWS)
    write_records(str(tmp_path / "data/a.tfrecord"), records)
    assert sets_in(account_of(tmp_path / "data", tmp_path)) == sorted(SETS)


def test_parquet_with_its_images_holds_a_vector_of_floats(tmp_path):
    vectors = [list(map(float, flags(s))) for s in SETS]
    account = account_of(parquet(tmp_path, image=list(IMAGES.values()), labels=vectors), tmp_path)
    assert sets_in(account) == sorted([str(NAMES.index(x)) for x in s] for s in SETS)


def test_records_have_a_new_version_and_read_back(folder, tmp_path):
    out = tmp_path / "records"
    command("preprocess", NO_DOUBT["json"](folder), "--out", out, "--split", "none")
    manifest = read_json(out / "manifest.json")
    assert (manifest["format_version"], manifest["labels"]) == (2, NAMES)
    assert manifest["splits"]["all"]["per_label"] == dict.fromkeys(NAMES, 8)
    assert sets_in(account_of(out, tmp_path)) == sorted(SETS)
    counted = json.loads(command("count", out, "--by-label", "--json"))["labels"]
    assert counted == {"(no label)": 2, **dict.fromkeys(NAMES, 8)}


@pytest.mark.parametrize(
    ("examples", "labels", "text"), [(10, 2001, "limit is 2,000"), (20_001, 1000, "20,000")]
)
def test_too_many_labels_or_scores_are_refused(examples, labels, text):
    with pytest.raises(RegraftError, match=text):
        refuse_too_many_scores(examples, labels)
