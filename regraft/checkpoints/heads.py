"""Finds heads from tensors' names and shapes: by a library's naming scheme, or else by a cautious rule."""

import collections
import re
from dataclasses import dataclass
from typing import Any

from regraft.checkpoints.types import Heads, StoredTensor, natural_key

HEAD = "head"
AUXILIARY = "auxiliary head"
# Begins the names of the layers of Regraft's kernel head, which come before its dense layer.
KERNEL_SCOPE = "head_kernel_"
HEAD_WORD = re.compile(
    r"(?i)(\w+_)?(logits?|classifier|classification|predictions?|preds|softmax)_?\d*|head_?\d*"
)
_LIKELY_WORD = re.compile(r"(?i)fc|out|outputs?|final|final_\w+|output_layer|last_linear|score")
_AUXILIARY = re.compile(
    r"(?i)(?:^|[/.])aux(?:iliary)?(?:_?(?:logits|head|classifier|output|fc))?_?\d*(?=[/.]|$)"
)

_SLIM_ROOT = re.compile(
    r"(?:^|/)(InceptionV[1-4]|InceptionResnetV2|Mobilenet(?:V[1-3]|EdgeTPU)|resnet_v[12]_\d+|vgg_(?:a|16|19)"
    r"|alexnet_v2|overfeat)/"
)
_SLIM_HEAD = re.compile(_SLIM_ROOT.pattern + r"(AuxLogits|[Ll]ogits|fc8)/")
_SLIM_BACKBONE = re.compile(_SLIM_ROOT.pattern + r"([Cc]onv|expanded_conv|fc[67]|Mixed|[Bb]lock|Repeat)")
_BERT_ROOT = re.compile(r"((?:[\w-]+/)*)(bert|distilbert|roberta|albert|electra)[/.]")
# Heads that sit inside Transformers' base model. BERT's pooler stays: its own library expects it.
_INNER_HEADS = {"vit": ("pooler.",)}
# These name their backbone vision_model, and SigLIP calls its pooling "head".
_TOWERS = ("clip", "clip_vision_model", "siglip", "siglip_vision_model")
# BERT's pretraining and QA heads predict words and positions, not classes.
_NOT_CLASSES = re.compile(r"(^|/)cls[/.]|^(vocab_|lm_head|qa_outputs)")
_PARAMETER = re.compile(
    r"^(?:weights|biases)/|(?:^|[/._]+)(?:kernel|weights?|w|W|bias|biases|b)(\d*)(?::0)?$"
)


@dataclass(frozen=True)
class Dense:
    """A fully connected layer, or the 1x1 convolution that stands for one."""

    name: str
    inputs: int
    outputs: int
    tensors: list[StoredTensor]
    is_flat: bool  # not a convolution
    is_last: bool  # no other layer could take its output

    @property
    def display_name(self) -> str:
        return layer_of(self.tensors[0].label) or self.name

    def name_matches(self, word: re.Pattern[str]) -> bool:
        return any(word.fullmatch(part) for part in re.split(r"[/.]", f"{self.name}/{self.display_name}"))


def layer_of(name: str) -> str:
    return _PARAMETER.sub(r"\1", name)


def _dense_layers(weights: list[StoredTensor], pytorch: bool) -> list[Dense]:
    groups = collections.defaultdict(list)
    for tensor in weights:
        groups[layer_of(tensor.full_path)].append(tensor)
    kernels: dict[str, tuple[int, ...]] = {}
    for name, tensors in groups.items():
        # A set, as a SavedModel holds each weight twice.
        shapes = {tensor.shape for tensor in tensors if len(tensor.shape) > 1}
        if len(shapes) == 1 and "embed" not in name.lower():
            (shape,) = shapes
            # BERT stores its output_weights as PyTorch does.
            transposed = pytorch or any(tensor.full_path.endswith("output_weights") for tensor in tensors)
            kernels[name] = shape[::-1] if transposed else shape
    widths = collections.Counter((shape[-2], len(shape) == 2) for shape in kernels.values())
    layers = []
    for name, (*window, inputs, outputs) in kernels.items():
        # A convolution without a bias has a norm after it, and a vector never goes back into one.
        has_bias = any(len(tensor.shape) == 1 for tensor in groups[name])
        users = widths[outputs, True] + (widths[outputs, False] if window else 0) - (inputs == outputs)
        if not window or (window == [1, 1] and has_bias):
            layers.append(Dense(name, inputs, outputs, groups[name], is_flat=not window, is_last=not users))
    return sorted(layers, key=lambda layer: natural_key(layer.name))


@dataclass(frozen=True)
class _Scheme:
    """The heads that a library's naming scheme identifies, and the `unknown` layers left to the rule."""

    name: str
    heads: set[str]
    unknown: list[Dense]


def find_heads(
    weights: list[StoredTensor],
    config: dict[str, Any] | None = None,
    pytorch: bool = False,
    in_order: bool = False,
) -> Heads:
    """Finds the heads among a checkpoint's weights.

    Args:
        weights: The tensors that are not training state.
        config: The content of config.json, if there is one.
        pytorch: Whether kernels are stored with their outputs first.
        in_order: Whether the last tensor belongs to the network's last layer.
    """
    layers = _dense_layers(weights, pytorch)
    config = config or {}
    generic = _Scheme(str(config.get("architecture") or config.get("model_type") or ""), set(), layers)
    scheme = _slim(weights, layers) or _timm(weights, config) or _transformers(weights, config) or generic
    unknown = [layer for layer in scheme.unknown if not _is_auxiliary(layer.tensors[0])]
    if len({layer_of(tensor.full_path) for tensor in weights}) == 1:
        heads = unknown
        ambiguous = list[Dense]()
    else:
        heads, ambiguous = _by_rule(unknown, weights[-1] if in_order else None)
    names = scheme.heads | {tensor.name for layer in heads for tensor in layer.tensors}
    reasons = {t.name: HEAD for t in weights if t.name in names}
    reasons |= {t.name: AUXILIARY for t in weights if _is_auxiliary(t)}
    main = [x for x in layers if reasons.get(x.tensors[0].name) == HEAD and not _NOT_CLASSES.search(x.name)]
    ends = heads or [layer for layer in main if layer.is_last] or main
    classes = ends[-1].outputs if ends else None
    return Heads(scheme.name, reasons, classes, {layer.display_name: layer.tensors for layer in ambiguous})


def _is_auxiliary(tensor: StoredTensor) -> bool:
    return bool(_AUXILIARY.search(tensor.full_path) or _AUXILIARY.search(tensor.label))


def _slim(weights: list[StoredTensor], layers: list[Dense]) -> _Scheme | None:
    roots = {match[1] for tensor in weights if (match := _SLIM_ROOT.search(tensor.full_path))}
    if len(roots) != 1:
        return None
    unknown = [x for x in layers if not _SLIM_BACKBONE.search(x.name) and not _SLIM_HEAD.search(f"{x.name}/")]
    heads = {tensor.name for tensor in weights if _SLIM_HEAD.search(tensor.full_path)}
    return _Scheme(f"slim {roots.pop()}", heads, unknown)


def _timm(weights: list[StoredTensor], config: dict[str, Any]) -> _Scheme | None:
    named = (config.get("pretrained_cfg") or config).get("classifier")
    if not named or "architecture" not in config:
        return None
    scopes = tuple(f"{scope}." for scope in (*([named] if isinstance(named, str) else named), "head_dist"))
    heads = {tensor.name for tensor in weights if tensor.name.startswith(scopes)}
    is_headless = config.get("num_classes") == 0
    return _Scheme(str(config["architecture"]), heads, []) if heads or is_headless else None


def _transformers(weights: list[StoredTensor], config: dict[str, Any]) -> _Scheme | None:
    """Transformers and BERT both keep the backbone under one name, and put every task's head beside it."""
    kind = str(config.get("model_type", ""))
    inner = _INNER_HEADS.get(kind, ())
    classes = [str(name) for name in config.get("architectures") or []]
    is_base = bool(classes) and all(re.fullmatch(r"(?!.*Head)\w+Model", name) for name in classes)
    wrappers = () if is_base else ("model", "transformer")
    prefixes = [f"{name}." for name in (kind, kind.partition("-")[0], *wrappers) if kind]
    bases = [(match[0], match[2]) for tensor in weights if (match := _BERT_ROOT.match(tensor.full_path))]
    bases += [(p, kind) for p in prefixes if any(t.full_path.startswith(p) for t in weights)]
    if bases:
        base, name = bases[0]
        outside = [tensor for tensor in weights if not tensor.full_path.startswith(base)]
        # Embeddings or a first convolution out there are a second backbone.
        if any("embeddings" in t.full_path or (len(t.shape) == 4 and t.shape[1] == 3) for t in outside):
            return None
        inside = [tensor for tensor in weights if tensor.full_path.removeprefix(base).startswith(inner)]
        return _Scheme(kind or name, {tensor.name for tensor in outside + inside}, [])
    if (
        is_base
        or kind in _TOWERS
        or (kind and any(tensor.full_path.startswith("embeddings.") for tensor in weights))
    ):
        scopes = (*inner, "classifier.", "cls.")
        return _Scheme(kind, {tensor.name for tensor in weights if tensor.full_path.startswith(scopes)}, [])
    return None


def _by_rule(layers: list[Dense], last_tensor: StoredTensor | None) -> tuple[list[Dense], list[Dense]]:
    """Returns the heads, and the layers that may be heads. Width alone never makes a layer a head."""
    last = next((layer for layer in layers if last_tensor in layer.tensors), None)
    # A layer that repeats in numbered blocks is part of the backbone.
    patterns = collections.Counter(map(_pattern, layers))
    single = [layer for layer in layers if patterns[_pattern(layer)] == 1]
    ends = [layer for layer in single if layer.is_last]
    likely = [layer for layer in single if layer.name_matches(_LIKELY_WORD)]
    named = [layer for layer in single if layer.name_matches(HEAD_WORD) and "pre_" not in layer.display_name]
    # A scope called "head" or "classifier" may begin with hidden layers and convolutions.
    heads = [layer for layer in named if HEAD_WORD.fullmatch(re.split(r"[/.]", layer.display_name)[-1])]
    flat = [layer for layer in named if layer.is_flat] or named
    heads = [layer for layer in named if layer in heads or (layer in flat and layer.is_last)] or flat[-1:]
    if not heads and last and last.is_flat:
        heads = [last] if last.is_last or last in likely else []
    if not heads and len(ends) == 1 and ends[0] in likely:
        heads = ends
    if heads:
        # Another task's head would take the same input.
        return heads, [x for x in ends if x not in heads and x.inputs in {head.inputs for head in heads}]
    return [], [x for x in layers if x in ends or x in likely or x is last or (x.is_last and not ends)]


def _pattern(layer: Dense) -> tuple[str, str]:
    above, last = re.split(r"[/.](?=[^/.]*$)", f"/{layer.name}")
    return re.sub(r"\d+", "#", above), last
