"""Runs with --classes, from no labels to a few; and explanations of their models' answers."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file
from scipy.special import logit
from support.pictures import write_classes
from support.release_files import command, read_json
from support.spec_runner import compiled, execute
from support.tiny_bert import TOKENS
from support.tiny_models import write_siglip
from support.tiny_texts import LABELS, labelled, write_csv, write_encoder

import regraft
from regraft.pipelines.training import build_pipeline
from regraft.runners import new_labels

ROWS = [(text, label) for text, (label,) in labelled(240)]
TRUTH = dict(ROWS)


def run(task, out, **flags):
    """Runs the compiled pipeline in this process, with the settings that regraft.run would give it."""
    settings = new_labels.added_to(regraft.Settings(out=out, **flags))
    spec = compiled(build_pipeline(task, "fine-tune", gated=False))
    given = {name: value for name, value in settings.parameters(task).items() if name != "mode"}
    declared = spec["root"]["inputDefinitions"]["parameters"]
    values = {name: value for name, value in given.items() if name in declared}
    execute(
        spec,
        out.parent / f"steps-{len(list(out.parent.iterdir()))}",
        values | {"work": f"{out}/work", "results": str(out)},
    )
    return read_json(out / "metrics.json")


def knowing_colours(encoder):
    """Makes positions alike, and other words nearly so. At random, they would outweigh the colours."""
    weights = load_file(encoder / "model.safetensors")
    for name, value in weights.items():
        if "position_embeddings" in name:
            weights[name] = 0 * value
        if "word_embeddings" in name:
            is_colour = np.isin(TOKENS, LABELS)[:, None]
            weights[name] = np.where(is_colour, value, value[0] + 0.2 * value)
    save_file(weights, encoder / "model.safetensors")
    return encoder


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    root = tmp_path_factory.mktemp("names")
    rows = [(text, ["web", "mail"][n % 2]) for n, (text, _) in enumerate(ROWS[:200])]
    data = write_csv(root / "texts.csv", [*rows, ("", "web")], ("text", "channel"))
    flags = {"data": data, "classes": LABELS, "model": knowing_colours(write_encoder(root / "bert"))}
    metrics = run("text", root / "out", **flags)
    return SimpleNamespace(out=root / "out", model=regraft.load(root / "out"), flags=flags, metrics=metrics)


def test_names_alone_give_an_ordinary_model_that_claims_no_score(first):
    assert (first.metrics["examples"], first.metrics["accuracy"], first.metrics["method"]) == (0, None, None)
    assert "No score yet" in (first.out / "report.html").read_text()
    assert pd.read_csv(first.out / "rejected.csv")["reason"].tolist() == ["has no text"]
    texts, labels = zip(*ROWS[200:], strict=True)
    assert (first.model.predict(pd.DataFrame({"text": texts}))["label"] == list(labels)).mean() >= 0.95


def test_labels_written_into_to_label_are_kept_and_used_by_the_same_command(first, tmp_path):
    out = shutil.copytree(first.out, tmp_path / "out")
    table = pd.read_csv(out / "to_label.csv")
    assert (len(table), set(table["text"].map(TRUTH)[:3])) == (100, set(LABELS))
    table.assign(label="rde").to_csv(out / "to_label.csv", index=False)
    with pytest.raises(regraft.RegraftError, match=r'to_label\.csv has labels that --classes lacks: "rde"'):
        run("text", out, **first.flags)
    table.assign(label=table["text"].map(TRUTH)[:30]).to_csv(out / "to_label.csv", index=False)
    edited = (out / "to_label.csv").read_bytes()
    metrics = run("text", out, **first.flags)
    # Every fifth row was drawn at random, and only those tell how good the model is.
    assert (metrics["examples"], metrics["method"]) == (6, "cross-validation")
    assert len(read_json(out / "model/trained_on.json")["head_only"]) == 30
    assert (out / "labelled/1.csv").read_bytes() == edited
    assert not set(pd.read_csv(out / "to_label.csv")["text"]) & set(table["text"][:30])


def test_a_labelled_copy_replaces_an_unlabelled_one_and_an_unlisted_label_stops_the_run(first):
    frame = pd.DataFrame([*((text, None) for text, _ in ROWS[:20]), *ROWS[:6]], columns=["text", "label"])
    found = regraft.check(frame, classes=LABELS, model=first.flags["model"]).as_json()
    assert (found["problems"], found["rejected"], len(found["duplicates"])) == ([], [], 6)
    assert found["splits"]["unlabelled"]["records"] == 14
    (problem,) = regraft.check(
        frame.replace("red", "Red"), classes=LABELS, model=first.flags["model"]
    ).problems
    assert '"Red" (2; is it "red"?)' in problem


def test_few_labels_beside_a_test_file_are_all_learnt_from_and_the_test_file_is_not(first, tmp_path):
    train, test = (pd.DataFrame(rows, columns=["text", "label"]) for rows in (ROWS[:30], ROWS[200:]))
    metrics = run("text", tmp_path / "out", data=train, test_data=test, model=first.flags["model"])
    assert (metrics["examples"], metrics["trained_on"], metrics["method"]) == (40, 0, "test-split")
    assert len(read_json(tmp_path / "out/model/trained_on.json")["head_only"]) == 30


def test_the_words_that_name_a_colour_explain_it(first, tmp_path):
    texts = [text for text, label in ROWS[200:] if label == "green"]
    explained = (one.explanation for one in first.model.predict(texts, explain=True) if one.label == "green")
    heaviest_of = {why.text: why.words[0] for why in explained}
    by_colour = [text for text, word in heaviest_of.items() if text[word.start : word.end] == "green"]
    assert len(by_colour) > 0.75 * len(heaviest_of)
    text = by_colour[0]
    heaviest = heaviest_of[text]
    whole, without = (
        one.probabilities["green"]
        for one in first.model.predict([text, text[: heaviest.start] + text[heaviest.end :]])
    )
    assert heaviest.weight == pytest.approx(logit(whole) - logit(without), abs=1e-3)
    data = write_csv(tmp_path / "new.csv", [("", "1"), (text, "2"), ("<b>red", "3")], ("text", "id"))
    command("predict", first.out, data, "--explain", "--out", tmp_path / "out")
    stored, _ = map(json.loads, (tmp_path / "out/explanations.jsonl").read_text().splitlines())
    assert (stored["id"], stored["label"], stored["words"][0]["text"]) == ("2", "green", "green")
    page = (tmp_path / "out/explanations.html").read_text()
    assert ">green</mark>" in page
    assert "<b>" not in page


def test_the_report_marks_the_words_of_a_mistake(first):
    scores = regraft.evaluate(
        first.out, pd.DataFrame({"text": ["a green hat", "a red cup"], "label": ["blue", "red"]})
    )
    assert scores.metrics["accuracy"] == 0.5
    assert ">green</mark>" in scores.report.read_text()


@pytest.mark.slow
def test_images_in_no_class_folder_are_unlabelled_and_get_heat_maps(tmp_path):
    photos = write_classes(tmp_path / "photos", {"red": 6, "green": 6})
    write_classes(tmp_path / "more", {"blue": 8})
    shutil.copytree(tmp_path / "more/blue", photos, dirs_exist_ok=True)
    flags = {"data": photos, "classes": ["red", "green", "blue"], "model": write_siglip(tmp_path / "siglip")}
    assert run("images", tmp_path / "out", **flags)["examples"] == 12
    table = pd.read_csv(tmp_path / "out/to_label.csv")
    assert sorted(table["source"]) == sorted(path.name for path in photos.glob("*.png"))
    assert all((tmp_path / "out" / copy).is_file() for copy in table["image"])
    command("predict", tmp_path / "out", photos / "red", "--explain", "--out", tmp_path / "why")
    stored = json.loads((tmp_path / "why/explanations.jsonl").read_text().splitlines()[0])
    assert (stored["box"], len(stored["heat"])) == ([0, 0, 1, 1], len(stored["heat"][0]))
    assert (tmp_path / "why/explanations.html").read_text().count("data:image/jpeg") == 6


def test_a_backbone_without_a_text_tower_is_refused_before_any_work(photos, backbones):
    (problem,) = regraft.check(photos, classes=["red", "green", "blue"], model=backbones["vit"]).problems
    assert "needs SigLIP with its text tower" in problem
