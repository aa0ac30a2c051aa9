"""Weeks of retraining. One series runs the gated pipeline; the other cases call the steps' functions."""

import contextlib
import csv
import io
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from support.pictures import COLOURS, speckled, write_classes, write_files
from support.spec_runner import Run, compiled, execute
from support.task_parts import extract_features
from support.tiny_bert import colour_rows, write_one_block, write_rows

import regraft
from regraft import RegraftError, registry, storage
from regraft.checkpoints.strip import strip_head
from regraft.classification.extraction import Extraction
from regraft.data.example_index import ExampleIndex
from regraft.model_card import Lineage
from regraft.registry.entries import Entry, Version
from regraft.settings import ClassifierOptions, GateOptions
from regraft.steps.check_changes import check_changes, inputs_of
from regraft.steps.evaluate import evaluate
from regraft.steps.fine_tune import fine_tune
from regraft.steps.preprocess import preprocess_data
from regraft.steps.promote import promote
from regraft.tasks.images.features import fit_classifier
from regraft.tasks.settings import TaskSettings
from regraft.training.protocol import Start


@pytest.fixture(scope="module")
def weeks(one_layer_backbone, tmp_path_factory):
    root = tmp_path_factory.mktemp("weeks")
    data, out, models = root / "photos", root / "out", root / "models"
    write_classes(data, {"red": 40, "green": 40})
    spec = compiled(regraft.pipelines.image_classification("features", gated=True))

    def run(model):
        paths = {"data": data, "model": model, "registry": models, "work": out / "work", "results": out}
        parameters = {name: str(path) for name, path in paths.items()} | {"split": "50/20/30"}
        job, printed, error = Run(), io.StringIO(), ""
        try:
            with contextlib.redirect_stderr(printed):
                execute(spec, root / job.id, parameters, run=job)
        except RegraftError as failure:
            error = str(failure)
        verdict, card = (
            json.loads((out / name).read_text()) for name in ("verdict.json", "model/model.json")
        )
        page = (out / "report.html").read_text()
        return SimpleNamespace(
            steps=job.steps, printed=printed.getvalue(), error=error, verdict=verdict, card=card, page=page
        )

    first = run(one_layer_backbone)
    write_files(data, {f"<b>/{n}.png": speckled(n, COLOURS["blue"]) for n in range(30)})
    (data / "red/000.png").rename(data / "green/was-red.png")
    grown = run(models)
    (data / "red/001.png").touch()
    (data / "red/new.jpg").write_bytes(b"cut")
    same = run(models)
    shutil.rmtree(data / "red")
    half = run(models)
    return SimpleNamespace(**locals())


def test_each_week_ends_in_one_recorded_outcome(weeks):
    runs = weeks.first, weeks.grown, weeks.same, weeks.half
    assert [run.verdict["outcome"] for run in runs] == ["promoted", "promoted", "unchanged", "stopped"]
    assert [bool(run.error) for run in runs] == [False, False, False, True]
    history = registry.existing(str(weeks.models)).history()
    assert [entry.reasons for entry in history.entries] == [run.verdict["reasons"] for run in runs]
    assert list(history.versions) == [1, 2]
    assert history.number == 2
    assert history.current.inputs.settings["split"] == "50/20/30"


def test_a_warm_start_gains_a_class_and_only_new_images_pass_through_the_network(weeks):
    assert weeks.grown.card["labels"] == ["<b>", "green", "red"]
    assert weeks.grown.card["made_from"]["checkpoint"] == "versions/1/model"
    passed = [int(line.split()[0]) for line in weeks.grown.printed.splitlines() if "passed through" in line]
    assert passed == [30, 0, 0]


def test_the_report_has_the_verdict_the_changes_and_the_doubted_label(weeks):
    page = weeks.grown.page
    for text in (
        "Promoted",
        "New against version 1",
        "30 added",
        "green/was-red.png (red → green)",
        "Calibration",
    ):
        assert text in page
    assert "<b>/" not in page
    assert "<th>&lt;b&gt;</th>" in page
    top = next(csv.DictReader((weeks.out / "mislabelled.csv").read_text().splitlines()))
    assert (top["file"], top["suggested"]) == ("green/was-red.png", "red")


def test_an_unchanged_week_trains_nothing_even_from_a_warm_start(weeks):
    assert "extract-features" not in weeks.same.steps
    assert "rejected files has risen by 1" in weeks.same.verdict["reasons"][1]
    assert weeks.same.page.index("Unchanged") < weeks.same.page.index("Promoted")


def test_half_an_upload_stops_before_training_and_loses_nothing(weeks):
    assert "71 rows, 35.5% fewer than the 110 of version 2" in weeks.half.error
    assert "extract-features" not in weeks.half.steps
    assert weeks.half.card == weeks.grown.card
    assert "Stopped" in weeks.half.page
    assert "Unchanged" not in weeks.half.page


def test_features_mode_chooses_a_head_and_logs_the_confusion_matrix_for_kfp(weeks):
    settings = weeks.grown.card["made_from"]["settings"]
    assert settings["fit_classifier"]["classifier"] == "auto"
    assert "fine_tune" not in settings
    logged = weeks.first.steps["evaluate"].artifacts["confusion"]["metadata"]["confusionMatrix"]
    metrics = json.loads((weeks.models / "versions/1/metrics.json").read_text())
    assert [row["row"] for row in logged["rows"]] == metrics["confusion_matrix"]


def test_a_registry_stands_for_its_current_model(weeks):
    assert regraft.load(weeks.models).predict(speckled(99, COLOURS["blue"]))[0].label == "<b>"


@pytest.fixture
def train(ingest, tmp_path):
    def run(name, data, checkpoint, fitting=None, **options):
        folders = [
            str(tmp_path / name / part) for part in ("model", "records", "scores", "backbone", "features")
        ]
        model, records, scores, backbone, features = folders
        ingest(data, records, split="60/20/20", **options)
        strip_head(checkpoint, backbone)
        extract_features(Extraction(records, backbone, features))
        fit_classifier(features, backbone, model, ClassifierOptions(**fitting or {}), saved_model=False)
        evaluate(model, records, scores)
        return lambda models, **more: promote(
            model, records, scores, registry.named(models), GateOptions(), checkpoint="base", **more
        )

    return run


@pytest.mark.slow
def test_scrambled_labels_are_refused_and_not_tried_again(
    train, photos, one_layer_backbone, tmp_path, bucket
):
    assert train("good", photos, one_layer_backbone)(bucket).outcome == "promoted"
    labels = np.random.default_rng(0).choice(list(COLOURS), 90)
    files = sorted(photos.glob("*/*"))
    scrambled = write_files(
        tmp_path / "photos", {f"{labels[n]}/{n}.png": file.read_bytes() for n, file in enumerate(files)}
    )
    verdict = train("bad", scrambled, one_layer_backbone)(bucket)
    assert verdict.outcome == "refused"
    assert (verdict.version, verdict.current) == (2, 1)
    assert storage.is_file(f"{bucket}/versions/2/model/model.keras")
    assert "whether classes were swapped" in " ".join(verdict.reasons)

    def changed(base, settings):
        return check_changes(
            str(tmp_path / "bad/records"), registry.named(bucket), base, settings, 0.2, "run"
        )

    assert [changed("base", ""), changed("other", ""), changed("base", "seed=1")] == [False, True, True]
    assert "version 2, which was refused" in registry.named(bucket).history().entries[-1].reasons[0]
    storage.remove_folder(f"{bucket}/versions/2/model")
    assert changed("base", "")


@pytest.mark.slow
def test_ancestors_examples_are_left_out_and_the_gate_takes_the_models_measure(
    train, photos, one_layer_backbone, tmp_path
):
    models = str(tmp_path / "models")
    assert (
        train("first", photos, one_layer_backbone, {"class_weights": True})(models).measure
        == "balanced accuracy"
    )
    submit = train("second", photos, models, {"measure": "macro-f1"}, split_seed=1)
    first, second = (ExampleIndex.read(str(tmp_path / name / "records")) for name in ("first", "second"))
    seen = {*first.digests("train"), *first.digests("validation")}
    lineage = Lineage.of_model(str(tmp_path / "second/model"))
    assert set(lineage.examples) == seen | {*second.digests("train"), *second.digests("validation")}
    assert set(lineage.trained()) == {*first.digests("train"), *second.digests("train")}
    metrics = json.loads((tmp_path / "second/scores/metrics.json").read_text())
    verdict = submit(models)
    assert verdict.measure == "macro F1"
    assert verdict.left_out == metrics["trained_on"] == len(seen & set(second.digests("test"))) > 0


@pytest.mark.slow
def test_a_late_run_and_a_class_that_is_only_tested_replace_nothing(
    train, photos, one_layer_backbone, tmp_path
):
    models, submit = str(tmp_path / "models"), train("all", photos, one_layer_backbone)
    submit(models, began="2030-01-08")
    assert "began later" in submit(models, began="2030-01-01").reasons[0]

    write_classes(tmp_path / "data/train", {"red": 25, "green": 25})
    write_classes(tmp_path / "data/test", {"blue": 1})
    write_files(tmp_path / "data/test", {f"red/{n}.png": speckled(n, COLOURS["red"]) for n in range(9)})
    verdict = train("no blue", tmp_path / "data", one_layer_backbone)(models)
    assert verdict.outcome == "refused"
    assert "gone from the labels: blue" in " ".join(verdict.reasons)
    assert registry.named(models).history().number == 1


def test_rows_are_not_held_against_a_refused_version(ingest, tmp_path):
    (models := registry.named(str(tmp_path / "models"))).prepare()
    data, records = write_classes(tmp_path / "data", {"red": 10, "green": 10}), str(tmp_path / "records")
    inputs = inputs_of(ingest(data, records), "", "").model_copy(update={"data": "other"})
    for outcome, rows in (("promoted", 25), ("refused", 1000)):
        version = models.reserve(
            Version(task="images", labels=[], rows=rows, summary="", inputs=inputs, image="")
        )
        entry = Entry(outcome=outcome, reasons=[], by="", version=version, current=1)
        models.record(lambda _, entry=entry: entry)
    assert check_changes(records, models, "", "", 0.2, "exactly a fifth fewer")
    with pytest.raises(RegraftError, match="fewer than the 25 of version 1"):
        check_changes(records, models, "", "", 0.19, "")


@pytest.mark.slow
def test_questions_are_judged_on_f1(tmp_path):
    checkpoint, backbone, records = (
        str(write_one_block(tmp_path / "bert")),
        str(tmp_path / "backbone"),
        str(tmp_path / "records"),
    )
    strip_head(checkpoint, backbone)
    data = write_rows(tmp_path / "questions.jsonl", colour_rows(150))
    preprocess_data(str(data), records, TaskSettings(model=checkpoint, split="60/20/20"))
    verdicts = []
    for name, options in (
        ("good", {"epochs": 6, "learning_rate": 3e-3}),
        ("bad", {"epochs": 1, "learning_rate": 1e-9}),
    ):
        model, scores = str(tmp_path / name), str(tmp_path / f"{name}-scores")
        fine_tune(records, Start(backbone), model, TaskSettings(**options))
        f1 = evaluate(model, records, scores).metrics["f1"]
        verdicts.append(
            (f1, promote(model, records, scores, registry.named(str(tmp_path / "models")), GateOptions()))
        )
    (good, first), (bad, second) = verdicts
    assert (first.outcome, second.outcome) == ("promoted", "refused")
    assert "significantly worse than version 1: F1" in second.reasons[0]
    assert (second.comparison.new.value, second.comparison.current.value) == pytest.approx((bad, good))


def test_a_registry_inside_the_data_or_around_the_output_is_refused(photos, tmp_path):
    for place, said in ((photos / "models", "inside the data"), (tmp_path, "a folder of its own")):
        with pytest.raises(RegraftError, match=said):
            regraft.run(regraft.Settings(data=photos, out=tmp_path, registry=place))
