"""Whole documents and pairs are read alike in training, prediction, batches, exports and the server."""

import csv
import json
import math

import numpy as np
import pytest
import tensorflow as tf
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from starlette.testclient import TestClient
from support.exports import run_file
from support.pytorch import in_pytorch
from support.release_files import command, read_json
from support.text_models import probabilities, write_model
from support.tiny_bert import THINGS
from support.tiny_classifier import write_classifier
from support.tiny_texts import LABELS, write_csv, write_encoder, write_modules

import regraft
from regraft import RegraftError
from regraft.backbones.text.tokenizer import Template
from regraft.checkpoints.strip import strip_head
from regraft.inference.server import application
from regraft.steps.check_inputs import check_inputs
from regraft.steps.fine_tune import fine_tune
from regraft.tasks.settings import TaskSettings
from regraft.tasks.text import windows
from regraft.tokens.padding import pad
from regraft.tokens.truncation import Tokens
from regraft.training.protocol import Start

TEMPLATES = [Template((1,), (2,), 2, 1, 0), Template((1,), (2, 2), 2, 0, 3)]


def words(count, seed):
    return " ".join(np.random.default_rng(seed).choice(THINGS, count))


def expected_windows(parts, room):
    """docs/text.md's rule, a text at a time."""
    reserve = room // 3 if len(parts) > 1 else 0
    total = sum(map(len, parts))
    count = 1 if total <= room else math.ceil(total / (room - reserve))

    def share(part, number):
        size = math.ceil(len(part) / count)
        return part if len(part) <= reserve else part[number * size : (number + 1) * size]

    return [[share(part, number) for part in parts] for number in range(count)]


@given(
    st.lists(st.lists(st.integers(1, 60), min_size=1, max_size=2), min_size=1, max_size=3),
    st.sampled_from(TEMPLATES),
    st.sampled_from([[], [8, 9]]),
)
def test_windows_hold_every_token_between_their_special_tokens_whatever_the_batch(sizes, template, prompt):
    def wrapped(parts):
        return Tokens([np.array(prompt + part) for part in parts]).wrapped(template).tolist()

    rows = [[list(range(100 * n + 10, 100 * n + 10 + size)) for n, size in enumerate(row)] for row in sizes]
    batch = pad([np.array(wrapped(parts)) for parts in rows], template.pad, 1, 1000)
    takes_pairs = max(map(len, rows)) > 1
    ids, mask, shares = (x.numpy() for x in windows.cut(*batch, template, 20, len(prompt), takes_pairs))
    found = iter(window[kept > 0].tolist() for window, kept in zip(ids, mask, strict=True))
    for parts, weights in zip(rows, shares[..., 0], strict=True):
        expected = expected_windows(parts, 20 - len(wrapped([[]] * len(parts))))
        own = [next(found) for _ in weights]
        assert [window for window, weight in zip(own, weights, strict=True) if weight] == list(
            map(wrapped, expected)
        )
        assert weights.sum() == pytest.approx(1)


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    write_modules(folder := write_encoder(tmp_path_factory.mktemp("bert") / "bert"), 32, max_seq_length=12)
    return folder


def test_a_model_reads_to_its_limit_and_says_so_past_it_and_a_stored_one_reads_one_window(bert, tmp_path):
    start = words(70, 0)
    texts = [f"{start} red", f"{start} blue", f"{start} {start} red", f"{start} {start} blue"]
    whole = probabilities(model := write_model(bert, tmp_path / "whole", max_tokens=100), texts)
    assert np.abs(whole[0] - whole[1]).max() > 1e-3
    np.testing.assert_allclose(whole[2], whole[3], atol=1e-6)
    assert np.ptp(probabilities(write_model(bert, tmp_path / "stored"), texts), axis=0).max() < 1e-6
    printed = map(json.loads, command("predict", model, *texts[1:3], "--json").splitlines())
    assert [row.get("truncated") for row in printed] == [None, True]
    command("predict", model, write_csv(tmp_path / "a.csv", zip(texts), ["text"]), "--out", tmp_path / "out")
    with open(tmp_path / "out/predictions.csv", encoding="utf-8-sig", newline="") as file:
        assert [row["truncated"] for row in csv.DictReader(file)] == ["false", "false", "true", "true"]


@pytest.mark.parametrize("form", ["onnx", pytest.param("litert", marks=pytest.mark.slow)])
@pytest.mark.parametrize("is_pair", [False, True])
def test_an_export_cuts_the_same_windows_from_what_its_tokenizer_gives(form, is_pair, bert, tmp_path):
    model = write_model(
        bert, tmp_path / "model", kernel_head=not is_pair, spread=0.3, max_tokens=100, text_pair=is_pair
    )
    texts = [words(count, count) for count in (1, 10, 11, 47, 300)]
    texts = (
        [(words(count, 0), text) for count, text in zip((40, 2, 2, 30, 1), texts, strict=True)]
        if is_pair
        else texts
    )
    command("export", model, "--format", form, "--out", out := tmp_path / "out")
    encoded = tokenizers.Tokenizer.from_file(str(out / "tokenizer.json")).encode_batch(texts)
    (found,) = run_file(out, [one.ids for one in encoded], [one.attention_mask for one in encoded])
    np.testing.assert_allclose(found, expected := probabilities(model, texts), atol=1e-4)
    assert np.ptp(expected, axis=0).max() > 0.002
    told = read_json(out / "export.json")["preprocessing"]
    assert (told["max_tokens"], told["text_pair"]) == (100, is_pair)


def trained(bert, data, out, *flags):
    command("preprocess", data, "--model", bert, "--out", out / "records", *flags)
    strip_head(str(bert), str(out / "backbone"))
    options = TaskSettings(epochs=10, learning_rate=0.01)
    fine_tune(str(out / "records"), Start(str(out / "backbone")), str(out / "model"), options)
    return regraft.load(out / "model")


def accuracy(model, inputs, labels):
    return np.mean([one.label == label for one, label in zip(model.predict(inputs), labels, strict=True)])


@pytest.mark.slow
def test_fine_tuning_learns_an_answer_from_the_last_tenth_of_a_document(bert, tmp_path):
    rows = [(f"{words(20 + n % 30, n)} {LABELS[n % 3]} {LABELS[n % 3]}", LABELS[n % 3]) for n in range(360)]
    model = trained(bert, write_csv(tmp_path / "a.csv", rows[:300]), tmp_path)
    # Transformers would read only the first window, so it gets no classifier that it could load.
    assert read_json(tmp_path / "model/config.json").keys().isdisjoint({"id2label", "problem_type"})
    texts, labels = zip(*rows[300:], strict=True)
    assert accuracy(model, texts, labels) > 0.9
    encoded = tokenizers.Tokenizer.from_file(str(tmp_path / "model/tokenizer.json")).encode_batch(list(texts))
    serve = tf.saved_model.load(str(tmp_path / "model/saved_model")).signatures["serving_default"]
    served = serve(
        input_ids=[one.ids for one in encoded], attention_mask=[one.attention_mask for one in encoded]
    )
    np.testing.assert_allclose(served["probabilities"], probabilities(tmp_path / "model", texts), atol=1e-5)


def pair_rows(count):
    colours = np.random.default_rng(0).choice(LABELS[:2], (count, 2))
    return [
        (f"{a} {words(3, n)}", f"{words(3, n + 999)} {b}", f"{a}, {b}") for n, (a, b) in enumerate(colours)
    ]


@pytest.mark.slow
def test_a_model_of_pairs_learns_from_both_and_keeps_its_columns(bert, tmp_path):
    rows, header = pair_rows(400), ("claim", "source", "label")
    flags = "--text-column", "claim,source", "--text-pair", "--allow", "joined-labels"
    model = trained(bert, write_csv(tmp_path / "a.csv", rows[:340], header), tmp_path, *flags)
    pairs, labels = [row[:2] for row in rows[340:]], [row[2] for row in rows[340:]]
    assert accuracy(model, pairs, labels) > 0.9
    assert model.predict([{"source": pairs[0][1], "claim": pairs[0][0]}]) == model.predict(pairs[0])
    instances = [
        list(pairs[0]),
        dict(zip(header, pairs[0], strict=False)),
        {"text": pairs[0][0], "text_pair": pairs[0][1]},
    ]
    with TestClient(application(str(tmp_path / "model"), TaskSettings(), 2**20)) as client:
        served = client.post("/predict", json={"instances": [*instances, [words(20_000, 0), "red"]]}).json()[
            "predictions"
        ]
        assert client.post("/predict", json={"instances": [{"claim": "red cat"}]}).status_code == 400
    assert [one["label"] for one in served[:3]] == [model.predict(pairs[0])[0].label] * 3
    assert [one.get("truncated") for one in served] == [None, None, None, True]
    with pytest.raises(RegraftError, match="reads pairs"):
        model.predict(["red cat"])
    assert read_json(tmp_path / "records/manifest.json")["format_version"] == 3
    new = write_csv(tmp_path / "b.csv", [row[::-1] for row in rows[340:]], header[::-1])
    assert (
        json.loads(command("evaluate", tmp_path / "model", new, "--out", tmp_path / "e", "--json"))[
            "accuracy"
        ]
        > 0.9
    )
    command("predict", tmp_path / "model", new, "--out", tmp_path / "out")
    assert (tmp_path / "out/to_label.csv").read_text("utf-8-sig").startswith("text,text_pair,label,")


@pytest.mark.slow
def test_a_registrys_next_week_reads_the_columns_that_its_model_did(bert, tmp_path):
    rows = [(f"{LABELS[n % 3]} {words(4, n)}", words(5, n + 999), LABELS[n % 3]) for n in range(90)]
    data = write_csv(tmp_path / "a.csv", rows, ("complaint", "text", "label"))
    registry = str(tmp_path / "registry")
    settings = {
        "data": data,
        "model": bert,
        "mode": "features",
        "registry": registry,
        "out": tmp_path / "out",
    }
    regraft.run(regraft.Settings(**settings, text_column="complaint"))
    checked = check_inputs("text", str(data), str(bert), str(tmp_path / "work"), TaskSettings(), registry)
    assert (
        'text from "complaint"'
        in read_json(tmp_path / checked.listing / "listing.json")["sources"][0]["about"]
    )


IN_TRANSFORMERS = """
import torch, transformers
model = transformers.AutoModelForSequenceClassification.from_pretrained(given["folder"]).eval()
tokenizer = transformers.AutoTokenizer.from_pretrained(given["folder"])
longest = model.config.max_position_embeddings
texts = zip(*given["pairs"])
batch = tokenizer(*texts, padding=True, truncation=True, max_length=longest, return_tensors="pt")
with torch.no_grad():
    found = model(**batch).logits.softmax(-1).tolist()
"""


@pytest.mark.parity
def test_an_imported_classifier_takes_pairs_as_transformers_does(tmp_path):
    folder = write_classifier(tmp_path / "nli")
    pairs = [
        (words(a, a), words(b, b + 1))
        for a, b in ((3, 5), (9, 2), (700, 4), (5, 700), (400, 300), (300, 400))
    ]
    expected = in_pytorch(IN_TRANSFORMERS, {"folder": folder, "pairs": pairs})
    np.testing.assert_allclose(probabilities(folder, pairs), expected, atol=1e-4)
    assert np.abs(probabilities(folder, [" ".join(pair) for pair in pairs]) - expected).max() > 0.01


def test_texts_without_labels_have_the_same_features_from_extract_and_in_tf_data(bert, tmp_path):
    texts = [words(count, count) for count in range(3, 40, 4)]
    command(
        "extract",
        write_csv(tmp_path / "a.csv", zip(texts), ["text"]),
        "--model",
        bert,
        "--out",
        tmp_path / "out",
    )
    stored = np.load(tmp_path / "out/features.npz")
    by_line = stored["features"][np.argsort([int(name.partition(":")[2]) for name in stored["ids"]])]
    data = (
        tf.data.Dataset.from_tensor_slices((texts, range(10))).batch(4).map(regraft.feature_extractor(bert))
    )
    np.testing.assert_allclose(np.concatenate([vectors for vectors, _ in data]), by_line, atol=1e-5)
    assert by_line.shape == (10, 32)
