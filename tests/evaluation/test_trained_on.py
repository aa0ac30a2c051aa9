"""No score counts what the model was trained on."""

import json
from pathlib import Path

import pytest
from support.release_files import command, read_json
from support.toy_weeks import register, write_model, write_numbers, write_records

from regraft import RegraftError, Settings
from regraft.data.example_index import ExampleIndex
from regraft.model_card import Lineage
from regraft.registry.entries import Origin
from regraft.runners import staging
from regraft.steps.evaluate import evaluate
from regraft.steps.report import write_report


@pytest.fixture
def model(tmp_path, monkeypatch):
    """It is wrong from 0 to 10."""
    register(monkeypatch)
    records = write_records(write_numbers(tmp_path / "a.numbers"), tmp_path / "records")
    return write_model(tmp_path / "model", records, border=10)


def numbers(records, *splits):
    return {float(name) for split in splits for name, _, _ in ExampleIndex.read(str(records)).splits[split]}


def accuracy(numbers):
    return sum(not 0 < number < 10 for number in numbers) / len(numbers)


def test_evaluate_leaves_out_what_the_model_has_seen(model, tmp_path):
    printed = command("evaluate", model, tmp_path / "a.numbers", "--out", tmp_path / "scores")
    metrics, unseen = read_json(tmp_path / "scores/metrics.json"), numbers(tmp_path / "records", "test")
    assert (metrics["examples"], metrics["trained_on"]) == (len(unseen), 400 - len(unseen))
    assert metrics["accuracy"] == metrics["unseen"]["accuracy"] == pytest.approx(accuracy(unseen))
    assert printed.startswith(f"Scored: accuracy {accuracy(unseen):.1%}")
    assert f"left out {400 - len(unseen)} of 400" in printed
    page = (tmp_path / "scores/report.html").read_text()
    assert "The scores leave them out." in page
    assert f"<title>Regraft report: a.numbers, scored by {tmp_path.name}/model</title>" in page


def test_an_export_is_checked_on_all_the_data_and_scored_on_what_is_new(colour_model, tmp_path):
    root = Path(colour_model).parent
    command("export", colour_model, "--format", "onnx", "--data", root / "photos", "--out", tmp_path)
    score = read_json(tmp_path / "export.json")["score"]
    held_out = read_json(root / "records/manifest.json")["splits"]["test"]["examples"]
    assert (score["examples"], score["export"], score["agreement"]["rows"]) == (held_out, 100, 300)


def test_evaluate_on_nothing_but_training_data_has_no_score(model, tmp_path):
    lines = (f"{n} {'positive' if n > 0 else 'negative'}\n" for n in numbers(tmp_path / "records", "train"))
    (data := tmp_path / "train.numbers").write_text("".join(lines))
    metrics = json.loads(command("evaluate", model, data, "--out", tmp_path / "scores", "--json"))
    assert metrics["trained_on"] == len(numbers(tmp_path / "records", "train"))
    assert (metrics["examples"], metrics["accuracy"], metrics["unseen"]) == (0, None, None)


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_model_without_its_list_of_examples_is_not_scored(model, tmp_path, harm):
    harm(lineage := tmp_path / "model/trained_on.json")
    with pytest.raises(RegraftError, match="Copy the whole model folder again"):
        evaluate(model, str(tmp_path / "records"), str(tmp_path / "scores"))
    lineage.write_text('{"format_version": 1, "examples": []}')
    assert evaluate(model, str(tmp_path / "records"), str(tmp_path / "scores")).metrics["trained_on"] == 0


def test_a_runs_own_score_leaves_out_what_an_ancestor_has_seen(model, tmp_path):
    records = write_records(tmp_path / "a.numbers", tmp_path / "resplit", split_seed=1)
    child = write_model(tmp_path / "child", records, border=10, ancestor=model)
    result = evaluate(child, records, str(tmp_path / "scores"))
    test = numbers(records, "test")
    unseen = test & numbers(tmp_path / "records", "test")
    assert (result.metrics["examples"], result.metrics["trained_on"]) == (len(unseen), len(test - unseen))
    assert result.metrics["accuracy"] == pytest.approx(accuracy(unseen))
    assert f"left out {len(test - unseen)} of {len(test)}" in result.summary
    assert "unseen" not in result.metrics


def test_a_run_whose_whole_test_split_was_seen_has_no_score(model, tmp_path):
    records, scores = str(tmp_path / "records"), str(tmp_path / "scores")
    Lineage.of_model(model).add(ExampleIndex.read(records).digests("test"), []).write(model)
    result = evaluate(model, records, scores)
    assert (result.metrics["examples"], result.metrics["accuracy"]) == (0, None)
    write_report(model, records, scores, str(tmp_path / "report.html"))
    assert "None is left to score" in (tmp_path / "report.html").read_text()


def test_an_example_counts_as_validation_only_if_no_ancestor_was_trained_on_it():
    lineage = Lineage(examples=[]).add("ab", "cd").add("c", "ae")
    assert (lineage.examples, lineage.validation) == (list("abcde"), ["d", "e"])


def test_the_datas_origin_keeps_no_password_or_signature():
    origin = Origin.of(
        "https://me:secret@example.com/a/photos.zip?X-Goog-Signature=secret", test_data="gs://b//t"
    )
    assert str(origin) == "https://example.com/a/photos.zip; test data gs://b/t"
    assert origin.name() == "photos.zip"


def test_staged_data_goes_by_the_name_of_its_original(photos):
    staged, _ = staging.plan(Settings(data=photos), "gs://bucket")
    origin = Origin.of(staged.data, origin=staged.origin)
    assert origin.note.endswith(f":{photos}")
    assert origin.name() == photos.name
    assert Origin.of("photos", origin="revision 12").name() == "photos"
