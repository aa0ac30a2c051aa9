"""N-grams as a head: alone, beside the features, and through every door."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from sklearn.feature_extraction.text import TfidfTransformer
from support.exports import run_file
from support.pytorch import in_pytorch
from support.release_files import command, read_json
from support.spec_runner import compiled, execute
from support.text_models import probabilities
from support.tiny_texts import AWKWARD, ordered_texts, write_csv, write_encoder
from tokenizers import Tokenizer

import regraft
from regraft.classification.audit.labels import check_labels
from regraft.classification.heads import ladder
from regraft.classification.heads.blending import NGRAM_TRIAL
from regraft.classification.heads.cross_validation import cross_validate
from regraft.classification.heads.head import ngram_rows
from regraft.classification.heads.ngram_ridge import NGRAMS
from regraft.classification.heads.problem import Problem
from regraft.classification.heads.vector_file import UnitVectors
from regraft.objectives.class_scores import ACCURACY
from regraft.tasks.text.ngrams import buckets_in, logits_in_graph


def problem(count, in_features, in_ngrams, seed=0):
    """Each source tells the label on its own, and so often."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=count)
    vectors = rng.normal(size=(count, 4)) + in_features * labels[:, None] * [1, 0, 0, 0]
    words = rng.integers(10, size=(count, 6)) + 10 * (
        rng.random((count, 6)) < 0.5 + in_ngrams * (labels[:, None] - 0.5)
    )
    return Problem(vectors.astype(np.float32), labels, 2, 4, ngrams=ngram_rows(list(map(np.unique, words))))


def test_the_head_is_ridge_regression_on_tf_idf():
    given = problem(60, 0, 0.5)
    (head,) = NGRAMS.fit(given, [4])
    inputs = TfidfTransformer().fit_transform(given.ngrams[:, :20]).toarray()
    targets = np.eye(2)[given.labels]
    kernel = inputs @ inputs.T + 1 / 60
    expected = kernel @ np.linalg.solve(kernel + np.eye(60) / 4, targets - targets.mean(0)) + targets.mean(0)
    np.testing.assert_allclose(head.logits(given.vectors, given.ngrams), expected, atol=0.03)


def test_a_graph_counts_an_ngram_once_and_never_reads_the_padding():
    rng = np.random.default_rng(0)
    texts = [rng.integers(249_995, 250_002, size=n).astype(np.int32) for n in (1, 2, 3, 9, 40, 40)]
    ngrams = ngram_rows(list(map(buckets_in, texts)))
    assert ngrams.sum(axis=1)[4] == len(
        {tuple(texts[4][n : n + k]) for k in (1, 2, 3) for n in range(41 - k)}
    )
    (head,) = NGRAMS.fit(Problem(np.zeros((6, 1)), np.arange(6) % 2, 2, 1, ngrams=ngrams), [4])
    ids = np.array([np.pad(text, (0, 40 - len(text)), constant_values=250_000) for text in texts])
    mask = np.array([np.arange(40) < len(text) for text in texts], np.int32)
    np.testing.assert_allclose(logits_in_graph(ids, mask, head.ngrams), head.ngrams.logits(ngrams), atol=1e-5)


@pytest.mark.parametrize(
    ("in_features", "in_ngrams", "alone", "expected"),
    [(0, 0.6, True, "n-grams"), (3, 0, True, "features"), (1.6, 0.35, True, "both"), (0, 0.6, False, "both")],
)
def test_the_cheapest_of_the_best_is_chosen(in_features, in_ngrams, alone, expected):
    def kind(trial):
        return "n-grams" if trial == NGRAM_TRIAL else "both" if trial.ngram_share else "features"

    train, validation = (problem(count, in_features, in_ngrams, count) for count in (400, 50))
    climbed = ladder.climb("logistic", train, validation, list(map(str, range(450))), ACCURACY, alone)
    assert (kind(climbed.choice.trial), climbed.judged) == (expected, 450)
    assert kind(cross_validate("logistic", train, np.arange(400), ACCURACY, alone).choice.trial) == expected


@pytest.fixture(scope="module", params=["model,mode,ngrams", "ngrams"])
def out(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("ngrams")
    values = {"data": write_csv(root / "a.csv", ordered_texts(240)), "model": write_encoder(root / "bert")}
    values |= {"work": root / "work", "results": root / "out", "split": "60/20/20", "search": request.param}
    pipeline = regraft.pipelines.text_classification("features")
    execute(compiled(pipeline), root / "steps", {name: str(value) for name, value in values.items()})
    return root / "out"


TEXTS = [*AWKWARD, "the old cat is red", "red is the cat old"]


def encoded(folder):
    batch = Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch(TEXTS)
    return [np.array([getattr(one, name) for one in batch], np.int32) for name in ("ids", "attention_mask")]


def test_a_run_lists_its_candidates_and_scores_the_winner(out):
    rows = list(csv.DictReader((out / "leaderboard.csv").read_text().splitlines()))
    has_encoder = read_json(out / "model/model.json")["network"].get("encoder", True)
    names = ["bert, frozen", "bert, frozen, with n-grams"]
    assert [row["candidate"] for row in rows] == (names if has_encoder else ["n-grams", *names])
    (winner,) = (row for row in rows if row["chosen"] == "true")
    assert winner["candidate"] == (names[1] if has_encoder else "n-grams")
    assert all(float(row[name]) > 0 for row in rows for name in ("score", "size_mb", "latency_ms"))
    assert float(winner["score"]) == read_json(out / "metrics.json")["accuracy"] == 1
    assert (out / "model/model.safetensors").exists() == has_encoder
    assert "n-grams (chosen)" in (out / "report.html").read_text()


def test_predict_and_the_saved_model_agree_and_tell_what_is_unfamiliar(out):
    *_, before, after = predictions = regraft.load(out).predict(TEXTS)
    assert (before.label, after.label) == ("before", "after")
    assert max(before.unfamiliarity, after.unfamiliarity) < predictions[-3].unfamiliarity
    serve = tf.saved_model.load(out / "model/saved_model").signatures["serving_default"]
    ids, mask = map(tf.constant, encoded(out / "model"))
    served = serve(input_ids=ids, attention_mask=mask)["probabilities"]
    np.testing.assert_allclose(served, probabilities(out, TEXTS), atol=1e-4)


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param(["onnx"], marks=pytest.mark.slow),
        *(
            pytest.param(flags, marks=pytest.mark.sweep)
            for flags in (["litert"], ["onnx", "--quantize", "int8"], ["litert", "--quantize", "int8"])
        ),
    ],
)
def test_an_export_agrees(out, flags, tmp_path):
    command("export", out, "--format", *flags, "--out", tmp_path)
    (found,) = run_file(tmp_path, *encoded(tmp_path))
    np.testing.assert_allclose(found, probabilities(out, TEXTS), atol=0.1 if "int8" in flags else 1e-3)


@pytest.mark.parity
def test_transformers_refuses_the_folder(out):
    code = "import transformers\ntry:\n    found = str(transformers.pipeline('text-classification', given))\n"
    code += "except (OSError, RuntimeError, ValueError):\n    found = 'refused'"
    assert in_pytorch(code, str(out / "model")) == "refused"


def test_a_model_without_an_encoder_cannot_be_started_from(out, tmp_path):
    flags = "--model", out / "model", "--out", tmp_path
    if (out / "model/model.safetensors").exists():
        command("preprocess", out.parent / "a.csv", *flags)
        assert read_json(tmp_path / "manifest.json")["written"] == 240
    else:
        with pytest.raises(regraft.RegraftError, match="a model of n-grams, with no encoder"):
            command("preprocess", out.parent / "a.csv", *flags)


def test_examples_whose_ngrams_were_not_read_play_no_part():
    given = problem(60, 0, 0.5)
    rows = np.split(given.ngrams.indices, given.ngrams.indptr[1:-1])
    cut = replace(given, ngrams=ngram_rows([row[: 99 * (n < 40)] for n, row in enumerate(rows)]))
    (found,), (expected,) = (NGRAMS.fit(one, [4]) for one in (cut, given.only(np.arange(60) < 40)))
    np.testing.assert_array_equal(found.ngrams.kernel, expected.ngrams.kernel)


def test_the_audit_does_not_count_weak_features_mistakes_where_ngrams_are_right():
    given = problem(1000, 1, 0.9)
    vectors = UnitVectors([given.vectors])
    assert check_labels(vectors, given.labels, 2).wrong > 40
    assert check_labels(vectors, given.labels, 2, given.ngrams).wrong < 10
