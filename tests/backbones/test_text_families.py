"""The contract that every entry in the table of text encoder families must meet."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file
from support.text_families import (
    BLOCKS,
    HEADS,
    HIDDEN_RATE,
    IDS,
    INNER,
    INPUTS,
    WIDTH,
    build,
    open_checkpoint,
    reference_states,
)

from regraft import RegraftError
from regraft.backbones.text.encoder import Dropout
from regraft.checkpoints.strip import strip_head


def test_the_configuration_is_read_from_the_familys_keys(save):
    config = open_checkpoint(save(probe_dropout=0.4)).config
    assert (config.hidden_size, config.intermediate_size) == (WIDTH, INNER)
    assert (config.num_hidden_layers, config.num_attention_heads) == (BLOCKS, HEADS)
    assert config.head_dropout == 0.4


def test_an_invalid_configuration_names_the_file_and_the_key(save, tiny):
    with pytest.raises(RegraftError, match=rf"tiny/config.json: '{tiny.width_key}' is invalid.*\nCorrect"):
        open_checkpoint(save(**{tiny.width_key: "wide"}))


def test_heads_that_do_not_divide_the_width_are_refused(save, tiny):
    with pytest.raises(RegraftError, match=r"heads' is invalid. It should divide the width, 9"):
        open_checkpoint(save(**{tiny.width_key: 9}))


def test_missing_misshapen_and_unexpected_weights_are_all_named(save, tiny, tensors):
    query, key, *_ = tiny.layer_names(1)
    tensors[f"{tiny.prefix}.extra.bias"] = tensors.pop(f"{query}.bias")
    tensors[f"{key}.bias"] = np.zeros(5, np.float32)
    with pytest.raises(RegraftError) as error:
        open_checkpoint(save()).weights()
    assert str(error.value).splitlines()[1:4] == [
        f"  Missing: {query.partition('.')[2]}.bias",
        f"  Wrong shape: {key.partition('.')[2]}.bias [5]",
        "  Unexpected: extra.bias",
    ]


def test_stripping_leaves_the_whole_encoder_and_no_head(save, tensors, tmp_path):
    strip_head(save(), str(tmp_path / "backbone"))
    weights = open_checkpoint(tmp_path / "backbone").weights()
    assert "probe.weight" not in weights
    assert len(weights) == len(tensors) - 2


def test_the_forward_pass_equals_numpys_whatever_the_padding(save, tiny, tensors):
    states, _, _ = build(save()).encode(INPUTS, Dropout(None))
    for row, length in enumerate((7, 5)):
        expected = reference_states(tiny, tensors, IDS[row, :length], INPUTS["segment_ids"][row, :length])
        np.testing.assert_allclose(states.numpy().reshape(2, 7, WIDTH)[row, :length], expected, atol=1e-4)


def test_dropout_is_applied_where_transformers_applies_it(save, tiny):
    rates = []

    def record(x, rate):
        rates.append(rate)
        return x

    build(save()).encode(INPUTS, record)
    assert rates == [HIDDEN_RATE, *tiny.block_dropout * BLOCKS]


def test_dropout_follows_its_seed(save):
    encoder = build(save())
    first, again, other = (encoder.encode(INPUTS, Dropout(seed))[0].numpy() for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


def test_only_the_top_blocks_and_the_head_are_trainable(save):
    encoder = build(save())
    trainable = {id(variable) for variable in encoder.trainable_variables(1)}
    names = {name for name, variable in encoder.variables.items() if id(variable) in trainable}
    assert names == {name for name in encoder.variables if name.startswith(("encoder.layer.1.", "probe."))}
    assert len(encoder.trainable_variables(BLOCKS)) == len(encoder.variables)


def test_a_written_checkpoint_has_transformers_names_and_reads_back(save, tiny, tensors, tmp_path):
    checkpoint = open_checkpoint(folder := save(probe_dropout=0.4))
    (out := tmp_path / "out").mkdir()
    checkpoint.write(build(folder).weights(), str(out))
    np.testing.assert_equal(load_file(out / "model.safetensors"), tensors)
    config = json.loads((out / "config.json").read_text())
    assert config.items() >= (tiny.config | {"probe_dropout": 0.4}).items()
    assert config["architectures"] == [tiny.model_class]
    again = open_checkpoint(out)
    assert again.config == checkpoint.config
    assert again.tokenizer.fingerprint == checkpoint.tokenizer.fingerprint
    np.testing.assert_equal(again.weights(), checkpoint.weights())
