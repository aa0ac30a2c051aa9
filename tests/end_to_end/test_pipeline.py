"""Real runs through kfp's local runner."""

import csv
import io
import json
import os
import shutil
import signal
import subprocess
import time
from types import SimpleNamespace

import pytest
import tensorflow as tf
from PIL import Image
from support.pictures import encoded, speckled, write_files
from support.tiny_bert import colour_rows, write_one_block, write_rows, write_transformers
from support.tiny_models import write_checkpoint

import regraft

EPOCHS = 12


def processes_of(out):
    listing = subprocess.run(["ps", "-eww", "-o", "args"], capture_output=True, text=True, check=True).stdout
    return [line for line in listing.splitlines() if f"{out}/work" in line]


def stopped_at(command, line, stop=signal.SIGINT):
    """Runs until a line appears, then sends a signal. Returns the exit status and what was printed."""
    with subprocess.Popen(
        list(map(str, command)),
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # ignored in a background job
    ) as process:
        printed = ""
        for printed_line in process.stderr:
            printed += printed_line
            if printed_line.strip().startswith(line):
                break
        else:
            pytest.fail(f"no line starts with {line!r}:\n{printed}")
        alive = processes_of(out := command[command.index("--out") + 1])
        process.send_signal(stop)
        printed += process.stderr.read()
    return SimpleNamespace(
        status=process.returncode, printed=printed, alive_before=alive, alive_after=left_running(out)
    )


def left_running(out):
    for _ in range(100):
        if not (left := processes_of(out)):
            break
        time.sleep(0.1)
    return left


def without_final_gain(tensors):
    """Every image then has the same frozen features, so only fine-tuning can tell them apart."""
    tensors["dinov2.layernorm.weight"][:] = 0


@pytest.fixture(scope="module")
def run(photos, program, tmp_path_factory):
    """A run that is interrupted in training and started again."""
    # kfp itself would rewrite "python3" in a path, and Beam would read the brackets as a pattern.
    root = tmp_path_factory.mktemp("run") / "python3 -m [1]"
    data, out = shutil.copytree(photos, root / "my photos"), root / "out"
    write_files(data, {"red/broken.jpg": b"x"})
    model = write_checkpoint(root / "model", "dinov2", edit=without_final_gain)
    command = [program, "run", data, "--out", out, "--model", model, "--split", "60/20/20"]
    command += ["--classifier", "logistic"]  # another head would read the lower block
    command += ["--epochs", EPOCHS, "--patience", EPOCHS, "--batch-size", 4, "--learning-rate", 0.01]
    interrupted = stopped_at(command, "Epoch 1/")
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    results = shutil.copytree(out, root / "results", ignore=shutil.ignore_patterns("work"))
    log = (out / "work/run.log").read_text()

    return SimpleNamespace(**locals())


@pytest.fixture(scope="module")
def reruns(run):
    """Two more runs in the same folder, each after a change."""
    command, data, out = run.command, run.data, run.out
    other_rate = stopped_at([*command, "--learning-rate", 0.001], "fine_tune", signal.SIGKILL)
    (data / "red/000.png").write_bytes(speckled(99, (220, 30, 30)))
    for weights in out.glob("work/steps/*/strip-head/backbone/*.safetensors"):
        weights.unlink()
    changed = stopped_at(command, "extract_features")
    return SimpleNamespace(**locals())


def test_ctrl_c_leaves_no_step_running(run):
    # kfp's process and its two servers, and so a fourth is the step's.
    assert len(run.interrupted.alive_before) >= 4
    assert run.interrupted.status == 130
    assert run.interrupted.alive_after == []
    assert "Traceback" not in run.interrupted.printed


def test_the_second_start_goes_on_where_the_first_stopped(run):
    for step in ("preprocess", "count_records", "strip_head", "extract_features", "fit_classifier"):
        assert f"{step}: reused" in run.finished.stderr
    assert "Resuming after step" in run.finished.stderr
    assert "Epoch 1/" not in run.finished.stderr
    history = json.loads((run.results / "model/model.json").read_text())["history"]
    assert [epoch["epoch"] for epoch in history] == list(range(EPOCHS + 1))


def test_fine_tuning_learns_what_the_frozen_head_cannot(run):
    card = json.loads((run.results / "model/model.json").read_text())
    assert card["history"][0]["validation"]["value"] < 0.5
    assert card["history"][card["best_epoch"]]["validation"]["value"] == 1.0


def test_a_run_ends_with_its_score_and_keeps_library_noise_in_the_log(run):
    metrics = json.loads((run.results / "metrics.json").read_text())
    rows = list(csv.DictReader((run.results / "predictions.csv").read_text().splitlines()))
    assert [row["predicted"] for row in rows] == [row["file"].split("/")[0] for row in rows]
    assert metrics["examples"] == len(rows)
    assert metrics["accuracy"] == metrics["macro_f1"] == 1.0
    assert "Test accuracy 100.0% (95% interval" in run.finished.stdout
    assert str(run.out / "report.html") in run.finished.stdout
    assert "91 rows = 90 written + 0 duplicates + 1 rejected" in (run.results / "report.html").read_text()
    for noise in ("Executing task", "KFP Executor"):
        assert noise in run.log
        assert noise not in run.finished.stderr + run.finished.stdout


@pytest.mark.slow
def test_the_copied_model_predicts_and_says_what_made_it(run, cli, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    green = encoded(Image.open(io.BytesIO(speckled(1, (30, 220, 30)))), "JPEG", exif=exif)
    write_files(tmp_path, {"new/a.jpg": green, "new/Thumbs.db": b"", "b.png": speckled(2, (30, 30, 220))})
    done = cli("predict", run.results / "model", "new", "b.png", "--json", cwd=tmp_path)
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(answer["input"], answer["label"]) for answer in answers] == [
        ("new/a.jpg", "green"),
        ("b.png", "blue"),
    ]
    assert done.stderr == ""

    serve = tf.saved_model.load(str(shutil.copytree(run.results / "model/saved_model", tmp_path / "saved")))
    served = serve.signatures["serving_default"](image_bytes=[(tmp_path / "b.png").read_bytes()])
    assert served["label"].numpy().tolist() == [b"blue"]
    assert float(served["probability"][0]) == pytest.approx(answers[1]["probability"], abs=0.01)

    made_from = json.loads((run.results / "model/model.json").read_text())["made_from"]
    assert made_from["seed"] == 0
    assert made_from["settings"]["fine_tune"]["batch_size"] == 4
    assert len(made_from["data_fingerprint"]) == 64
    assert made_from["versions"]["tensorflow"] == tf.__version__


def test_predicting_on_a_bad_image_names_it(run):
    with pytest.raises(regraft.RegraftError, match=r"broken\.jpg: not an image"):
        regraft.load(run.results).predict([run.data / "red/001.png", run.data / "red/broken.jpg"])


@pytest.mark.slow
def test_another_learning_rate_reuses_the_earlier_steps(reruns):
    assert "preprocess: reused" in reruns.other_rate.printed
    assert "strip_head: reused" in reruns.other_rate.printed
    assert "fit_classifier: reused" in reruns.other_rate.printed
    assert "fine_tune: reused" not in reruns.other_rate.printed


@pytest.mark.slow
def test_kill_9_leaves_no_step_running(reruns):
    assert reruns.other_rate.alive_before
    assert reruns.other_rate.alive_after == []


@pytest.mark.slow
def test_one_changed_photo_is_not_served_from_the_cache(reruns):
    assert "preprocess" in reruns.changed.printed.splitlines()


@pytest.mark.slow
def test_a_damaged_output_is_made_again(reruns):
    assert "strip_head" in reruns.changed.printed.splitlines()


@pytest.mark.sweep
def test_a_run_squad_command_line_trains_a_model_that_answers(cli, tmp_path):
    held_out = colour_rows(20, seed=1)
    write_rows(tmp_path / "train.json", colour_rows(400))
    write_rows(tmp_path / "dev.json", held_out)
    write_one_block(tmp_path / "bert/uncased", write_transformers)  # which no step needs TensorFlow to read
    flags = """--init_checkpoint=bert//uncased --do_train=True --train_file=train.json
        --predict_file=dev.json --learning_rate=3e-3 --num_train_epochs=6.0 --output_dir=out --json"""
    done = cli("run", *flags.split(), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["metrics"]["examples"] == len(held_out)
    assert result["metrics"]["f1"] > 90  # the checkpoint's weights are random
    assert os.path.exists(f"{result['records']}/manifest.json")
    assert regraft.load(tmp_path / "out").predict(held_out)[1].answer == held_out[1]["answers"]["text"][0]
    (output,) = tmp_path.glob("out/work/steps/*/evaluate/executor_output.json")
    (logged,) = json.loads(output.read_text())["artifacts"]["metrics"]["artifacts"]
    assert logged["metadata"]["f1"] == result["metrics"]["f1"]


@pytest.mark.slow
def test_the_demo_without_a_network_says_so_and_trains_from_scratch(program, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:9")
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    printed = stopped_at([program, "demo", "--out", tmp_path / "demo"], "preprocess").printed
    assert "cannot be reached" in printed
    assert "1,797 files; resnet18 from scratch" in printed
    assert sorted(os.listdir(tmp_path / "demo/digits"))[-10:] == list("0123456789")
