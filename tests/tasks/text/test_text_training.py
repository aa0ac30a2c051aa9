"""Preprocessing, features and fine-tuning for text, and the model folder's form in Transformers."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from scipy import special
from support.release_files import command, read_json
from support.text_families import (
    POOLED,
    WIDTH,
    reference_states,
)
from support.tiny_bert import TOKENS
from support.tiny_texts import LABELS, labelled, write_csv, write_encoder, write_texts

import regraft
from regraft import RegraftError
from regraft.checkpoints.strip import strip_head
from regraft.classification.heads.head import Head
from regraft.model_card import Epoch, Score
from regraft.objectives import MULTI_LABEL
from regraft.steps.fine_tune import fine_tune
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.settings import Settings, TaskSettings
from regraft.tasks.text.checkpoint import TextArchitecture, TextCheckpoint, weights_of
from regraft.tasks.text.embedder import frozen_embedder
from regraft.tasks.text.train import TextJob
from regraft.training.devices import visible_devices
from regraft.training.loop import replaces_best
from regraft.training.protocol import Start
from regraft.training.resume import Position


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("texts")
    strip_head(str(write_encoder(root / "bert")), str(root / "backbone"))
    command(
        "preprocess", write_texts(root / "a.csv", 300), "--model", root / "bert", "--out", root / "records"
    )
    return root


def test_check_reports_cut_texts_and_unknown_tokens_and_suggests_a_multilingual_model(root, tmp_path):
    rows = [(f"{'старый дом ' * 9 * (n < 10)}the old cat {n}", LABELS[n % 2]) for n in range(40)]
    data = write_csv(tmp_path / "a.csv", rows)
    found = json.loads(
        command(
            "check",
            data,
            "--model",
            root / "bert",
            "--max-tokens",
            16,
            "--split",
            "50/25/25",
            "--json",
            "--allow",
            "unknown-tokens",
        )
    )
    assert found["notes"] == ["25.0% of the texts are cut short at 16 tokens, and 25.0% have unknown tokens"]
    assert any("paraphrase-multilingual" in text for text in found["warnings"])
    assert not any("token" in text for text in read_json(root / "records/manifest.json")["warnings"])


def test_batches_are_of_about_one_length_hold_each_text_once_and_resume(root):
    options = TaskSettings(batch_size=2, epochs=1)
    job = TextJob(str(root / "records"), Start(str(root / "backbone")), options, visible_devices())
    batches = list(job.batches(0, 0))
    seen = {" ".join(TOKENS[n] for n in row if n > 4) for batch in batches for row in batch["input_ids"]}
    assert len(seen) == job.examples == sum(len(batch["labels"]) for batch in batches)
    assert seen <= dict(labelled(300)).keys()
    assert np.mean([batch["attention_mask"].mean() for batch in batches]) > 0.99
    np.testing.assert_equal(list(job.batches(0, 57)), batches[57:])


@pytest.mark.parametrize(
    ("examples", "value", "loss", "replaces"),
    [
        (1000, 0.895, 0.2, True),
        (1000, 0.905, 0.4, False),
        (1000, 0.88, 0.2, False),
        (1000, 0.92, 0.4, True),
        (0, 0.895, 0.2, False),
        (0, 0.905, 0.4, True),
        (0, 0.9, 0.2, True),
    ],
)
def test_within_a_standard_error_the_lower_loss_is_kept(examples, value, loss, replaces):
    kept = Epoch(epoch=1, steps=1, train_loss=1, validation=Score(value=0.9, loss=0.3))
    position = Position(history=[kept], best_epoch=1)
    assert replaces_best(Score(value=value, loss=loss), position, examples) == replaces


def test_fine_tuning_learns_and_the_saved_model_agrees(root, tmp_path):
    options = TaskSettings(epochs=6, learning_rate=0.01)
    card = fine_tune(str(root / "records"), Start(str(root / "backbone")), str(tmp_path), options)
    assert card.made_from.settings["fine_tune"]["token_dropout"] == 0.1
    texts, labels = zip(*labelled(30, seed=1), strict=True)
    model = regraft.load(tmp_path)
    predictions = model.predict(texts)
    assert np.mean([[one.label] == own for one, own in zip(predictions, labels, strict=True)]) > 0.9
    batch = model.network.padded(model.network.tokens_of(texts))
    served = tf.saved_model.load(str(tmp_path / "saved_model")).signatures["serving_default"](**batch)
    np.testing.assert_allclose(served["probability"], [one.probability for one in predictions], atol=1e-5)
    with pytest.raises(RegraftError, match="Text 2: it is empty"):
        model.predict(["the cat", " "])


@pytest.mark.parametrize("mode", ["mean", "cls"])
def test_features_have_the_checkpoints_own_pooling(mode, tmp_path):
    (folder := write_encoder(tmp_path / "bert") / "1_Pooling").mkdir()
    modes = {"pooling_mode_cls_token": mode == "cls", "pooling_mode_mean_tokens": mode == "mean"}
    (folder / "config.json").write_text(json.dumps(modes | {"include_prompt": True}))
    strip_head(str(folder.parent), str(tmp_path / "backbone"))
    assert TextCheckpoint(str(tmp_path / "backbone")).pooling() == mode
    (folder / "config.json").write_text(json.dumps({"pooling_mode_max_tokens": True}))
    with pytest.raises(RegraftError, match="pools by pooling_mode_max_tokens"):
        TextCheckpoint(str(folder.parent)).pooling()


@pytest.mark.parametrize("model_type", POOLED)
@pytest.mark.parametrize("pooling", ["mean", pytest.param("cls", marks=pytest.mark.slow)])
def test_a_model_folder_is_a_plain_classifier_to_transformers(save, tiny, tensors, pooling, tmp_path):
    """Without Regraft's own files it is opened as any Hub model is, by its first token and all its blocks."""
    backbone, out, rng = str(tmp_path / "backbone"), tmp_path / "model", np.random.default_rng(0)
    strip_head(save(), backbone)
    checkpoint, head = TextCheckpoint(backbone), Head(rng.normal(0, 1, (WIDTH, 3)), rng.normal(0, 1, 3))
    architecture, texts = TextArchitecture(pooling=pooling, max_seq_length=12), ["the cat", "the cat the cat"]
    out.mkdir()
    checkpoint.write_model(
        checkpoint.encoder_weights() | weights_of(head),
        architecture,
        LABELS,
        MULTI_LABEL.problem_type,
        str(out),
    )
    (out / "head.safetensors").unlink()
    expected, template = [], checkpoint.tokenizer.template
    for encoding in checkpoint.tokenizer.encode(texts):
        ids = np.r_[template.opening, encoding.ids, template.closing]
        states = reference_states(tiny, tensors, ids, 0 * ids)
        pooled = states.mean(axis=0) if pooling == "mean" else states[0]
        expected.append((pooled - pooled.mean()) / pooled.std())
    found = [list(one.probabilities.values()) for one in regraft.load(out).predict(texts)]
    np.testing.assert_allclose(found, special.expit(head.logits(np.array(expected))), atol=2e-4)
    strip_head(str(out), again := str(tmp_path / "again"))
    assert TextCheckpoint(again).pooling() == pooling
    vectors = frozen_embedder(architecture, again, 2, FeatureCache()).vectors(texts)
    np.testing.assert_allclose(vectors, expected, atol=1e-4)


def test_a_classifier_without_its_head_is_refused(root, tmp_path):
    config = (folder := shutil.copytree(root / "bert", tmp_path / "bert")) / "config.json"
    config.write_text(json.dumps(read_json(config) | {"architectures": ["BertForSequenceClassification"]}))
    with pytest.raises(RegraftError, match=r"lacks classifier\.weight\. Train a head"):
        regraft.load(folder)


def test_a_run_that_is_given_a_gpu_has_a_larger_default_model():
    assert "MiniLM" in Settings().parameters("text")["model"]
    assert "MiniLM" in Settings(on="kubeflow").parameters("text")["model"]
    assert "roberta" in Settings(on="vertex").parameters("text")["model"]
    assert Settings(on="vertex", model="mine").parameters("text")["model"] == "mine"


@pytest.mark.parity
def test_a_hub_classifier_gives_pytorchs_probabilities(hub, tmp_path):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    texts = ["It was fine, I suppose.", "Not the worst film that I have seen this year."]
    found = [one.probabilities["POSITIVE"] for one in regraft.load(name).predict(texts)]
    np.testing.assert_allclose(found, [0.999716, 0.109967], atol=1e-4)
    data = write_csv(
        tmp_path / "a.csv", [("I love this film", "positive"), ("A dull, dead waste", "negative")]
    )
    assert json.loads(command("evaluate", name, data, "--out", tmp_path / "out", "--json"))["accuracy"] == 1
