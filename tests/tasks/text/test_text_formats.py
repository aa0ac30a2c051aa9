"""The forms that the field has standardised give the same texts and labels, however they were saved."""

import gzip
import json
import typing

import pytest
from support.pictures import write_files
from support.reading import read_texts

from regraft import RegraftError
from regraft.tasks import detect_task
from regraft.tasks.text import inputs
from regraft.tasks.text.data.formats import FORMATS
from regraft.tasks.text.settings import DataFormat, TextSettings

LABELS = ["no", "PAY:late", "über"]
OPENINGS = ["Where is", '"Never" again,', "Café au lait for", "I paid; yet", "# see"]
ROWS = [(f"{OPENINGS[n % 5]} order number {n}", LABELS[n % 3]) for n in range(30)]


def lines(items):
    return "".join(f"{item}\n" for item in items)


def objects(items):
    return lines(json.dumps(item, ensure_ascii=False) for item in items)


def of_class(label):
    return [text for text, own in ROWS if own == label]


def annotation(*choices, **more):
    result = {"from_name": "topic", "type": "choices", "value": {"choices": list(choices)}}
    return {"result": [result] if choices else [], "was_cancelled": False} | more


def task(text, *annotations):
    return {"id": 1, "annotations": list(annotations), "data": {"text": text}, "project": 3}


def rasa():
    intents = (
        f"- intent: {name}\n  examples: |\n" + lines(f"    - {t}" for t in of_class(name)) for name in LABELS
    )
    marked = (
        "".join(intents).replace("order", "[order](thing)", 4).replace("number", '[number]{"entity": "n"}', 4)
    )
    return f'version: "3.1"\nnlu:\n{marked}- synonym: card\n  examples: |\n    - credit card\n'


# Each form's files. One alone is named as DATA, and several by their folder.
FILES = {
    "table": {"a.csv": lines(["text,label", *(f'"{t.replace(chr(34), chr(34) * 2)}",{c}' for t, c in ROWS)])},
    "fasttext": {"a.train": lines(f"__label__{label} {text}" for text, label in ROWS)},
    "label-first": {"a.label": lines(f"{label} {text}" for text, label in ROWS)},
    "rasa": {"nlu.yml": rasa()},
    "prodigy": {
        "a.jsonl": objects({"text": t, "_task_hash": 1, "accept": [c], "answer": "accept"} for t, c in ROWS)
    },
    "doccano": {"a.jsonl": objects({"id": 1, "text": t, "label": [c], "Comments": []} for t, c in ROWS)},
    "spacy": {"a.jsonl": objects({"text": t, "cats": {n: float(n == c) for n in LABELS}} for t, c in ROWS)},
    "label-studio": {
        "a.json": json.dumps([task(t, annotation(c)) for t, c in ROWS], indent=1, ensure_ascii=False)
    },
    "class-files": {f"reviews.{label}": lines(of_class(label)) for label in LABELS},
    "parallel": {"texts.txt": lines(t for t, _ in ROWS), "labels.txt": lines(c for _, c in ROWS)},
}
SAVED = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16, gzipped, unfinished": lambda text: gzip.compress(text.rstrip().encode("utf-16")),
}


def write(folder, files, save=str.encode):
    write_files(folder, {name: save(text) for name, text in files.items()})
    return folder / next(iter(files)) if len(files) == 1 else folder


def pairs(data, **flags):
    return sorted(row[:2] for row in read_texts(data, **flags)[1])


def test_every_form_has_its_flag_and_a_sample():
    assert set(typing.get_args(DataFormat)) == FORMATS.keys() == {*FILES, "lines"}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("form", FILES)
def test_each_form_is_detected_and_gives_the_same_rows(form, saved, tmp_path):
    data = write(tmp_path, FILES[form], SAVED[saved])
    assert detect_task(str(data)) == "text"
    assert pairs(data) == sorted(ROWS)


@pytest.mark.parametrize("form", ["fasttext", "label-studio", "parallel"])
def test_a_named_form_is_read_for_prediction_without_its_labels(form, tmp_path):
    found = inputs.from_argument(str(write(tmp_path, FILES[form])), TextSettings(data_format=form))
    assert [item.value for item in found] == [text for text, _ in ROWS]


def test_a_first_word_is_a_label_only_if_it_opens_no_sentence_or_the_user_says_so(tmp_path):
    data = write(
        tmp_path, {"a.txt": lines(f"{('The', 'Some')[n % 2]} parcel {n} is late" for n in range(30))}
    )
    with pytest.raises(
        RegraftError, match=r'(?s)lines like "The parcel 0 is late".*--data-format label-first'
    ):
        pairs(data)
    assert pairs(data, data_format="label-first")[0] == ("parcel 0 is late", "The")
    found = inputs.from_argument(str(data), TextSettings(data_format="lines"))
    assert [item.value for item in found[:2]] == ["The parcel 0 is late", "Some parcel 1 is late"]


def test_fasttext_gives_several_labels_and_its_splits_by_their_endings(tmp_path):
    rows = [f"__label__a {'__label__b ' * (n % 2)}text number {n}" for n in range(30)]
    _, found = read_texts(write(tmp_path, {"c.train": lines(rows[:20]), "c.test": lines(rows[20:])}))
    assert found[20:22] == [("text number 20", "a", "test"), ("text number 21", "a|b", "test")]


def test_parallel_files_keep_their_splits_and_names_and_must_be_equally_long(tmp_path):
    files = {"mapping.txt": "0\tcalm\n1\tangry\n"}
    for split in ("train", "test"):
        files[f"{split}_text.txt"] = lines(f"a {split} text {n}" for n in range(20))
        files[f"{split}_labels.txt"] = "0\n1\n" * 10
    assert read_texts(write(tmp_path, files))[1][-1] == ("a test text 19", "angry", "test")
    (tmp_path / "test_labels.txt").write_text("0\n" * 19)
    with pytest.raises(RegraftError, match=r"test_text.txt has 20 lines and test_labels.txt has 19"):
        read_texts(tmp_path)


GOOD = {"text": "left out of it", "label": "no"}
SET_ASIDE = {
    "prodigy": [GOOD | {"answer": "ignore"}, GOOD | {"answer": "reject"}],
    "doccano": [GOOD | {"label": [], "Comments": []}] * 2,
    "spacy": [GOOD | {"cats": {}}] * 2,
}


@pytest.mark.parametrize("form", SET_ASIDE)
def test_rows_that_the_annotator_set_aside_are_listed_and_count_towards_no_limit(form, tmp_path):
    account, found = read_texts(
        write(tmp_path, {"a.jsonl": FILES[form]["a.jsonl"] + objects(SET_ASIDE[form])})
    )
    assert sorted(row[:2] for row in found) == sorted(ROWS)
    assert [item.file for item in account.rejections] == ["a.jsonl:31", "a.jsonl:32"]
    assert not account.faults


def test_label_studios_annotations_are_decided_by_ground_truth_or_by_a_majority(tmp_path):
    tasks = [
        task("two of the three", annotation("a"), annotation("b"), annotation("b")),
        task("the truth is known", annotation("a", ground_truth=True), annotation("b"), annotation("b")),
        task("one was cancelled", annotation("b", was_cancelled=True), annotation("a")),
        task("they are tied", annotation("a"), annotation("b")),
        task("it was skipped", annotation(was_cancelled=True)),
    ]
    account, found = read_texts(write(tmp_path, {"a.json": json.dumps(tasks)}))
    assert [row[1] for row in found] == ["b", "a", "a"]
    assert [item.reason.split()[1] for item in account.rejections] == ["left", "skipped"]


def test_with_one_label_throughout_a_rejection_in_prodigy_is_the_other_class(tmp_path):
    rows = (
        {"text": t, "label": "RUDE", "answer": ("accept", "reject")[n % 2]} for n, (t, _) in enumerate(ROWS)
    )
    assert [row[1] for row in read_texts(write(tmp_path, {"a.jsonl": objects(rows)}))[1][:2]] == [
        "RUDE",
        "not RUDE",
    ]


SPAN = {"start": 0, "end": 5, "label": "PER"}
PIXELS = [[str(n * place % 256) for place in range(64)] for n in range(30)]
OTHER_DATA = [
    ("a.jsonl", objects({"text": t, "label": [[0, 5, "PER"]]} for t, _ in ROWS), "entities"),
    ("a.jsonl", objects({"text": t, "entities": [SPAN]} for t, _ in ROWS), "entities"),
    ("a.jsonl", objects({"text": t, "spans": [SPAN], "answer": "accept"} for t, _ in ROWS), "entities"),
    (
        "a.jsonl",
        objects({"tokens": t.split(), "ner_tags": [1] * len(t.split())} for t, _ in ROWS),
        "entities",
    ),
    ("a.tsv", "Ann\tB-PER\nsang\tO\nin\tO\nRome\tB-LOC\n\n" * 9, "entities|column of text"),
    (
        "a.csv",
        lines(["emotion,pixels", *(f"{n % 3},{' '.join(row)}" for n, row in enumerate(PIXELS))]),
        "pixels",
    ),
    ("a.csv", lines(f"{n % 3},{','.join(row)}" for n, row in enumerate(PIXELS)), "pixels"),
    ("a.xml", lines(["<?xml ?>", *(f"<s>this is sentence number {n}</s>" for n in range(9))]), "XML"),
    ("a.yml", lines(f"- text: this is sentence number {n}" for n in range(30)), "text,label"),
]


@pytest.mark.parametrize(("name", "content", "said"), OTHER_DATA, ids=range(len(OTHER_DATA)))
def test_what_is_not_texts_with_labels_is_named_and_never_trained_on(name, content, said, tmp_path):
    data = write(tmp_path, {name: content})
    assert detect_task(str(data)) == ("entities" if "entities" in said else "text")
    with pytest.raises(RegraftError, match=said):
        pairs(data)


def test_loose_documents_are_no_classes(tmp_path):
    data = write(tmp_path, {f"doc{n}.txt": lines(t for t, _ in ROWS) for n in range(3)})
    assert detect_task(str(data)) == "text"
    with pytest.raises(RegraftError, match=r"(?s)It has: doc0.txt.*text,label"):
        pairs(data)
