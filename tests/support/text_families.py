"""A tiny checkpoint of each family of text encoders, and its outputs worked out in NumPy."""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy import special
from support.tiny_tokenizers import SIZE, write_byte_level, write_unigram, write_wordpiece

from regraft.backbones.text.config import HeadSpec
from regraft.backbones.text.encoder import Encoder
from regraft.backbones.text.families import FAMILIES
from regraft.backbones.text.weights import EncoderCheckpoint

WIDTH, INNER, BLOCKS, HEADS, POSITIONS = 8, 12, 2, 4, 16


HIDDEN_RATE, ATTENTION_RATE = 0.2, 0.3


# No task's head, so that the encoder is shown to need none of them.
HEAD = HeadSpec("probe", 3, "probe/output_", "probe_dropout", "ForProbing")


IDS = np.array([[2, 9, 3, 7, 8, 11, 3], [2, 5, 3, 6, 3, 0, 0]], np.int32)


INPUTS = {
    "input_ids": IDS,
    "input_mask": (IDS > 0).astype(np.int32),
    "segment_ids": ((IDS > 0) & (np.arange(7) > 2)).astype(np.int32),
}


@dataclass(frozen=True)
class Tiny:
    """A tiny checkpoint as Transformers saves it, spelt out apart from the table under test."""

    config: dict
    width_key: str
    model_class: str
    prefix: str
    block: str
    layers: str  # query, key, value, output and norm of the attention; then the feed-forward's two and norm
    segment_embeddings: bool
    block_dropout: tuple[float, ...]  # the rates, in the order in which a block applies them
    first_position: int = 0
    write_tokenizer: Any = write_wordpiece
    distance_bias: str = ""  # the name of that weight, if it has one

    def layer_names(self, number):
        return [f"{self.prefix}.{self.block}.{number}.{layer}" for layer in self.layers.split()]


TINY = {
    "bert": Tiny(
        config={
            "hidden_size": WIDTH,
            "intermediate_size": INNER,
            "num_hidden_layers": BLOCKS,
            "num_attention_heads": HEADS,
            "hidden_dropout_prob": HIDDEN_RATE,
            "attention_probs_dropout_prob": ATTENTION_RATE,
        },
        width_key="hidden_size",
        model_class="BertForProbing",
        prefix="bert",
        block="encoder.layer",
        layers="attention.self.query attention.self.key attention.self.value attention.output.dense "
        "attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm",
        segment_embeddings=True,
        block_dropout=(ATTENTION_RATE, HIDDEN_RATE, HIDDEN_RATE),
    ),
    "distilbert": Tiny(
        config={
            "dim": WIDTH,
            "hidden_dim": INNER,
            "n_layers": BLOCKS,
            "n_heads": HEADS,
            "dropout": HIDDEN_RATE,
            "attention_dropout": ATTENTION_RATE,
        },
        width_key="dim",
        model_class="DistilBertForProbing",
        prefix="distilbert",
        block="transformer.layer",
        layers="attention.q_lin attention.k_lin attention.v_lin attention.out_lin sa_layer_norm "
        "ffn.lin1 ffn.lin2 output_layer_norm",
        segment_embeddings=False,
        block_dropout=(ATTENTION_RATE, HIDDEN_RATE),
    ),
}
TINY["roberta"] = replace(
    TINY["bert"],
    model_class="RobertaForProbing",
    prefix="roberta",
    first_position=2,
    write_tokenizer=write_byte_level,
)
TINY["xlm-roberta"] = replace(
    TINY["roberta"], model_class="XLMRobertaForProbing", write_tokenizer=write_unigram
)
TINY["mpnet"] = replace(
    TINY["roberta"],
    model_class="MPNetForProbing",
    prefix="mpnet",
    layers="attention.attn.q attention.attn.k attention.attn.v attention.attn.o attention.LayerNorm "
    "intermediate.dense output.dense output.LayerNorm",
    segment_embeddings=False,
    distance_bias="mpnet.encoder.relative_attention_bias.weight",
)
# Those whose pooling Transformers' classifiers can hold.
POOLED = [name for name, tiny in TINY.items() if not tiny.distance_bias]


@pytest.fixture(params=FAMILIES)
def model_type(request):
    return request.param


@pytest.fixture
def tiny(model_type):
    assert model_type in TINY, f"Add a tiny checkpoint of {model_type} to TINY."
    return TINY[model_type]


@pytest.fixture
def tensors(tiny):
    layers = {f"{tiny.prefix}.embeddings.LayerNorm": (WIDTH,), "probe": (3, WIDTH)}
    block = [*[(WIDTH, WIDTH)] * 4, (WIDTH,), (INNER, WIDTH), (WIDTH, INNER), (WIDTH,)]
    for number in range(BLOCKS):
        layers |= dict(zip(tiny.layer_names(number), block, strict=True))
    tables = {"word": SIZE, "position": POSITIONS}
    if tiny.segment_embeddings:
        tables["token_type"] = 2
    shapes = {f"{tiny.prefix}.embeddings.{name}_embeddings.weight": (n, WIDTH) for name, n in tables.items()}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    if tiny.distance_bias:
        shapes[tiny.distance_bias] = 32, HEADS
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, 0.7, shape).astype(np.float32) for name, shape in shapes.items()}


@pytest.fixture
def save(model_type, tiny, tensors, tmp_path):
    """Saves `tensors` as they are by then, with any changes to the configuration. Returns the folder."""

    def run(**changes):
        config = {"model_type": model_type, "vocab_size": SIZE, "max_position_embeddings": POSITIONS}
        (folder := tmp_path / "tiny").mkdir()
        save_file(tensors, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(config | tiny.config | changes))
        tiny.write_tokenizer(folder)
        return str(folder)

    return run


def open_checkpoint(folder):
    return EncoderCheckpoint(str(folder), "tiny", head=HEAD)


def build(folder):
    checkpoint = open_checkpoint(folder)
    return Encoder(checkpoint.config, checkpoint.weights())


def reference_states(tiny, tensors, ids, segments):
    """Computes the last hidden states of one unpadded row, in NumPy."""

    def dense(name, x):
        return x @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    def table(name):
        return tensors[f"{tiny.prefix}.embeddings.{name}_embeddings.weight"].astype(float)

    x = table("word")[ids] + table("position")[tiny.first_position :][: len(ids)]
    if tiny.segment_embeddings:
        x += table("token_type")[segments]
    x = norm(f"{tiny.prefix}.embeddings.LayerNorm", x)
    # Up to 7 tokens apart, each distance has a bucket. Those of later keys begin at 16.
    ahead = np.arange(len(ids)) - np.arange(len(ids))[:, None]
    bias = tensors[tiny.distance_bias].T[:, abs(ahead) + 16 * (ahead > 0)] if tiny.distance_bias else 0
    for number in range(BLOCKS):
        *projections, output, first_norm, up, down, second_norm = tiny.layer_names(number)
        query, key, value = (dense(name, x).reshape(len(ids), HEADS, -1) for name in projections)
        probs = special.softmax(
            np.einsum("qhd,khd->hqk", query, key) / np.sqrt(WIDTH / HEADS) + bias, axis=-1
        )
        x = norm(first_norm, x + dense(output, np.einsum("hqk,khd->qhd", probs, value).reshape(x.shape)))
        inner = dense(up, x)
        x = norm(second_norm, x + dense(down, inner * special.ndtr(inner)))
    return x
