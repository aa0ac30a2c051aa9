"""Tokenizers other than WordPiece, and the questions that are answered with them."""

import json
import pickle

import numpy as np
import pytest
from support.text_families import (
    open_checkpoint,
)
from support.tiny_bert import colour_rows, write_rows
from support.tiny_tokenizers import write_unigram

import regraft
from regraft import RegraftError
from regraft.backbones.text.tokenizer import Template, char_span
from regraft.checkpoints.strip import strip_head
from regraft.settings import CheckpointOptions
from regraft.tasks.qa import windows
from regraft.tasks.qa.data.squad import Answer, Question
from regraft.tasks.settings import TaskSettings
from regraft.tokens.windows import pad_batch


@pytest.fixture(params=["roberta", "xlm-roberta"])
def model_type(request):
    return request.param


@pytest.fixture
def folder(save, tmp_path):
    save()
    return tmp_path / "tiny"


def test_a_window_follows_the_template_and_is_padded_with_its_own_id(folder):
    tokenizer, context = open_checkpoint(folder).tokenizer, "the  red cat is the old cat " * 3
    assert tokenizer.template == Template((0,), (2, 2), 2, second_segment=0, pad=1)
    question = Question("", "cat?", context, (Answer("red cat", 5),))
    (example,) = windows.make_examples([question], tokenizer, windows.WindowSizes(max_seq_length=24))
    first, (query,) = example.windows[0], tokenizer.encode(["cat?"])
    assert first.ids[: first.offset].tolist() == [0, *query.ids, 2, 2]
    assert (len(first.ids), first.ids[-1]) == (24, 2)
    assert char_span(context, example.passage, first.start - first.offset, first.end - first.offset) == (
        5,
        12,
    )
    batch = pad_batch(example.windows, tokenizer.template, 32, 32)
    assert set(batch["input_ids"][batch["input_mask"] == 0]) == {1}
    assert not batch["segment_ids"].any()


def test_a_special_tokens_name_in_a_text_is_text_in_a_worker_too(folder):
    (tokens,) = pickle.loads(pickle.dumps(open_checkpoint(folder).tokenizer)).encode(["a </s> b <s><pad>"])
    assert tokens.ids.min() > 3
    assert tokens.offsets[-1, 1] == 17


def test_positions_before_the_first_are_not_counted_as_room(folder):
    config = open_checkpoint(folder).config
    assert windows.choose_sizes(TaskSettings(), config).max_seq_length == 14
    with pytest.raises(RegraftError, match="takes 14 tokens"):
        windows.choose_sizes(TaskSettings(max_seq_length=16), config)


def test_a_casing_that_the_tokenizer_would_ignore_is_refused(folder, tmp_path):
    strip_head(str(folder), str(tmp_path / "out"), CheckpointOptions(do_lower_case=True))
    with pytest.raises(RegraftError, match=r"decides its own casing. Leave out --do-lower-case"):
        open_checkpoint(tmp_path / "out")


@pytest.mark.parametrize(
    ("model_type", "files", "message"),
    [
        ("roberta", {"merges.txt": None}, "neither tokenizer.json nor both of vocab.json and merges.txt"),
        ("roberta", {"vocab.json": "{"}, "cannot be read"),
        ("xlm-roberta", {"tokenizer.json": None, "sentencepiece.bpe.model": ""}, "save_pretrained"),
        ("xlm-roberta", {"tokenizer.json": '{"version": "1.0"}'}, "cannot be read"),
    ],
)
def test_a_tokenizer_that_is_not_whole_says_why(folder, files, message):
    for name, text in files.items():
        (folder / name).unlink() if text is None else (folder / name).write_text(text)
    with pytest.raises(RegraftError, match=message):
        open_checkpoint(folder)


@pytest.mark.parametrize("model_type", ["bert"])
def test_the_files_choose_the_tokenizer_and_not_the_family(folder):
    (folder / "vocab.txt").unlink()
    write_unigram(folder)
    assert open_checkpoint(folder).tokenizer.template.between == (2, 2)


@pytest.mark.sweep
def test_a_family_is_fine_tuned_and_answers_with_the_passages_own_text(tensors, save, tmp_path):
    tensors |= {name: np.tile(table, (8, 1)) for name, table in tensors.items() if "position_emb" in name}
    data, model = write_rows(tmp_path / "q.jsonl", colour_rows(60)), save(max_position_embeddings=128)
    regraft.run(regraft.Settings(data=data, model=model, out=tmp_path / "run", epochs=1), quiet=True)
    assert json.loads((tmp_path / "run/model/config.json").read_text())["pad_token_id"] == 1
    rows = colour_rows(3, seed=1)
    for row, answer in zip(rows, regraft.load(tmp_path / "run/model").predict(rows), strict=True):
        spans = [span for span in answer.candidates if span.start >= 0]
        assert spans
        assert all(row["context"][s.start :].startswith(s.text) and s.text == s.text.strip() for s in spans)
