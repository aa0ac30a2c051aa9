"""Finds heads from tensors' names and shapes: by family where it is known, or else by one cautious rule."""

import collections
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from regraft.checkpoints.source import Heads, Tensor, natural

HEAD, AUXILIARY = "head", "auxiliary head"

_SLIM_ROOT = re.compile(
    r"(?:^|/)(InceptionV[1-4]|InceptionResnetV2|Mobilenet(?:V[1-3]|EdgeTPU)|resnet_v[12]_\d+|vgg_(?:a|16|19)"
    r"|alexnet_v2|overfeat)/"
)
_SLIM_HEAD = re.compile(r"/(AuxLogits|[Ll]ogits|fc8)/")
_BERT_ROOT = re.compile(r"(bert|distilbert|roberta|albert|electra)[/.]")
# Heads that sit inside Transformers' base model. BERT's pooler stays: its own library expects it.
_INNER_HEADS = {"vit": ("pooler.",)}
_AUXILIARY = re.compile(
    r"(?i)(?:^|[/.])aux(?:iliary)?(?:_?(?:logits|head|classifier|output|fc))?_?\d*(?=[/.]|$)"
)
_SURE_WORD = re.compile(
    r"(?i)(logits?|classifier|classification|predictions?|(conv_)?preds|softmax|head)_?\d*"
)
_LIKELY_WORD = re.compile(r"(?i)fc|out|outputs?|final|final_\w+|output_layer|last_linear|score")
_PARAMETER = re.compile(r"(?:^|[/._]+)(?:kernel|weights?|w|W|bias|biases|b)(?::0)?$")


@dataclass(frozen=True)
class _Dense:
    """A fully connected layer, or the 1x1 convolution that stands for one."""

    name: str
    inputs: int
    outputs: int
    tensors: list[Tensor]

    def is_called(self, word: re.Pattern[str]) -> bool:
        labels = [_PARAMETER.sub("", tensor.label) for tensor in self.tensors]
        return any(word.fullmatch(part) for name in (self.name, *labels) for part in re.split(r"[/.]", name))


def find_heads(
    weights: list[Tensor], config: dict[str, Any] | None = None, pytorch: bool = False, in_order: bool = False
) -> Heads:
    """`in_order` says that the last tensor belongs to the network's last layer."""
    layers = _dense_layers(weights, pytorch)
    architecture, is_head = _family(weights, config or {})
    unsure: list[_Dense] = []
    if is_head:
        names = {tensor.name for tensor in weights if is_head(tensor.place)}
    else:
        found, unsure = _by_rule(weights, layers, in_order)
        names = {tensor.name for layer in found for tensor in layer.tensors}
        names |= {tensor.name for tensor in weights if _is_auxiliary(tensor)}
    reasons = {t.name: AUXILIARY if _is_auxiliary(t) else HEAD for t in weights if t.name in names}
    main = [layer for layer in layers if reasons.get(layer.tensors[0].name) == HEAD]
    # BERT's pretraining heads predict words and sentence order, not classes.
    main = [layer for layer in main if not re.match(r"cls[/.]|vocab_|lm_head|qa_outputs", layer.name)]
    ends = _ends(main) or main
    classes = ends[-1].outputs if ends else None
    return Heads(architecture, reasons, classes, {layer.name: layer.tensors for layer in unsure})


def _is_auxiliary(tensor: Tensor) -> bool:
    return bool(_AUXILIARY.search(tensor.place) or _AUXILIARY.search(tensor.label))


def _family(weights: list[Tensor], config: dict[str, Any]) -> tuple[str, Callable[[str], object] | None]:
    """The architecture's name, and a test for its heads' tensors if they are known."""
    places = [tensor.place for tensor in weights]
    roots = {match and match[1] for match in map(_SLIM_ROOT.search, places)}
    if len(roots) == 1 and None not in roots:
        return f"slim {roots.pop()}", _SLIM_HEAD.search
    if len(roots) == 2 and None in roots:  # a slim body under the user's own head
        return f"slim {(roots - {None}).pop()}", None
    if timm := config.get("architecture"):
        named = config.get("pretrained_cfg", config).get("classifier")
        scopes = [named] if isinstance(named, str) else named or []
        heads = tuple(f"{scope}." for scope in (*scopes, "head_dist"))
        return str(timm), (lambda name: name.startswith(heads) or _AUXILIARY.search(name)) if named else None
    kind = str(config.get("model_type", ""))
    bases = [match[0] for match in map(_BERT_ROOT.match, places) if match]
    bases += [f"{kind}." for place in places if place.startswith(f"{kind}.")]
    inner = _INNER_HEADS.get(kind, ())
    if bases:
        # Transformers and BERT both keep the body under one name, and put every task's head beside it.
        base = bases[0]
        return kind or base[
            :-1
        ], lambda name: not name.startswith(base) or name[len(base) :].startswith(inner)
    if kind and "embeddings." in {place[:11] for place in places}:
        return kind, lambda name: name.startswith((*inner, "classifier.", "cls."))
    return kind, None


def _dense_layers(weights: list[Tensor], pytorch: bool) -> list[_Dense]:
    groups = collections.defaultdict(list)
    for tensor in weights:
        groups[_PARAMETER.sub("", tensor.place)].append(tensor)
    normalised = {name.rpartition("/BatchNorm/")[0] for name in groups if "/BatchNorm/" in name}
    layers = []
    for name, tensors in groups.items():
        kernels = [tensor.shape for tensor in tensors if len(tensor.shape) > 1]
        if len(kernels) == 1 and name not in normalised and "embed" not in name.lower():
            *window, inputs, outputs = kernels[0][::-1] if pytorch else kernels[0]
            if name.rpartition("/")[2] == "output":  # BERT stores output_weights as [classes, width]
                biases = [tensor.shape[0] for tensor in tensors if len(tensor.shape) == 1]
                inputs, outputs = (outputs, inputs) if biases == [inputs] else (inputs, outputs)
            if window in ([], [1, 1]):
                layers.append(_Dense(name, inputs, outputs, tensors))
    return sorted(layers, key=lambda layer: natural(layer.name))


def _ends(layers: list[_Dense]) -> list[_Dense]:
    """The layers whose output no other one could take."""
    widths = collections.Counter(layer.inputs for layer in layers)
    return [layer for layer in layers if widths[layer.outputs] == (layer.inputs == layer.outputs)]


def _by_rule(
    weights: list[Tensor], layers: list[_Dense], in_order: bool
) -> tuple[list[_Dense], list[_Dense]]:
    """The heads, and the layers that may be heads. Width alone never makes a layer a head."""
    layers = [layer for layer in layers if not _is_auxiliary(layer.tensors[0])]
    if len({_PARAMETER.sub("", tensor.place) for tensor in weights}) == 1:
        return layers, []
    flat = [layer for layer in layers if any(len(tensor.shape) == 2 for tensor in layer.tensors)]
    if named := [layer for layer in layers if layer.is_called(_SURE_WORD) and not _repeats(layer, layers)]:
        # A scope called "head" or "classifier" may begin with hidden layers.
        scopes = collections.defaultdict(list)
        for layer in named:
            parts = re.split(r"[/.]", layer.name)
            depth = next((n for n, part in enumerate(parts) if _SURE_WORD.fullmatch(part)), len(parts))
            scopes[tuple(parts[: depth + 1])].append(layer)
        return [(_ends(scope) or scope)[-1] for scope in scopes.values()], []
    ends = _ends(flat)
    if in_order and flat and (last := next((x for x in flat if weights[-1] in x.tensors), None)):
        beside = [x for x in ends if x is not last and x.name.count("/") == last.name.count("/")]
        return ([last], beside) if last in ends or last.is_called(_LIKELY_WORD) else ([], [*beside, last])
    if len(ends) == 1 and ends[0].is_called(_LIKELY_WORD) and not _repeats(ends[0], layers):
        return ends, []
    likely = [layer for layer in layers if layer.is_called(_LIKELY_WORD) and not _repeats(layer, layers)]
    return [], ends + [layer for layer in likely if layer not in ends]


def _repeats(layer: _Dense, layers: list[_Dense]) -> bool:
    """Whether other numbered blocks have the same layer, as they do in a body."""

    def pattern(name: str) -> tuple[str, str]:
        above, last = re.split(r"[/.](?=[^/.]*$)", f"/{name}")
        return re.sub(r"\d+", "#", above), last

    return sum(pattern(other.name) == pattern(layer.name) for other in layers) > 1
