"""Questions as tables, as Parquet, and in the JSON of other tools."""

import gzip
import json

import openpyxl
import pytest
from support.reading import account_for, read_questions
from support.table_files import write_parquet, write_table
from support.task_parts import QUESTIONS
from support.tiny_bert import colour_rows, row, write_rows

from regraft import RegraftError, Settings
from regraft.runners import docker, staging
from regraft.tasks import detect_task
from regraft.tasks.qa.data.squad import Answer
from regraft.tasks.settings import TaskSettings

# "red" is at 8 and at 25, so only an exact offset finds the second.
PASSAGE = '  "Big" red hat,\r\nthen a red cat; café '
QUESTION = "What colour is the cat?"
RED = (Answer("red", 25),)
FLAT = {"id": "a", "context": PASSAGE, "question": QUESTION, "text": "red", "answer_start": 25}
SPAN = {"start": 25, "end": 28, "text": "red", "labels": ["Answer"]}


def read(path, **options):
    assert detect_task(str(path)) == "qa"
    return read_questions(path, **options)


def write_text(path, text):
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("q.csv", {}),
        ("q.csv", {"delimiter": ";", "encoding": "utf-8-sig"}),
        ("q.tsv", {"delimiter": "\t", "encoding": "utf-16"}),
        ("q.xlsx", {}),
    ],
)
def test_a_table_keeps_blanks_quotes_and_line_breaks_so_offsets_need_no_repair(name, options, tmp_path):
    found = read(write_table(tmp_path / name, [FLAT], **options))
    assert [(q.id, q.context, q.answers) for q in found.questions] == [("a", PASSAGE, RED)]
    assert (found.repairs, found.account.warnings) == ([], [])


def test_a_passage_may_be_longer_than_a_lists_line(tmp_path):
    long = FLAT | {"context": "cat, " * 40_000 + "red", "answer_start": 200_000}
    assert read(write_table(tmp_path / "q.csv", [long])).questions[0].answers == (Answer("red", 200_000),)


def test_tsv_without_quoting_keeps_a_leading_quotation(tmp_path):
    path = write_text(tmp_path / "q.tsv", 'Question\tPassage\tAnswer\n"Who" sang?\t"Hi," said Ann\tAnn\n')
    (found,) = read(path).questions
    assert (found.id, found.question, found.answers) == ("1", '"Who" sang?', (Answer("Ann", 11),))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ({"answers": "{'text': ['red'], 'answer_start': [25]}"}, RED),
        ({"answers": "[{'text': np.str_('red'), 'answer_start': np.int64(25)}]"}, RED),
        ({"answer": json.dumps([SPAN])}, RED),
        ({"answer_text": "red", "answer_start": "25.0"}, RED),
        ({"answers": "{'text': array([], dtype=object), 'answer_start': array([], dtype=int32)}"}, ()),
        (
            {"answers": "{'text': array(['red',\n 'hat'], dtype=object), 'answer_start': array([25, 12])}"},
            (*RED, Answer("hat", 12)),
        ),
        ({"answers.text": "['red' 'hat']", "answers.answer_start": "[25 12]"}, (*RED, Answer("hat", 12))),
        ({"answer": "", "is_impossible": "TRUE"}, ()),
        ({"text": "", "answer_start": "-1"}, ()),
    ],
)
def test_answers_are_read_as_each_tool_prints_them(cells, expected, tmp_path):
    plain = dict.fromkeys(cells, "") | {next(iter(cells)): "café"}
    rows = [{"context": PASSAGE, "question": f"{n}?"} | own for n, own in enumerate([cells, plain])]
    found = read(write_table(tmp_path / "q.csv", rows))
    assert [q.answers for q in found.questions] == [expected, (Answer("café", 34),)]
    assert found.account.warnings == []


def test_an_answer_that_looks_like_a_list_or_a_missing_value_is_kept_if_the_passage_has_it(tmp_path):
    lines = ["context,question,answer", "see [1] now,a?,[1]", "None came,b?,None", "in finance,c?,nan"]
    found = read(write_text(tmp_path / "q.csv", "\n".join(lines)))
    assert [q.answers for q in found.questions] == [(Answer("[1]", 4),), (Answer("None", 0),), ()]
    assert "1 questions have an empty answer: line 4" in found.account.doubts[0].text


def test_each_bad_row_of_a_table_is_rejected_with_its_line(tmp_path):
    lines = ["A title", "context,question,answer,answer_start", "a red cat,a?,red,2", "red, red,b?,red,0"]
    lines += ["cut,short", "context,question,answer,answer_start", "red red,c?,red,", "a cat,d?,,2"]
    account = read(write_text(tmp_path / "q.csv", "\n".join(lines))).account
    assert account.accounting() == "5 rows = 1 written + 0 duplicates + 4 rejected"
    assert [(item.where[-6:], item.reason[:38]) for item in account.rejections] == [
        ("line 4", "does not fit the header; put quotes ar"),
        ("line 5", "does not fit the header; put quotes ar"),
        ("line 7", 'its answer "red" has no answer_start, '),
        ("line 8", "has an answer's offset, but not its te"),
    ]


@pytest.mark.parametrize("form", ["csv", "json"])
def test_a_guessed_encoding_is_warned_of(form, tmp_path):
    path = write_table(tmp_path / "q", [FLAT], "cp1252")
    if form == "json":
        path.write_text(json.dumps(FLAT, ensure_ascii=False), "cp1252")
    assert "--encoding" in read(path).account.warnings[0]
    assert read(path, encoding="cp1252").account.warnings == []


def test_one_of_several_sheets_is_read_once_it_is_named(tmp_path):
    book = openpyxl.load_workbook(path := write_table(tmp_path / "q.xlsx", [FLAT]))
    book.copy_worksheet(book.active).title = "dev"
    book["dev"]["A2"] = "b"
    book.save(path)
    with pytest.raises(RegraftError, match="Give --sheet"):
        read(path)
    assert read(path, sheet="dev").questions[0].id == "b"


ASKED = {"qid": "a", "question": QUESTION, "answers": ["RED"]}
JSON_FORMS = {
    "MRQA": [
        {"header": {"dataset": "Cats"}},
        {
            "context": PASSAGE,
            "qas": [ASKED | {"detected_answers": [{"text": "red", "char_spans": [[25, 27]]}]}],
        },
    ],
    "CMRC": [
        [
            {
                "context_text": PASSAGE,
                "qas": [{"query_id": "a", "query_text": QUESTION, "answers": [SPAN]}],
            }
        ]
    ],
    "Label Studio": [
        [
            {
                "id": "a",
                "annotations": [
                    {"was_cancelled": True, "result": [{"value": SPAN | {"start": 8}}]},
                    {"result": [{"value": SPAN}]},
                ],
                "data": {"question": QUESTION, "text": PASSAGE},
            }
        ]
    ],
    "JSON-MIN": [[{"id": "a", "question": QUESTION, "text": PASSAGE, "answer": [SPAN]}]],
    "flat": [FLAT],
    "pandas' columns": [{name: {"7": value} for name, value in FLAT.items()}],
    "pandas' split": [{"columns": list(FLAT), "index": [0], "data": [list(FLAT.values())]}],
    "lists": [{name: [value] for name, value in FLAT.items()}],
}


@pytest.mark.parametrize("form", JSON_FORMS)
def test_other_tools_json_gives_the_same_question(form, tmp_path):
    (path := tmp_path / "q.gz").write_bytes(
        gzip.compress("\n".join(map(json.dumps, JSON_FORMS[form])).encode())
    )
    found = read(path)
    assert [(q.id, q.question, q.context, q.answers[0]) for q in found.questions] == [
        ("a", QUESTION, PASSAGE, RED[0])
    ]
    assert found.account.accounting() == "1 rows = 1 written + 0 duplicates + 0 rejected"


def test_a_data_frame_is_recognised_though_its_ids_fill_the_start(tmp_path):
    columns = {name: dict.fromkeys(range(100), value) for name, value in FLAT.items()}
    columns["id"] = {n: f"{n:01000}" for n in range(100)}
    assert read(write_rows(tmp_path / "q.json", [columns])).account.rows == 100


def test_haystacks_shared_ids_and_not_given_answers(tmp_path):
    answers = [{"text": "red", "answer_start": 25}, {"text": "", "answer_category": "NOT_GIVEN"}]
    paragraphs = [
        {
            "context": f"{PASSAGE}{n}",
            "document_id": n,
            "qas": [{"id": 7, "question": QUESTION, "answers": [answer], "is_impossible": False}],
        }
        for n, answer in enumerate(answers)
    ]
    found = read(write_rows(tmp_path / "q.json", [{"data": [{"paragraphs": paragraphs}]}]))
    assert {q.id: q.answers for q in found.questions} == {"7@0": RED, "7@1": ()}
    assert "like 7@0" in found.account.warnings[0]


def test_squads_rows_are_still_numbered_where_they_have_an_id_under_another_key(tmp_path):
    plain = {"question_id": "x", "question": QUESTION, "context": "red", "answer": "red"}
    assert read(write_rows(tmp_path / "q.json", [plain])).questions[0].id == "1"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"data": [{"story": "a", "questions": [{"input_text": "b?"}], "answers": []}]}, "like CoQA"),
        (
            {"question": "b?", "context": [["T", ["a"]]], "answer": "a", "supporting_facts": []},
            "like HotpotQA",
        ),
        ({"data": [{"storyId": "1", "text": "a", "questions": [{"q": "b?"}]}]}, "like NewsQA"),
        ("story_id,question,answer_char_ranges,story_text\n1,b?,0:1,a", "like NewsQA"),
        ({"0": FLAT, "1": FLAT}, 'orient="records"'),
        ("question,answer,body\nb?,a,a", 'no "context".*"body".*\nRename'),
        ("question,context,answer,Answer\nb?,a,a,a", "several columns named"),
        ("id,question,context,answer\n1,b?,a c,a\n1,b?,a c,c", "uses an id more than once: 1"),
        ("question,context,answer\nb?,,a", '"context" is empty or not text'),
        ("question,context,answer\n", "holds no questions"),
    ],
)
def test_what_is_not_read_is_refused_as_questions_with_a_remedy(content, message, tmp_path):
    path = write_text(tmp_path / "q", content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(RegraftError, match=message):
        read(path)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("question,context,reply\nb?,a,a", 'one of reply, rename that to "answers"'),
        ('{"question": "b?", "context": "a", "answers": [{"span": "a"}]}', 'an object with "text"'),
        ("question,context,answer,is_impossible\nb?,a,,1", "If the answers are withheld"),
    ],
)
def test_what_lies_unused_is_warned_of(content, warning, tmp_path):
    assert warning in read(write_text(tmp_path / "q", content)).account.warnings[0]


def test_held_out_answers_that_are_no_spans_are_warned_of(tmp_path):
    test = write_text(tmp_path / "t.csv", "question,context,answer\nb?,red red,red\nc?,a cat,yes")
    (warning,) = read(write_table(tmp_path / "q.csv", [FLAT]), test_data=test).account.warnings
    assert warning.startswith("No answer is in its passage in 1 held-out questions")


@pytest.mark.parametrize(
    "content",
    [
        '{"image": "a.jpg", "label": "cat", "context": "indoors"}\n' * 2000,
        '{"id": "a", "label": "cat", "context": "indoors"}',
        '{"image": "a.jpg", "question": "What?", "answer": "cat"}',
        "file,question,context,answer\na.png,What?,indoors,cat",
        "image,question,text,label\n1,What?,indoors,cat",
    ],
    ids=range(5),
)
def test_a_list_of_images_is_not_taken_for_questions(content, tmp_path):
    assert detect_task(str(write_text(tmp_path / "list", content))) == "images"


@pytest.fixture
def repository(tmp_path):
    """Has 30 training questions in two shards, 10 for validation, and a test split of 5 without answers."""
    rows, folder = colour_rows(45), tmp_path / "repository"
    hidden = [row(item["id"], item["context"], "FAKE_ANSWER") for item in rows[40:]]
    shards = {"train-00000-of-00002": rows[:20], "train-00001-of-00002": rows[20:30]}
    for name, part in (
        shards | {"validation-00000-of-00001": rows[30:40], "test-00000-of-00001": hidden}
    ).items():
        write_parquet(folder / f"plain_text/{name}.parquet", part)
    (folder / "README.md").write_text("# Colours")
    return folder


def test_a_repository_keeps_its_splits_and_leaves_out_one_without_answers(repository):
    account = read(repository).account
    assert account.accounting() == "40 rows = 40 written + 0 duplicates + 0 rejected"
    assert {r.name for r in account.splits["validation"]} == {f"validation/q0-{n}" for n in range(30, 40)}
    assert len(account.splits["train"]) + len(account.splits["test"]) == 30
    (warning,) = account.warnings
    assert warning.startswith(f"The test split of {repository} was left out, since it has no answers")


def test_a_split_that_is_given_apart_takes_the_place_of_the_repositorys(repository, tmp_path):
    account = read(repository, validation_data=write_table(tmp_path / "v.csv", [FLAT])).account
    assert [r.name for r in account.splits["validation"]] == ["validation/a"]
    assert "--validation-data takes its place" in account.warnings[0]


def test_predict_reads_every_split_and_tells_equal_ids_apart(tmp_path):
    for split in ("train", "test"):
        write_parquet(tmp_path / f"{split}.parquet", [row(0, split)])
    assert [found.value.id for found in QUESTIONS.inputs.from_argument(str(tmp_path), TaskSettings())] == [
        "0@test",
        "0@train",
    ]


def test_a_shard_that_shrinks_after_it_was_listed_is_noticed(repository):
    listing = QUESTIONS.list_data(str(repository), "", "", TaskSettings())
    write_parquet(repository / "plain_text/train-00001-of-00002.parquet", colour_rows(9, seed=1))
    with pytest.raises(RegraftError, match="40 rows counted, but 39 after reading"):
        account_for(listing, TaskSettings())


def test_hugging_faces_mrqa_is_read_from_one_parquet_file(tmp_path):
    detected = {"text": ["Red"], "char_spans": [{"start": [25, 8], "end": [27, 10]}]}
    path = write_parquet(tmp_path / "q.parquet", [ASKED | {"context": PASSAGE, "detected_answers": detected}])
    assert read(path).questions[0].answers[0] == RED[0]


def test_a_folder_of_other_files_of_questions_says_what_to_type(tmp_path):
    for name in ("dev.jsonl", "train.jsonl"):
        write_rows(tmp_path / name, [FLAT])
    with pytest.raises(RegraftError, match=r"(?s)train.jsonl, dev.jsonl.*--validation-data"):
        read(tmp_path)


def test_a_repository_is_staged_and_mounted_with_the_files_that_it_links_to(repository, tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    shard = repository / "plain_text/validation-00000-of-00001.parquet"
    shard.symlink_to(shard.rename(blobs / "0a1b"))
    assert {str(repository), str(blobs)} <= docker._data_paths(Settings(data=repository))
    staged, uploads = staging.plan(Settings(data=repository, cloud={"bucket": "gs://own"}), fetch_model=False)
    assert staged.task == "qa"
    assert sum(name.endswith(".parquet") for name in uploads[staged.data]) == 4
