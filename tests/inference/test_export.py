"""regraft export, judged by running its files as a user would, with nothing of Regraft's."""

import json
import re
import runpy
import sys

import keras
import numpy as np
import pytest
import tokenizers
from kfp import dsl
from scipy.special import softmax
from support.doc_examples import first_example
from support.exports import assert_agrees_on_images, fitted, run_file
from support.paths import DOCS
from support.pictures import COLOURS, speckled, write_classes
from support.release_files import command, read_json
from support.spec_runner import compiled, execute
from support.text_models import probabilities, write_model
from support.tiny_bert import colour_rows, write_one_block, write_rows, write_transformers
from support.tiny_texts import AWKWARD, write_encoder, write_modules

import regraft
from regraft import RegraftError, components
from regraft.checkpoints.strip import strip_head
from regraft.inference.export import checks
from regraft.inference.export.description import Scored
from regraft.tasks.qa.data.squad import Question
from regraft.tasks.qa.model import Predictor

each_format = pytest.mark.parametrize("form", ["onnx", "litert"])


@pytest.fixture(scope="module")
def transformer(backbones, records, tmp_path_factory):
    return fitted(backbones["dinov2"], records, tmp_path_factory.mktemp("dinov2"))


@pytest.mark.slow
@each_format
def test_a_transformer_with_an_exact_gelu_agrees_in_its_runtime(form, transformer, tmp_path):
    card = json.loads(command("export", transformer, "--format", form, "--out", tmp_path, "--json"))
    assert card["inputs"] == [{"name": "pixels", "shape": ["batch", 32, 32, 3], "dtype": "float32"}]
    assert card["size_bytes"] == (tmp_path / card["file"]).stat().st_size
    assert_agrees_on_images(transformer, tmp_path)


@pytest.fixture(scope="module")
def wide(records, tmp_path_factory):
    """Most of its bytes are weights, as in a real model."""
    root = tmp_path_factory.mktemp("wide")
    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Conv2D(128, 3, activation="relu"), keras.layers.Conv2D(128, 3, activation="relu")]
    hidden += [keras.layers.GlobalAvgPool2D(), keras.layers.Dense(256, "tanh"), keras.layers.Dense(5)]
    keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Rescaling(1 / 255), *hidden]).save(
        root / "m.keras"
    )
    strip_head(str(root / "m.keras"), str(root / "backbone"))
    return fitted(str(root / "backbone"), records, root)


@pytest.mark.slow
@each_format
def test_int8_is_a_third_of_the_size_and_reports_its_own_score(form, wide, tmp_path):
    data = write_classes(tmp_path / "in", {"red": 4, "blue": 3, "grey": 1}, size=(41, 32))
    flags = "--format", form, "--quantize", "int8", "--data", data
    assert "accuracy 87.50, where the model has 87.50" in command(
        "export", wide, *flags, "--out", tmp_path / "out"
    )
    card = read_json(tmp_path / "out/export.json")
    assert card["size_bytes"] < 4 * regraft.load(wide).network.model.count_params() / 3
    assert card["score"]["agreement"]["max_difference"] > 0
    assert_agrees_on_images(wide, tmp_path / "out", tolerance=0.1)


def assert_agrees_on_questions(model, out):
    rows, tokenizer = colour_rows(3), tokenizers.Tokenizer.from_file(str(out / "tokenizer.json"))
    encoded = tokenizer.encode_batch([(row["question"], row["context"]) for row in rows])
    starts, ends = run_file(out, [e.ids for e in encoded], [e.attention_mask for e in encoded])
    for tokens, start, end, answer in zip(
        encoded, starts, ends, regraft.load(model).predict(rows), strict=True
    ):
        logits = []
        for span in answer.candidates:
            ends_at = span.start + len(span.text) - 1
            first, last = (tokens.char_to_token(n, 1) if span.text else 0 for n in (span.start, ends_at))
            logits.append(start[first] + end[last])
        np.testing.assert_allclose(softmax(logits), answer.probabilities(), atol=1e-4)


@each_format
def test_a_question_model_takes_ids_and_a_mask_from_the_tokenizer_beside_it(form, tmp_path):
    model = write_one_block(tmp_path / "bert", write_transformers, "bert_tiny_after_squad", 0.3)
    data = write_rows(tmp_path / "q.jsonl", colour_rows(9))
    card = json.loads(
        command("export", model, "--format", form, "--out", tmp_path / "out", "--data", data, "--json")
    )
    assert_agrees_on_questions(model, tmp_path / "out")
    scored = json.loads(command("evaluate", model, data, "--out", tmp_path / "scores", "--json"))
    assert card["score"]["export"] == pytest.approx(scored["f1"])


def test_the_component_scores_the_export_on_test_records(colour_model, records, tmp_path):
    @dsl.pipeline
    def mine(model: dsl.Model, records: dsl.Dataset):
        components.export_model(model=model, records=records, format="litert")

    run = execute(compiled(mine), tmp_path, artifacts={"model": colour_model, "records": records})
    assert run.steps["export-model"].artifacts["metrics"]["metadata"]["accuracy"] == 100
    assert_agrees_on_images(colour_model, tmp_path / "export-model/exported")


def keras_model_with(layer, records, root):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Rescaling(1 / 255), layer, keras.layers.GlobalAvgPool2D(), keras.layers.Dense(2)]
    keras.Sequential([keras.Input((8, 8, 3)), *layers]).save(root / "m.keras")
    strip_head(str(root / "m.keras"), str(root / "backbone"))
    return fitted(str(root / "backbone"), records, root)


@pytest.mark.slow
def test_a_layer_that_int8_spoils_is_spared_or_fails_the_export_and_leaves_the_last_one(records, tmp_path):
    """One huge weight in each filter, on a tap that is always padding, leaves 8 bits for nothing else."""
    layer = keras.layers.Conv2D(8, 17, padding="same")
    layer.build((None, 8, 8, 3))
    kernel = np.random.default_rng(0).normal(0, 0.1, layer.kernel.shape)
    kernel[0, 0] = 1000
    layer.kernel.assign(kernel)
    model, out = keras_model_with(layer, records, tmp_path), tmp_path / "out"
    assert "Layers: 1 in float" in command("export", model, "--out", out, "--quantize", "int8")
    before = (out / "model.onnx").read_bytes()
    with pytest.raises(RegraftError, match="The int8 export disagrees with the model"):
        command("export", model, "--out", out, "--quantize", "int8", "--format", "litert")
    assert (out / "model.onnx").read_bytes() == before


def test_float_may_differ_by_a_thousandth_and_int8_lose_what_is_allowed():
    def agreement(difference):
        (comparison := checks.AgreementTally()).add(
            np.array([[0.5, 0.5]]), 0.5 + np.array([[difference, -difference]])
        )
        return comparison.result()

    checks.refuse_disagreement(agreement(0.0009), False, "the data")
    with pytest.raises(RegraftError, match=r"a probability differs by 0\.0011"):
        checks.refuse_disagreement(agreement(0.0011), False, "the data")
    with pytest.raises(RegraftError, match="not finite"):
        agreement(np.nan)
    score = Scored(measure="accuracy", examples=9, model=95, export=93, summary="", agreement=agreement(0))
    checks.refuse_lower_score(score, 2)
    with pytest.raises(RegraftError, match=r"accuracy is 93\.00, and the model's 95\.00"):
        checks.refuse_lower_score(score, 1.9)


def test_without_the_extra_the_error_names_it(colour_model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(RegraftError, match=r"needs tf2onnx\. Run: pip install 'regraft\[export\]'"):
        command("export", colour_model, "--out", tmp_path)


@pytest.mark.sweep
@each_format
def test_every_text_family_exports(form, tensors, save, tmp_path):
    tensors |= {f"qa_outputs.{part}": tensors.pop(f"probe.{part}")[:2] for part in ("weight", "bias")}
    tensors |= {name: np.tile(table, (8, 1)) for name, table in tensors.items() if "position_emb" in name}
    model, out = save(max_position_embeddings=128), tmp_path / "out"
    command("export", model, "--format", form, "--out", out)
    rows, tokenizer = colour_rows(3), tokenizers.Tokenizer.from_file(str(out / "tokenizer.json"))
    encoded = tokenizer.encode_batch([(row["question"], row["context"]) for row in rows])
    found = np.stack(run_file(out, [e.ids for e in encoded], [e.attention_mask for e in encoded]), axis=1)
    loaded, questions = regraft.load(model), [Question("", row["question"], row["context"]) for row in rows]
    predictor = Predictor(loaded.tokenizer, loaded.network, loaded.answering.sizes)
    for logits, (_, (expected,)) in zip(found, predictor.run(questions), strict=True):
        np.testing.assert_allclose(logits[:, : expected.shape[1]], expected, atol=1e-4)


def test_the_docs_example_runs(colour_model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command("export", colour_model, "--out", "exported")
    (tmp_path / "new.jpg").write_bytes(speckled(0, COLOURS["green"], kind="JPEG"))
    (tmp_path / "example.py").write_text(first_example("export.md"))
    runpy.run_path("example.py")
    assert capsys.readouterr().out == "green\n"


def run_example(heading, model, folder, monkeypatch):
    """Exports a model, runs the page's example under a heading on it, and returns the example's names."""
    monkeypatch.chdir(folder)
    command("export", model, "--out", "exported")
    page = (DOCS / "export.md").read_text()
    (folder / "example.py").write_text(re.search(rf"(?s)### {heading}\n.*?```python\n(.*?)```", page)[1])
    return runpy.run_path("example.py")


def test_the_docs_example_for_texts_gives_predicts_probabilities(tmp_path, monkeypatch):
    source = write_encoder(tmp_path / "bert")
    layers = [("GELU", 16), "Normalize", ("Tanh", 8)]
    write_modules(source, 32, layers=layers, prompts={"classification": "what colour? "})
    model = write_model(source, tmp_path / "model")
    names = run_example("Texts", model, tmp_path, monkeypatch)
    expected = probabilities(model, names["texts"] + AWKWARD)
    np.testing.assert_allclose(names["probabilities"], expected[:2], atol=1e-4)
    encoded = tokenizers.Tokenizer.from_file("exported/tokenizer.json").encode_batch(AWKWARD)
    (found,) = run_file(tmp_path / "exported", [e.ids for e in encoded], [e.attention_mask for e in encoded])
    np.testing.assert_allclose(found, expected[2:], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model_type",
    ["bert", *(pytest.param(n, marks=pytest.mark.sweep) for n in ("roberta", "xlm-roberta", "mpnet"))],
)
def test_the_docs_example_for_questions_gives_predicts_answers(tensors, save, tmp_path, monkeypatch):
    tensors |= {f"qa_outputs.{part}": tensors.pop(f"probe.{part}")[:2] for part in ("weight", "bias")}
    for name in [name for name in tensors if "position_emb" in name]:
        tensors[name] = np.random.default_rng(0).normal(0, 0.7, (64, 8)).astype("float32")
    model = save(max_position_embeddings=64)
    answer = run_example("Questions", model, tmp_path, monkeypatch)["answer"]
    passages = [row["context"] for row in colour_rows(40)]
    rows = [
        {"question": "What colour [SEP] " * (1 + n % 9), "context": " [SEP] ".join(passages[n : 2 * n + 1])}
        for n in range(20)
    ]
    expected = [found.answer for found in regraft.load(model).predict(rows)]
    assert [answer(row["question"], row["context"]) for row in rows] == expected
    assert len(set(expected)) > 5
    tokenizer = tokenizers.Tokenizer.from_file("exported/tokenizer.json")
    encoded = tokenizer.encode_batch([("cat", "cat"), ("cat", "cat " * 999), ("cat " * 999, "cat " * 999)])
    length = read_json("exported/export.json")["preprocessing"]["max_seq_length"]
    assert [(len(e.ids), all(e.attention_mask)) for e in encoded] == [(length, n > 0) for n in range(3)]
