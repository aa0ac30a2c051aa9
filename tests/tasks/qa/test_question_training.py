"""Training on questions, and what the trained model does."""

import itertools
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from support.task_parts import QUESTIONS
from support.tiny_bert import (
    INPUTS,
    colour_rows,
    span_logits,
    write_one_block,
    write_rows,
)
from support.two_devices import MIRRORED
from typer.testing import CliRunner

import regraft
from regraft.checkpoints.strip import strip_head
from regraft.cli import app
from regraft.settings import CheckpointOptions
from regraft.steps.evaluate import evaluate
from regraft.steps.fine_tune import fine_tune
from regraft.steps.report import write_report
from regraft.tasks.qa.train import QuestionJob
from regraft.tasks.settings import TaskSettings
from regraft.training.protocol import Devices, Start
from regraft.training.step import Stepper

HELD_OUT = colour_rows(30, seed=1)


def write_records(root, rows, test_data=""):
    listing = QUESTIONS.list_data(
        str(write_rows(root / "train.json", rows)), "", str(test_data), TaskSettings()
    )
    QUESTIONS.preprocess(
        listing, str(root / "records"), TaskSettings(), backbone=str(root / "backbone"), for_training=True
    )
    return str(root / "records")


def read_json(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def make_job(tmp_path_factory):
    root = tmp_path_factory.mktemp("job")
    # Without dropout, steps can be compared.
    write_one_block(root / "bert", hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    strip_head(str(root / "bert"), str(root / "backbone"))
    records = write_records(root, colour_rows(300))

    def make(strategy=None, gpu=False, precision="float32", **options):
        devices = Devices(strategy or tf.distribute.get_strategy(), gpu, precision)
        return QuestionJob(records, Start(str(root / "backbone")), TaskSettings(**options), devices), devices

    return make


def test_batches_hold_each_window_once_with_little_padding_and_repeat(make_job):
    job, _ = make_job()
    batches = list(job.batches(0, 0))
    windows = [row.tobytes().rstrip(b"\0") for batch in batches for row in batch["input_ids"]]
    assert len(windows) == len(set(windows)) == job.examples
    assert np.mean([batch["input_mask"].mean() for batch in batches]) > 0.97
    assert np.array_equal(next(job.batches(0, 3))["seeds"], batches[3]["seeds"])


def test_the_default_recipe_is_berts(make_job):
    job, _ = make_job()
    expected = {"batch_size": 12, "learning_rate": 3e-5, "epochs": 2, "weight_decay": 0.01}
    assert job.recipe.model_dump(include=set(expected)) == expected
    schedule = job.optimizer(100)._learning_rate
    assert [float(schedule(step)) / 3e-5 for step in (0, 10, 55, 100)] == pytest.approx([0.1, 1, 0.5, 0])


def first_losses(make_job, **options):
    job, devices = make_job(learning_rate=1e-3, **options)
    stepper = Stepper(job, devices, 10)
    return [stepper(batch) for batch in itertools.islice(job.batches(0, 0), 3)]


@pytest.fixture(scope="module")
def plain_losses(make_job):
    return first_losses(make_job)


@pytest.mark.slow
def test_gradient_accumulation_takes_the_same_steps(make_job, plain_losses):
    assert first_losses(make_job, accumulation_steps=5) == pytest.approx(plain_losses, abs=1e-4)


@pytest.mark.sweep
def test_mirrored_devices_with_xla_and_bfloat16_take_the_same_steps(make_job, plain_losses):
    losses = first_losses(
        make_job, strategy=MIRRORED, gpu=True, precision="mixed_bfloat16", accumulation_steps=2
    )
    assert losses == pytest.approx(plain_losses, abs=0.02)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with a fine-tuned `model`, its `scores` and its report, and without what it started from."""
    root = tmp_path_factory.mktemp("trained")
    write_one_block(root / "bert/uncased")
    # The double slash is in run_squad.py's own example.
    strip_head(
        f"{root}/bert//uncased/bert_model.ckpt", f"{root}/backbone", CheckpointOptions(do_lower_case=True)
    )
    mislabelled = colour_rows(2, seed=2)[1] | {"id": "odd", "answers": {"text": ["b"], "answer_start": [-1]}}
    records = write_records(root, colour_rows(400), write_rows(root / "dev.json", [*HELD_OUT, mislabelled]))
    model, scores = str(root / "model"), str(root / "scores")
    fine_tune(records, Start(f"{root}/backbone"), model, TaskSettings(learning_rate=3e-3, epochs=6))
    for name in ("bert", "backbone"):
        shutil.rmtree(root / name)
    evaluate(model, records, scores)
    write_report(model, records, scores, str(root / "report.html"))
    return root


def test_the_model_learns_to_answer_and_to_abstain(trained):
    expected = {item["id"]: "".join(item["answers"]["text"]) for item in HELD_OUT}
    assert read_json(trained / "scores/predictions.json").items() > expected.items()
    metrics = read_json(trained / "scores/metrics.json")
    assert metrics["no_answer_f1"] == 100
    assert metrics["has_answer_examples"] == 21
    assert metrics["exact_match"] == pytest.approx(100 * 30 / 31)


def test_run_squads_files_agree_with_the_answers_and_the_threshold(trained):
    metrics, answers, n_best, odds = (
        read_json(trained / f"scores/{name}.json")
        for name in ("metrics", "predictions", "nbest_predictions", "null_odds")
    )
    above = {key for key in answers if odds[key] > metrics["null_score_diff_threshold"]}
    assert above == {key for key, text in answers.items() if not text}
    assert set(n_best["q1-1"][0]) == {"text", "probability", "start_logit", "end_logit"}


def test_the_report_highlights_a_mistake_in_its_escaped_passage(trained):
    page, answers = (trained / "report.html").read_text(), read_json(trained / "scores/predictions.json")
    assert f'<mark class="wrong">{answers["odd"]}</mark>' in page
    assert "&lt;b&gt;" in page


def test_predict_answers_one_question(trained):
    flags = ["--question", "What colour?", "--context", "the old Green boat <b>.", "--json"]
    prediction = json.loads(CliRunner().invoke(app, ["predict", str(trained / "model"), *flags]).stdout)
    assert set(prediction) == {"id", "answer", "score"}
    assert prediction["answer"] == "Green"


def test_the_saved_model_gives_the_networks_logits(trained, tmp_path):
    served = tf.saved_model.load(str(trained / "model/saved_model")).signatures["serving_default"](**INPUTS)
    logits = np.stack([served["start_logits"], served["end_logits"]])[..., :7]
    np.testing.assert_allclose(logits, span_logits(trained / "model", tmp_path / "again"), atol=1e-4)


def test_a_model_from_elsewhere_abstains_alike_in_predict_and_in_evaluate_on_any_data(trained, tmp_path):
    (model := tmp_path / "elsewhere").mkdir()
    for name in ("model.safetensors", "config.json", "vocab.txt"):
        shutil.copy(trained / "model" / name, model)
    answers = {found.id: found.answer for found in regraft.load(model).predict(HELD_OUT)}
    assert answers == {item["id"]: "".join(item["answers"]["text"]) for item in HELD_OUT}
    # Nothing in this file says that a question may have no answer.
    data = write_rows(tmp_path / "test.jsonl", [item | {"answers": None} for item in HELD_OUT])
    CliRunner().invoke(app, ["evaluate", str(model), str(data), "--out", f"{tmp_path}/out"])
    assert read_json(tmp_path / "out/predictions.json") == answers


def test_evaluate_writes_answers_for_a_file_that_has_none(trained, tmp_path):
    data = write_rows(tmp_path / "test.jsonl", [item | {"answers": None} for item in HELD_OUT])
    result = CliRunner().invoke(
        app, ["evaluate", str(trained / "model"), str(data), "--out", f"{tmp_path}/out"]
    )
    assert result.exit_code == 0, result.exception
    answers = read_json(tmp_path / "out/predictions.json")
    assert len(answers) == 30
    assert answers.items() < read_json(trained / "scores/predictions.json").items()
    assert read_json(tmp_path / "out/metrics.json")["f1"] is None
