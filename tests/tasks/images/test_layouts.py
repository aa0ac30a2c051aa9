"""Folders and lists as data sets and tools lay them out, and the guards that notice a misreading."""

import collections
import itertools
import json

import pytest
from support.pictures import speckled, write_files

from regraft import RegraftError, Settings
from regraft.data import label_checks
from regraft.records.manifest import Manifest
from regraft.tasks import list_data, task_named
from regraft.tasks.images.data.count import reconcile
from regraft.tasks.images.data.sources import list_images
from regraft.tasks.settings import TaskSettings

IMAGES = task_named("images")
CLASSES = ["owl/1.png", "owl/2.png", "hen/3.png", "hen/4.png"]


@pytest.fixture
def lay(tmp_path, monkeypatch):
    """Writes a distinct image under each name, and any text files, into d/ of the current folder."""
    monkeypatch.chdir(tmp_path)
    seeds = itertools.count()

    def run(names, texts=None):
        write_files(tmp_path / "d", {name: speckled(next(seeds), size=(8, 8)) for name in names})
        write_files(tmp_path / "d", {name: text.encode() for name, text in (texts or {}).items()})

    return run


def under(*folders, names=CLASSES):
    return [f"{folder}/{name}" for folder in folders for name in names]


def listed(data="d", **options):
    return list_data("images", data, TaskSettings(**options))


def rows(listing):
    return sorted((file.name, file.problem or file.label, file.split) for file in listing.files)


def labels(listing):
    return sorted((file.split, file.problem or file.label) for file in listing.files)


def warnings(listing):
    return "\n".join(text for source in listing.sources for text in source.warnings)


def pairs(labels, split=""):
    return [(split, str(label)) for label in labels]


@pytest.mark.parametrize(
    ("examples", "stop", "warning"),
    [
        (pairs(range(30)), "Nearly every example is its own class", ""),
        (pairs(f"{20 + n % 50 / 7:.1f}" for n in range(120)), "look like measurements", ""),
        (pairs(f"{20 + n % 30 / 7:.1f}" for n in range(600)), "", "look like measurements"),
        (pairs("ab") + pairs("AB", "test"), "The test data shares no class", ""),
        (pairs("ab") + pairs("??", "validation") + pairs("a", "test"), "The validation data shares no", ""),
        (pairs([*range(20), *"ab" * 10]), "", "20 classes have only one example"),
        (pairs([*range(300)] * 2), "", ""),
        (pairs(["0.5", "1.0", "1.5"] * 20), "", ""),
        (pairs(range(5)), "", ""),
    ],
)
def test_labels_that_no_classifier_could_learn_are_told_from_hard_ones(examples, stop, warning):
    for found, expected in zip(
        label_checks.find_impossible(collections.Counter(examples)), (stop, warning), strict=True
    ):
        assert [expected in str(finding) for finding in found] == ([True] if expected else [])


@pytest.mark.parametrize(
    ("names", "joined"),
    [
        (["rot", "mould", "rot mould"], '"rot mould"'),
        (["3", "16", "16 3"], '"16 3"'),
        (["rot", "mould", "rot+mould"], '"rot+mould"'),
        ([" ".join(tags) for tags in itertools.combinations("abcde", 2)], '"a b"'),
        (["dog", "hot dog", "hot pot", "sea lion", "lion"], ""),
    ],
)
def test_a_label_made_of_other_labels_is_doubted_and_one_of_tags_warned_of(names, joined):
    counts = dict.fromkeys(names, 1)
    stops = [doubt.text for doubt in label_checks.find_misspelt(counts)]
    assert [joined in text for text in stops + label_checks.find_suspect(counts)] == (
        [True] if joined else []
    )
    assert bool(stops) == (len(names) == 3)


def test_impossible_labels_stop_the_work_unless_they_are_allowed(lay, tmp_path):
    lay([f"{n}.png" for n in range(24)], {"l.csv": "".join(f"{n}.png,{n}\n" for n in range(24))})
    listing, options = listed("d/l.csv"), TaskSettings(split="40/30/30")
    for stop in (
        lambda: IMAGES.refuse_unfit(listing, options),
        lambda: IMAGES.preprocess(listing, str(tmp_path / "out"), options),
        lambda: IMAGES.preprocess(listing, str(tmp_path / "out"), options, for_training=True),
    ):
        with pytest.raises(RegraftError, match="its own class"):
            stop()
    manifest = IMAGES.preprocess(listing, str(tmp_path / "out"), options.allowing("odd-classes"))
    assert manifest.written == 24
    assert "its own class" in manifest.warnings[0]


@pytest.mark.parametrize(
    "unlabelled",
    ["test/9.png", "test1/9.png", "test/images/9.png", "test/test/9.png", "Testing/unknown/9.png"],
)
def test_a_split_folder_without_classes_is_left_out_but_not_where_labels_are_optional(lay, unlabelled):
    lay([*under("train"), unlabelled])
    assert labels(listing := listed()) == pairs(["hen", "hen", "owl", "owl"])
    assert listing.ignored == 1
    assert "The test split has no labels, so it was left out (1 example)" in warnings(listing)
    assert ("test", "unlabelled") in labels(list_images("d", unlabelled=True))


def test_a_held_out_split_with_one_of_the_classes_is_kept(lay):
    lay([*under("train"), "train/unknown/5.png", "test/unknown/9.png"])
    assert ("test", "unknown") in labels(listed())


@pytest.mark.parametrize("test_data", ["d/flat", "d/ids.csv", "d/blank.csv"])
def test_test_data_without_labels_is_refused(lay, test_data):
    lay(
        [*under("c"), "flat/8.png", "flat/9.png"],
        {"ids.csv": "image\n8.png\n9.png", "blank.csv": "image,label\n8.png,"},
    )
    with pytest.raises(RegraftError, match=f"{test_data} has no labels .* leave out --test-data"):
        listed("d/c", test_data=test_data)


def test_a_lists_blank_test_rows_are_left_out_and_still_reconcile(lay, ingest, tmp_path):
    lay(
        ["1.png", "2.png"],
        {"l.csv": "image,label,split\n1.png,a,train\n2.png,b,train\n3.png,,test\n4.png,,test"},
    )
    ingest("d/l.csv", tmp_path / "out")
    manifest = Manifest.read(str(tmp_path / "out"))
    assert reconcile(2, manifest, ["d/l.csv"], TaskSettings()).startswith("2 rows = 2 written")


@pytest.mark.parametrize(
    ("names", "texts", "message"),
    [
        (
            ["Train/0/1.png", "Test/2.png", "Meta/0.png"],
            {"Train.csv": "", "Test.csv": ""},
            "Name d/Train.csv as the data, and d/Test.csv with",
        ),
        (["skin_part_1/1.png", "skin_part_2/2.png"], {"skin.csv": ""}, "stores of files.*Name d/skin.csv"),
        (["images/1.png", "annotations/trimaps/1.png"], {}, "stores of files"),
    ],
)
def test_folders_that_are_no_classes_stop_a_run_unless_the_user_insists(lay, names, texts, message):
    lay(names, texts)
    with pytest.raises(RegraftError, match=f"(?s){message}"):
        IMAGES.refuse_unfit(listed(), TaskSettings())
    IMAGES.refuse_unfit(listed(), TaskSettings(allow="odd-classes,masks"))
    IMAGES.refuse_unfit(listing := listed(label_pattern="^/([^/]+)/"), TaskSettings(allow="masks"))
    assert labels(listing) == sorted(pairs(name.split("/")[0] for name in names))


@pytest.mark.parametrize(
    ("names", "texts", "warning"),
    [
        (
            under("colour", "grey"),
            {},
            "all hold the same folders: hen, owl. If those are the classes, name d/colour",
        ),
        ([*CLASSES, "test/9.png"], {}, "look like no classes: test"),
        (under("owl", "hen", names=["images/1.jpg", "masks/1.png"]), {}, "2 files look like masks"),
        ([*CLASSES, "owl/1_mask.png", "hen/3_seg.png"], {}, "as hen/3_seg.png of hen/3.png"),
        (under("images"), {"meta/test.txt": "owl/1"}, "be trained on: d/meta/test.txt"),
        (under("images"), {"test_list.mat": "MATLAB"}, "be trained on: d/test_list.mat"),
        (CLASSES, {"train_test_split.txt": "1 1"}, "be trained on: d/train_test_split.txt"),
        (under("Images"), {"Notes/owl/1": "<xml>"}, "hold no images, and were ignored: Notes"),
        (["mask/1.png", "no_mask/1.png", "train/1.png", "class_1/1.png"], {"README.txt": ""}, ""),
        (under("owl", "hen", names=["images/1.png"]), {"owl/classes.txt": ""}, ""),
        (under("train", "val"), {}, ""),
    ],
)
def test_a_doubtful_folder_gets_one_finding_and_a_plain_one_none(lay, names, texts, warning):
    lay(names, texts)
    (source,) = listed().sources
    findings = [*(doubt.text for doubt in source.doubts), *source.warnings]
    assert [warning in text for text in findings] == ([True] if warning else [])
    assert bool(source.doubts) == bool(warning and "ignored" not in warning)


def test_a_neighbour_is_named_only_if_it_names_the_images_or_another_split(lay):
    names = [f"{label}/{label}_{n}" for label in ("owl", "hen") for n in range(3)]
    texts = {
        "meta/fold1.txt": "\n".join(names),
        "meta/test.txt": "a\nb",
        "train.csv": "images/owl/owl_0.png,a",
        "val.csv": "",
    }
    lay([f"images/{name}.png" for name in names], texts)
    assert "were not read: meta/fold1.txt. " in warnings(listed("d/images"))
    assert "were not read: val.csv. " in warnings(listed("d/train.csv"))
    lay([], {"val.csv": "images/owl/owl_1.png,a"})
    assert not warnings(listed("d/train.csv", validation_data="d/val.csv"))


def test_an_id_that_straddles_the_splits_is_warned_of_until_the_user_decides(lay, ingest, tmp_path):
    lines = "".join(f"{n},{n}.png,{'ab'[n % 2]},{n % 2},P{n // 4}\n" for n in range(24))
    lay([f"{n}.png" for n in range(24)], {"l.csv": "id,image,label,class_id,CameraID\n" + lines})

    def said(**options):
        manifest = ingest("d/l.csv", tmp_path / "out", **{"split": "40/30/30"} | options)
        return [text for text in manifest.warnings if "several splits" in text]

    (warning,) = said()
    assert "--group-column CameraID;" in warning
    assert said(group_column="CameraID") == said(group_column="none") == said(split="none") == []


@pytest.mark.parametrize(
    "text",
    [
        "image,owl,hen,jay\n1,1.0,0.0,0.0\n2,0.0,1.0,0.0\n3,1.0,0.0,0.0\n",
        "filename; owl; hen\r\n1.png;1,0;0\r\n2.png;0;1,0\r\n3.png;1;\r\n",
        ",owl,hen,tag,path\n0,TRUE,FALSE,FALSE,1.png\n1,FALSE,TRUE,FALSE,2.png\n2,TRUE,FALSE,FALSE,3.png\n",
        "image,owl,hen\n1,1.0e+00,0.0e+00\n2,0.0e+00,1.0e+00\n3,1.0e+00,0.0e+00\n",
        "image,age,site,owl,hen\n1,30,a,1,0\n2,30,b,0,1\n3,41,b,1,0\n",
    ],
)
def test_one_hot_columns_are_one_label(lay, text):
    lay(["1.png", "2.png", "3.png"], {"l.csv": text})
    assert [file.label for file in listed("d/l.csv").files] == ["owl", "hen", "owl"]


def test_a_row_with_two_ones_or_none_is_rejected_where_labels_are_needed(lay):
    lay([f"{n}.png" for n in range(5)], {"l.csv": "image,a,b\n0,1,0\n1,0,1\n2,1,0\n3,1,1\n4,0,0\n"})
    assert [file.problem[:12] for file in listed("d/l.csv").files] == [
        "",
        "",
        "",
        "has several ",
        "has no label",
    ]
    assert labels(list_images("d/l.csv", unlabelled=True)) == pairs(["unlabelled"] * 5)


def test_a_cell_that_is_neither_0_nor_1_costs_only_its_row(lay):
    lines = "".join(f"{n},{n % 2},{1 - n % 2}\n" for n in range(1, 30))
    lay([f"{n}.png" for n in range(30)], {"l.csv": "image,a,b\n0,#N/A,1\n" + lines})
    assert [file.problem or file.label for file in listed("d/l.csv").files[:3]] == ["has no label", "a", "b"]


def test_a_label_with_a_full_stop_is_told_from_the_one_without():
    assert '"owl" (1), "owl." (1)' in label_checks.find_misspelt({"owl": 1, "owl.": 1})[0].text
    assert not label_checks.find_misspelt(dict.fromkeys(("A", "A-", "A+"), 1))


def test_flags_beside_a_label_column_are_not_the_label(lay):
    lay(["1.png", "2.png"], {"l.csv": "image,label,male,female\n1,owl,1,0\n2,hen,0,1\n"})
    assert labels(listed("d/l.csv")) == pairs(["hen", "owl"])


@pytest.mark.parametrize(
    "form", ["{name}.png", "{name}", "{n} {name}.png", "{n},./images/{name}.png", "C:\\old\\{windows}.png"]
)
@pytest.mark.parametrize("owl", ["owl", "barn owl"])
def test_in_a_list_of_bare_paths_the_folder_is_the_label(lay, form, owl):
    names = [f"{owl}/1", f"{owl}/2", "hen/3", "hen/4"]
    lines = (form.format(n=n, name=name, windows=name.replace("/", "\\")) for n, name in enumerate(names))
    lay([f"images/{name}.png" for name in names], {"l.txt": "\r\n".join(lines)})
    assert labels(listed("d/l.txt")) == sorted(pairs([owl, owl, "hen", "hen"]))


def test_bare_paths_into_stores_have_no_label(lay):
    lay(["part_1/1.png", "part_2/2.png"], {"l.txt": "part_1/1.png\npart_2/2.png"})
    with pytest.raises(RegraftError, match="no obvious label column"):
        listed("d/l.txt")


def test_each_split_is_read_by_its_own_list(lay):
    texts = {
        "data/train/metadata.csv": "file_name,label\n1.png,owl\n2.png,hen\n7.png,hen",
        "data/valid/metadata.jsonl": '{"file_name": "1.png", "label": "hen"}',
        "data/test/metadata.csv": "file_name\n1.png",
    }
    lay([*under("data/train", "data/valid", "data/test", names=["1.png"]), "data/train/2.png"], texts)
    found = rows(listing := listed())
    assert found[:2] == [("data/train/1.png", "owl", ""), ("data/train/2.png", "hen", "")]
    assert found[2][1].startswith("was not found")
    assert found[3:] == [("data/valid/1.png", "hen", "validation")]
    assert "data/test/metadata.csv has no labels" in warnings(listing)
    assert IMAGES.resources.portable_list(listing, 0, TaskSettings()).files.keys() == {
        "list.jsonl",
        found[0][0],
        found[1][0],
        found[3][0],
    }
    assert len(list_images("d", unlabelled=True).files) == 4


def test_a_list_whose_paths_name_splits_that_it_does_not_has_them(lay):
    lay(["train/1.png", "test/2.png"], {"metadata.csv": "file_name,label\ntrain/1.png,a\ntest/2.png,b"})
    assert labels(listed()) == [("", "a"), ("test", "b")]
    assert labels(listed(split_column="none")) == pairs("ab")


@pytest.mark.parametrize("form", ["{}.{}.png", "{}_{}.png", "{} ({}).png", "{1}_{0}.png"])
def test_labels_in_file_names_are_read_by_the_pattern_that_the_error_offers(lay, form):
    lay([f"train/{form.format(label, n)}" for label in ("owl", "hen") for n in range(3)] + ["test1/5.png"])
    with pytest.raises(RegraftError, match=r"in the file names.* finds hen, owl") as refusal:
        listed()
    assert labels(listed(label_pattern=str(refusal.value).split("'")[1])) == pairs(["hen"] * 3 + ["owl"] * 3)


def test_a_pattern_that_cannot_work_says_why(lay):
    lay(["owl.1.png"])
    for pattern, message in (("owl", "needs brackets"), ("(owl", "not a regular expression")):
        with pytest.raises(RegraftError, match=message):
            Settings(label_pattern=pattern)
    with pytest.raises(RegraftError, match=r"finds no label in the 1 file of d, like owl\.1\.png"):
        listed(label_pattern="(hen)")


def task(n, *choices):
    annotations = [{"id": 1, "result": [{"type": "choices", "value": {"choices": list(c)}}]} for c in choices]
    predictions = [{"result": [{"value": {"choices": ["wrong"]}}]}]
    return {
        "id": n,
        "annotations": annotations,
        "predictions": predictions,
        "data": {"image": f"/data/upload/3/{n}.png"},
    }


def brief(n, choice):
    return {
        "id": n,
        "image": f"/data/local-files/?d=my%20shots/{n}.png",
        "bird": choice,
        "annotator": 1,
        "annotation_id": n,
        "lead_time": 2.5,
    }


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([task(1, ["owl"], ["owl"]), task(2, ["hen"]), task(3, ["owl"], ["hen"]), task(4)]),
        json.dumps([brief(1, "owl"), brief(2, "hen"), brief(3, {"choices": ["owl", "hen"]}), brief(4, "")]),
        "annotation_id,annotator,bird,id,image,lead_time\n1,1,owl,1,/data/upload/3/1.png,2\n2,1,hen,2,/data/upload/3/2.png,2\n"
        '3,1,"{""choices"": [""owl"", ""hen""]}",3,/data/upload/3/3.png,2\n,,,4,/data/upload/3/4.png,\n',
    ],
    ids=["JSON", "JSON-MIN", "CSV"],
)
def test_label_studios_exports_give_the_annotators_choice(lay, text):
    lay([f"my shots/{n}.png" for n in range(1, 5)], {"export": text})
    found = [file.problem[:12] or file.label for file in listed("d/export").files]
    assert found == ["owl", "hen", "has several ", "has no label"]


COCO = {
    "images": [{"id": n, "file_name": f"{n}.png"} for n in (1, 2)],
    "categories": [{"name": "a"}, {"name": "b"}],
}
DICOM = "\0" * 128 + "DICM"


@pytest.mark.parametrize(
    ("data", "texts", "message"),
    [
        (
            "d/l.json",
            {"l.json": json.dumps(COCO | {"annotations": [{"bbox": [0, 0, 1, 1]}] * 2})},
            "COCO JSON with boxes",
        ),
        ("d/l.json", {"l.json": json.dumps(COCO)}, "is COCO JSON"),
        ("d", {"train/_annotations.coco.json": "{}"}, "labels as COCO JSON"),
        ("d", {"train/labels/1.txt": "0 .1 .1 .2 .2"}, "YOLO"),
        (
            "d/l.json",
            {"l.json": json.dumps([brief(1, [{"x": 1, "rectanglelabels": ["a"]}])])},
            "export of boxes",
        ),
        ("d/s", {"s/a/IM1": DICOM, "s/b/IM2": DICOM}, "DICOM"),
        ("d/s/l.csv", {"s/l.csv": "id,label\nx1,a\nx2,b", "s/i/x1.dcm": DICOM, "s/i/x2.dcm": DICOM}, "DICOM"),
        ("d/s", {"s/train/data-00000-of-00001.arrow": "\xff"}, "to_parquet"),
        ("d/digits.npz", {"digits.npz": "\0\1"}, "holds arrays"),
    ],
)
def test_what_is_not_read_is_refused_by_its_name(lay, data, texts, message):
    lay(["train/images/1.png"], texts)
    with pytest.raises(RegraftError, match=message):
        listed(data)
