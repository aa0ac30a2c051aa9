"""Decides which tensors are dropped, and why."""

import fnmatch
from dataclasses import dataclass

from regraft.checkpoints import training_state
from regraft.checkpoints.heads import AUXILIARY, HEAD
from regraft.checkpoints.types import CheckpointReader, StoredTensor, natural_key
from regraft.errors import Problems, RegraftError, join_first
from regraft.settings import CheckpointOptions

_BY_USER = "--drop"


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
    averages = {} if stripped else training_state.averages(reader.tensors)
    # An export may hold the averages alone.
    orphans = [
        StoredTensor(name, by_name[copy].shape) for copy, name in averages.items() if name not in by_name
    ]
    tensors = reader.tensors + orphans
    state = {} if stripped else training_state.state_reasons(tensors)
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
            kept[weight], reasons[copy] = copy, "averaged copy, kept under its weight's name"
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
