"""Checkpoints with random weights, under the names and shapes that Transformers and timm use."""

import functools
import gzip
import json

import numpy as np
import tokenizers
from safetensors.numpy import load_file, save_file
from support.paths import FIXTURES

WIDTH, DEPTH, PATCH, SIDE = 16, 3, 8, 32


def _layer(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def _transformer(norms, first, second):
    shapes = {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.position_embeddings": (1, 1 + (SIDE // PATCH) ** 2, WIDTH),
        **_layer("embeddings.patch_embeddings.projection", WIDTH, 3, PATCH, PATCH),
        **_layer("layernorm", WIDTH),
    }
    for block in (f"encoder.layer.{n}" for n in range(DEPTH)):
        for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
            shapes |= _layer(f"{block}.attention.{part}", WIDTH, WIDTH)
        for norm in norms:
            shapes |= _layer(f"{block}.{norm}", WIDTH)
        shapes |= _layer(f"{block}.{first}", 4 * WIDTH, WIDTH) | _layer(f"{block}.{second}", WIDTH, 4 * WIDTH)
    return shapes


def _dinov2():
    shapes = _transformer(("norm1", "norm2"), "mlp.fc1", "mlp.fc2") | {"embeddings.mask_token": (1, WIDTH)}
    shapes |= {f"encoder.layer.{n}.layer_scale{k}.lambda1": (WIDTH,) for n in range(DEPTH) for k in (1, 2)}
    return {f"dinov2.{name}": shape for name, shape in shapes.items()} | _layer("classifier", 10, 2 * WIDTH)


def _vit():
    shapes = _transformer(("layernorm_before", "layernorm_after"), "intermediate.dense", "output.dense")
    shapes |= _layer("pooler.dense", WIDTH, WIDTH)
    return {f"vit.{name}": shape for name, shape in shapes.items()} | _layer("classifier", 10, WIDTH)


def _resnet():
    def convolution(name, norm, outputs, inputs, side):
        statistics = {f"{norm}.running_{what}": (outputs,) for what in ("mean", "var")}
        return {f"{name}.weight": (outputs, inputs, side, side), **_layer(norm, outputs), **statistics}

    shapes, inputs = convolution("conv1", "bn1", 64, 3, 7) | {"bn1.num_batches_tracked": ()}, 64
    for stage, width in enumerate((64, 128, 256, 512), start=1):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            shapes |= convolution(f"{block}.conv1", f"{block}.bn1", width, inputs, 3)
            shapes |= convolution(f"{block}.conv2", f"{block}.bn2", width, width, 3)
            if inputs != width:
                shapes |= convolution(f"{block}.downsample.0", f"{block}.downsample.1", width, inputs, 1)
            inputs = width
    return shapes | _layer("fc", 10, 512)


def _value(name, shape, rng):
    noise = rng.standard_normal(shape, dtype=np.float32)
    if len(shape) > 1:
        return noise / np.float32(np.sqrt(np.prod(shape[1:])))
    return np.asarray(0.1 * noise + (0 if name.endswith(("bias", "mean")) else 1), np.float32)


def write_checkpoint(folder, family, seed=0, edit=lambda tensors: None):
    rng = np.random.default_rng(seed)
    shapes = {"dinov2": _dinov2, "vit": _vit, "resnet": _resnet}[family]()
    tensors = {name: _value(name, shape, rng) for name, shape in shapes.items()}
    edit(tensors)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    scaling = {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.25, 0.3]}
    if family == "resnet":
        recipe = {"input_size": [3, SIDE, SIDE], "crop_pct": 0.95, "interpolation": "bicubic", **scaling}
        config = {"architecture": "resnet18", "num_classes": 10, "pretrained_cfg": recipe}
    else:
        config = {
            "model_type": family,
            "hidden_size": WIDTH,
            "intermediate_size": 4 * WIDTH,
            "num_hidden_layers": DEPTH,
            "num_attention_heads": 2,
            "image_size": SIDE,
            "patch_size": PATCH,
            "id2label": {str(n): f"class {n}" for n in range(10)},
        }
        sizes = {"size": {"shortest_edge": 36}, "crop_size": SIDE} if family == "dinov2" else {"size": SIDE}
        processor = sizes | {"image_mean": scaling["mean"], "image_std": scaling["std"]}
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def read_checkpoint(folder):
    """The tensors that are weights."""
    tensors = load_file(f"{folder}/model.safetensors")
    return [tensors[name] for name in tensors if not name.endswith("num_batches_tracked")]


def seeded_tensors(shapes):
    """Makes weights under which the input, the positions and every norm all matter to the output."""
    rng, tensors = np.random.default_rng(0), {}
    for name, shape in sorted(shapes.items()):
        value = _value(name, tuple(shape), rng)
        is_table = any(word in name for word in ("pos", "token", "probe")) and len(shape) > 1
        tensors[name] = np.asarray(
            value * (0.5 / value.std() if is_table else 1.3 if len(shape) == 4 else 1), "f"
        )
    return tensors


@functools.cache
def seeded_references():
    """For each case, the files and tensor shapes that its library saved, and the features it computed."""
    packed = (FIXTURES / "seeded_references.json.gz").read_bytes()
    return json.loads(gzip.decompress(packed))["cases"]


def write_seeded(folder, case, edit=lambda tensors: None):
    reference = seeded_references()[case]
    edit(tensors := seeded_tensors(reference["shapes"]))
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    for name, content in reference["files"].items():
        (folder / name).write_text(json.dumps(content))
    return folder


def write_siglip(folder):
    """Both towers, with a tokenizer that knows three colours."""
    words = ["<unk>", "</s>", "a", "photo", "of", ".", "red", "green", "blue"]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: n for n, w in enumerate(words)}, "<unk>")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(write_seeded(folder, "siglip") / "tokenizer.json"))
    return folder
