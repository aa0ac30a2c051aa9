"""One contract for every source of every task: its groups and its own splits are honoured, or it says no."""

import collections
import json

import pytest
from support.pictures import speckled, write_files
from support.shards import write_parquet, write_tar
from support.table_files import write_table
from support.tiny_bert import row, write_rows

from regraft import RegraftError
from regraft.records import tf_example
from regraft.records.tfrecord import write_records
from regraft.tasks import TASKS, list_data, task_named
from regraft.tasks.images.data.readers import READERS
from regraft.tasks.settings import TaskSettings
from regraft.tasks.text.data.formats import TABLE
from regraft.tasks.text.data.rows import FILES

COUNT = 60


def label(n):
    return "ab"[n % 2]


def image(n):
    return speckled(n, size=(12, 12))


def image_table(folder, extras):
    write_files(folder, {f"{n}.png": image(n) for n in range(len(extras))})
    return [{"image": f"{n}.png", "label": label(n), **extra} for n, extra in enumerate(extras)]


def image_records(folder, extras):
    records = ({"image": image(n), "label": label(n), "filename": str(n), **x} for n, x in enumerate(extras))
    write_records(str(path := folder / "data.tfrecord"), map(tf_example.encode, records))
    return path


def image_tar(folder, extras, fields=lambda n, extra: [(f"{n}.json", json.dumps(extra).encode())]):
    samples = (
        [(f"{n}.png", image(n)), (f"{n}.cls", label(n).encode()), *fields(n, extra)]
        for n, extra in enumerate(extras)
    )
    return write_tar(folder / "data.tar", [member for sample in samples for member in sample])


def texts(extras):
    return [{"text": f"this is text number {n}", "label": label(n), **x} for n, x in enumerate(extras)]


def spans(extras):
    marked = {"entities": [{"start": 0, "end": 3, "label": "PER"}]}
    return [{"text": f"Ann is number {n}", **marked, **extra} for n, extra in enumerate(extras)]


def questions(extras):
    return [row(str(n), f"Thing {n} is red.", "red") | extra for n, extra in enumerate(extras)]


def flat_questions(extras):
    return [item | {"answers": "red"} for item in questions(extras)]


def nested_questions(folder, extras):
    articles = [
        {**extra, "paragraphs": [{"context": item.pop("context"), "qas": [item]}]}
        for item, extra in zip(questions([{}] * len(extras)), extras, strict=True)
    ]
    (path := folder / "data.json").write_text(json.dumps({"data": articles}))
    return path


# By task, reader and form: what writes examples, each with some further cells, and returns the path.
SOURCES = {
    ("images", "list", "csv"): lambda folder, x: write_table(folder / "l.csv", image_table(folder, x)),
    ("images", "list", "jsonl"): lambda folder, x: write_rows(folder / "l.jsonl", image_table(folder, x)),
    ("images", "split-lists", ""): lambda folder, x: write_parquet(
        folder / "l.parquet", image_table(folder, x)
    ),
    ("images", "parquet", ""): lambda folder, extras: write_parquet(
        folder / "data.parquet",
        [
            {"image": {"bytes": image(n), "path": str(n)}, "label": label(n), **x}
            for n, x in enumerate(extras)
        ],
    ),
    ("images", "tfrecords", ""): image_records,
    ("images", "webdataset", "json"): image_tar,
    ("images", "webdataset", "files"): lambda folder, extras: image_tar(
        folder, extras, lambda n, extra: [(f"{n}.{key}", str(value).encode()) for key, value in extra.items()]
    ),
    ("text", TABLE, "csv"): lambda folder, x: write_table(folder / "t.csv", texts(x)),
    ("text", TABLE, "xlsx"): lambda folder, x: write_table(folder / "t.xlsx", texts(x)),
    ("text", TABLE, "jsonl"): lambda folder, x: write_rows(folder / "t.jsonl", texts(x)),
    ("text", TABLE, "parquet"): lambda folder, x: write_parquet(folder / "t.parquet", texts(x)),
    ("qa", "", "csv"): lambda folder, x: write_table(folder / "q.csv", flat_questions(x)),
    ("qa", "", "jsonl"): lambda folder, x: write_rows(folder / "q.jsonl", questions(x)),
    ("qa", "", "parquet"): lambda folder, x: write_parquet(folder / "q.parquet", questions(x)),
    ("qa", "", "squad"): nested_questions,
    ("entities", "", "jsonl"): lambda folder, x: write_rows(folder / "e.jsonl", spans(x)),
    ("entities", "", "parquet"): lambda folder, x: write_parquet(folder / "e.parquet", spans(x)),
    ("entities", "", "csv"): lambda folder, x: write_table(
        folder / "e.csv",
        [{"text": f"Ann {n}", "marked": f"[Ann](PER) {n}", **one} for n, one in enumerate(x)],
    ),
}
# Their rows take the same way as those of JSON lines, once they are parsed.
_LIKE_JSON_LINES = ("csv", "xlsx", "parquet")
# These have no columns. For each task, a file's extension and its content.
FOLDERS = {("images", "folder"): ("png", image), ("text", FILES): ("txt", lambda n: b"text number %d" % n)}


def account_of(task, data, scratch, **flags):
    options = TaskSettings(**{"split": "50/25/25"} | flags)
    return task_named(task).account_for(list_data(task, str(data), options), str(scratch), options)


def splits_by_number(account):
    """Examples are numbered in the order in which they were written."""
    rows = sorted((row for rows in account.splits.values() for row in rows), key=lambda row: row.number)
    return [row.split for row in rows]


@pytest.fixture(
    params=[
        pytest.param(
            s, marks=[pytest.mark.sweep] * (s[2] in _LIKE_JSON_LINES) + [pytest.mark.slow] * (s[0] != "text")
        )
        for s in SOURCES
    ],
    ids=lambda source: "-".join(filter(None, source)),
)
def read(request, tmp_path):
    def run(extra, **flags):
        (folder := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
        data = SOURCES[request.param](folder, [extra(n) for n in range(COUNT)])
        return account_of(request.param[0], data, folder / "scratch", **flags)

    return run


def test_these_are_all_the_sources():
    expected = {
        ("qa", ""),
        ("entities", ""),
        ("text", TABLE),
        ("text", FILES),
        *(("images", name) for name in READERS),
    }
    assert {source[:2] for source in (*SOURCES, *FOLDERS)} == expected
    assert {task for task, _ in expected} == TASKS.keys()


def are_whole(splits, size=5):
    return all(len(set(splits[start : start + size])) == 1 for start in range(0, COUNT, size))


def test_a_named_group_stays_in_one_split_and_a_missing_one_is_an_error(read):
    def site(n):
        return {"site": f"s{n // 5}"}

    splits = splits_by_number(read(site, group_column="site"))
    assert are_whole(splits)
    assert len(splits) == COUNT
    assert len(set(splits)) == 3
    with pytest.raises(RegraftError, match=r'"ward".*--group-column'):
        read(site, group_column="ward")


def test_a_patient_groups_by_default_unless_the_user_says_no(read):
    def patient(n):
        return {"patient_id": n // 5}

    account = read(patient)
    assert are_whole(splits_by_number(account))
    assert any("--group-column none" in text for text in account.warnings)
    assert not are_whole(splits_by_number(read(patient, group_column="none")))
    unknown = read(lambda n: {"patient_id": "NA" if n >= 10 else f"p{n // 5}"})
    assert len(set(splits_by_number(unknown)[10:])) == 3


@pytest.mark.parametrize(
    ("column", "values", "flags"),
    [
        ("split", ("train", "test"), {}),
        ("is_test", (0, 1), {}),
        ("part", ("train", "test"), {"split_column": "part"}),
    ],
)
def test_its_own_test_split_is_used(read, column, values, flags):
    splits = splits_by_number(read(lambda n: {column: values[n >= 50]}, **flags))
    assert collections.Counter(splits)["test"] == 10
    assert splits[50:] == ["test"] * 10


def test_splits_in_several_columns_are_asked_about(read):
    with pytest.raises(RegraftError, match="several columns"):
        read(lambda n: {"is_train": int(n < 40), "is_val": int(40 <= n < 50)})


def test_a_group_that_is_held_out_is_not_trained_on_and_too_many_such_stop(read):
    def sharing(groups):
        return lambda n: {
            "split": "test" if n >= 50 else "train",
            "video_id": n % groups if n >= 50 else n // 5,
        }

    account = read(sharing(2))
    assert (account.written, len(account.splits["test"]), len(account.faults)) == (50, 10, 0)
    assert account.notes[0] == "10 examples of held-out groups, left out of training"
    assert [doubt.kind for doubt in read(sharing(10)).doubts] == ["shared-groups"]
    only_held_out = read(
        lambda n: {"split": ("train", "train", "val", "test")[n // 15], "video_id": min(n, 30)}
    )
    assert "15 of the 15 validation examples" in only_held_out.doubts[0].text
    assert read(sharing(2), allow="shared-groups").written == COUNT


@pytest.fixture(params=FOLDERS, ids=lambda source: source[0])
def read_folder(request, tmp_path):
    extension, content = FOLDERS[request.param]

    def run(name, **flags):
        folder = write_files(tmp_path / "data", {f"{name(n)}.{extension}": content(n) for n in range(COUNT)})
        account = account_of(request.param[0], folder, tmp_path / "scratch", **flags)
        found = {row.name: row.split for rows in account.splits.values() for row in rows}
        return [found[f"{name(n)}.{extension}"] for n in range(COUNT)]

    return run


@pytest.mark.parametrize("flag", ["group_column", "split_column"])
def test_a_folder_refuses_a_column(read_folder, flag):
    with pytest.raises(RegraftError, match="has no columns for --"):
        read_folder(lambda n: f"{label(n)}/{n}", **{flag: "patient"})


@pytest.mark.parametrize("form", ["{split}/{label}/{n}", "{label}/{split}/{n}"])
def test_a_folders_splits_are_used_above_or_below_its_classes(read_folder, form):
    splits = read_folder(lambda n: form.format(split="test" if n >= 50 else "train", label=label(n), n=n))
    assert [n for n, split in enumerate(splits) if split == "test"] == list(range(50, 60))


def test_a_patient_in_the_paths_groups_a_folder(read_folder):
    def name(n):
        return f"{label(n)}/Patient_{n // 5}/{n}"

    assert are_whole(read_folder(name))
    assert not are_whole(read_folder(name, group_column="none"))


def test_test_data_changes_nothing_of_what_the_paths_say(tmp_path):
    names = (f"{label(n)}/{'val' if n >= 48 else 'train'}/patient{n // 4}_{n}.png" for n in range(COUNT))
    data = write_files(tmp_path / "data", {name: image(n) for n, name in enumerate(names)})
    test = write_files(tmp_path / "more", {f"{label(n)}/patient{n}_x.png": image(100 + n) for n in range(2)})
    account = account_of("images", data, tmp_path / "scratch", test_data=test)
    assert [len(rows) for rows in account.splits.values()] == [40, 12, 2]


def test_the_questions_on_a_passage_stay_together_whatever_the_flag(tmp_path):
    rows = [row(str(n), f"Thing {n // 5} is red.", "red", question=f"What is {n}?") for n in range(COUNT)]
    account = account_of("qa", write_rows(tmp_path / "q.jsonl", rows), tmp_path, group_column="none")
    assert are_whole(splits_by_number(account))


def test_groups_and_the_identity_of_converted_images_survive_records(ingest, tmp_path):
    write_files(tmp_path, {f"{n}.webp": speckled(n, kind="WEBP") for n in range(COUNT)})
    rows = [{"image": f"{n}.webp", "label": label(n), "site": n // 5} for n in range(COUNT)]
    data = write_table(tmp_path / "l.csv", rows)
    direct = ingest(data, tmp_path / "direct", group_column="site")
    ingest(data, tmp_path / "unsplit", group_column="site", split="none")
    assert ingest(tmp_path / "unsplit", tmp_path / "again").fingerprint == direct.fingerprint
