"""Real runs through kfp's local runner. They share one output folder, as a user's reruns would."""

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
from pictures import encoded, speckled, write_files
from PIL import Image
from tiny_models import write_checkpoint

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
        alive = processes_of(command[command.index("--out") + 1])
        process.send_signal(stop)
        printed += process.stderr.read()
    return SimpleNamespace(status=process.returncode, printed=printed, alive_before=alive)


def left_running(out):
    for _ in range(100):
        if not (left := processes_of(out)):
            break
        time.sleep(0.1)
    return left


@pytest.fixture(scope="module")
def run(photos, program, tmp_path_factory):
    """A run that is interrupted in training, and then started again."""
    # kfp itself would rewrite "python3" in a path, and Beam would read the brackets as a pattern.
    root = tmp_path_factory.mktemp("run") / "python3 -m [1]"
    data, out = shutil.copytree(photos, root / "my photos"), root / "out"
    write_files(data, {"red/broken.jpg": b"x"})
    model = write_checkpoint(root / "model", "dinov2")
    command = [program, "run", data, "--out", out, "--model", model, "--split", "60/20/20"]
    command += ["--epochs", EPOCHS, "--patience", EPOCHS, "--batch-size", 2]
    interrupted = stopped_at(command, "Epoch 1/")
    left = left_running(out)
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    results = shutil.copytree(out, root / "results", ignore=shutil.ignore_patterns("work"))
    return SimpleNamespace(**locals())


def test_ctrl_c_leaves_no_step_running(run):
    assert any("fine_tune" in line for line in run.interrupted.alive_before)
    assert (run.interrupted.status, run.left) == (130, [])
    assert "Traceback" not in run.interrupted.printed


def test_the_second_start_goes_on_where_the_first_stopped(run):
    for step in ("preprocess", "count_records", "strip_head", "extract_features", "fit_classifier"):
        assert f"{step}: reused" in run.finished.stderr
    assert "Resuming after step" in run.finished.stderr
    assert "Epoch 1/" not in run.finished.stderr
    history = json.loads((run.results / "model/model.json").read_text())["history"]
    assert [epoch["epoch"] for epoch in history] == list(range(EPOCHS + 1))


def test_a_run_ends_with_its_score_and_keeps_library_noise_in_the_log(run):
    metrics = json.loads((run.results / "metrics.json").read_text())
    rows = list(csv.DictReader((run.results / "predictions.csv").read_text().splitlines()))
    assert [row["predicted"] for row in rows] == [row["file"].split("/")[0] for row in rows]
    assert (metrics["examples"], metrics["accuracy"], metrics["macro_f1"]) == (len(rows), 1.0, 1.0)
    assert "Test accuracy 100.0% (95% interval" in run.finished.stdout
    assert str(run.out / "report.html") in run.finished.stdout
    assert "91 rows = 90 written + 0 duplicates + 1 rejected" in (run.results / "report.html").read_text()
    for noise in ("Executing task", "KFP Executor"):
        assert noise in (run.out / "work/run.log").read_text()
        assert noise not in run.finished.stderr + run.finished.stdout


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
    assert (made_from["seed"], made_from["settings"]["fine_tune"]["batch_size"]) == (0, 2)
    assert (len(made_from["data_fingerprint"]), made_from["versions"]["tensorflow"]) == (64, tf.__version__)


def test_predicting_on_a_bad_image_names_it(run):
    with pytest.raises(regraft.RegraftError, match=r"broken\.jpg: not an image"):
        regraft.load(run.results).predict([run.data / "red/000.png", run.data / "red/broken.jpg"])


def test_another_learning_rate_reuses_the_earlier_steps_and_kill_9_stops_them_all(run):
    killed = stopped_at([*run.command, "--learning-rate", "0.001"], "fine_tune", signal.SIGKILL)
    assert "preprocess: reused" in killed.printed
    assert "fit_classifier: reused" in killed.printed
    assert "fine_tune: reused" not in killed.printed
    assert killed.alive_before
    assert left_running(run.out) == []


def test_features_mode_from_python_gives_files_and_kfp_artifacts(run):
    settings = regraft.Settings(
        data=run.data, out=run.out, model=run.model, split="60/20/20", mode="features"
    )
    result = regraft.run(settings, quiet=True)
    card = regraft.load(result.model).card
    assert card.made_from.settings["fit_classifier"]["classifier"] == "svm"
    assert "fine_tune" not in card.made_from.settings
    assert (result.model / "saved_model/saved_model.pb").exists()
    step = result.records.parent.parent.parent.glob("*features*/evaluate/executor_output.json")
    artifacts = json.loads(next(step).read_text())["artifacts"]
    logged = {name: artifacts[name]["artifacts"][0]["metadata"] for name in ("metrics", "confusion")}
    assert logged["metrics"]["accuracy"] == result.metrics["accuracy"] == 1.0
    assert [row["row"] for row in logged["confusion"]["confusionMatrix"]["rows"]] == result.metrics[
        "confusion_matrix"
    ]


def test_a_damaged_output_is_made_again(run):
    for shard in run.out.glob("work/steps/*/preprocess/records/train-*"):
        shard.unlink()
    assert "preprocess: reused" not in stopped_at(run.command, "count_records").printed


def test_one_changed_photo_is_not_served_from_the_cache(run):
    assert "preprocess: reused" in stopped_at(run.command, "count_records").printed
    (run.data / "red/000.png").write_bytes(speckled(99, (220, 30, 30)))
    printed = stopped_at(run.command, "extract_features").printed
    assert "preprocess: reused" not in printed
    assert "strip_head: reused" in printed


def test_the_demo_without_a_network_says_so_and_trains_from_scratch(program, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:9")
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    printed = stopped_at([program, "demo", "--out", tmp_path / "demo"], "CPU;").printed
    assert "cannot be reached" in printed
    assert "1,797 rows = 1,797 written" in printed
    assert "strip_head" not in printed
    assert sorted(os.listdir(tmp_path / "demo/digits"))[-10:] == list("0123456789")
