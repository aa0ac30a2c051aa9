"""Decides which tensors are dropped, and why: heads, and what only training needed."""

import fnmatch
import re
from dataclasses import dataclass

from regraft.checkpoints.heads import AUXILIARY, HEAD
from regraft.checkpoints.types import ITERATOR, CheckpointReader, StoredTensor, natural_key
from regraft.errors import Problems, RegraftError, join_first
from regraft.settings import CheckpointOptions

_BY_USER = "--drop"
_SLOT = re.compile(
    r"(^|[/.])(optimizer\w*|\.OPTIMIZER_SLOT)[/.]|^(training(_\d+)?|OptimizeLoss)/"
    r"|/(Adam\w*|Nadam\w*|RMSProp\w*|Momentum\w*|Adagrad\w*|Adadelta\w*|Adafactor\w*|Ftrl\w*|LARS\w*|LAMB\w*"
    r"|adam_[mv]|lamb_[mv])$"
)
# Short words, which are slots only under another tensor's name.
_SLOT_OF_TENSOR = re.compile(r"(.+)/(?:m|v|vhat|rms|mg|momentum|accumulator|biased|local_step)")
_COUNTER = re.compile(
    r"(^|[/.])(global_step|steps?|epochs?|iter(ations)?|save_counter|beta[12]_power|learning_rate|avg|n_averaged"
    r"|(current_)?loss_scale|good_steps|total_loss)(_\d+)?$"
)
_METRIC = re.compile(r"(^|/)(keras_api/metrics|_?metrics|_compile_metrics|_loss_tracker)/")
_AVERAGE = re.compile(
    r"(?P<before>.+)/(?:ExponentialMovingAverage|\.OPTIMIZER_SLOT/[^/]+/average)(?P<end>/\.ATTRIBUTES/.*)?"
    r"|(?:model_ema|ema_model|ema)[./](?:module\.)?(?P<after>.+)"
)


class UnknownNetworkError(RegraftError):
    """The heads are in doubt, in a network that Regraft does not know."""


@dataclass(frozen=True)
class StripPlan:
    architecture: str
    classes: int | None
    kept: dict[str, str]  # each weight's name, and the tensor that supplies its value
    dropped: list[tuple[StoredTensor, str]]  # with the reason

    @property
    def heads(self) -> list[tuple[StoredTensor, str]]:
        """The dropped tensors that are not training state."""
        return [(tensor, reason) for tensor, reason in self.dropped if reason in (HEAD, AUXILIARY, _BY_USER)]

    @property
    def averaged(self) -> int:
        return sum(name != source for name, source in self.kept.items())


def plan_strip(
    reader: CheckpointReader, model: str, options: CheckpointOptions, stripped: bool, keep_scopes: str = ""
) -> StripPlan:
    """Decides which of a checkpoint's tensors to keep.

    Args:
        reader: The open checkpoint.
        model: Its name in errors.
        options: The user's --drop, --keep and --ema.
        stripped: Whether it has been stripped before. If so, only --drop takes more from it.
        keep_scopes: Scopes, separated by commas, that stay unless the user drops them.
    """
    if not reader.tensors:
        raise RegraftError(f"{model} holds no tensors. Check that it is the trained model.")
    by_name = {tensor.name: tensor for tensor in reader.tensors}
    averages = {} if stripped else _averaged_copies(reader.tensors)
    # An export may hold the averages alone.
    orphans = [
        StoredTensor(name, by_name[copy].shape) for copy, name in averages.items() if name not in by_name
    ]
    tensors = reader.tensors + orphans
    state = {} if stripped else _state_reasons(tensors)
    weights = [t for t in tensors if t.name not in averages and t.name not in state]
    heads = reader.heads(weights)

    problems = Problems()
    with problems.collect():
        forced = _matching(options.drop or "", "--drop", tensors)
    with problems.collect():
        pinned = _matching(options.keep or "", "--keep", tensors)
    problems.raise_any()
    scopes = tuple(f"{scope}{end}" for scope in keep_scopes.split(",") if scope for end in "./")
    pinned |= {tensor.name for tensor in weights if tensor.name.startswith(scopes)} - forced
    ambiguous = {name: ts for name, ts in heads.ambiguous.items() if not pinned & {t.name for t in ts}}
    if ambiguous and not forced and not stripped:
        rows = [f"\n  {name}  {max((list(t.shape) for t in ts), key=len)}" for name, ts in ambiguous.items()]
        raise (RegraftError if heads.architecture else UnknownNetworkError)(
            f"Regraft cannot tell whether these layers of {model} are heads:{''.join(rows[:20])}\n"
            "Name all that are with --drop LAYER, and the rest stay. If none is, name them with --keep LAYER."
        )

    reasons = state | ({} if stripped else heads.reasons) | dict.fromkeys(forced - state.keys(), _BY_USER)
    kept = {t.name: t.name for t in weights if t.name not in reasons or t.name in pinned}
    if not any(tensor.shape for tensor in weights if tensor.name in kept):
        raise RegraftError(
            f"{model} is all head: nothing would be left after dropping "
            f"{join_first(t.name for t in weights)}.\nUse a checkpoint that has a backbone under its head."
        )
    # Keeping a layer does not keep its optimizer slots, unless the pattern names nothing else.
    if not pinned & kept.keys():
        kept |= {name: name for name in pinned & state.keys()}
    for copy, weight in averages.items():
        if weight in kept and (options.ema or weight not in by_name):
            kept[weight] = copy
            reasons[copy] = "averaged copy, kept under its weight's name"
        else:
            reasons[copy] = "averaged copy"
    dropped = [(by_name[name], reasons[name]) for name in sorted(by_name.keys() - kept, key=natural_key)]
    return StripPlan(heads.architecture or "unknown", None if stripped else heads.classes, kept, dropped)


def _matching(patterns: str, flag: str, tensors: list[StoredTensor]) -> set[str]:
    """Finds the tensors that the patterns name.

    A pattern is a glob for a whole name, or for any run of its parts: Logits does not match AuxLogits.
    """
    matched: set[str] = set()
    for pattern in filter(None, (part.strip().strip("/") for part in patterns.split(","))):
        globs = [f"{before}{pattern}{after}" for before in ("", "*[/.]") for after in ("", "[/.]*", ":0")]
        globs += [f"{pattern}_{end}" for end in ("w", "b", "weight", "weights", "bias", "biases")]
        names = {
            tensor.name
            for tensor in tensors
            for text in filter(None, (tensor.name, tensor.path, tensor.label))
            if any(fnmatch.fnmatchcase(text, glob) for glob in globs)
        }
        if not names:
            raise RegraftError(
                f"{flag} {pattern} matches no tensor. Names here look like "
                f"{join_first((tensor.label or tensor.name for tensor in reversed(tensors)), 4)}."
            )
        matched |= names
    return matched


def _averaged_copies(tensors: list[StoredTensor]) -> dict[str, str]:
    """Maps each averaged (EMA) copy to the name of its weight."""
    names = {tensor.name for tensor in tensors}
    weights = {}
    for name in names:
        if match := _AVERAGE.fullmatch(name):
            plain = match["after"] or match["before"] + (match["end"] or "")
            candidates = (plain, f"model.{plain}", f"model/{plain}", f"module.{plain}")
            # Without such a weight, a leading "ema" may be just a layer's name.
            if weight := next((other for other in candidates if other in names), match["before"] and plain):
                weights[name] = weight
    return weights


def _state_reasons(tensors: list[StoredTensor]) -> dict[str, str]:
    paths = {tensor.full_path for tensor in tensors}
    reasons = {}
    for tensor in tensors:
        slot = _SLOT_OF_TENSOR.fullmatch(tensor.full_path)
        if _COUNTER.search(tensor.full_path) and tensor.shape in ((), (1,)):
            reasons[tensor.name] = "training counter"
        elif _SLOT.search(tensor.full_path) or (slot and slot[1] in paths):
            reasons[tensor.name] = "optimizer state"
        elif tensor.full_path == ITERATOR:
            reasons[tensor.name] = "training data iterator"
        elif _METRIC.search(tensor.full_path):
            reasons[tensor.name] = "training metric"
    return reasons
