"""--task on every command that takes DATA, and the warnings that check shares with a run."""

import json
import os

import pytest
from support.pictures import write_classes
from support.release_files import command, unpack
from support.table_files import write_parquet, write_table
from support.tiny_bert import colour_rows, row, write_rows, write_transformers
from typer.main import get_command

from regraft import RegraftError
from regraft.cli import app


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return write_transformers(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="module")
def questions(tmp_path_factory):
    """Has one question of 41 tokens, one answer of 70, and much that is unknown."""
    rows = [*colour_rows(60), row("long", "a red cat", "red", question="what " * 40 + "?")]
    rows += [row("wide", "cat " * 80, "cat " * 69 + "cat"), row("other", "кот " * 200 + "red", "red")]
    return write_table(tmp_path_factory.mktemp("questions") / "q.csv", rows, "cp1251")


@pytest.fixture(scope="module")
def windows(questions, bert, tmp_path_factory):
    command("preprocess", questions, "--model", bert, "--out", out := tmp_path_factory.mktemp("windows"))
    return out


def test_every_command_that_takes_data_has_the_flag():
    commands = get_command(app).commands
    names = [
        "run",
        "compile",
        "check",
        "preprocess",
        "evaluate",
        "extract",
        "compare",
        "show",
        "count",
        "predict",
    ]
    for found in (*map(commands.get, names), commands["schedule"].commands["apply"]):
        assert any("--task" in parameter.opts for parameter in found.params), found.name


def test_check_gives_the_warnings_of_preprocess(questions, bert, windows):
    warnings = json.loads(command("check", questions, "--model", bert, "--json"))["warnings"]
    assert warnings == json.loads((windows / "manifest.json").read_text())["warnings"]
    expected = ("--encoding", "tokens are unknown", "1 answers fit in no window", "1 questions are cut to 32")
    assert all(part in warning for part, warning in zip(expected, warnings, strict=True))


@pytest.mark.sweep
def test_check_says_what_it_could_not_check_without_the_default_vocabulary(questions, cli, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    done = cli("check", questions, "--json", env=os.environ | offline)
    assert json.loads(done.stdout)["warnings"][-1].startswith("Not checked: unknown tokens")


def test_check_names_the_settings_that_a_run_would_refuse_or_not_use(photos, tmp_path):
    with pytest.raises(RegraftError, match="has no use for --doc-stride"):
        command("check", photos, "--doc-stride", 8)
    (config := tmp_path / "settings.yaml").write_text("mode: features\nepochs: 3")
    assert "no step of --mode features uses --epochs" in command("check", photos, "--config", config)


def test_the_flag_overrides_what_the_data_looks_like(tmp_path):
    images = write_classes(tmp_path / "photos", {"red": 2, "green": 2}).rglob("*.png")
    rows = [
        {"image": str(path), "label": path.parent.name, "question": "?", "context": "-"} for path in images
    ]
    data = write_rows(tmp_path / "list.jsonl", rows)
    assert command("preprocess", data, "--task", "images", "--out", tmp_path / "out").startswith("Wrote 4 ")


@pytest.mark.parametrize(("name", "said"), [("extract", "has no features"), ("show", "which is for image")])
def test_a_command_that_is_not_for_questions_says_so(name, said, questions, tmp_path):
    with pytest.raises(RegraftError, match=said):
        command(name, questions, "--task", "qa", "--out", tmp_path / "out.png")


def test_questions_that_fail_as_images_are_named(questions, tmp_path):
    with pytest.raises(RegraftError, match="looks like data for question answering"):
        command("show", questions, "--out", tmp_path / "out.png")


def test_count_reconciles_windows_with_their_questions(questions, windows, tmp_path):
    assert "As expected: 63 rows = 63 written" in command("count", windows, "--expect", questions)
    with pytest.raises(RegraftError, match="Expected 5 rows, but"):
        command("count", windows, "--expect", write_rows(tmp_path / "other.jsonl", colour_rows(5)))
    with pytest.raises(RegraftError, match="--task images does not suit"):
        command("count", windows, "--expect", questions, "--task", "images")


@pytest.mark.sweep
def test_a_model_scores_and_answers_every_form_alike_and_refuses_another_task(tmp_path):
    model, rows = unpack(tmp_path / "released") / "question-model", colour_rows(12, seed=5)
    write_parquet(tmp_path / "repository/data/test-00000-of-00001.parquet", rows)
    forms = [
        write_rows(tmp_path / "q.jsonl", rows),
        write_table(tmp_path / "q.csv", rows),
        tmp_path / "repository",
    ]
    answers = {command("predict", model, data, "--task", "qa") for data in forms}
    scores = {command("evaluate", model, data, "--out", tmp_path / "scores") for data in forms}
    assert (len(answers), len(scores)) == (1, 1)
    assert "on 12 questions" in scores.pop()
    for arguments in (["predict"], ["evaluate", "--out", tmp_path / "scores"]):
        with pytest.raises(RegraftError, match=r"--task images does not suit .*question answering"):
            command(*arguments, model, forms[0], "--task", "images")
    with pytest.raises(RegraftError, match="--task images does not suit"):
        command("compare", model, model, "--data", forms[0], "--task", "images")
