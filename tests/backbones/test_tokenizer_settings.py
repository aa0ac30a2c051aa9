"""A checkpoint's own tokenizer is followed or refused, and the one that ships gives the same tokens."""

import json

import numpy as np
import pytest
import tokenizers
from safetensors.numpy import load_file, save_file
from support.pytorch import in_pytorch
from support.text_models import write_model
from support.tiny_bert import TOKENS, WIDTH
from support.tiny_texts import AWKWARD, change_json, write_encoder, write_modules
from support.tiny_tokenizers import write_byte_level

import regraft
from regraft import RegraftError
from regraft.checkpoints.strip import strip_head
from regraft.inference.load import model_folder
from regraft.tasks.settings import TaskSettings
from regraft.tasks.text.checkpoint import TextCheckpoint
from regraft.tasks.text.value import tidied
from regraft.tokens import truncation
from regraft.tokens.padding import pad

UNKNOWN, CAT = TOKENS.index("[UNK]"), TOKENS.index("cat")


@pytest.fixture
def bert(tmp_path):
    return write_encoder(tmp_path / "bert")


def with_head(folder, **settings):
    """Makes an encoder a classifier that Transformers trained, with these settings for its tokenizer."""
    stored = {k: v for k, v in load_file(folder / "model.safetensors").items() if k.startswith("bert.")}
    head = {"classifier.weight": np.eye(2, WIDTH, dtype="float32"), "classifier.bias": np.zeros(2, "float32")}
    save_file(stored | head, folder / "model.safetensors")
    change_json(folder / "config.json", architectures=["BertForSequenceClassification"])
    change_json(folder / "tokenizer_config.json", **settings)
    return folder


def ids_of(folder, text):
    return TextCheckpoint(str(folder)).tokenizer.encode([text])[0].ids.tolist()


def imported(folder, **options):
    return model_folder(folder, TaskSettings(**options))


@pytest.mark.parametrize("file", ["tokenizer_config.json", "config.json"])
@pytest.mark.parametrize("name", ["BertJapaneseTokenizer", "PhobertTokenizer", "RobertaTokenizer"])
def test_a_vocab_txt_of_another_tokenizer_is_refused(bert, file, name):
    change_json(bert / file, tokenizer_class=name)
    with pytest.raises(RegraftError, match=f"with {name}, which Regraft cannot run"):
        TextCheckpoint(str(bert))


def test_a_trained_classifier_keeps_a_casing_that_its_vocabulary_contradicts(bert, tmp_path):
    with_head(bert, do_lower_case=False)
    assert ids_of(imported(bert), "Cat cat") == [UNKNOWN, CAT]
    assert ids_of(imported(bert, do_lower_case=True), "Cat cat") == [CAT, CAT]
    strip_head(str(bert), str(tmp_path / "backbone"))
    assert ids_of(tmp_path / "backbone", "Cat cat") == [UNKNOWN, CAT]


def test_a_trained_classifier_takes_the_vocabulary_that_is_named(bert, tmp_path):
    (with_head(bert) / "vocab.txt").rename(tmp_path / "words.txt")
    assert ids_of(imported(bert, vocab_file=tmp_path / "words.txt"), "cat") == [CAT]


def test_a_trained_classifier_reads_as_many_tokens_as_in_transformers(bert):
    assert regraft.load(with_head(bert, model_max_length=9)).card.network["max_seq_length"] == 9
    with pytest.raises(RegraftError, match="reads the end of a long text"):
        regraft.load(with_head(bert, truncation_side="left"))


def with_added_word(bert):
    (bert / "vocab.txt").write_text("\n".join(TOKENS[:-1]), "utf-8")
    change_json(bert / "added_tokens.json", catdoor=len(TOKENS) - 1)
    return bert


def test_tokens_that_were_added_beside_vocab_txt_are_found(bert):
    assert ids_of(with_added_word(bert), "cat catdoor") == [CAT, len(TOKENS) - 1]


def as_saved(bert):
    """Gives it a WordPiece vocabulary under a tokenizer.json that splits only at spaces."""
    built = tokenizers.Tokenizer(tokenizers.models.WordPiece.from_file(str(bert / "vocab.txt")))
    built.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    built.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    built.save(str(bert / "tokenizer.json"))
    change_json(bert / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast", pad_token="[PAD]")
    return bert


def test_a_tokenizer_json_that_is_the_whole_tokenizer_is_followed(bert):
    assert ids_of(as_saved(bert), "cat cat? Cat") == [CAT, UNKNOWN, UNKNOWN]
    (bert / "vocab.txt").write_text("\n".join(reversed(TOKENS)), "utf-8")
    with pytest.raises(RegraftError, match=r"vocab\.txt has other tokens"):
        TextCheckpoint(str(bert))


def test_words_after_a_long_stretch_without_tokens_are_read(bert):
    texts = ["cat" + " " * 50_000 + "cat", "x" * 50_000 + " cat"]
    found = truncation.encode([[text] for text in texts], TextCheckpoint(str(bert)).tokenizer, 16)
    assert [one.parts[0].tolist() for one in found] == [[CAT, CAT], [UNKNOWN, CAT]]


@pytest.mark.parametrize("prompt", ["", "the cat: "])
def test_a_models_tokenizer_json_alone_gives_regrafts_tokens(save, prompt, tmp_path):
    save()
    write_modules(tmp_path / "tiny", 8, max_seq_length=14, prompts={"classification": prompt})
    source = TextCheckpoint(str(tmp_path / "tiny")).tokenizer
    whole = source.encode([prompt + tidied(text) for text in AWKWARD])
    wrapped = [truncation.Tokens([encoding.ids[:12]]).wrapped(source.template) for encoding in whole]
    ids, mask = pad(wrapped, source.template.pad, 1, 14)
    model = write_model(tmp_path / "tiny", tmp_path / "model")
    found = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json")).encode_batch(AWKWARD)
    assert [one.ids for one in found] == ids.tolist()
    assert [one.attention_mask for one in found] == mask.tolist()
    # So that a model finds the features that were cached for its backbone.
    assert TextCheckpoint(str(model)).tokenizer.whole_fingerprint() == source.whole_fingerprint()


@pytest.mark.parametrize("model_type", ["roberta"])
def test_added_tokens_keep_their_ids_and_their_spaces_in_a_models_tokenizer(save, tmp_path):
    save()
    write_byte_level(folder := tmp_path / "tiny")
    built = TextCheckpoint(str(folder)).tokenizer.standalone()
    built.add_special_tokens(["<new>"])
    built.add_tokens([tokenizers.AddedToken("<url>", normalized=False), "\n"])
    built.save(str(folder / "tokenizer.json"))
    model = write_model(folder, tmp_path / "model")
    shipped = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
    assert shipped.encode(" the <url> cat\r\nthe ").ids == built.encode("the <url> cat\nthe").ids
    assert built.token_to_id("<new>") not in shipped.encode("<new>").ids
    write_modules(folder, 8, prompts={"classification": "the "})
    with pytest.raises(RegraftError, match='other tokens for " A <url> in'):
        write_model(folder, tmp_path / "prompted")


@pytest.mark.parametrize("model_type", ["xlm-roberta"])
def test_a_tokenizer_that_marks_only_the_first_word_does_so_after_stripping(save, tmp_path):
    save()
    splitter = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}
    change_json(tmp_path / "tiny/tokenizer.json", pre_tokenizer=splitter)
    model = write_model(tmp_path / "tiny", tmp_path / "model")
    shipped = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
    assert shipped.encode("\n the cat").tokens == ["<s>", "▁the", "▁cat", "</s>"]


@pytest.mark.parity
def test_the_tokens_are_those_of_transformers(tmp_path):
    changes = (lambda folder: with_head(folder, do_lower_case=False), with_added_word, as_saved)
    folders = [change(write_encoder(tmp_path / str(n))) for n, change in enumerate(changes)]
    text = "The cat? catdoor Café 北京"
    code = """
from transformers import AutoTokenizer
found = [AutoTokenizer.from_pretrained(f).encode(given["text"])[1:-1] for f in given["folders"]]
"""
    expected = in_pytorch(code, {"folders": folders, "text": text})
    assert [ids_of(folder, text) for folder in folders] == expected
    assert len({json.dumps(ids) for ids in expected}) == 3
