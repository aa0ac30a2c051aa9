"""Checkpoints of Sentence Transformers give that library's embeddings as features, or are refused."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
import tokenizers
from support.pytorch import in_pytorch
from support.release_files import command, read_json
from support.text_families import (
    WIDTH,
    reference_states,
)
from support.text_models import probabilities, write_model
from support.tiny_texts import AWKWARD, change_json, labelled, write_encoder, write_modules, write_texts

import regraft
from regraft import RegraftError
from regraft.checkpoints import locate
from regraft.checkpoints.strip import strip_head
from regraft.classification.extraction import Extraction
from regraft.classification.records import Record
from regraft.settings import ClassifierOptions
from regraft.steps.fine_tune import fine_tune
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.settings import TaskSettings
from regraft.tasks.text.checkpoint import TextCheckpoint
from regraft.tasks.text.data.records import digest_of
from regraft.tasks.text.embedder import frozen_embedder
from regraft.tasks.text.features import extract_features, fit_classifier
from regraft.training.protocol import Start

PROMPTED = {"prompts": {"query": "old ", "mine": "the cat "}, "default_prompt_name": "mine"}


def embedder_of(source, backbone, cache=FeatureCache()):
    strip_head(str(source), str(backbone))
    architecture = TextCheckpoint(str(backbone)).architecture(None)
    return frozen_embedder(architecture, str(backbone), 10, cache)


def normalised(vectors):
    vectors = np.array(vectors)
    return (vectors - vectors.mean(-1, keepdims=True)) / vectors.std(-1, keepdims=True)


@pytest.mark.parametrize("model_type", ["bert"])
def test_features_follow_the_prompt_the_length_and_the_modules(save, tiny, tensors, tmp_path):
    save()
    layers = ["Normalize", ("Tanh", 6), ("Identity", 5), "Normalize"]
    first, second = write_modules(tmp_path / "tiny", WIDTH, layers=layers, max_seq_length=6, **PROMPTED)
    words = (tmp_path / "tiny/vocab.txt").read_text().split()
    ids = np.array([words.index(word) for word in ("[CLS]", "the", "cat", "is", "red", "[SEP]")])
    mean = reference_states(tiny, tensors, ids, 0 * ids).mean(axis=0)
    expected = second[0] @ np.tanh(first[0] @ mean / np.linalg.norm(mean) + first[1]) + second[1]
    found = embedder_of(tmp_path / "tiny", tmp_path / "backbone").vectors(["is red old boat"])
    np.testing.assert_allclose(found, normalised([expected]), atol=1e-4)
    again = embedder_of(write_model(tmp_path / "tiny", tmp_path / "model"), tmp_path / "again")
    np.testing.assert_array_equal(again.vectors(["is red old boat"]), found)


@pytest.mark.parametrize(
    ("name", "settings", "prompt"),
    [
        ("mine", PROMPTED, "the cat "),
        ("mine", {"prompts": {"Classification": "what ", "query": "query: "}}, "what "),
        ("mine", {"prompts": {"query": "query: ", "passage": "passage: "}}, "query: "),
        ("mine", {"prompts": {"query": "Find passages for: "}}, ""),
        ("e5-small-v2", {}, "query: "),
        ("multilingual-e5-base@0123abc", {}, "query: "),
        ("e5-small-v2", {"prompts": {"none": ""}, "default_prompt_name": "none"}, ""),
        ("multilingual-e5-large-instruct", {}, ""),
        ("lr-3e5-small", {}, ""),
    ],
)
def test_the_prompt_is_the_default_or_the_one_for_classifying(name, settings, prompt, tmp_path):
    write_modules(folder := write_encoder(tmp_path / name), 32, **settings)
    strip_head(str(folder), str(tmp_path / "backbone"))
    assert TextCheckpoint(str(tmp_path / "backbone")).architecture(None).prompt == prompt


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("1_Pooling/config.json", {"include_prompt": False}, "leaves its prompt out of the pooling"),
        ("1_Pooling/config.json", {"pooling_mode": ["mean", "max"]}, "pools by mean and max"),
        ("1_Pooling/config.json", None, "lacks 1_Pooling/config.json"),
        ("2_Dense/config.json", {"activation_function": "mine.Tanh"}, "has the activation mine.Tanh"),
        ("2_Dense/config.json", {"use_residual": True}, "sets use_residual to true"),
        ("2_Dense/config.json", {"out_features": 9}, "do not fit its configuration"),
        ("2_Dense/model.safetensors", None, "lacks 2_Dense/model.safetensors"),
        ("config_sentence_transformers.json", {"truncate_dim": 4}, "sets truncate_dim"),
        ("config_sentence_transformers.json", {"default_prompt_name": "gone"}, "not among its prompts"),
        ("sentence_bert_config.json", {"max_seq_length": 4}, "no room for a text in 4 tokens"),
        ("tokenizer_config.json", {"truncation_side": "left"}, "sets truncation_side"),
        ("modules.json", [{"type": "mine.Transformer", "path": ""}], "its modules are mine.Transformer"),
        ("modules.json", [1], "is no list of modules"),
    ],
)
def test_what_cannot_be_followed_is_refused_with_the_cause(file, changes, message, tmp_path):
    write_modules(folder := write_encoder(tmp_path / "bert"), 32, layers=[("Tanh", 8)], **PROMPTED)
    if isinstance(changes, dict):
        change_json(folder / file, **changes)
    else:
        (folder / file).write_text(json.dumps(changes)) if changes else (folder / file).unlink()
    with pytest.raises(RegraftError, match=message):
        embedder_of(folder, tmp_path / "backbone")


def test_an_encoder_in_a_folder_of_its_own_is_not_taken_without_its_modules(tmp_path):
    write_encoder(tmp_path / "old/0_Transformer")
    write_modules(tmp_path / "old", 32)
    with pytest.raises(RegraftError, match="keeps its encoder apart"):
        strip_head(str(tmp_path / "old"), str(tmp_path / "backbone"))


def test_another_prompt_or_other_dense_weights_have_another_cache(tmp_path):
    write_modules(folder := write_encoder(tmp_path / "bert"), 32, layers=[("Tanh", 8)], **PROMPTED)
    cache = FeatureCache(str(tmp_path / "work"), 1)
    places = [embedder_of(folder, tmp_path / name, cache).cache.folder for name in "ab"]
    change_json(folder / "config_sentence_transformers.json", default_prompt_name="query")
    places.append(embedder_of(folder, tmp_path / "c", cache).cache.folder)
    weights = folder / "2_Dense/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    places.append(embedder_of(folder, tmp_path / "d", cache).cache.folder)
    assert [places.index(place) for place in places] == [0, 0, 2, 3]


@pytest.mark.parametrize("model_type", ["roberta"])
def test_a_text_whose_spacing_changed_does_not_get_its_cached_features(save, tmp_path):
    source, cache = save(), FeatureCache(str(tmp_path / "work"), 1)
    found = []
    for text in ("the cat", "the\n cat"):
        embedder = embedder_of(source, tmp_path / "backbone", cache)
        ((_, vector),) = embedder.each([Record(data=text, name="", labels=[0], digest=digest_of(text))])
        found.append(vector)
    np.testing.assert_allclose(found[1], embedder.vectors(["the\n cat"])[0], atol=1e-5)
    assert np.abs(found[0] - found[1]).max() > 1e-3


@pytest.mark.slow
def test_a_prompt_and_dense_modules_hold_through_fitting_fine_tuning_and_the_saved_model(tmp_path):
    source = write_encoder(tmp_path / "bert")
    ((kernel, _),) = write_modules(source, 32, layers=[("Tanh", 16)], max_seq_length=14, **PROMPTED)
    backbone, records, features, head, model = (str(tmp_path / name) for name in "brfhm")
    strip_head(str(source), backbone)
    command("preprocess", write_texts(tmp_path / "a.csv", 300), "--model", source, "--out", records)
    extract_features(Extraction(records, backbone, features), TaskSettings())
    fit_classifier(features, backbone, head, ClassifierOptions(classifier="logistic"), saved_model=False)
    shutil.rmtree(source)
    fine_tune(records, Start(head), model, TaskSettings(epochs=6, learning_rate=0.005))
    card = read_json(f"{model}/model.json")
    assert (card["format_version"], card["network"]["prompt"]) == (6, "the cat ")
    assert np.abs(TextCheckpoint(model).feature_weights()["sentence.0.weight"] - kernel).max() > 0.01
    texts, labels = zip(*labelled(30, seed=1), strict=True)
    assert np.mean([[one.label] for one in regraft.load(model).predict(texts)] == np.array(labels)) > 0.9
    encoded = tokenizers.Tokenizer.from_file(f"{model}/tokenizer.json").encode_batch(AWKWARD)
    served = tf.saved_model.load(f"{model}/saved_model").signatures["serving_default"](
        input_ids=tf.constant([one.ids for one in encoded]),
        attention_mask=tf.constant([one.attention_mask for one in encoded]),
    )
    np.testing.assert_allclose(served["probability"], probabilities(model, AWKWARD).max(axis=1), atol=1e-5)


ENCODE = """
from sentence_transformers import SentenceTransformer
found = []
for folder, prompt in given["models"]:
    model = SentenceTransformer(folder, device="cpu")
    found.append(model.encode(given["texts"], prompt=prompt).tolist())
    if given.get("save"):
        model.save(folder + "-saved", create_model_card=False)
"""


@pytest.mark.parity
def test_tiny_models_give_the_librarys_embeddings_also_as_it_saves_them(tmp_path):
    kinds = [
        {"layers": [("Tanh", 16), "Normalize"], **PROMPTED},
        {"layers": ["Normalize", ("GELU", 40), ("Identity", 8)], "pooling": "cls", "max_seq_length": 9},
        {"layers": [("ReLU", 40), ("Sigmoid", 8)], "prompts": {"all": "ca"}, "default_prompt_name": "all"},
    ]
    folders = [write_encoder(tmp_path / f"model{number}") for number in range(len(kinds))]
    for folder, kind in zip(folders, kinds, strict=True):
        write_modules(folder, 32, **kind)
    texts = ["t is red", "the old green boat " * 30]
    expected = in_pytorch(ENCODE, {"models": [(f, None) for f in folders], "texts": texts, "save": True})
    for folder, embeddings in zip(folders, expected, strict=True):
        for source in (folder, f"{folder}-saved"):
            found = embedder_of(source, f"{source}-backbone").vectors(texts)
            np.testing.assert_allclose(found, normalised(embeddings), atol=1e-4)


@pytest.mark.parity
def test_minilm_e5_and_mpnet_give_the_librarys_embeddings(hub, tmp_path):
    prompts = {"sentence-transformers/all-MiniLM-L6-v2": None, "intfloat/e5-small-v2": "query: "}
    prompts["sentence-transformers/all-mpnet-base-v2"] = None
    texts = ["Where is my card?", " ".join(f"Payment {number} was late." for number in range(150))]
    models = [(locate.locate(name).path, prompt) for name, prompt in prompts.items()]
    for name, embeddings in zip(prompts, in_pytorch(ENCODE, {"models": models, "texts": texts}), strict=True):
        found = embedder_of(name, tmp_path / name).vectors(texts)
        np.testing.assert_allclose(found, normalised(embeddings), atol=1e-4)
