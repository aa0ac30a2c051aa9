"""BERT's checkpoints, and training on questions."""

import itertools
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file
from test_training import MIRRORED
from tf_checkpoints import save_v2
from tiny_bert import TOKENS, colour_rows, tensors, write_google, write_rows, write_transformers

import regraft
from regraft import RegraftError
from regraft.backbones.text.weights import EncoderCheckpoint
from regraft.checkpoints.strip import strip_head
from regraft.settings import CheckpointOptions, PreprocessOptions, SourceOptions, TrainingOptions, aliases
from regraft.tasks.qa import squad, task
from regraft.tasks.qa.network import SpanNetwork, new_head
from regraft.training.protocol import Devices, Start
from regraft.training.step import Stepper

IDS = np.array([[2, 9, 3, 7, 8, 11, 3, 0, 0]], np.int32)
INPUTS = {
    "input_ids": IDS,
    "input_mask": (IDS > 0).astype("int32"),
    "segment_ids": (np.arange(9) > 2)[None].astype("int32"),
}


def logits(source, out, **options):
    strip_head(str(source), str(out), CheckpointOptions(**options), spare=task.OWN_HEAD)
    checkpoint = EncoderCheckpoint(str(out))
    weights = new_head(checkpoint.architecture.hidden_size, 0) | checkpoint.weights()
    return SpanNetwork(checkpoint.architecture, weights)(INPUTS).numpy()[..., :7]


def test_googles_folder_and_transformers_give_the_same_outputs(tmp_path):
    values = tensors(spread=0.3)
    google = logits(f"{write_google(tmp_path / 'bert/uncased', values).parent}//uncased", tmp_path / "1")
    assert np.abs(google - logits(write_transformers(tmp_path / "hf", values), tmp_path / "2")).max() < 1e-5
    assert google.std() > 0.01


def test_what_run_squad_trained_answers_as_it_is_given_its_two_files(tmp_path):
    values, released = tensors("bert_tiny_after_squad", 0.3), write_google(tmp_path / "released")
    save_v2(tmp_path / "output/model.ckpt-14599", values)
    with pytest.raises(RegraftError, match="--bert-config-file"):
        regraft.load(tmp_path / "output")
    model = regraft.load(
        tmp_path / "output", vocab_file=released / "vocab.txt", bert_config_file=released / "bert_config.json"
    )
    rows = colour_rows(5)
    assert model.predict(rows) == regraft.load(write_transformers(tmp_path / "hf", values)).predict(rows)
    with pytest.raises(RegraftError, match="has no head for answering"):
        regraft.load(released)


def test_loading_is_strict(tmp_path):
    values = tensors()
    values["bert/encoder/layer_2/output/dense/bias"] = values.pop("bert/encoder/layer_1/output/dense/bias")
    with pytest.raises(
        RegraftError, match=r"Missing: encoder.layer.1.output.dense.bias\n.*Unexpected: encoder.layer.2"
    ):
        logits(write_google(tmp_path / "bert", values), tmp_path / "out")


def test_casing_and_size_are_checked_against_the_vocabulary(tmp_path):
    cased = write_google(tmp_path / "cased", tokens=[token.replace("c", "C") for token in TOKENS])
    assert not EncoderCheckpoint(str(cased)).vocabulary.lower_case
    with pytest.raises(RegraftError, match="You asked to lower the case, but its vocabulary has capitals"):
        logits(cased, tmp_path / "1", do_lower_case=True)
    with pytest.raises(RegraftError, match=r"has no capitals.*\nPass --do-lower-case"):
        logits(wrong := write_transformers(tmp_path / "hf", do_lower_case=False), tmp_path / "2")
    assert np.isfinite(logits(wrong, tmp_path / "2", do_lower_case=True)).all()
    with pytest.raises(RegraftError, match="belong to different models"):
        EncoderCheckpoint(str(write_google(tmp_path / "long", tokens=[*TOKENS, "more"])))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    root = tmp_path_factory.mktemp("job")
    source = write_transformers(root / "hf")
    config = json.loads((source / "config.json").read_text()) | {
        "hidden_dropout_prob": 0,
        "attention_probs_dropout_prob": 0,
    }
    (source / "config.json").write_text(json.dumps(config))
    strip_head(str(source), str(root / "backbone"))
    listing = task.list_data(str(write_rows(root / "q.jsonl", colour_rows(300))), "", "", SourceOptions())
    task.preprocess(
        listing, str(root / "records"), PreprocessOptions(), True, backbone=str(root / "backbone")
    )

    def make(strategy=None, gpu=False, precision="float32", **options):
        devices = Devices(strategy or tf.distribute.get_strategy(), gpu, precision)
        return task.training(
            str(root / "records"), Start(str(root / "backbone")), TrainingOptions(**options), devices, ""
        ), devices

    return make


def test_batches_hold_each_window_once_with_little_padding_and_repeat(job):
    made, _ = job()
    batches = list(made.batches(0, 0))
    assert (
        len({row.tobytes().rstrip(b"\0") for batch in batches for row in batch["input_ids"]}) == made.examples
    )
    assert np.mean([batch["input_mask"].mean() for batch in batches]) > 0.97
    assert np.array_equal(next(made.batches(0, 3))["seeds"], batches[3]["seeds"])


def test_the_recipe_is_berts(job):
    made, _ = job()
    assert (
        made.recipe.batch_size,
        made.recipe.learning_rate,
        made.recipe.epochs,
        made.recipe.weight_decay,
    ) == (12, 3e-5, 2, 0.01)
    schedule = made.optimizer(100)._learning_rate
    assert [float(schedule(step)) / 3e-5 for step in (0, 10, 55, 100)] == pytest.approx([0.1, 1, 0.5, 0])


def losses(job, steps, **options):
    made, devices = job(learning_rate=1e-3, **options)
    stepper = Stepper(made, devices, 10)
    return [stepper(batch) for batch in itertools.islice(made.batches(0, 0), steps)]


def test_parts_of_a_batch_mirrored_devices_and_the_gpus_precision_give_the_same_steps(job):
    plain = losses(job, 3)
    assert losses(job, 3, accumulation_steps=5) == pytest.approx(plain, abs=1e-4)
    as_on_gpus = losses(job, 3, strategy=MIRRORED, gpu=True, precision="mixed_bfloat16", accumulation_steps=2)
    assert as_on_gpus == pytest.approx(plain, abs=0.02)


def test_run_squads_flags_are_translated():
    typed = "run --do_train=True --do_predict --train_file t.json "
    typed += "--do_lower_case False --num_train_epochs=2.0 --predict_batch_size 8 --doc_stride=64"
    assert aliases.translated(typed.split()) == [
        "run",
        "t.json",
        "--no-do-lower-case",
        "--epochs=2",
        "--doc-stride=64",
    ]


def test_beams_options_are_not_taken_for_flags_and_false_is_false():
    typed = ["--beam", "--direct_num_workers=2", "--do_lower_case=f", "--use_tpu=False"]
    assert aliases.translated(typed) == ["--beam=--direct_num_workers=2", "--no-do-lower-case"]
    with pytest.raises(RegraftError, match="always trains"):
        aliases.translated(["--do_train=0"])


@pytest.fixture(scope="module")
def run(cli, tmp_path_factory):
    """A real run, with run_squad.py's flags and its double slash."""
    root = tmp_path_factory.mktemp("squad")
    write_google(root / "bert/uncased")
    write_rows(root / "train.json", colour_rows(400))
    write_rows(
        root / "dev.json",
        [
            *colour_rows(30, seed=1),
            *[
                r | {"id": "odd", "answers": {"text": ["b"], "answer_start": [-1]}}
                for r in colour_rows(2, seed=2)[1:]
            ],
        ],
    )
    flags = "--train_file=train.json --predict_file=dev.json "
    flags += "--init_checkpoint=bert//uncased/bert_model.ckpt --output_dir=out"
    done = cli(
        "run",
        *flags.split(),
        "--do_lower_case=True",
        "--learning_rate=3e-3",
        "--num_train_epochs=6.0",
        cwd=root,
    )
    assert done.returncode == 0, done.stderr
    shutil.rmtree(root / "bert")
    return root


def test_a_run_learns_to_answer_and_to_abstain_and_writes_run_squads_files(run):
    metrics, answers, best, odds = (
        json.loads((run / f"out/{name}.json").read_text())
        for name in ("metrics", "predictions", "nbest_predictions", "null_odds")
    )
    wanted = {item["id"]: "".join(item["answers"]["text"]) for item in colour_rows(30, seed=1)}
    assert answers.items() > wanted.items()
    assert (metrics["no_answer_f1"], metrics["has_answer_examples"], metrics["exact_match"]) == (
        100,
        21,
        pytest.approx(3000 / 31),
    )
    assert all(
        (odds[key] > metrics["null_score_diff_threshold"]) == (not text) for key, text in answers.items()
    )
    assert set(best["q1-1"][0]) == {"text", "probability", "start_logit", "end_logit"}
    page = (run / "out/report.html").read_text()
    assert f'<mark class="wrong">{answers["odd"]}</mark>' in page
    assert "&lt;b&gt;" in page


def test_the_model_answers_from_the_command_line_and_as_a_saved_model(run, cli):
    done = cli(
        "predict",
        run / "out/model",
        "--question",
        "What colour?",
        "--context",
        "the old Green boat <b>.",
        "--json",
    )
    assert (json.loads(done.stdout)["answer"], set(json.loads(done.stdout))) == (
        "Green",
        {"id", "answer", "score"},
    )
    served = tf.saved_model.load(str(run / "out/model/saved_model")).signatures["serving_default"](**INPUTS)
    assert np.abs(served["start_logits"][:, :7] - logits(run / "out", run / "again")[0]).max() < 1e-4


def test_evaluate_writes_answers_for_a_file_that_has_none(run, cli):
    data = write_rows(run / "test.jsonl", [item | {"answers": None} for item in colour_rows(30, seed=1)])
    assert cli("evaluate", run / "out", data, "--out", run / "scores").returncode == 0
    answers, before = (
        json.loads((run / f"{name}/predictions.json").read_text()) for name in ("scores", "out")
    )
    assert (len(answers), answers.items() < before.items()) == (30, True)
    assert json.loads((run / "scores/metrics.json").read_text())["f1"] is None


def test_distilbert_answers_as_it_does_in_pytorch(hub, real_data):
    questions = squad.read(str(real_data / "squad/xquad.en.json"), "xquad")[::40]
    theirs = json.loads((real_data / "squad/predictions-xquad.en-distilbert.json").read_bytes())
    ours = regraft.load("distilbert/distilbert-base-cased-distilled-squad").predict(questions)
    assert {found.id: found.answer for found in ours}.items() < theirs.items()


def test_bert_base_under_its_released_names_gives_the_same_outputs(hub, tmp_path):
    wanted = logits("google-bert/bert-base-uncased", tmp_path / "hf")
    stored = load_file(tmp_path / "hf/model.safetensors")
    values = {}
    for name in tensors("bert_base_chinese_released", 0):
        theirs = name.replace("/", ".").replace("layer_", "layer.").replace("kernel", "weight")
        if name.startswith("bert/"):
            value = stored[f"{theirs}.weight" if name.endswith("_embeddings") else theirs]
            values[name] = value.T if name.endswith("kernel") else value
    save_v2(tmp_path / "google/bert_model.ckpt", values)
    shutil.copy(tmp_path / "hf/vocab.txt", tmp_path / "google")
    config = {"vocab_size": 30522, "hidden_size": 768, "num_hidden_layers": 12, "hidden_act": "gelu"}
    (tmp_path / "google/bert_config.json").write_text(json.dumps(config))
    assert np.abs(logits(tmp_path / "google", tmp_path / "tf") - wanted).max() < 1e-4
