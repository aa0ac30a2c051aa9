"""regraft compare, on runs of the toy task. tests/test_tasks.py has every task compare real runs."""

import json
import shutil

import pytest
from support.release_files import command, read_json
from support.toy_weeks import register, write_model, write_numbers, write_records

from regraft import RegraftError
from regraft.data.example_index import ExampleIndex
from regraft.model_card import Lineage


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Writes a run's folder, whose model is wrong from 0 to its border."""
    register(monkeypatch)
    monkeypatch.chdir(tmp_path)
    data = write_numbers(tmp_path / "a.numbers", 1000)

    def write(name, border, split_seed=0):
        records = write_records(data, tmp_path / name / "work/steps/1/preprocess/records", split_seed)
        write_model(tmp_path / name / "model", records, border)
        splits = ExampleIndex.read(records).splits
        return {split: {float(number) for number, _, _ in rows} for split, rows in splits.items()}

    return write


def compare(*arguments):
    return json.loads(command("compare", *arguments, "--json"))


@pytest.mark.parametrize(("flags", "split"), [([], "validation"), (["--on-split", "test"], "test")])
def test_each_run_is_compared_with_the_first_in_all_and_for_each_class(run, flags, split):
    numbers = run("a", 0)[split]
    run("b", 10)
    run("c", 0)
    result = compare("a", "b", "c", *flags)
    lost, positive = sum(0 < n < 10 for n in numbers), sum(n > 0 for n in numbers)
    assert (result["split"], result["examples"], result["trained_on"]) == (split, len(numbers), 0)
    first, worse, same = (entry["comparison"] for entry in result["runs"])
    assert first is None
    assert worse["difference"]["value"] == pytest.approx(-100 * lost / len(numbers))
    assert worse["difference"]["high"] < 0
    assert [(row["label"], row["difference"]["value"], row["fell"]) for row in worse["classes"]] == [
        ("positive", pytest.approx(-100 * lost / positive), True),
        ("negative", 0, False),
    ]
    unseen = 100 * (1 - 0.025 ** (1 / len(numbers)))
    assert same["difference"] == pytest.approx({"value": 0, "low": -unseen, "high": unseen})
    assert result["settings"] == {"border": [0, 10, 0]}
    assert any("chose a model's head and epoch" in note for note in result["notes"]) == (
        split == "validation"
    )


def test_runs_with_different_splits_share_what_neither_is_trained_or_tested_on(run):
    a, b = run("a", 0), run("b", 5, split_seed=1)
    result, either = compare("a", "b"), a["validation"] | b["validation"]
    assert result["examples"] == len(a["validation"] & b["validation"])
    assert result["trained_on"] == len(either & (a["train"] | b["train"]))
    assert f"test examples of another run: {len(either & (a['test'] | b['test']))}." in result["notes"][-1]
    assert result["settings"]["split_seed"] == [0, 1]
    assert compare("b", "a")["runs"][1]["score"] == result["runs"][0]["score"]


def test_model_folders_need_data_and_only_what_they_were_trained_on_is_left_out(run):
    splits = run("a", 0)
    run("b", 5)
    with pytest.raises(RegraftError, match=r"a/model is a model, and not a run's folder.*Give --data"):
        compare("a/model", "b")
    result = compare("a/model", "b/model", "--data", "a.numbers", "--measure", "sure-accuracy")
    assert (result["trained_on"], result["validated_on"]) == (len(splits["train"]), len(splits["validation"]))
    assert result["examples"] == 1000 - len(splits["train"])
    assert result["measure"] == "sure accuracy"


def test_a_run_whose_work_folder_is_gone_can_have_its_data_split_again(run, tmp_path):
    run("a", 0)
    run("b", 5)
    before = compare("a", "b")
    shutil.rmtree(tmp_path / "a/work")
    with pytest.raises(RegraftError, match="--data DATA --on-split validation"):
        compare("a", "b")
    assert compare("a", "b", "--data", "a.numbers", "--on-split", "validation")["runs"] == before["runs"]


def test_a_model_that_did_not_record_validation_apart_can_be_compared_on_test_data(run):
    splits = run("old", 0)
    run("new", 5)
    Lineage(examples=Lineage.of_model("old/model").examples).write("old/model")
    with pytest.raises(RegraftError, match=r"(?s)old did not record .* --on-split test"):
        compare("old", "new")
    assert compare("old", "new", "--on-split", "test")["examples"] == len(splits["test"])


def test_the_text_and_the_page_say_the_same_and_names_stay_text(run, tmp_path):
    run("a", 0)
    run("<b>", 10)
    text = command("compare", "a", "<b>", "--out", "page")
    gain = read_json(tmp_path / "page/comparison.json")["runs"][1]["comparison"]["difference"]["value"]
    assert f"<b> against a: significantly worse, {gain:+.1f} points" in text
    assert "  border  0  10" in text
    page = (tmp_path / "page/comparison.html").read_text()
    assert "<h2>&lt;b&gt; against a</h2>" in page
    assert f"Significantly worse:</strong> {gain:+.1f} points" in page
