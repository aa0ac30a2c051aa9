"""Every form gives the same texts and spans, and no span is lost or moved in silence."""

import contextlib
import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.csv_files import read_rows
from support.pictures import write_files
from support.reading import account_for
from support.release_files import command, read_json
from support.tiny_entities import write_objects
from support.tiny_texts import write_csv, write_encoder

from regraft import RegraftError, storage
from regraft.tasks import detect_task, list_data
from regraft.tasks.entities.data import repairs, rows
from regraft.tasks.entities.data.documents import Span
from regraft.tasks.entities.data.forms.marked_table import marked_up, spans_in
from regraft.tasks.settings import TaskSettings

WORDS = [["😀", "Ann", "Lee", "Bo", "left", "Zürich", "on", "day", str(n), "#", "."] for n in range(6)]
TEXTS = [" ".join(words) for words in WORDS]
SPANS = [(2, 9, "PER"), (10, 12, "PER"), (18, 24, "LOC")]
EXPECTED = [(text, [("Ann Lee", "PER"), ("Bo", "PER"), ("Zürich", "LOC")]) for text in TEXTS]
REST = ["O"] * 5
SCHEMES = {
    "IOB2": ["O", "B-PER", "I-PER", "B-PER", "O", "B-LOC", *REST],
    "IOB1": ["O", "I-PER", "I-PER", "B-PER", "O", "I-LOC", *REST],
    "IOBES": ["O", "B-PER", "E-PER", "S-PER", "O", "S-LOC", *REST],
    "BMES": ["O", "B-PER", "M-PER", "B-PER", "O", "S-LOC", *REST],
    "suffixes": ["O", "PER-B", "PER-I", "PER-B", "O", "LOC-B", *REST],
    "BILOU": ["O", "B-PER", "L-PER", "U-PER", "O", "U-LOC", *REST],
}
TAGS = SCHEMES["IOB2"]
NAMES = ["O", "B-PER", "I-PER", "B-LOC"]


def read(data, **flags):
    """Returns each document's text with its entities' words and types, or else its problem."""
    listing = list_data("entities", str(data), TaskSettings(**flags))
    return [
        row.problem or (one.text, [(one.text[span.start : span.end], span.label) for span in one.spans])
        for row, one in rows.read(listing, 0)
    ]


def conll(tags, line="{word}\t{tag}", opening=""):
    def sentence(words):
        pairs = enumerate(zip(words, tags, strict=True), start=1)
        return "".join(line.format(number=n, word=word, tag=tag) + "\n" for n, (word, tag) in pairs)

    return "\n".join(opening + sentence(words) for words in WORDS)


def lines(make):
    return "".join(json.dumps(make(text), ensure_ascii=False) + "\n" for text in TEXTS)


def named(start, end, label, spans=SPANS):
    return [{start: first, end: stop, label: name} for first, stop, name in spans]


def studio_task(text, *annotations):
    def annotation(spans):
        values = ({"start": a, "end": b, "text": text[a:b], "labels": [name]} for a, b, name in spans or ())
        return {
            "result": [{"type": "labels", "value": value} for value in values],
            "was_cancelled": spans is None,
        }

    return {"data": {"text": text}, "annotations": list(map(annotation, annotations))}


def ann(text):
    return "".join(
        f"T{n}\t{name} {a} {b}\t{text[a:b]}\nA{n}\tSure T{n}\n" for n, (a, b, name) in enumerate(SPANS)
    )


def as_csv(table):
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(table)
    return text.getvalue()


def spacy_2(words):
    tokens = [{"orth": word, "ner": tag} for word, tag in zip(words, SCHEMES["BILOU"], strict=True)]
    return {"id": 0, "paragraphs": [{"sentences": [{"tokens": tokens}]}]}


FILES = {
    **{name: {"a.conll": conll(tags)} for name, tags in SCHEMES.items()},
    "2003": {
        "eng.txt": "-DOCSTART- -X- -X- O\n\n" + conll(TAGS, "{word} NNP B-NP {tag}").replace("NP O", "VP O")
    },
    "numbered": {"a.tsv": conll(TAGS, "{number}\t{word}\t{tag}\tO", "# source = a page\n")},
    "tag first": {"a.bio": conll(TAGS, "{tag}\t{word}")},
    "ids first": {"a.conll": conll(TAGS, "doc/1 0 {number} {word} {tag}", "# text = I saw it so\n")},
    "wikiann": {"train": conll(TAGS, "en:{word}\t{tag}")},
    "a row for each word": {
        "a.csv": as_csv(
            [("Sentence #", "Word", "POS", "Tag")]
            + [
                ("" if place else f"Sentence: {number}", word, "NN", TAGS[place])
                for number, words in enumerate(WORDS)
                for place, word in enumerate(words)
            ]
        )
    },
    "label studio csv": {
        "a.csv": as_csv(
            [("text", "label"), *((t, json.dumps(named("start", "end", "labels"))) for t in TEXTS)]
        )
    },
    "datasets": {
        "a.jsonl": lines(lambda text: {"tokens": text.split(), "pos_tags": [1] * 11, "ner_tags": TAGS})
    },
    "doccano": {"a.jsonl": lines(lambda text: {"id": 1, "text": text, "label": SPANS, "Comments": []})},
    "doccano relations": {
        "a.jsonl": lines(
            lambda text: {"text": text, "entities": named("start_offset", "end_offset", "label")}
        )
    },
    "prodigy": {
        "a.jsonl": lines(
            lambda text: {"text": text, "spans": named("start", "end", "label"), "answer": "accept"}
        )
    },
    "label studio": {"a.json": json.dumps([studio_task(text, SPANS) for text in TEXTS], ensure_ascii=False)},
    "spacy": {"a.jsonl": lines(lambda text: {"text": text, "ents": named("start", "end", "label")})},
    "spacy pairs": {"a.json": json.dumps([[text, {"entities": SPANS}] for text in TEXTS], indent=1)},
    "spacy pairs in lines": {"a.jsonl": lines(lambda text: [text, {"entities": SPANS}])},
    "spacy 2": {"a.json": json.dumps(list(map(spacy_2, WORDS)))},
    "vertex": {
        "a.jsonl": lines(
            lambda text: {
                "textContent": text,
                "textSegmentAnnotations": named("startOffset", "endOffset", "displayName"),
            }
        )
    },
    "marked": {
        "a.csv": "text,marked\n" + "".join(f"{t},{marked_up(t, (Span(*s) for s in SPANS))}\n" for t in TEXTS)
    },
    "brat": {
        f"{n}.{end}": make(text) for n, text in enumerate(TEXTS) for end, make in (("txt", str), ("ann", ann))
    },
}
SAVINGS = {
    "plain": str.encode,
    "Windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("form", FILES)
def test_a_form_is_detected_and_read_however_it_was_saved(form, saving, tmp_path):
    files = {name: SAVINGS[saving](text) for name, text in FILES[form].items()}
    data = write_files(tmp_path / "data", files) / (min(files) if len(files) == 1 else "")
    assert detect_task(str(data)) == "entities"
    assert read(data) == EXPECTED


@pytest.mark.parametrize("above", ["sep=,\n", "Notes of May,,\n,,\n"])
@pytest.mark.parametrize("form", ["a row for each word", "label studio csv", "marked"])
def test_lines_above_a_header_are_passed_over(form, above, tmp_path):
    data = write_files(tmp_path, {"a.csv": (above + FILES[form]["a.csv"]).encode()}) / "a.csv"
    assert detect_task(str(data)) == "entities"
    assert read(data) == EXPECTED


@pytest.mark.parametrize("form", ["IOB2", "doccano", "label studio csv", "brat"])
def test_a_guessed_encoding_is_shown_once(form, tmp_path):
    for name, text in FILES[form].items():
        write_files(tmp_path, {name: text.replace("😀", "é").encode("cp1252")})
    (warning,) = list_data("entities", str(tmp_path), TaskSettings()).sources[0].warnings
    assert "its encoding was guessed" in warning


def test_brat_files_show_each_encoding_that_was_guessed(tmp_path):
    texts = {
        "cp1252": "Ann a quitté Zürich à la fin de l'été.",
        "cp1251": "Ann уехала из Москвы в конце лета.",
    }
    for encoding, text in texts.items():
        write_files(tmp_path, {f"{encoding}.txt": (text * 3).encode(encoding), f"{encoding}.ann": b""})
    warnings = list_data("entities", str(tmp_path), TaskSettings()).sources[0].warnings
    assert ["уехала" in one for one in warnings] == [True, False]


def test_a_table_of_words_follows_the_column_flags_and_gives_splits_and_groups(tmp_path):
    (data := tmp_path / "a.csv").write_text(
        "sentence_id,word,lemma,tag,gold,split,author\n"
        "1,Anns,Ann,O,B-PER,train,x\n1,left,leave,O,O,train,x\n"
        "2,Bo,Bo,B-LOC,B-PER,test,y\n"
        "3,1,000,1000,O,O,train,x\n"
    )
    flags = {"text_column": "lemma", "tag_column": "gold", "group_column": "author"}
    *good, bad = read(data, **flags)
    assert good == [("Ann leave", [("Ann", "PER")]), ("Bo", [("Bo", "PER")])]
    assert bad.startswith("line 5 has more cells than the header")
    listed = rows.read(list_data("entities", str(data), TaskSettings(**flags)), 0)
    assert [(row.split, row.group) for row, _ in listed][:2] == [("", "x"), ("test", "y")]
    with pytest.raises(RegraftError, match='no column "silver"'):
        read(data, tag_column="silver")


def test_a_row_that_is_commented_out_is_mentioned(tmp_path):
    (tmp_path / "a.jsonl").write_text("# " + FILES["doccano"]["a.jsonl"], "utf-8")
    (warning,) = list_data("entities", str(tmp_path), TaskSettings()).sources[0].warnings
    assert "skipped, as they are comments: 1." in warning


def test_bare_types_are_the_scheme_io(tmp_path):
    (data := tmp_path / "a.tsv").write_text(
        "word\ttag\n#Bath\tLOC\n\n" + conll([tag[2:] or tag for tag in TAGS])
    )
    assert read(data)[:2] == [
        ("#Bath", [("#Bath", "LOC")]),
        (TEXTS[0], [("Ann Lee Bo", "PER"), ("Zürich", "LOC")]),
    ]


def test_several_docstart_lines_make_documents_of_the_sentences(tmp_path):
    (data := tmp_path / "a.conll").write_text(f"-DOCSTART-\tO\n\n{conll(TAGS)}\n" * 2)
    assert read(data) == [("\n".join(TEXTS), EXPECTED[0][1] * 6)] * 2


def test_two_columns_of_entities_are_asked_about(tmp_path):
    (data := tmp_path / "a.conll").write_text(conll(TAGS, "{word}\tB-X\t{tag}"))
    with pytest.raises(RegraftError, match=r"columns 2, 3\. .*--tag-column"):
        read(data)
    assert read(data, tag_column="3") == EXPECTED


def test_a_line_without_a_tag_costs_only_its_sentence(tmp_path):
    (data := tmp_path / "a.conll").write_text(conll(TAGS).replace("left\tO", "left", 1))
    assert read(data) == ["line 5 has no tag", *EXPECTED[1:]]


def test_numbers_get_their_names_from_parquet_or_from_the_user(tmp_path):
    columns = {"tokens": WORDS, "ner_tags": [list(map(NAMES.index, TAGS))] * 6}
    features = {"ner_tags": {"feature": {"names": NAMES, "_type": "ClassLabel"}, "_type": "List"}}
    table = pa.table(columns).replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": features}})}
    )
    pq.write_table(table, data := tmp_path / "a.parquet")
    assert (detect_task(str(data)), read(data)) == ("entities", EXPECTED)
    with pytest.raises(RegraftError, match="--tag-names"):
        read(data := write_objects(tmp_path / "a.jsonl", table.to_pylist()))
    assert read(data, tag_names=",".join(NAMES)) == EXPECTED


def test_vertex_rows_give_their_split_and_may_name_a_file(bucket, tmp_path):
    storage.write_bytes(f"{bucket}/1.txt", b"Ann left")
    marks = {"textSegmentAnnotations": [{"endOffset": "3", "displayName": "PER"}]}
    given = [
        marks | text | {"dataItemResourceLabels": {"aiplatform.googleapis.com/ml_use": use}}
        for text, use in (
            ({"textGcsUri": f"{bucket}/1.txt"}, "training"),
            ({"textContent": "Tom left"}, "test"),
        )
    ]
    listing = list_data("entities", str(write_objects(tmp_path / "a.jsonl", given)), TaskSettings())
    found = [(row.split, one.text, one.spans) for row, one in rows.read(listing, 0)]
    assert found == [("", "Ann left", [Span(0, 3, "PER")]), ("test", "Tom left", [Span(0, 3, "PER")])]


def test_texts_that_have_a_class_of_their_own_too_stay_with_that_task(tmp_path):
    given = ({"text": text, "intent": "leave", "entities": named("start", "end", "entity")} for text in TEXTS)
    assert detect_task(str(data := write_objects(tmp_path / "a.jsonl", given))) == "text"
    assert read(data) == EXPECTED


def test_what_an_annotator_set_aside_is_listed_and_counts_towards_no_limit(tmp_path):
    tasks = [
        studio_task(TEXTS[0], SPANS, SPANS, []),
        studio_task(TEXTS[1], None),
        studio_task(TEXTS[2], SPANS, []),
    ]
    listing = list_data("entities", str(write_objects(tmp_path / "a.json", tasks)), TaskSettings())
    account = account_for(listing, TaskSettings())
    assert (account.written, len(account.rejections), len(account.faults)) == (1, 2, 0)


@pytest.mark.parametrize("is_inclusive", [False, True])
@pytest.mark.parametrize(
    ("length", "about"),
    [
        (len, ""),
        (lambda text: len(text.encode("utf-16-le")) // 2, "; offsets in utf-16"),
        (lambda text: len(text.encode()), "; offsets in bytes"),
        (lambda text: len(text.replace("\r\n", "\n")), "; offsets in lf"),
    ],
)
def test_what_offsets_count_is_recognised_for_the_whole_file(length, about, is_inclusive, tmp_path):
    texts = [f"Hello\r\n\r\n{text}" for text in TEXTS]
    spans = [
        (length(texts[0][: a + 9]), length(texts[0][: b + 9]) - is_inclusive, name) for a, b, name in SPANS
    ]
    data = write_objects(tmp_path / "a.jsonl", ({"text": text, "label": spans} for text in texts))
    assert [spans for _, spans in read(data)] == [spans for _, spans in EXPECTED]
    (source,) = list_data("entities", str(data), TaskSettings()).sources
    assert source.about == f"JSON{about}{'; inclusive ends' * is_inclusive}"


def test_offsets_that_fit_in_two_ways_or_in_none_are_asked_about(tmp_path):
    data = write_objects(tmp_path / "a.jsonl", [{"text": "😀他住在北京市", "label": [[5, 7, "LOC"]]}])
    with pytest.raises(RegraftError, match="two ways"):
        read(data)
    assert read(data, offsets="utf-16", inclusive_ends=False)[0][1] == [("北京", "LOC")]
    write_objects(data, ({"text": text, "label": [[21, 22, "LOC"]]} for text in TEXTS))
    with pytest.raises(RegraftError, match="6 of the 6 spans"):
        read(data)


@pytest.mark.parametrize("odd", [[2, 99, "PER"], [2, 2, "PER"], [2, 4, "PER"]])
def test_one_careless_span_never_shifts_the_others_where_words_have_no_spaces(odd, tmp_path):
    given = [{"text": f"今天张三丰去了北京大学上第{n}节课", "label": [[2, 5, "PER"]]} for n in range(30)]
    with contextlib.suppress(RegraftError):
        assert read(write_objects(tmp_path / "a.jsonl", [*given, given[0] | {"label": [odd]}]))[0][1] == [
            ("张三丰", "PER")
        ]
    assert read(tmp_path / "a.jsonl", offsets="characters", inclusive_ends=False)[0][1] == [("张三丰", "PER")]


@pytest.mark.parametrize(
    "more",
    [
        {"entities": [{"name": "Ann"}], "label": "a"},
        {"tokens": ["Ann", "left"], "labels": ["news", "people"]},
        {"spans": [[0, 3, "PER"]], "topic": "people"},
    ],
)
def test_data_for_classifying_is_not_claimed(more, tmp_path):
    assert (
        detect_task(str(write_objects(tmp_path / "a.jsonl", ({"text": t} | more for t in TEXTS)))) == "text"
    )


@pytest.mark.parametrize(
    ("span", "problem"),
    [
        ([2, 99, "PER"], "has a span from 2 to 99, which is not between characters of its text"),
        (
            {"start": 2, "end": 5, "label": "PER", "text": "Eve"},
            'has a span from 2 to 5 that should be "Eve", and is "Ann"',
        ),
        ([2, None, "PER"], "has a span without a start, an end and one label"),
    ],
)
def test_a_span_that_cannot_be_placed_rejects_its_text(span, problem, tmp_path):
    given = [{"text": text, "label": SPANS if n else [span]} for n, text in enumerate(TEXTS)]
    assert read(write_objects(tmp_path / "a.jsonl", given)) == [problem, *EXPECTED[1:]]


def test_every_span_that_is_repaired_is_listed(tmp_path):
    text = "Ann Lee met the Bank of Leeds in north and south\nYorkshire"
    marks = ["PER 0 8", "PER 0 7", "ORG 16 29", "LOC 24 29", "LOC 33 38;49 58", "LOC 43 48;49 58", "X 9 11"]
    files = {"a.txt": text, "a.ann": "".join(f"T{n}\t{mark}\n" for n, mark in enumerate(marks))}
    data = write_files(tmp_path / "data", {name: content.encode() for name, content in files.items()})
    command(
        "preprocess",
        data,
        "--model",
        write_encoder(tmp_path / "bert"),
        "--split",
        "none",
        "--out",
        tmp_path / "out",
    )
    assert [(row["text"], row["what"]) for row in read_rows(tmp_path / "out/repaired.csv")] == [
        ("Ann Lee ", "trimmed: it has whitespace at an end"),
        ("Ann Lee", "dropped: it is given twice"),
        ("north and south\nYorkshire", "not trained on: it has several parts"),
        ("Leeds", "not trained on: it overlaps another"),
        ("et", "widened for training: it cuts a word"),
    ]
    assert read_json(tmp_path / "out/manifest.json")["notes"] == ["6 entities: 6 in all"]


def test_training_gets_whole_words_and_the_longest_of_overlaps():
    spans = [Span(0, 2, "A"), Span(4, 7, "B"), Span(4, 12, "C")]
    assert repairs.targets("Ann Lee Road", spans)[0] == [Span(0, 3, "A"), Span(4, 12, "C")]


def test_a_copy_with_other_spans_is_rejected_and_a_changed_span_changes_the_data(tmp_path):
    given = [{"text": TEXTS[0], "label": SPANS}] * 2 + [{"text": TEXTS[0], "label": SPANS[1:]}]
    listing = list_data("entities", str(write_objects(tmp_path / "a.jsonl", given)), TaskSettings())
    account = account_for(listing, TaskSettings(split="none"))
    assert account.accounting() == "3 rows = 1 written + 1 duplicate + 1 rejected"
    assert account.notes == ["8 entities: 3 in all, 5 in texts that were left out"]
    model = write_encoder(tmp_path / "bert")
    for name, row in (("old", given[0]), ("new", given[2])):
        data = write_objects(tmp_path / f"{name}.jsonl", [row])
        command("preprocess", data, "--model", model, "--split", "none", "--out", tmp_path / name)
    old, new = (read_json(tmp_path / name / "manifest.json") for name in ("old", "new"))
    assert (old["labels"] == new["labels"], old["fingerprint"] == new["fingerprint"]) == (True, False)


def test_marks_are_told_from_a_texts_own_brackets(tmp_path):
    text = "see [this](link) by Ann [1]"
    assert spans_in("see [this](link) by [Ann [1]](PER)", text) == [Span(20, 27, "PER")]
    assert spans_in("[[Ann]](PER)", "[Ann]") == [Span(0, 5, "PER")]
    data = write_csv(
        tmp_path / "a.csv", [(text, text), (text, "by [Ann](PER)"), (text, "")], ("text", "marked")
    )
    unmarked, changed, unfilled = read(data)
    assert (unmarked, changed[:15], unfilled) == ((text, []), "is not its text", "has no label")


@pytest.mark.parity
@pytest.mark.parametrize("form", ["conll", "standoff"])
def test_the_test_split_of_ncbi_disease_has_960_mentions(form, real_data):
    listing = list_data("entities", str(real_data / "ncbi_disease" / form), TaskSettings())
    assert sum(len(one.spans) for row, one in rows.read(listing, 0) if row.split == "test") == 960
