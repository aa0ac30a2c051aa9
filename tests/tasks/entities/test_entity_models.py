"""A trained or an imported tagger gives the same entities through every door, however long the text."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf
from starlette.testclient import TestClient
from support.csv_files import read_rows
from support.paths import DOCS
from support.pytorch import in_pytorch
from support.release_files import command, read_json
from support.tiny_entities import sentences, spans_in, write_entities, write_objects, write_token_classifier
from support.tiny_texts import AWKWARD, write_csv, write_encoder

import regraft
from regraft import RegraftError
from regraft.checkpoints.strip import strip_head
from regraft.inference.server import application
from regraft.steps.evaluate import evaluate, evaluate_on
from regraft.steps.fine_tune import fine_tune
from regraft.steps.report import write_report
from regraft.tasks import list_data
from regraft.tasks.entities.data import rows
from regraft.tasks.entities.data.documents import Document, Span, cuts_word
from regraft.tasks.entities.targets import respaced
from regraft.tasks.settings import EvaluateOptions, TaskSettings
from regraft.training.protocol import Start

NEW = sentences(12, seed=1)
LONG = "\n".join(sentences(40, seed=2))
IN_TRANSFORMERS = """
from transformers import pipeline
tagger = pipeline("token-classification", given["folder"], aggregation_strategy="first")
found = [[(int(e["start"]), int(e["end"]), e["entity_group"]) for e in one] for one in tagger(given["texts"])]
"""


def trained(root, data, start, **options):
    command("preprocess", data, "--model", start, "--out", root / "records")
    options = TaskSettings(max_seq_length=16, batch_size=16, learning_rate=0.005, **options)
    return fine_tune(str(root / "records"), Start(str(start)), str(root / "model"), options)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("entities")
    strip_head(str(write_encoder(root / "bert")), str(root / "backbone"))
    texts = [*sentences(300), *(" ".join(sentences(3, seed)) for seed in range(3, 63))]
    data = write_objects(root / "a.jsonl", ({"text": text, "label": spans_in(text)} for text in texts))
    trained(root, data, root / "backbone", epochs=12)
    return root


@pytest.fixture(scope="module")
def model(root):
    return regraft.load(root / "model")


def found(predictions):
    return [[(entity.start, entity.end, entity.label) for entity in one.entities] for one in predictions]


def test_it_learns_entities_of_one_word_and_of_several(model):
    assert found(model.predict(NEW)) == list(map(spans_in, NEW))


def test_a_long_text_is_read_whole_and_no_edge_of_a_window_shows(model):
    def letters(spans):  # so small a network does not always see where neighbours meet
        return [(n, label) for start, end, label in spans for n in range(start, end) if LONG[n].strip()]

    assert letters(found(model.predict(LONG))[0]) == letters(spans_in(LONG))


def assert_sound(predictions, texts):
    for prediction, text in zip(predictions, texts, strict=True):
        edges = [edge for entity in prediction.entities for edge in (entity.start, entity.end)]
        assert edges == sorted(edges)
        assert not any(cuts_word(text, edge) for edge in edges)
        assert all(
            one.text == text[one.start : one.end] == one.text.strip() != "" for one in prediction.entities
        )


def test_an_entity_is_whole_words_of_the_text_as_it_was_given(model):
    texts = [*AWKWARD[:3], AWKWARD[-1], "😀 red\ud83d cat", "redd\xadish ca\u0301t", "\0"]
    assert_sound(model.predict(texts), texts)
    assert found(model.predict("😀\r\n  the RED is")) == [[(9, 12, "COLOUR")]]


def test_the_command_the_server_a_batch_and_the_saved_model_agree(root, model, tmp_path):
    (expected,) = model.predict(NEW[0])
    entities = [vars(entity) for entity in expected.entities]
    assert json.loads(command("predict", root / "model", NEW[0], "--json")) == {
        "input": NEW[0],
        "entities": entities,
    }
    with TestClient(application(str(root / "model"), TaskSettings(), 2**20)) as client:
        (served,) = client.post("/predict", json={"instances": [{"text": NEW[0]}]}).json()["predictions"]
    assert served["entities"] == entities
    command(
        "predict",
        root / "model",
        write_csv(tmp_path / "a.csv", [NEW[:1]], ["text"]),
        "--out",
        tmp_path / "out",
    )
    assert json.loads(read_rows(tmp_path / "out/predictions.csv")[0]["entities"]) == entities
    (tokens,) = model.tagger.tokenizer.encode(NEW[:1])
    batch = model.tagger.padded(model.tagger.windows_of(tokens.ids))
    saved = tf.saved_model.load(str(root / "model/saved_model"))
    np.testing.assert_allclose(
        saved.signatures["serving_default"](**batch)["logits"], model.network(batch)[0], atol=1e-4
    )


def test_a_threshold_leaves_out_the_less_likely_entities(root, model):
    probabilities = sorted(entity.probability for entity in model.predict(NEW[0])[0].entities)
    printed = command("predict", root / "model", NEW[0], "--json", "--threshold", probabilities[1])
    assert sorted(entity["probability"] for entity in json.loads(printed)["entities"]) == probabilities[1:]


def test_to_label_with_its_hints_accepted_is_training_data(root, tmp_path):
    texts = [f"=1 {NEW[0]}", f"[a](b)\r\n{NEW[1]}"]
    command(
        "predict",
        root / "model",
        write_objects(tmp_path / "a.jsonl", ({"text": t} for t in texts)),
        "--out",
        tmp_path / "out",
    )
    proposed = read_rows(tmp_path / "out/to_label.csv")
    filled = write_csv(
        tmp_path / "a.csv", [(row | {"marked": row["model_says"]}).values() for row in proposed], proposed[0]
    )
    documents = [one for _, one in rows.read(list_data("entities", str(filled), TaskSettings()), 0)]
    assert {one.text for one in documents} == {text.replace("\r", "") for text in texts}
    assert all({*spans_in(one.text)} <= {span[:3] for span in one.spans} for one in documents)


def test_a_batch_of_other_texts_drifts_and_one_of_like_texts_does_not(root, tmp_path):
    def drifted(name, texts):
        data = write_csv(tmp_path / f"{name}.csv", zip(texts), ["text"])
        return json.loads(command("predict", root / "model", data, "--out", tmp_path / name, "--json"))[
            "drifted"
        ]

    assert not drifted("like", sentences(80, seed=99))
    assert drifted("other", [f"{n} x y {n * n} z" for n in range(80)])


def test_spans_that_no_model_can_give_count_against_it_and_the_report_shows_each_kind(root, tmp_path):
    given = [
        {"text": "the red is <b>", "label": [[4, 7, "THING"]]},
        {"text": "what is the old cat", "label": [[16, 19, "THING"]]},
        {"text": "is paris blue", "label": [[3, 8, "THING"]]},
        {"text": "the old hat is", "label": [[4, 11, "THING"], [4, 7, "THING"]]},
    ]
    data = write_objects(tmp_path / "a.jsonl", given)
    metrics = evaluate_on(str(root / "model"), str(data), str(tmp_path / "out"), EvaluateOptions()).metrics
    assert (metrics["entities"], metrics["recall"]) == (5, 1 / 5)
    assert metrics["mistakes"] == {"missed": 2, "invented": 1, "mistyped": 1, "wrong_edges": 1}
    page = (tmp_path / "out/report.html").read_text()
    marked = r'<mark class="(\w+)">(.*?) <small><strong>(\w+)'
    mistyped = re.search(r'(?s)<section id="mistyped">.*?</section>', page)[0]
    assert re.findall(marked, mistyped) == [("right", "red", "THING"), ("wrong", "red", "COLOUR")]
    assert "is &lt;b&gt;" in mistyped


def test_data_that_shares_no_type_with_the_model_is_refused(root, tmp_path):
    data = write_objects(tmp_path / "a.jsonl", [{"text": "the red is", "label": [[4, 7, "colour"]]}])
    with pytest.raises(RegraftError, match="Spell them alike"):
        evaluate_on(str(root / "model"), str(data), str(tmp_path / "out"), EvaluateOptions())


@pytest.mark.slow
def test_a_model_goes_on_with_a_new_type_and_keeps_the_others(root, tmp_path):
    def spans(text):
        return spans_in(text) + [(*city.span(), "CITY") for city in re.finditer("paris", text)]

    data = write_objects(
        tmp_path / "a.jsonl", ({"text": t, "label": spans(t)} for t in sentences(200, seed=70))
    )
    assert trained(tmp_path, data, root / "model", epochs=8).labels == ["CITY", "COLOUR", "THING"]
    folders = [str(tmp_path / name) for name in ("model", "records", "scores")]
    assert min(row["f1"] for row in evaluate(*folders).metrics["per_class"][:2]) > 0.95
    write_report(*folders, str(tmp_path / "report.html"))
    assert "CITY" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["onnx", "litert"])
def test_an_export_scores_as_the_model_and_the_example_in_the_docs_agrees(
    kind, root, model, tmp_path, monkeypatch
):
    data = write_entities(tmp_path / "a.jsonl", 10, seed=80)
    command("export", root / "model", "--format", kind, "--out", tmp_path / "exported", "--data", data)
    score = read_json(tmp_path / "exported/export.json")["score"]
    assert score["export"] == score["model"] > 95
    if kind == "onnx":
        monkeypatch.chdir(tmp_path)
        example = re.findall(r"(?s)```python\n(import json.*?)```", (DOCS / "entities.md").read_text())[0]
        exec(example, names := {})
        texts = [*NEW, LONG, "redd catt old, old old hats blue."]
        assert list(map(names["entities"], texts)) == found(model.predict(texts))


def test_punctuation_is_respaced_with_its_spans():
    text = "in Paris , ( Ann - Marie ) 's .5"
    document = respaced(Document("", text, [Span(3, 8, "LOC"), Span(13, 24, "PER")]))
    assert document.text == "in Paris, (Ann-Marie)'s .5"
    assert [document.text[span.start : span.end] for span in document.spans] == ["Paris", "Ann-Marie"]


def test_a_token_classifier_is_opened_as_it_is_or_loses_its_head(tmp_path):
    folder = write_token_classifier(tmp_path / "ner", ["O", "B-X", "I-X", "L-X", "U-X", "U-Y"])
    imported = regraft.load(folder)
    assert imported.card.labels == ["X", "Y"]
    assert_sound(imported.predict(AWKWARD[:4]), AWKWARD[:4])
    assert "cased" in command("check", write_entities(tmp_path / "a.jsonl", 60), "--model", folder)
    with pytest.raises(RegraftError, match="has no tag O"):
        regraft.load(write_token_classifier(tmp_path / "pos", ["NOUN", "VERB"]))


@pytest.mark.parity
def test_transformers_and_regraft_read_each_others_models_alike(root, model, tmp_path):
    assert in_pytorch(IN_TRANSFORMERS, {"folder": root / "model", "texts": NEW}) == [
        list(map(list, spans)) for spans in found(model.predict(NEW))
    ]
    folder = write_token_classifier(tmp_path / "ner", ["O", "B-X", "I-X", "B-Y", "I-Y"])
    texts = [*NEW, "abc the catt. blue"]
    ours = [list(map(list, spans)) for spans in found(regraft.load(folder).predict(texts))]
    assert in_pytorch(IN_TRANSFORMERS, {"folder": folder, "texts": texts}) == ours
    assert sum(map(len, ours)) > len(texts)
