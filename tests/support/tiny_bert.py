"""A two-layer BERT with seeded weights in each of its formats, and questions that it can learn."""

import json
import string

import numpy as np
from safetensors.numpy import save_file
from support.task_parts import QUESTIONS
from support.tf_checkpoints import LAYOUTS, save_v2

from regraft.backbones.text.weights import EncoderCheckpoint
from regraft.checkpoints.strip import strip_head
from regraft.settings import CheckpointOptions
from regraft.tasks.qa.backbone import SPAN_HEAD
from regraft.tasks.qa.network import SpanNetwork, new_head

WIDTH = 32
COLOURS, THINGS = ["red", "blue", "green", "black"], ["cat", "car", "hat", "door", "boat", "cup"]
WORDS = [*COLOURS, *THINGS, "the", "is", "what", "colour", "old", "paris", "cafe", *"他住在北京。"]
TOKENS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    *WORDS,
    *string.ascii_lowercase,
    *string.digits,
    *".?",
]
TOKENS += [f"##{letter}" for letter in string.ascii_lowercase + string.digits]
CONFIG = {
    "vocab_size": len(TOKENS),
    "hidden_size": WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "max_position_embeddings": 64,
}
_SIDES = {128: WIDTH, 30522: len(TOKENS), 512: 64}
_IDS = np.array([[2, 9, 3, 7, 8, 11, 3, 0, 0]], np.int32)
INPUTS = {
    "input_ids": _IDS,
    "input_mask": (_IDS > 0).astype("int32"),
    "segment_ids": (np.arange(9) > 2)[None].astype("int32"),
}


def tensors(layout="bert_tiny_released", spread=0.05):
    """Makes seeded weights under the names of a real checkpoint, heads and optimizer slots included."""
    rng = np.random.default_rng(0)
    return {
        name: np.asarray(
            name.endswith("gamma") + rng.normal(0, spread, [_SIDES.get(n, n) for n in shape])
        ).astype(dtype)
        for name, (dtype, shape) in LAYOUTS[layout].items()
    }


def write_google(folder, values=None, tokens=TOKENS):
    save_v2(folder / "bert_model.ckpt", values or tensors())
    (folder / "bert_config.json").write_text(json.dumps(CONFIG))
    (folder / "vocab.txt").write_text("\n".join(tokens) + "\n", "utf-8")
    return folder


def write_one_block(folder, write=write_google, layout="bert_tiny_released", spread=0.05, **config):
    """Writes a BERT of one block, which traces and compiles sooner than two."""
    write(folder, {name: value for name, value in tensors(layout, spread).items() if "layer_1" not in name})
    (path,) = (path for path in (folder / "bert_config.json", folder / "config.json") if path.exists())
    path.write_text(json.dumps(json.loads(path.read_text()) | {"num_hidden_layers": 1} | config))
    return folder


def write_transformers(folder, values=None, **tokenizer):
    def renamed(name):
        name = name.replace("cls/squad/output_weights", "qa_outputs.weight").replace(
            "cls/squad/output_", "qa_outputs."
        )
        name = name.replace("/", ".").replace("layer_", "layer.").replace("_embeddings", "_embeddings.weight")
        return name.replace("kernel", "weight").replace("gamma", "weight").replace("beta", "bias")

    folder.mkdir(parents=True, exist_ok=True)
    kept = {n: v for n, v in (values or tensors()).items() if "adam" not in n and v.shape}
    save_file(
        {renamed(n): np.ascontiguousarray(v.T if "kernel" in n else v) for n, v in kept.items()},
        folder / "model.safetensors",
    )
    (folder / "config.json").write_text(json.dumps(CONFIG | {"model_type": "bert"}))
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    (folder / "vocab.txt").write_text("\n".join(TOKENS) + "\n", "utf-8")
    return folder


def span_logits(source, out, **options):
    """Strips a checkpoint into `out`, and returns its logits for the seven tokens of `INPUTS`."""
    strip_head(str(source), str(out), CheckpointOptions(**options), keep_scopes=QUESTIONS.own_head)
    checkpoint = EncoderCheckpoint(str(out), head=SPAN_HEAD)
    weights = new_head(checkpoint.config.hidden_size, 0) | checkpoint.weights()
    return SpanNetwork(checkpoint.config, weights)(INPUTS).numpy()[..., :7]


def row(key, context, answer=None, start=None, question="What colour?"):
    texts = [] if answer is None else [answer]
    starts = [context.find(text) if start is None else start for text in texts]
    return {
        "id": key,
        "question": question,
        "context": context,
        "answers": {"text": texts, "answer_start": starts},
    }


def colour_rows(count, seed=0):
    """Makes questions whose answer is the passage's one colour. Every third passage has none."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(count):
        words, colour = (
            list(rng.choice([*THINGS, "the", "old"], rng.integers(4, 14))),
            rng.choice(COLOURS).title(),
        )
        words.insert(rng.integers(len(words)), colour if number % 3 else "old")
        rows.append(row(f"q{seed}-{number}", " ".join(words) + " <b>.", colour if number % 3 else None))
    return rows


def write_rows(path, rows):
    path.write_text("".join(json.dumps(item) + "\n" for item in rows))
    return path
