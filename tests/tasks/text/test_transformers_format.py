"""A text model's folder is right in Transformers, in each precision, or does not load as a classifier."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.pytorch import in_pytorch
from support.release_files import read_json
from support.text_families import (
    POOLED,
    TINY,
    WIDTH,
)
from support.text_models import probabilities, write_model
from support.tiny_texts import AWKWARD, labelled, write_csv, write_encoder, write_modules

import regraft
from regraft.backbones.text.families import FAMILIES
from regraft.tasks.text.checkpoint import TextCheckpoint

# The most by which a probability may differ. Most of it is the encoder's own rounding.
TOLERANCES = {"float32": 1e-3, "float16": 0.01, "bfloat16": 0.07}
CLASSIFY = """
from support.transformers_door import probabilities
found = [
    [probabilities(folder, dtype, given["texts"]) for dtype in given["dtypes"]] for folder in given["folders"]
]
"""


def assert_right_in_transformers(models, texts):
    found = in_pytorch(CLASSIFY, {"folders": models, "dtypes": list(TOLERANCES), "texts": texts})
    for model, by_dtype in zip(models, found, strict=True):
        labels, expected = read_json(model / "model.json")["labels"], probabilities(model, texts)
        assert np.ptp(expected, axis=0).max() > 0.1, model.name
        for (dtype, tolerance), rows in zip(TOLERANCES.items(), by_dtype, strict=True):
            theirs = [[row[label] for label in labels] for row in rows]
            np.testing.assert_allclose(theirs, expected, atol=tolerance, err_msg=f"{model.name} in {dtype}")


@pytest.mark.parametrize("model_type", POOLED)
@pytest.mark.parametrize("classes", [3, 7])
def test_the_folder_states_its_dtype_and_nothing_in_it_can_overflow_float16(save, tiny, classes, tmp_path):
    model = write_model(save(), tmp_path / "model", classes, spread=100)
    assert read_json(model / "config.json")["dtype"] == "float32"
    stored = load_file(model / "model.safetensors")
    assert max(np.abs(tensor).max() for tensor in stored.values()) < 65504
    (*_, norm), (_, _, value, output, *_) = tiny.layer_names(1), tiny.layer_names(2)
    largest = np.abs(stored[f"{norm}.weight"]) * WIDTH**0.5 + np.abs(stored[f"{norm}.bias"])
    assert (stored[f"{output}.weight"] @ stored[f"{value}.weight"] @ largest).max() < 65504
    np.testing.assert_equal(*(TextCheckpoint(str(f)).encoder_weights() for f in (model, f"{model}-backbone")))


@pytest.mark.parametrize("model_type", ["distilbert"])
def test_without_its_card_a_folder_with_many_classes_and_a_prompt_predicts_the_same(save, tmp_path):
    save()
    write_modules(tmp_path / "tiny", WIDTH, prompts={"classification": "the cat "})
    expected = probabilities(model := write_model(tmp_path / "tiny", tmp_path / "model", 7), AWKWARD)
    (model / "model.json").unlink()
    np.testing.assert_allclose(probabilities(model, AWKWARD), expected, atol=2e-4)


def write_family(model_type, folder):
    """Writes an encoder of width 32 in which, as in a trained one, rounding errors do not grow."""
    own, rng = TINY[model_type], np.random.default_rng(0)
    block = [*[(32, 32)] * 4, (32,), (12, 32), (32, 12), (32,)]
    layers = {f"{own.prefix}.embeddings.LayerNorm": (32,)} | dict(zip(own.layer_names(0), block, strict=True))
    tables = {"word": 300, "position": 16} | ({"token_type": 2} if own.segment_embeddings else {})
    stored = {
        f"{own.prefix}.embeddings.{name}_embeddings.weight": rng.normal(
            0, 1 if name == "word" else 0.1, (n, 32)
        )
        for name, n in tables.items()
    }
    for name, shape in layers.items():
        stored[f"{name}.weight"] = rng.normal(len(shape) == 1, 0.2, shape)
        stored[f"{name}.bias"] = rng.normal(0, 0.1, shape[:1])
    if own.distance_bias:
        stored[own.distance_bias] = rng.normal(0, 1, (32, 4))
    folder.mkdir()
    save_file({name: value.astype("float32") for name, value in stored.items()}, folder / "model.safetensors")
    sizes = {
        own.width_key: 32,
        FAMILIES[model_type].config_keys.get("num_hidden_layers", "num_hidden_layers"): 1,
    }
    config = own.config | sizes | {"model_type": model_type, "vocab_size": 300, "max_position_embeddings": 16}
    (folder / "config.json").write_text(json.dumps(config))
    own.write_tokenizer(folder)
    return folder


@pytest.mark.parity
def test_every_family_and_pooling_is_right_in_each_precision(tmp_path):
    models = []
    for family in POOLED:
        for pooling, classes, prompt in (("mean", 3, "is "), ("cls", 3, ""), ("mean", 20, "")):
            source = write_family(family, tmp_path / f"{family}-{pooling}-{classes}-source")
            write_modules(source, 32, pooling, max_seq_length=14, prompts={"classification": prompt})
            models.append(
                write_model(source, tmp_path / f"{family}-{pooling}-{classes}", classes, spread=0.5)
            )
    assert_right_in_transformers(models, AWKWARD + [text for text, _ in labelled(20)])


@pytest.mark.parity
def test_a_head_that_transformers_cannot_hold_does_not_load_as_a_random_one(tmp_path):
    sources = [write_family(family, tmp_path / f"{family}-source") for family in POOLED]
    models = [write_model(source, tmp_path / str(n), 2, kernel_head=True) for n, source in enumerate(sources)]
    write_modules(dense := write_encoder(tmp_path / "dense-source"), 32, layers=[("Tanh", 8)])
    models.append(write_model(dense, tmp_path / "dense"))
    models.append(write_model(write_family("mpnet", tmp_path / "mpnet-source"), tmp_path / "mpnet"))
    code = """
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, pipeline

def error_of(call):
    try:
        call()
    except (RuntimeError, KeyError) as raised:
        return str(raised)

found = []
for folder in given:
    error = [
        error_of(lambda: AutoModelForSequenceClassification.from_pretrained(folder)),
        error_of(lambda: pipeline("text-classification", folder)("the cat")),
    ]
    inputs = AutoTokenizer.from_pretrained(folder)("the cat", return_tensors="pt")
    found.append((error, AutoModel.from_pretrained(folder)(**inputs).last_hidden_state[0, 0].tolist()))
"""
    errors, first_tokens = zip(*in_pytorch(code, models), strict=True)
    assert all("mismatch" in loading and "logits" in calling for loading, calling in errors), errors
    for model, features in zip(models[:-2], first_tokens, strict=False):
        (inferred,) = regraft.load(model).infer(["the cat"], 1)
        np.testing.assert_allclose(features, inferred.features, atol=1e-3)


@pytest.mark.parity
def test_real_models_are_right_in_each_precision(hub, tmp_path):
    cases = {"late": "My {} has not come", "broken": "The {} arrived in pieces", "price": "How much is a {}?"}
    things = [
        "card",
        "parcel",
        "lamp",
        "chair",
        "book",
        "phone",
        "table",
        "kettle",
        "bicycle",
        "coat",
        "clock",
        "radio",
    ]
    rows = [
        (f"{start}{case.format(t)}", k) for k, case in cases.items() for t in things for start in ("", "Hi. ")
    ]
    data, models = write_csv(tmp_path / "a.csv", rows), []
    for name in ("sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilbert-base-uncased"):
        out = tmp_path / name
        settings = {"mode": "features", "classifier": "logistic", "split": "60/20/20"}
        regraft.run(regraft.Settings(data=data, model=name, out=out, **settings), quiet=True)
        models.append(out / "model")
    assert_right_in_transformers(models, [*AWKWARD[:3], *(text for text, _ in rows[::9])])
