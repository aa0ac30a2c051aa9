"""--label-map: its file, and what it does to data."""

import json

import pytest
from support.csv_files import read_rows
from support.release_files import command, read_json
from support.tiny_entities import write_entities, write_token_classifier
from support.tiny_texts import write_encoder, write_texts

from regraft import RegraftError
from regraft.data import label_map


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "map.yaml").write_bytes(text.encode(encoding))
    return label_map.read(str(tmp_path / "map.yaml"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_names_are_read_as_they_are_written(encoding, tmp_path):
    text = "# June\r\nno: 01\r\n1.10: 'null'\r\ncafe\u0301: null\r\n'a: b': ~\r\n"
    assert read(tmp_path, text, encoding) == {"no": "01", "1.10": "null", "café": None, "a: b": None}


@pytest.mark.parametrize("pair", [("no", "null"), ("a: b", None), ("# 1", "café"), ("01", "- x")])
def test_an_offered_line_reads_back(pair, tmp_path):
    assert read(tmp_path, label_map.line(*pair)) == dict([pair])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "maps no class"),
        ("a,b", "maps no class"),
        ("a: b\nc:\n", "line 2 does not give one name for another"),
        ("a: [b, c]", "line 1 does not give one name"),
        ("a: b\na: c", 'line 2 maps "a" a second time'),
        ("a: b: c", "not valid YAML"),
    ],
)
def test_a_file_that_is_no_map_is_refused(text, message, tmp_path):
    with pytest.raises(RegraftError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("kept", "given", "expected"),
    [
        ({"a": "b"}, {"b": "c"}, {"a": "c", "b": "c"}),
        ({"a": "b"}, {"b": None}, {"a": None, "b": None}),
        ({"a": "b"}, {"b": "a"}, {"b": "a"}),
        ({"a": None}, {"a": "a"}, {}),
    ],
)
def test_a_new_map_goes_on_from_the_one_that_is_kept(kept, given, expected):
    assert label_map.combined(kept, given) == expected


def test_two_classes_cannot_trade_names():
    with pytest.raises(RegraftError, match="in a circle"):
        label_map.combined({}, {"a": "b", "b": "a"})


def totals(records):
    splits = read_json(records / "manifest.json")["splits"]
    return splits["all"]["per_label"]


def preprocess(data, text, tmp_path, *flags):
    (tmp_path / "map.yaml").write_text(text)
    command(
        "preprocess",
        data,
        "--label-map",
        tmp_path / "map.yaml",
        "--split",
        "none",
        *flags,
        "--out",
        tmp_path / "records",
    )
    return tmp_path / "records"


def test_images_are_merged_or_dropped_and_every_row_is_accounted_for(photos, tmp_path):
    records = preprocess(photos, "green: blue\nred: null", tmp_path)
    assert totals(records) == {"blue": 60}
    rejected = read_rows(records / "rejected.csv")
    assert [(row["label"], row["reason"]) for row in rejected] == [
        ("red", "is of a class that the label map drops")
    ] * 30


def test_an_example_with_several_labels_stays_when_one_is_dropped(tmp_path):
    data = write_texts(tmp_path / "a.csv", 90, several=True)
    given = [set(row["label"].split("|")) for row in read_rows(data)]
    flags = "--multi-label", "--model", write_encoder(tmp_path / "bert"), "--allow", "twins"
    records = preprocess(data, "green: blue\nred: null", tmp_path, *flags)
    assert totals(records) == {"blue": sum(bool(labels & {"green", "blue"}) for labels in given)}
    assert read_json(records / "manifest.json")["written"] == 90


def test_a_name_that_no_example_has_stops_the_command(photos, tmp_path):
    with pytest.raises(RegraftError, match='--label-map names "gren", which no example has'):
        preprocess(photos, "gren: blue", tmp_path)


@pytest.mark.slow
def test_entities_and_a_taggers_answers_are_renamed_alike(tmp_path):
    model = write_token_classifier(tmp_path / "tagger", ["O", "B-COLOUR", "I-COLOUR", "B-THING", "I-THING"])
    data = write_entities(tmp_path / "a.jsonl", 60)
    (tmp_path / "map.yaml").write_text("COLOUR: HUE\nTHING: null")
    plain, mapped = (
        json.loads(command("evaluate", model, data, *flags, "--json", "--out", tmp_path / "scores"))[
            "per_class"
        ]
        for flags in ((), ("--label-map", tmp_path / "map.yaml"))
    )
    assert plain[0]["entities"] == 60
    assert mapped == [plain[0] | {"label": "HUE"}]
