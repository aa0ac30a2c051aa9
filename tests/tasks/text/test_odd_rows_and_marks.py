"""An odd row costs only itself, a mark is no label, and no column of prose goes unread in silence."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.reading import read_questions, read_texts
from support.tiny_bert import colour_rows
from support.tiny_texts import write_csv

from regraft import RegraftError
from regraft.data.tables import text_file
from regraft.settings.data import DoubtKind
from regraft.settings.reading import Reading
from regraft.tasks import detect_task, list_data
from regraft.tasks.settings import TaskSettings
from regraft.tasks.text import inputs
from regraft.tasks.text.settings import TextSettings

TEXTS = [f"the parcel is late by {n} days" for n in range(30)]
ROWS = [(text, "abc"[n % 3]) for n, text in enumerate(TEXTS)]


def written(path, lines):
    path.write_bytes("".join(f"{line}\n" for line in lines).encode(errors="surrogateescape"))
    return path


def rejected(account):
    return {item.file.rpartition(":")[2]: item.reason for item in account.rejections}


@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        ('{"text": "cut sho', "is not valid JSON"),
        ('{"text": "a", "label": [', "is not valid JSON"),
        ("not JSON at all", "is not valid JSON"),
        ('"only a string"', "is not an object"),
        ('{"text": "caf\udce9", "label": "a"}', "is not text in utf-8"),
    ],
)
def test_a_broken_line_of_json_is_rejected_by_its_number(odd, reason, tmp_path):
    lines = [json.dumps({"text": text, "label": label}) for text, label in ROWS]
    account, found = read_texts(
        written(tmp_path / "a.jsonl", [*lines[:9], odd, *lines[9:]]), encoding="utf-8"
    )
    assert [row[:2] for row in found] == ROWS
    assert list(rejected(account)) == ["10"]
    assert rejected(account)["10"].startswith(reason)


def test_a_broken_array_on_one_line_is_an_error_and_not_one_odd_row(tmp_path):
    whole = json.dumps([{"text": text, "label": label} for text, label in ROWS])
    with pytest.raises(RegraftError, match="line 1 is not valid JSON"):
        read_texts(written(tmp_path / "a.json", [whole.replace('"c"}', '"c"', 1)]))


def test_a_broken_line_among_questions_costs_only_itself(tmp_path):
    account = read_questions(
        written(tmp_path / "q.jsonl", [*map(json.dumps, colour_rows(5)), '{"id": '])
    ).account
    assert (account.written, [item.where for item in account.rejections]) == (5, ["q.jsonl, line 6"])


def test_values_and_their_lines_are_the_same_however_the_file_falls_into_parts(tmp_path):
    rows = [
        {"text": f"{text} {'so ' * 9000 * (n % 7)}".strip(), "label": c} for n, (text, c) in enumerate(ROWS)
    ]
    account, found = read_texts(written(tmp_path / "a.json", [json.dumps(rows, indent=1)]))
    assert [row[0] for row in found] == [row["text"] for row in rows]
    assert {row.name for rows in account.splits.values() for row in rows} == {
        f"a.json:{2 + 4 * n}" for n in range(30)
    }


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_stray_quotes_and_control_codes_stay_in_their_own_rows(separator, tmp_path):
    texts = [*TEXTS]
    texts[3:12:2] = (
        '"Never again',
        'she said it"',
        '"Gold" is a plan',
        "back\b\b\bspace here",
        '"left open here',
    )
    lines = (f"{label}{separator}{text}" for text, (_, label) in zip(texts, ROWS, strict=True))
    assert [row[0] for row in read_texts(written(tmp_path / "a.csv", lines))[1]] == texts


def test_a_quote_that_cannot_be_read_rejects_its_line_alone(tmp_path):
    lines = [f'"{text}, again",{label}' for text, label in ROWS]
    account, found = read_texts(written(tmp_path / "a.csv", ["text,label", '"never, closed,a', *lines]))
    assert (len(found), list(rejected(account))) == (30, ["2"])


@pytest.mark.parametrize("name", ["a.tsv", "a.csv"])
def test_one_text_on_each_line_is_neither_merged_at_quotes_nor_cut_at_commas(name, tmp_path):
    texts = ["Well, review", '"It begins', "and goes on", 'and it ends"', *(f"so, {text}" for text in TEXTS)]
    found = inputs.from_argument(str(written(tmp_path / name, ["text", *texts])), TextSettings())
    assert [item.value for item in found] == texts


def test_a_text_that_spills_into_unnamed_columns_is_whole(tmp_path):
    lines = ["v1,v2,,,", *(f"{label},{text},,," for text, label in ROWS), "a,first, second, third,"]
    assert read_texts(written(tmp_path / "a.csv", lines))[1][-1][0] == "first, second, third"


def test_columns_that_are_aligned_with_spaces_are_columns(tmp_path):
    lines = (f"{text:40}{label}" for text, label in ROWS)
    assert [row[:2] for row in read_texts(written(tmp_path / "a.txt", lines))[1]] == ROWS


def test_several_labels_are_noticed_when_they_all_come_last(tmp_path):
    rows = [(f"text number {n}", "abc"[n % 3] + f"|{'de'[n % 2]}" * (n > 21_000)) for n in range(24_000)]
    rows += [("only the fourth", "d"), ("only the fifth", "e")] * 20
    assert list_data("text", str(write_csv(tmp_path / "a.csv", rows)), TaskSettings()).multi_label


def test_the_encoding_is_told_from_an_accent_far_into_a_file(monkeypatch, tmp_path):
    monkeypatch.setattr(text_file, "_BLOCK_BYTES", 128)
    data = write_csv(tmp_path / "a.csv", [*ROWS, ("très bon café à Zürich", "a")])
    assert read_texts(data)[1][-1][0] == "très bon café à Zürich"


def test_too_many_rows_are_refused_from_parquets_footer(tmp_path):
    column = pa.DictionaryArray.from_arrays(
        pa.repeat(pa.scalar(0, pa.int8()), 2_000_001), ["a long text " * 99]
    )
    pq.write_table(pa.table({"text": column, "label": column}), path := tmp_path / "a.parquet")
    with pytest.raises(RegraftError, match="over 2,000,000 rows"):
        read_texts(path)


def flag_table(path, cells):
    return write_csv(
        path, [(t, *cells[n % len(cells)]) for n, t in enumerate(TEXTS)], ("text", "late", "rude")
    )


def labels_in(data, **flags):
    return [row[1] for row in read_texts(data, **flags)[1]]


def test_among_columns_of_one_and_minus_one_the_latter_is_absent(tmp_path):
    data = flag_table(tmp_path / "a.csv", [(1, -1), (1, 1), (-1, 1), (-1, -1)])
    assert labels_in(data, multi_label=True)[:4] == ["late", "late|rude", "rude", ""]


@pytest.mark.parametrize(("mark", "name"), [(-1, "-1"), ("", "blank")])
def test_beside_zeros_a_minus_one_or_a_blank_is_open_until_the_user_says(mark, name, tmp_path):
    data = flag_table(tmp_path / "a.csv", [(1, 0), (1, 1), (mark, 1)])
    account, _ = read_texts(data, multi_label=True)
    assert len(account.faults) == 10
    assert account.faults[0].reason.endswith(f"give --missing-labels={name}")
    assert labels_in(data, multi_label=True, missing_labels=name)[:3] == ["late", "late|rude", "rude"]


def test_a_word_that_only_pads_the_columns_of_labels_is_no_label(tmp_path):
    data = flag_table(tmp_path / "a.csv", [("a", "NONE"), ("NA", "b"), ("b", "NA")])
    assert labels_in(data, label_column="late,rude")[:3] == ["a", "NA|b", "NA|b"]


@pytest.mark.parametrize("mark", ["-", "-1", "N/A"])
def test_a_rare_mark_among_the_classes_is_asked_about(mark, tmp_path):
    data = write_csv(tmp_path / "a.csv", [*ROWS, ("nobody was sure", mark), ("nor of this", mark)])
    (doubt,) = read_texts(data)[0].doubts
    assert (doubt.kind, f"--missing-labels={mark}" in doubt.text) == (DoubtKind.SIMILAR_LABELS, True)
    account, _ = read_texts(data, missing_labels=mark)
    assert (account.labels, len(account.rejections), len(account.faults)) == (["a", "b", "c"], 2, 0)


def test_minus_one_is_a_class_where_it_is_as_common_as_the_others(tmp_path):
    account, _ = read_texts(write_csv(tmp_path / "a.csv", [(t, n % 3 - 1) for n, t in enumerate(TEXTS)]))
    assert (account.labels, account.doubts) == (["-1", "0", "1"], [])


def test_texts_that_all_hold_their_own_labels_name_are_pointed_out(tmp_path):
    def warnings(heading):
        rows = [
            (heading.format(name) + t, name) for t, name in zip(TEXTS, ["sales", "help"] * 15, strict=True)
        ]
        return [
            text
            for text in read_texts(write_csv(tmp_path / "a.csv", rows))[0].warnings
            if "own label" in text
        ]

    assert warnings("Group: shop.{}\n")[0].startswith("30 of the 30 texts")
    assert warnings("") == warnings("Is it for sales or help? ") == []


def two_columns(path, header, first=lambda n: f"what about order {n}"):
    return write_csv(
        path, [(first(n), text, label) for n, (text, label) in enumerate(ROWS)], (*header, "label")
    )


@pytest.mark.parametrize(
    "header",
    [("text", "text_pair"), ("question", "sentence"), ("sentence1", "sentence2"), ("premise", "hypothesis")],
)
def test_columns_that_are_named_like_a_pair_are_asked_about(header, tmp_path):
    data = two_columns(tmp_path / "a.csv", header)
    with pytest.raises(RegraftError, match=f"give --text-column {','.join(header)} --text-pair"):
        read_texts(data)
    assert read_texts(data, text_pair=True)[1][0][0] == ("what about order 0", TEXTS[0])


def test_a_text_that_recurs_with_other_labels_is_half_of_a_pair(tmp_path):
    data = two_columns(tmp_path / "a.csv", ("text", "other"), lambda n: f"what about order {n // 2}")
    with pytest.raises(RegraftError, match="looks like pairs"):
        read_texts(data)


def test_other_prose_is_named_and_is_joined_only_when_asked(tmp_path):
    account, found = read_texts(data := two_columns(tmp_path / "a.csv", ("title", "text")))
    assert found[0][0] == TEXTS[0]
    assert 'more text than is read, in "title"' in account.warnings[0]
    assert read_texts(data, text_column="title,text")[1][0][0] == f"what about order 0\n\n{TEXTS[0]}"


def test_dates_are_no_prose(tmp_path):
    rows = [(label, f"Mon Apr 06 22:{n:02}:45 PDT 2009", text) for n, (text, label) in enumerate(ROWS)]
    account, found = read_texts(write_csv(tmp_path / "a.csv", rows, None), label_column="1")
    assert ([row[:2] for row in found], [w for w in account.warnings if "more text" in w]) == (ROWS, [])


@pytest.mark.parametrize("odd", ['is cut off", "label": "a"}', "null"])
def test_an_odd_first_line_leaves_the_file_json(odd, tmp_path):
    data = written(tmp_path / "a.jsonl", [odd, *(json.dumps({"text": t, "label": c}) for t, c in ROWS)])
    account, found = read_texts(data)
    assert (detect_task(str(data)), [row[:2] for row in found], list(rejected(account))) == (
        "text",
        ROWS,
        ["1"],
    )


def test_a_first_row_with_a_stray_comma_is_no_header(tmp_path):
    account, found = read_texts(written(tmp_path / "a.csv", ["hello, where,z", *map(",".join, ROWS)]))
    assert (account.rows, [row[:2] for row in found][-30:]) == (31, ROWS)


def test_one_nul_does_not_make_texts_a_list_of_images(tmp_path):
    assert (
        detect_task(str(written(tmp_path / "a.csv", ["text,label", *map(",".join, ROWS), "a\0b,a"])))
        == "text"
    )


def test_a_line_without_its_leading_label_is_rejected(tmp_path):
    lines = [f"topic_{label} {text}" for text, label in ROWS]
    account, _ = read_texts(written(tmp_path / "a.txt", [*lines, "Where is my card?"]))
    assert (len(account.labels), rejected(account)) == (3, {"31": "has no label"})


def test_a_row_of_only_minus_ones_was_never_labelled(tmp_path):
    account, found = read_texts(flag_table(tmp_path / "a.csv", [(1, 0), (1, 1), (-1, -1)]), multi_label=True)
    assert (len(found), len(account.rejections), len(account.faults)) == (20, 10, 0)


def test_a_category_that_spacy_lacks_is_unknown(tmp_path):
    cats = [{"a": 1, "b": 1}, {"a": 1, "b": 0}, {"a": 1}]
    data = written(
        tmp_path / "a.jsonl", (json.dumps({"text": t, "cats": cats[n % 3]}) for n, t in enumerate(TEXTS))
    )
    assert labels_in(data)[:3] == ["a|b", "a", "a|b"]
    assert labels_in(data, missing_labels="blank")[:3] == ["a|b", "a", "a"]


def test_a_skipped_task_in_json_of_one_line_is_named_by_its_own_place(tmp_path):
    def task(number, text, label):
        result = [{"from_name": "topic", "value": {"choices": [label]}}]
        return {"data": {"text": text}, "annotations": [{"result": result, "was_cancelled": number == 3}]}

    tasks = [task(number, *row) for number, row in enumerate(ROWS, start=1)]
    assert list(rejected(read_texts(written(tmp_path / "a.json", [json.dumps(tasks)]))[0])) == ["3"]


@pytest.mark.parametrize("line", ["{}\t{}", "{};{}", "{} .@{}", "__label__{1} {0}"])
def test_files_of_labelled_lines_are_not_classes(line, tmp_path):
    for month in ("january", "february"):
        written(tmp_path / f"{month}.txt", (line.format(*row) for row in ROWS))
    with pytest.raises(RegraftError, match=r"holds several tables: .* Name one"):
        read_texts(tmp_path)


def test_an_unusual_separator_before_the_labels_is_named(tmp_path):
    with pytest.raises(RegraftError, match="give --separator @"):
        read_texts(written(tmp_path / "a.txt", map(" .@".join, ROWS)))


@pytest.mark.parametrize(
    "whole",
    [
        {"a": TEXTS[:15], "b": TEXTS[15:]},
        {"train": ROWS},
        {"text": dict(enumerate(TEXTS)), "label": dict(enumerate("abc" * 10))},
    ],
)
def test_one_object_of_many_texts_is_told_which_table_to_write(whole, tmp_path):
    with pytest.raises(
        RegraftError, match=r"in one JSON object.*\nWrite a CSV file with the header text,label"
    ):
        read_texts(written(tmp_path / "a.json", [json.dumps(whole)]))


def test_questions_that_are_answered_by_yes_or_no_are_pairs_to_classify(tmp_path):
    rows = (
        {"question": f"is order {n} late", "passage": t, "answer": n % 2 > 0} for n, t in enumerate(TEXTS)
    )
    assert detect_task(str(data := written(tmp_path / "a.jsonl", map(json.dumps, rows)))) == "text"
    assert read_texts(data, text_pair=True)[0].labels == ["false", "true"]


def test_one_joined_label_is_split_when_told(tmp_path):
    data = write_csv(tmp_path / "a.csv", [*ROWS, ("two things at once", "a#b")])
    assert labels_in(data, multi_label=True)[-1] == "a|b"


def test_a_models_columns_are_not_taken_blindly(tmp_path):
    def predicted(data, columns, settings):
        trained = Reading(settings=settings, columns=columns)
        return inputs.from_argument(str(data), TextSettings(trained=trained))

    moved = write_csv(tmp_path / "a.csv", [(text, f"{text} or so", "2024-01-01") for text in TEXTS], None)
    with pytest.raises(RegraftError, match="like --text-column 1,2"):
        predicted(moved, ["1", "2", "3"], {"text_column": "2,3", "text_pair": "true"})
    titles = write_csv(tmp_path / "b.csv", [(text,) for text in TEXTS], ("title",))
    with pytest.raises(RegraftError, match='trained from "title,body"'):
        predicted(titles, ["title", "body", "label"], {"text_column": "title,body"})


def test_an_empty_file_is_called_empty_whatever_the_task(tmp_path):
    data = str(written(tmp_path / "a.jsonl", []))
    with pytest.raises(RegraftError, match=r"a\.jsonl is empty"):
        list_data(detect_task(data), data, TaskSettings())


@pytest.mark.parametrize("header", [("text", "label"), None])
def test_a_table_whose_texts_begin_with_a_few_names_is_still_a_table(header, tmp_path):
    rows = [(f"{['ann', 'bo'][n % 2]} says {text}", label) for n, (text, label) in enumerate(ROWS)]
    assert [row[:2] for row in read_texts(write_csv(tmp_path / "a.csv", rows, header))[1]] == rows
