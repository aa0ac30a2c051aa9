import codecs
import gzip
import json
import re

import openpyxl
import pytest
from support.pictures import speckled, write_files

from regraft import RegraftError
from regraft.data.tables import read_table
from regraft.data.tables.columns import find_columns
from regraft.data.tables.header import InputColumn
from regraft.tasks.images.data.sources import list_images
from regraft.tasks.settings import TaskSettings

NAMES = ["a.jpg", "b.jpg", "c.jpg", "my pics/a,1.jpg", "café.jpg"]
ABC = [("a.jpg", "cat"), ("b.jpg", "hot dog"), ("c.jpg", "cat")]


@pytest.fixture
def home(tmp_path):
    return write_files(tmp_path / "set", {name: speckled(n) for n, name in enumerate(NAMES)})


@pytest.fixture
def read(home):
    def run(content, name="list.csv", **options):
        if content is not None:
            write_files(home, {name: content.encode() if isinstance(content, str) else content})
        return list_images(str(home / name), options=TaskSettings(**options))

    return run


def pairs(listing):
    assert [file.problem for file in listing.files if file.problem] == []
    return [(file.path or file.name, file.label) for file in listing.files]


def vertex(name, label, use=None):
    labels = {"dataItemResourceLabels": {"aiplatform.googleapis.com/ml_use": use}} if use else {}
    return json.dumps({"imageGcsUri": name, "classificationAnnotation": {"displayName": label}, **labels})


@pytest.mark.parametrize(
    "content",
    [
        "a.jpg,cat\nb.jpg,hot dog\nc.jpg,cat",
        "\ufeffuri;label\r\na.jpg;cat\r\nb.jpg;hot dog\r\nc.jpg;cat\r\n",
        "\ufeffa.jpg;cat\r\nb.jpg;hot dog\r\n\r\nc.jpg;cat\r\n;\r\n",
        "Bild\tKlasse\ra.jpg\tcat\rb.jpg\thot dog\rc.jpg\tcat\r",
        "image\tlabel\na.jpg\tcat\nb.jpg\thot dog\nc.jpg\tcat\n".encode("utf-16"),
        "a.jpg|cat\nb.jpg|hot dog\nc.jpg|cat\n".encode("utf-16-be"),
        "a.jpg cat\nb.jpg   hot dog\nc.jpg cat\n",
        "sep=;\nPets of 2024;;\n\n;File Name;Class\n;a.jpg;cat\n;b.jpg;hot dog\n;c.jpg;cat\n",
        '# labels\nlabel , path\ncat , a.jpg\n"hot dog", b.jpg\nlabel , path\ncat , c.jpg\n',
        ",file,kind\n0,a.jpg,cat\n1,b.jpg,hot dog\n2,c.jpg,cat\n",
        "0,a.jpg,cat\n1,b.jpg,hot dog\n2,c.jpg,cat\n",
        'id,note,image_url,label\n1,"two\nlines",a.jpg,cat\n2,,b.jpg,hot dog\n3,x,c.jpg,cat\n',
        '"a.jpg,cat";\n"b.jpg,""hot dog""";\n"c.jpg,cat";\n',
        "a cat\nb hot dog\nc cat\n",
        "#ID: 1:37 Class ids\n```\na.jpg cat\nb.jpg hot dog\nc.jpg cat\n```\n",
        '"image" "label"\n"1" "a.jpg" "cat"\n"2" "b.jpg" "hot dog"\n"3" "c.jpg" "cat"\n',
        ",image,group\n0,a.jpg,cat\n1,b.jpg,hot dog\n2,c.jpg,cat\n",
        json.dumps({"annotations": [{"image": name, "label": label} for name, label in ABC]}),
        "id,breed\na,cat\nb,hot dog\nc,cat\n",
        "a,cat\nb,hot dog\nc,cat\n",
        "A.JPG,cat\n.\\b.jpg,hot dog\nC.jpg,cat\n",
        "C:\\Users\\me\\set\\a.jpg,cat\nC:\\Users\\me\\set\\b.jpg,hot dog\nC:\\Users\\me\\set\\c.jpg,cat\n",
        "\n".join(vertex(*pair) for pair in ABC),
        json.dumps([{"file_name": name, "labels": [label]} for name, label in ABC], indent=1),
        gzip.compress(b"a.jpg,cat\nb.jpg,hot dog\nc.jpg,cat", mtime=0),
    ],
)
def test_however_a_list_was_saved_it_gives_the_same_rows(read, content):
    assert pairs(read(content)) == ABC


def test_the_choices_are_stated_and_can_be_overridden(read):
    content = codecs.BOM_UTF8 + b"uri;label;age\r\na.jpg;cat;old\r\n"
    assert read(content).sources[0].about == (
        'a list; utf-8, separated by semicolons; image from "uri", label from "label"'
    )
    assert pairs(read(content, label_column="Age")) == [("a.jpg", "old")]
    assert pairs(read("a.jpg:x:Łoś".encode("cp1250"), separator=":", label_column=3, encoding="cp1250")) == [
        ("a.jpg", "Łoś")
    ]


def test_awkward_paths_are_read_from_anywhere_and_a_missing_file_names_its_line(home, ingest, tmp_path):
    (home / "list.csv").write_text('"my pics/a,1.jpg",cat\n\ngone.jpg,dog\ncafe\u0301.jpg,dog\n')
    manifest = ingest(home / "list.csv", tmp_path / "out")
    assert manifest.accounting() == "3 rows = 2 written + 0 duplicates + 1 rejected"
    assert (
        manifest.first_rejections[0].line() == f"list.csv, line 3: gone.jpg: was not found (looked in {home})"
    )


def test_labels_are_text_and_similar_ones_are_warned_of_if_allowed(tmp_path, ingest):
    labels = ["NA", "None", "007", "7", "cat", "Cat", "sunflwer", *["sunflower"] * 10]
    files = {f"{n}.png": speckled(n) for n in range(len(labels))}
    text = "".join(f"{n}.png,{label}\n" for n, label in enumerate(labels))
    manifest = ingest(
        write_files(tmp_path, files | {"l.csv": text.encode()}) / "l.csv",
        tmp_path / "out",
        split="none",
        allow="similar-labels",
    )
    assert manifest.labels == sorted(set(labels))
    assert [warning.partition('"')[2].partition(" Spell")[0] for warning in manifest.warnings] == [
        '007" (1), "7" (1).',
        'Cat" (1), "cat" (1).',
        'sunflwer" (1) may be a misspelling of "sunflower" (10).',
    ]


def test_automl_rows_keep_their_split_and_unusable_ones_say_why(read):
    listing = read(
        "TRAINING,a.jpg,cat\nUNASSIGNED,b.jpg\nTEST,c.jpg,cat,dog\nTEST,c.jpg,cat,0.1,0.1,,,0.5,0.5,,\n"
        "VALIDATION,b.jpg,dog\ncafé.jpg,dog\n"
    )
    assert [(file.split, file.problem.partition(",")[0]) for file in listing.files] == [
        ("", ""),
        ("", "has no label"),
        ("test", "has several labels"),
        ("test", "has a box"),
        ("validation", ""),
        ("", ""),
    ]


def test_vertex_rows_keep_their_split_and_json_numbers_their_spelling(read):
    rows = [vertex("a.jpg", "x", "training"), vertex("b.jpg", "y", "test")]
    assert [file.split for file in read("\n".join(rows)).files] == ["", "test"]
    assert pairs(read('{"image": "a.jpg", "label": 1.10}')) == [("a.jpg", "1.10")]


def test_columns_are_found_for_an_input_that_is_not_an_image(tmp_path):
    (tmp_path / "l.csv").write_text("id;label;review\n1;good;I liked it\n2;bad;It was dull\n")
    text = InputColumn("text", ("text", "review"), re.compile(r"\w+ \w+ \w+"), "I liked it,good", None)
    table = read_table(str(tmp_path / "l.csv"), "l.csv", TaskSettings(), text.pattern)
    columns = find_columns(table, "l.csv", text, TaskSettings(), unlabelled=False)
    assert columns.describe(text.role) == 'text from "review", label from "label"'


def test_a_class_may_be_called_train(read):
    assert pairs(read("a.jpg,train\nb.jpg,test\n")) == [("a.jpg", "train"), ("b.jpg", "test")]


def test_a_workbook_gives_what_excel_shows(read, home):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Photos")
    for row in (["Our pets"], [], ["Image", "Label"], ["a.jpg", 7], ["b.jpg", 7], ["c.jpg", "NA"]):
        sheet.append(row)
    sheet["B5"].number_format = "000"
    book.save(home / "list.xlsx")
    assert pairs(read(None, "list.xlsx")) == [("a.jpg", "7"), ("b.jpg", "007"), ("c.jpg", "NA")]
    book.create_sheet("Old").append(["a.jpg", "old"])
    book.save(home / "list.xlsx")
    with pytest.raises(RegraftError, match=r"several sheets.*Photos, Old. Give --sheet"):
        read(None, "list.xlsx")
    assert pairs(read(None, "list.xlsx", sheet="old")) == [("a.jpg", "old")]


def test_kaggles_ids_lead_to_the_training_folder_even_where_the_test_folder_has_more(tmp_path):
    files = {f"{folder}/{n}.png": b"" for folder in ("train_images", "test_images") for n in range(4)}
    del files["train_images/3.png"]
    lists = {"train.csv": b"id,label\n0,a\n1,b\n2,a\n3,b\n", "sample_submission.csv": b"id,label\n0,a\n"}
    listing = list_images(str(write_files(tmp_path, files | lists)))
    assert [file.path for file in listing.files if not file.problem] == [
        f"train_images/{n}.png" for n in range(3)
    ]
    (tmp_path / "train_images").rename(tmp_path / "first")
    with pytest.raises(RegraftError, match=r"(?s)in each of first, test_images.*--base-dir"):
        list_images(str(tmp_path / "train.csv"))


def test_a_missing_file_is_never_taken_from_another_class(tmp_path):
    text = b"D:\\old\\cat\\1.jpg,cat\nD:\\old\\dog\\1.jpg,dog\nD:\\old\\dog\\2.jpg,dog\n"
    write_files(tmp_path, {"new/dog/1.jpg": b"", "new/dog/2.jpg": b"", "l.csv": text})
    assert [bool(file.problem) for file in list_images(str(tmp_path / "l.csv")).files] == [True, False, False]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("image,label\n", "lists no images"),
        ("x/1.jpg,cat\nx/2.jpg,dog\n", r'(?s)line 1: "x/1.jpg" was not found \(looked in .*--base-dir'),
        ("image,age,size\na.jpg,1,2\n", r"(?s)Its columns are: image, age, size.*--label-column"),
        ('a.jpg,cat\nb.jpg,"dog\nc.jpg,cat\n', "line 2: a quote is opened and not closed"),
        ("split,image,label\nholdout,a.jpg,cat\n", 'line 2: the split "holdout"'),
        ("filename,class,xmin\na.jpg,cat,3\n", "lists boxes"),
        ('{"image": "a.jpg", "label": "x"}\n{"image": \n', "line 2 is not valid JSON"),
        pytest.param('{"a":' * 5000, "nested too deeply", id="nested"),
        ("<!DOCTYPE html>\n<a>1.jpg,cat", "is a web page"),
        (b"\xd0\xcf\x11\xe0", "Save it as .xlsx or CSV"),
        (bytes(range(256)), "not a text file|not text"),
        pytest.param("a.jpg,cat\n" + "x" * 100_001, "line 2 is over the limit of 100,000", id="long"),
        pytest.param("\n" * 20_001_000, "over 20,000,000 rows", id="many"),
    ],
)
def test_a_list_that_cannot_be_used_says_why(read, content, message):
    with pytest.raises(RegraftError, match=message):
        read(content)


def test_tfrecorders_list_finds_its_moved_images(real_data, ingest, tmp_path):
    manifest = ingest(real_data / "manifests/tfrecorder/data.csv", tmp_path)
    assert [split.per_label for split in manifest.splits.values()] == [{"cat": 1, "goat": 1}] * 3


def test_trashnets_three_lists_of_bare_names_are_its_splits(real_data):
    lists = [
        real_data / f"manifests/trashnet/one-indexed-files-notrash_{n}.txt" for n in ("train", "val", "test")
    ]
    listing = list_images(*map(str, lists), TaskSettings(base_dir=real_data / "trashnet"))
    assert ("paper/paper70.jpg", "2") in pairs(listing)
    sizes = [sum(file.split == split for file in listing.files) for split in ("", "validation", "test")]
    assert sizes == [len(path.read_text().splitlines()) for path in lists]


@pytest.mark.parametrize(
    ("files", "text", "expected"),
    [
        ("train/1 train/2", "test/1.jpg,a\ntest/2.jpg,b\ntest/3.jpg,b\n", None),
        ("cat/1 cat/2", "old/dog/1.jpg,dog\nold/dog/2.jpg,dog\n", None),
        (
            "cat/a cat/b cat/c dog/a dog/d",
            "a.jpg,x\nb.jpg,x\nc.jpg,x\nd.jpg,y\n",
            ["", "cat/b", "cat/c", "dog/d"],
        ),
        ("train/1 test/1", "file,label,split\n1.jpg,a,train\n1.jpg,b,test\n", ["train/1", "test/1"]),
        ("../1 ../2 images/1 images/2", "1.jpg,a\n2.jpg,b\n", ["images/1", "images/2"]),
        ("1 2 3", "1,\n2,cat\n3,dog\n", ["", "2", "3"]),
    ],
)
def test_a_name_leads_to_its_own_file_or_to_none(tmp_path, files, text, expected):
    home = write_files(
        tmp_path / "set", {"l.csv": text.encode()} | {f"{name}.jpg": b"" for name in files.split()}
    )
    if expected is None:
        with pytest.raises(RegraftError, match="was not found"):
            list_images(str(home / "l.csv"))
    else:
        listed = list_images(str(home / "l.csv")).files
        assert ["" if file.problem else file.path.removesuffix(".jpg") for file in listed] == expected


def test_a_spaced_lists_split_and_box_are_not_part_of_the_label(read):
    assert [(f.label, f.split) for f in read("a.jpg cat train\nb.jpg dog test\n").files] == [
        ("cat", ""),
        ("dog", "test"),
    ]
    with pytest.raises(RegraftError, match="has a box"):
        read("a.jpg 11 21 30 40 cat\n")


def test_a_split_that_only_a_few_rows_name_is_kept(read):
    rows = [f"{'TEST,' * (n == 1)}http://127.0.0.1:9/{n}.jpg,cat\n" for n in range(3000)]
    assert [file.line for file in read("".join(rows)).files if file.split == "test"] == [2]


@pytest.mark.parametrize(
    ("content", "folder"),
    [
        ("# 1.jpg,cat\na.jpg,cat\nb.jpg,dog\n", ""),
        ("# made by hand\nfile,label\n# 1.jpg,cat\na.jpg,cat\nb.jpg,dog\n", ""),
        ("# 1.jpg cat\na.jpg cat\nb.jpg dog\n", ""),
        ("id,label\n# 1,cat\na,cat\nb,dog\n", ""),
        ("# 1.jpg,cat\nx.jpg,cat\ny.jpg,dog\n", "train/"),
    ],
)
def test_a_line_that_starts_like_a_comment_is_a_row_if_its_file_exists(read, home, content, folder):
    write_files(home, {f"{folder}{name}.jpg": speckled(9) for name in ("# 1", "x", "y")})
    listing = read(content)
    assert pairs(listing)[0] == (f"{folder}# 1.jpg", "cat")
    assert (listing.rows(), listing.sources[0].warnings) == (3, [])


def test_every_name_may_start_like_a_comment(read, home):
    write_files(home, {"# 1.jpg": speckled(8), "# 2.jpg": speckled(9)})
    assert pairs(read("# 1.jpg,cat\n# 2.jpg,dog\n")) == [("# 1.jpg", "cat"), ("# 2.jpg", "dog")]


@pytest.mark.parametrize(
    "content",
    [
        "# a note\na.jpg,cat\n# c.jpg,cat\nb.jpg,dog\n",
        "label,file\ncat,a.jpg\n# of cats,c.jpg\ndog,b.jpg\n",
        "id,label\na,cat\n#c,cat\nb,dog\n# the end\n",
    ],
)
def test_only_a_comment_that_looks_like_a_row_is_skipped_with_a_warning(read, content):
    listing = read(content)
    assert pairs(listing) == [("a.jpg", "cat"), ("b.jpg", "dog")]
    (warning,) = listing.sources[0].warnings
    assert 'were skipped, as "#" starts a comment: 3. ' in warning
