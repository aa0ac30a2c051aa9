"""Reading SQuAD, checking offsets, and cutting windows."""

import csv
import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.task_parts import QUESTIONS
from support.tiny_bert import TOKENS, colour_rows, row, write_rows, write_transformers
from typer.testing import CliRunner

from regraft import RegraftError
from regraft.backbones.text.weights import EncoderCheckpoint
from regraft.cli import app
from regraft.records.count import verify
from regraft.tasks import detect_task
from regraft.tasks.qa import decoding, evaluate, windows
from regraft.tasks.qa.backbone import SPAN_HEAD
from regraft.tasks.qa.data import checks, records, squad
from regraft.tasks.qa.data.squad import Answer, Question
from regraft.tasks.settings import TaskSettings


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return str(write_transformers(tmp_path_factory.mktemp("bert")))


@pytest.fixture(scope="module")
def tokenizer(bert):
    return EncoderCheckpoint(bert, head=SPAN_HEAD).tokenizer


@pytest.fixture
def convert(bert, tmp_path):
    def run(data, test="", out="out", **options):
        data = write_rows(tmp_path / "in.jsonl", data) if isinstance(data, list) else data
        listing = QUESTIONS.list_data(str(data), "", str(test), TaskSettings())
        options = TaskSettings(**{"split": "none"} | options)
        return QUESTIONS.preprocess(listing, str(tmp_path / out), options, backbone=bert)

    return run


def test_nested_and_flat_files_give_equal_records(convert, tmp_path):
    question = {"id": "1", "question": "What colour?", "answers": [{"text": "red", "answer_start": 4}]}
    nested = json.dumps(
        {"version": "1.1", "data": [{"paragraphs": [{"qas": [question], "context": "the red cat"}]}]}
    )
    forms = {
        "a.json": nested.encode(),
        "b.gz": gzip.compress(nested.encode()),
        "c.txt": nested.encode("utf-16"),
    }
    convert([row("1", "the red cat", "red")], out="flat")
    for name, data in forms.items():
        (tmp_path / name).write_bytes(data)
        assert detect_task(str(tmp_path / name)) == "qa"
        convert(tmp_path / name)
        shard = "all-00000-of-00001.tfrecord"
        assert (tmp_path / "out" / shard).read_bytes() == (tmp_path / "flat" / shard).read_bytes()


def test_questions_with_no_one_or_two_answers_are_all_kept(convert, tmp_path):
    two = row("2", "the red cat") | {"answers": {"text": ["red", "red cat"], "answer_start": [4, 4]}}
    manifest = convert([row("0", "the cat"), row("1", "a red hat", "red"), two])
    assert manifest.splits["all"].per_label == {"answerable": 2, "unanswerable": 1}
    questions = records.read_questions(str(tmp_path / "out"), manifest, "all")
    assert {question.id: len(question.answers) for question in questions} == {"0": 0, "1": 1, "2": 2}
    targets = [
        [TOKENS[n] for n in w.ids[w.start : w.end + 1]]
        for w in records.read_windows(str(tmp_path / "out"), manifest, "all")
    ]
    assert sorted(targets) == [["[CLS]"], ["red"], ["red"]]


def test_withheld_answers_are_not_unanswerable(convert):
    assert convert([row("0", "the cat"), row("1", "the hat")]).labels == ["answers withheld"]


def test_repeated_ids_are_refused(convert):
    with pytest.raises(RegraftError, match="uses an id more than once: 7"):
        convert([row(7, "the cat"), row("7", "the hat")])


@pytest.mark.parametrize(
    ("context", "text", "offset", "expected"),
    [
        ("\U0001f680 Paris", "Paris", 3, Answer("Paris", 2)),
        ("a\r\nb\r\nx x", "x", 4, Answer("x", 6)),
        ("é" * 30 + " x " + "y" * 25 + " x", "x", 61, Answer("x", 31)),
        ("in PARIS now", "Paris ", 3, Answer("PARIS", 3)),
        ("a cafe\u0301", "café", 40, Answer("cafe\u0301", 2)),
        ("red and red", "red", 8, Answer("red", 8)),
    ],
)
def test_an_offset_is_repaired_where_that_is_unambiguous(context, text, offset, expected):
    assert checks.align_answer(Answer(text, offset), context) == expected


@pytest.mark.parametrize(("text", "message"), [("red", "occurs 2 times"), ("blue", "not in the passage")])
def test_an_ambiguous_or_absent_answer_is_not_aligned(text, message):
    with pytest.raises(checks.AlignmentError, match=message):
        checks.align_answer(Answer(text, 4), "red and red")


def test_repairs_and_rejects_are_listed_and_a_held_out_file_stays_whole(convert, tmp_path):
    rows = [
        row("moved", "a red cat", "red", 3),
        row("twice", "red and red", "red", 4),
        row("copy", "a red cat", "red"),
    ]
    held_out = write_rows(tmp_path / "t.jsonl", [row(key, "blue or blue", "blue", 3) for key in "ab"])
    manifest = convert(rows, held_out, split="100/0/0")
    assert manifest.accounting() == "5 rows = 3 written + 1 duplicate + 1 rejected"
    assert manifest.splits["test"].examples == 2
    assert manifest.first_rejections[0].file == "twice"
    with open(tmp_path / "out/repaired.csv") as file:
        assert [(line["id"], line["found"]) for line in csv.DictReader(file)] == [
            ("moved", "2"),
            ("a", "none"),
            ("b", "none"),
        ]


def test_a_passage_goes_whole_into_one_split_and_windows_fill_exact_shards(convert, tmp_path):
    rows = [
        row(f"{p}-{q}", f"red {'cat ' * 50}{p}", "red", question=f"{q}?") for p in range(30) for q in range(3)
    ]
    manifest = convert(rows, split="40/30/30", max_seq_length=32, doc_stride=12, records_per_shard=50)
    totals = verify(str(tmp_path / "out"))
    passages = [
        {q.context for q in records.read_questions(str(tmp_path / "out"), manifest, s)} for s in totals
    ]
    assert sum(map(len, passages)) == 30
    assert manifest.written == 90
    assert sum(totals.values()) == 360
    assert {shard.records for shard in manifest.splits["train"].shards[:-1]} == {50}


def test_much_unknown_text_is_warned_of(convert):
    assert convert([row("1", "красный кот red", "red")]).warnings[0].startswith("67% of the passages' tokens")


@given(st.integers(1, 200), st.integers(1, 200), st.data())
def test_every_token_and_every_short_answer_lies_in_a_window(tokenizer, length, stride, data):
    first = data.draw(st.integers(0, length - 1))
    answer = Answer(" ".join(["cat"] * min(data.draw(st.integers(1, 25)), length - first)), 4 * first)
    sizes = windows.WindowSizes(max_seq_length=64, doc_stride=stride, max_query_length=8)
    (example,) = windows.make_examples(
        [Question("1", "what " * 20, "cat " * length, (answer,))], tokenizer, sizes
    )
    assert {w.first + n for w in example.windows for n in range(w.length)} == set(range(length))
    assert max(len(window.ids) for window in example.windows) <= 64
    targets = {(w.start - w.offset + w.first, w.end - w.start + 1) for w in example.windows if w.start}
    assert targets == {(first, len(answer.text.split()))}


@pytest.mark.parametrize(
    ("options", "message"),
    [({"max_seq_length": 65}, "takes 64 tokens"), ({"max_query_length": 60}, "no room")],
)
def test_window_sizes_that_cannot_work_are_refused(bert, options, message):
    with pytest.raises(RegraftError, match=message):
        windows.choose_sizes(TaskSettings(**options), EncoderCheckpoint(bert, head=SPAN_HEAD).config)


@pytest.mark.parametrize(
    ("context", "answer"),
    [
        ("他住在北京。", "北京"),
        ("the Cafe\u0301 door", "Cafe\u0301"),
        ("[SEP] " + "cat " * 196 + "Paris", "Paris"),
        ("cat " * 57 + "red hat " + "cat " * 99, "red hat"),
    ],
)
def test_an_answer_is_cut_from_the_passage_by_its_characters(tokenizer, context, answer):
    config = decoding.AnswerConfig(
        sizes=windows.WindowSizes(max_seq_length=64, doc_stride=64, max_query_length=8)
    )
    (example,) = windows.make_examples(
        [Question("1", "what colour?", context, (Answer(answer, context.index(answer)),))],
        tokenizer,
        config.sizes,
    )
    logits = [9.0 * (np.arange(len(w.ids)) == np.array([[w.start], [w.end]])) for w in example.windows]
    prediction = decoding.decode(example, logits, config)
    assert prediction.answer == answer
    assert prediction.start == context.index(answer)
    assert all((window.ids == tokenizer.template.closing).sum() == 2 for window in example.windows)


SCORED = [
    Question("0", "", "", (Answer("The red cat", 0),)),
    Question("1", "", "", ()),
    Question("2", "", "", ()),
]


def test_answerable_and_unanswerable_questions_are_scored_together_and_apart():
    assert evaluate.score({"0": "a Red, hat", "1": "", "2": "x"}, SCORED) == pytest.approx(
        {"examples": 3, "exact_match": 100 / 3, "f1": 50}
        | {"has_answer_examples": 1, "has_answer_exact_match": 0, "has_answer_f1": 50}
        | {"no_answer_examples": 2, "no_answer_exact_match": 50, "no_answer_f1": 50}
    )


def test_the_best_null_threshold_lies_midway_between_right_and_wrong_answers():
    assert evaluate.best_threshold(["red cat", "x", "y"], [3.0, 5.0, 9.0], SCORED) == 4.0


def test_the_check_command_describes_a_text_model(bert, tmp_path):
    data = write_rows(tmp_path / "q.jsonl", colour_rows(90))
    result = CliRunner().invoke(app, ["check", str(data), "--model", bert, "--json"])
    assert json.loads(result.stdout)["model"].endswith("uncased) at 64 tokens")


def test_the_preprocess_command_converts_questions(bert, tmp_path):
    data = write_rows(tmp_path / "q.jsonl", colour_rows(90))
    result = CliRunner().invoke(app, ["preprocess", str(data), "--model", bert, "--out", f"{tmp_path}/out"])
    assert result.stdout.startswith("Wrote 90 records")


@pytest.mark.parity
def test_the_scorer_agrees_with_the_official_one(real_data):
    questions = squad.read(str(real_data / "squad/dev-v1.1.json"), "dev")
    answers = json.loads((real_data / "squad/predictions-dev-v1.1-bert-ensemble.json").read_bytes())
    scores = evaluate.score(answers, questions)
    assert (round(scores["exact_match"], 3), round(scores["f1"], 3)) == (86.206, 92.196)
