"""BERT's checkpoints in Google's and Transformers' formats, and run_squad.py's flags."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file
from support.tf_checkpoints import save_v2
from support.tiny_bert import (
    CONFIG,
    TOKENS,
    colour_rows,
    span_logits,
    tensors,
    write_google,
    write_transformers,
)

import regraft
from regraft import RegraftError
from regraft.backbones.text.weights import EncoderCheckpoint
from regraft.settings import aliases
from regraft.tasks.qa.backbone import SPAN_HEAD
from regraft.tasks.qa.data import squad


def open_checkpoint(folder):
    return EncoderCheckpoint(str(folder), head=SPAN_HEAD)


def test_googles_folder_and_transformers_give_the_same_outputs(tmp_path):
    values = tensors(spread=0.3)
    google = span_logits(f"{write_google(tmp_path / 'bert/uncased', values).parent}//uncased", tmp_path / "1")
    assert (
        np.abs(google - span_logits(write_transformers(tmp_path / "hf", values), tmp_path / "2")).max() < 1e-5
    )
    assert google.std() > 0.01


def test_run_squads_output_answers_once_given_its_vocabulary_and_configuration(tmp_path):
    values, released = tensors("bert_tiny_after_squad", 0.3), write_google(tmp_path / "released")
    save_v2(tmp_path / "output/model.ckpt-14599", values)
    with pytest.raises(RegraftError, match="--bert-config-file"):
        regraft.load(tmp_path / "output")
    model = regraft.load(
        tmp_path / "output", vocab_file=released / "vocab.txt", bert_config_file=released / "bert_config.json"
    )
    rows = colour_rows(5)
    assert model.predict(rows) == regraft.load(write_transformers(tmp_path / "hf", values)).predict(rows)


def test_a_checkpoint_without_a_span_head_cannot_be_loaded_to_answer(tmp_path):
    with pytest.raises(RegraftError, match="has no head for answering"):
        regraft.load(write_google(tmp_path))


def test_googles_checkpoints_are_loaded_strictly(tmp_path):
    values = tensors()
    values["bert/encoder/layer_2/output/dense/bias"] = values.pop("bert/encoder/layer_1/output/dense/bias")
    with pytest.raises(
        RegraftError, match=r"Missing: encoder.layer.1.output.dense.bias\n.*Unexpected: encoder.layer.2"
    ):
        span_logits(write_google(tmp_path / "bert", values), tmp_path / "out")


def test_a_model_of_an_unknown_family_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | {"model_type": "albert"}))
    with pytest.raises(RegraftError, match=r'of type "albert", and text needs bert or distilbert'):
        open_checkpoint(tmp_path)


def test_a_cased_vocabulary_is_recognised_and_cannot_be_lowered(tmp_path):
    cased = write_google(tmp_path / "cased", tokens=[token.replace("c", "C") for token in TOKENS])
    assert not open_checkpoint(cased).tokenizer.lower_case
    with pytest.raises(RegraftError, match=r"You asked to lower .* has capitals.*\nPass --no-do-lower-case"):
        span_logits(cased, tmp_path / "out", do_lower_case=True)


def test_wrong_casing_in_the_files_is_refused_until_the_user_overrides_it(tmp_path):
    wrong = write_transformers(tmp_path / "hf", do_lower_case=False)
    with pytest.raises(RegraftError, match=r"settings of .* has no capitals.*\nPass --do-lower-case"):
        span_logits(wrong, tmp_path / "out")
    assert np.isfinite(span_logits(wrong, tmp_path / "out", do_lower_case=True)).all()


def test_a_vocabulary_longer_than_the_embeddings_is_refused(tmp_path):
    with pytest.raises(RegraftError, match="belong to different models"):
        open_checkpoint(write_google(tmp_path, tokens=[*TOKENS, "more"]))


def test_run_squads_flags_are_translated():
    arguments = "run --do_train=True --do_predict --train_file t.json "
    arguments += "--do_lower_case False --num_train_epochs=2.0 --predict_batch_size 8 --doc_stride=64"
    assert aliases.translate(arguments.split()) == [
        "run",
        "t.json",
        "--no-do-lower-case",
        "--epochs=2",
        "--doc-stride=64",
    ]


def test_beams_options_are_not_taken_for_flags_and_false_is_false():
    arguments = ["--beam", "--direct_num_workers=2", "--do_lower_case=f", "--use_tpu=False"]
    assert aliases.translate(arguments) == ["--beam=--direct_num_workers=2", "--no-do-lower-case"]
    with pytest.raises(RegraftError, match="always trains"):
        aliases.translate(["--do_train=0"])


@pytest.mark.parity
def test_distilbert_answers_as_it_does_in_pytorch(hub, real_data):
    questions = squad.read(str(real_data / "squad/xquad.en.json"), "xquad")[::40]
    theirs = json.loads((real_data / "squad/predictions-xquad.en-distilbert.json").read_bytes())
    ours = regraft.load("distilbert/distilbert-base-cased-distilled-squad").predict(questions)
    assert {prediction.id: prediction.answer for prediction in ours}.items() < theirs.items()


@pytest.mark.parity
def test_bert_base_under_its_released_names_gives_the_same_outputs(hub, tmp_path):
    expected = span_logits("google-bert/bert-base-uncased", tmp_path / "hf")
    stored = load_file(tmp_path / "hf/model.safetensors")
    values = {}
    for name in tensors("bert_base_chinese_released", 0):
        theirs = name.replace("/", ".").replace("layer_", "layer.").replace("kernel", "weight")
        if name.startswith("bert/"):
            value = stored[f"{theirs}.weight" if name.endswith("_embeddings") else theirs]
            values[name] = value.T if name.endswith("kernel") else value
    save_v2(tmp_path / "google/bert_model.ckpt", values)
    shutil.copy(tmp_path / "hf/vocab.txt", tmp_path / "google")
    config = {"vocab_size": 30522, "hidden_size": 768, "num_hidden_layers": 12, "hidden_act": "gelu"}
    (tmp_path / "google/bert_config.json").write_text(json.dumps(config))
    assert np.abs(span_logits(tmp_path / "google", tmp_path / "tf") - expected).max() < 1e-4
