"""Reading texts and their labels, and telling them from other data."""

import gzip
import json
import shutil

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.pictures import speckled, write_files
from support.reading import read_texts as read
from support.tiny_texts import write_csv

from regraft import RegraftError, storage
from regraft.tasks import detect_task
from regraft.tasks.settings import TaskSettings
from regraft.tasks.text import inputs
from regraft.tasks.text.settings import TextSettings

TEXTS = [
    '"Never again", she said, and left',
    "first line\nsecond line, with a comma",
    "# not a comment at all",
    "これは日本語の文です",
    "هل وصلت البطاقة إلى العنوان",
    "=1+1 is not run; nor | this",
    "see the photo in cat.jpg",
    "it is 5'11\" and <b>bold</b>",
]
ROWS = [(f"{text} {n}", "good" if n % 2 else "bad") for n, text in enumerate(TEXTS * 3)]
SETS = [["a"], ["b"], ["c"], ["a", "b"], ["b", "c"], ["a", "c"], [], ["a"]] * 3


def texts_in(argument):
    return [found.value for found in inputs.from_argument(argument, TextSettings())]


def pairs(data, **options):
    return [row[:2] for row in read(data, **options)[1]]


def lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def workbook(folder):
    book = openpyxl.Workbook()
    for row in [("Reviews of May",), ("Text", "Label"), *ROWS]:
        book.active.append(row)
        book.active.cell(book.active.max_row, 1).data_type = "s"
    book.save(folder / "a.xlsx")
    return folder / "a.xlsx"


def parquet(folder):
    features = {"label": {"_type": "ClassLabel", "names": ["bad", "good"]}}
    table = pa.table({"sentence": [text for text, _ in ROWS], "label": [n % 2 for n in range(len(ROWS))]})
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), folder / "a.parquet")
    return folder / "a.parquet"


def saved_again(folder, change):
    path = write_csv(folder / "a.csv", ROWS)
    path.write_bytes(change(path.read_bytes()))
    return path


def files(folder):
    return write_files(folder / "a", {f"{y}/{n:02}.txt": x.encode() for n, (x, y) in enumerate(ROWS)})


FORMS = {
    "csv": lambda d: write_csv(d / "a.csv", ROWS),
    "no header": lambda d: write_csv(d / "a.csv", ROWS, None),
    "label first": lambda d: write_csv(d / "a.tsv", [row[::-1] for row in ROWS], None, delimiter="\t"),
    "own names": lambda d: write_csv(d / "a.csv", ROWS, ("Beschwerde", "Art"), delimiter=";"),
    "long names": lambda d: write_csv(d / "a.csv", ROWS, ("What did you think of us?", "情感类别")),
    "ids and dates": lambda d: write_csv(
        d / "a.csv",
        [(n, *row, f"2020-01-{n + 1}") for n, row in enumerate(ROWS)],
        ("id", "body", "mood", "day"),
    ),
    "utf-16": lambda d: saved_again(d, lambda data: data.decode().encode("utf-16")),
    "windows": lambda d: saved_again(d, lambda data: b"\xef\xbb\xbf" + data.replace(b"line\n", b"line\r\n")),
    "gzip": lambda d: saved_again(d, gzip.compress),
    "jsonl": lambda d: lines(d / "a.jsonl", [{"text": x, "label": y} for x, y in ROWS]),
    "vertex": lambda d: lines(
        d / "a.jsonl", [{"classificationAnnotation": {"displayName": y}, "textContent": x} for x, y in ROWS]
    ),
    "xlsx": workbook,
    "parquet": parquet,
    "files": files,
    "archive": lambda d: shutil.make_archive(str(d / "b"), "zip", files(d).parent, "a"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_recognised_and_read_exactly(form, tmp_path):
    path = FORMS[form](tmp_path)
    assert detect_task(str(path)) == "text"
    assert sorted(pairs(path)) == sorted(ROWS)


@pytest.mark.parametrize("form", ["csv", "no header", "jsonl", "parquet", "files"])
def test_prediction_gets_every_text_and_ignores_the_labels(form, tmp_path):
    listing = inputs.list_inputs([str(FORMS[form](tmp_path))], TaskSettings())
    found = [one.value for chunk in inputs.chunks(listing, "") for one in inputs.read(chunk)]
    assert sorted(found) == sorted(text for text, _ in ROWS)


@pytest.mark.parametrize("header", [("text",), None])
def test_one_column_of_texts_can_be_predicted(header, tmp_path):
    path = write_csv(tmp_path / "a.csv", [row[:1] for row in ROWS], header)
    assert texts_in(str(path)) == [text for text, _ in ROWS]


def test_an_argument_is_a_text_unless_it_is_named_like_a_file(tmp_path):
    assert texts_in("Is 24/7 support free?") == ["Is 24/7 support free?"]
    with pytest.raises(RegraftError, match="was not found"):
        texts_in(str(tmp_path / "typo.csv"))


def test_a_tsv_without_quoting_keeps_its_quotes(tmp_path):
    rows = [('"Go away" he said twice', "a"), ('"It never closes at all', "b"), ('say "" for none"', "a")]
    (tmp_path / "a.tsv").write_text("".join(f"{x}\t{y}\n" for x, y in rows))
    assert pairs(tmp_path / "a.tsv") == rows


LABEL_FORMS = {
    "bars": lambda d, rows: write_csv(d / "a.csv", [(x, "|".join(s)) for x, s in rows]),
    "printed": lambda d, rows: write_csv(d / "a.csv", [(x, str(s)) for x, s in rows]),
    "tuples": lambda d, rows: write_csv(d / "a.csv", [(x, str(tuple(s))) for x, s in rows]),
    "sets": lambda d, rows: write_csv(d / "a.csv", [(x, str(set(s))) for x, s in rows]),
    "yes and no": lambda d, rows: write_csv(
        d / "a.csv", [(x, *("Yes" if c in s else "No" for c in "abc")) for x, s in rows], ("text", *"abc")
    ),
    "padded": lambda d, rows: write_csv(d / "a.csv", [(x, *s, "", "")[:3] for x, s in rows], None),
    "json": lambda d, rows: lines(d / "a.jsonl", [{"text": x, "labels": s} for x, s in rows]),
    "columns": lambda d, rows: write_csv(
        d / "a.csv",
        [(f"id{n}", x, *(int(c in s) for c in "abc")) for n, (x, s) in enumerate(rows)],
        ("id", "comment_text", *"abc"),
    ),
    "automl": lambda d, rows: write_csv(d / "a.csv", [("TRAIN", x, *s) for x, s in rows], None),
}


@pytest.mark.parametrize("form", LABEL_FORMS)
def test_several_labels_need_no_flag(form, tmp_path):
    rows = [(text, labels) for (text, _), labels in zip(ROWS, SETS, strict=True)]
    assert pairs(LABEL_FORMS[form](tmp_path, rows)) == [(text, "|".join(labels)) for text, labels in rows]


def test_numbers_joined_by_commas_take_the_names_beside_them_but_decimal_commas_stay(tmp_path):
    (tmp_path / "labels.txt").write_text("a\nb\nc\n")
    numbers = [",".join(str("abc".index(x)) for x in labels) for labels in SETS]
    rows = [(text, own, f"x{n}") for n, ((text, _), own) in enumerate(zip(ROWS, numbers, strict=True))]
    path = write_csv(tmp_path / "a.tsv", rows, None, delimiter="\t")
    assert [label for _, label in pairs(path)] == list(map("|".join, SETS))
    ratings = ["1", "1,5", "2", "2,5", "5", "1,5"] * 4
    path = write_csv(tmp_path / "b.csv", zip(dict(ROWS), ratings, strict=True))
    assert [label for _, label in pairs(path)] == ratings


def test_every_row_is_accounted_for_and_a_copy_stays_in_the_held_out_split(tmp_path):
    extra = [("  ", "good"), ("no label on this", ""), (f" {ROWS[0][0]}".replace(" ", "  "), ROWS[0][1])]
    train, test = write_csv(tmp_path / "a.csv", [*ROWS, *extra]), write_csv(tmp_path / "b.csv", ROWS[:2])
    account, rows = read(train, test)
    assert account.accounting() == "29 rows = 24 written + 3 duplicates + 2 rejected"
    assert [item.line() for item in account.rejections] == ["a.csv:29: has no text", "a.csv:30: has no label"]
    assert [row[:2] for row in rows if row[2] == "test"] == ROWS[:2]


def test_a_folder_of_splits_keeps_them_and_leaves_out_one_without_labels(tmp_path):
    write_csv(tmp_path / "train.csv", ROWS[:16])
    write_csv(tmp_path / "dev.csv", ROWS[16:20])
    write_csv(tmp_path / "test.csv", [(n, text) for n, (text, _) in enumerate(ROWS[20:])], ("id", "text"))
    account, rows = read(tmp_path)
    assert [row[:2] for row in rows if row[2] == "validation"] == ROWS[16:20]
    assert account.rows == 20
    assert any('test.csv has no column "label"' in text for text in account.warnings)


@pytest.mark.parametrize("options", [{}, {"label_column": "mood"}])
@pytest.mark.parametrize(
    ("header", "rows"),
    [
        (("text", "is_retweet"), [(f"{text}!", n % 2) for n, (text, _) in enumerate(ROWS)]),
        (("text", "mood"), [(f"{text}!", -1) for text, _ in ROWS]),
    ],
    ids=["another column", "withheld"],
)
def test_a_competitions_test_table_is_left_out_unless_the_user_names_it(header, rows, options, tmp_path):
    train, test = (
        write_csv(tmp_path / "train.csv", ROWS, ("text", "mood")),
        write_csv(tmp_path / "test.csv", rows, header),
    )
    with pytest.raises(RegraftError, match="leave out --test-data"):
        read(train, test, **options)
    account, found = read(tmp_path, **options)
    assert [row[:2] for row in found] == ROWS
    assert any("so it was left out" in text for text in account.warnings)


def test_a_column_called_text_wins_over_longer_notes(tmp_path):
    rows = [(f"cancel{n}", *row) for n, row in enumerate(ROWS)]
    path = write_csv(tmp_path / "a.csv", rows, ("text", "note", "label"))
    assert pairs(path) == [row[::2] for row in rows]


@pytest.mark.parametrize("options", [{}, {"label_column": "1"}])
def test_an_unquoted_comma_never_cuts_a_text_short(options, tmp_path):
    rows = [(f"this is text {n}", "ab"[n % 2]) for n in range(20)]
    (tmp_path / "a.csv").write_text("".join(f"{y},{x}\n" for x, y in rows) + "a,this is, however, longer\n")
    account, found = read(tmp_path / "a.csv", **options)
    assert [row[:2] for row in found] == rows
    assert [item.line()[:24] for item in account.rejections] == ["a.csv:21: has more cells"]


def test_lines_under_a_header_keep_their_commas(tmp_path):
    texts = ["Yes, please, today", "No; thanks, though"]
    (tmp_path / "a.tsv").write_text("\n".join(["text", *texts]))
    assert texts_in(str(tmp_path / "a.tsv")) == texts


def test_with_a_row_for_each_label_a_space_separates_nothing(tmp_path):
    names = ["credit card", "debit card", "credit transfer", "debit transfer"]
    rows = [(text, names[(n + k) % 4]) for n, (text, _) in enumerate(ROWS) for k in range(2)]
    found = pairs(write_csv(tmp_path / "a.csv", rows), multi_label=True)
    assert {name for _, own in found for name in own.split("|")} == set(names)


def test_class_folders_may_lie_in_split_folders_beside_unlabelled_ones(tmp_path):
    names = ["train/pos/1.txt", "train/neg/1.txt", "test/pos/1.txt", "train/unsup/1.txt", "train/urls.txt"]
    account, rows = read(write_files(tmp_path, {name: f"I am {name}".encode() for name in names}))
    assert sorted((label, split == "test") for _, label, split in rows) == [
        ("neg", False),
        ("pos", False),
        ("pos", True),
    ]
    assert "Files that are in no class were left out: train (1), train/unsup (1)." in account.warnings


def test_a_list_may_name_text_files_in_a_bucket(bucket, tmp_path):
    for n, (text, _) in enumerate(ROWS[:4]):
        storage.write_bytes(f"{bucket}/{n}.txt", text.encode())
    path = write_csv(tmp_path / "a.csv", [(f"{bucket}/{n}.txt", ROWS[n][1]) for n in range(5)], None)
    assert detect_task(str(path)) == "text"
    account, rows = read(path, text_addresses=True)
    assert [row[:2] for row in rows] == ROWS[:4]
    assert len(account.rejections) == 1


def test_two_columns_of_text_are_asked_about(tmp_path):
    path = write_csv(tmp_path / "a.csv", [(x, x[::-1], y) for x, y in ROWS], ("premise", "claim", "label"))
    with pytest.raises(RegraftError, match="give --text-column one of: premise, claim"):
        read(path)
    assert pairs(path, text_column="premise") == ROWS


@pytest.mark.parametrize("name", ["{}.png", "{}", "https://example.com/{}"])
def test_a_list_of_images_with_captions_is_not_text(name, tmp_path):
    write_files(tmp_path, {f"photos/{n}.png": speckled(0, size=(2, 2)) for n in range(len(ROWS))})
    rows = [(name.format(n), *row) for n, row in enumerate(ROWS)]
    assert detect_task(str(write_csv(tmp_path / "a.csv", rows, ("id", "description", "label")))) == "images"


def test_one_endless_word_is_no_text(tmp_path):
    (tmp_path / "a.csv").write_text("x" * 200_000)
    assert detect_task(str(tmp_path / "a.csv")) == "images"


def test_a_flag_tells_the_task_where_the_content_cannot(tmp_path):
    captions = write_csv(
        tmp_path / "a.csv", [(n, *row) for n, row in enumerate(ROWS)], ("id", "note", "label")
    )
    assert detect_task(str(captions), TaskSettings(base_dir="elsewhere")) == "images"
    words = write_csv(tmp_path / "b.csv", [("Smith", "en"), ("Dupont", "fr")], ("name", "label"))
    assert detect_task(str(words)) == "images"
    assert detect_task(str(words), TaskSettings(text_column="name")) == "text"
    questions = write_csv(
        tmp_path / "c.csv", [("Who ran?", "Ann ran", "Ann")], ("question", "context", "answer")
    )
    assert detect_task(str(questions), TaskSettings(base_dir="elsewhere")) == "qa"
    assert detect_task(str(questions), TaskSettings(text_column="question")) == "text"
