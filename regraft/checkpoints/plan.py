"""Decides which tensors go, and why."""

import fnmatch
from dataclasses import dataclass

from regraft.checkpoints import training_state
from regraft.checkpoints.heads import AUXILIARY, HEAD
from regraft.checkpoints.types import Source, Tensor, natural
from regraft.errors import Problems, RegraftError, join_first
from regraft.settings import CheckpointOptions

_ASKED = "--drop"


@dataclass(frozen=True)
class Plan:
    architecture: str
    classes: int | None
    kept: dict[str, str]  # each weight's name, and the tensor that supplies its value
    dropped: list[tuple[Tensor, str]]  # with the reason

    @property
    def heads(self) -> list[tuple[Tensor, str]]:
        """What goes apart from training state."""
        return [(tensor, why) for tensor, why in self.dropped if why in (HEAD, AUXILIARY, _ASKED)]

    @property
    def averaged(self) -> int:
        return sum(name != supplier for name, supplier in self.kept.items())


def decide(source: Source, typed: str, options: CheckpointOptions, marked: bool, spare: str = "") -> Plan:
    """A `marked` checkpoint has been stripped before, so only --drop takes more from it.

    `spare` names scopes that stay if they are there, unless the user drops them.
    """
    if not source.tensors:
        raise RegraftError(f"{typed} holds no tensors. Check that it is the trained model.")
    by_name = {tensor.name: tensor for tensor in source.tensors}
    averages = {} if marked else training_state.averages(source.tensors)
    # An export may hold the averages alone.
    orphans = [Tensor(plain, by_name[copy].shape) for copy, plain in averages.items() if plain not in by_name]
    state = {} if marked else training_state.state_reasons(source.tensors + orphans)
    weights = [t for t in source.tensors + orphans if t.name not in averages and t.name not in state]
    heads = source.heads(weights)

    problems = Problems()
    with problems.collect():
        forced = _matching(options.drop or "", "--drop", source.tensors + orphans)
    with problems.collect():
        spared = _matching(options.keep or "", "--keep", source.tensors + orphans)
    problems.raise_any()
    scopes = tuple(f"{scope}{mark}" for scope in spare.split(",") if scope for mark in "./")
    spared |= {tensor.name for tensor in weights if tensor.name.startswith(scopes)} - forced
    unsure = {name: ts for name, ts in heads.unsure.items() if not spared & {tensor.name for tensor in ts}}
    if unsure and not forced and not marked:
        rows = [f"\n  {name}  {max((list(t.shape) for t in ts), key=len)}" for name, ts in unsure.items()]
        raise RegraftError(
            f"Regraft cannot tell whether these layers of {typed} are heads:{''.join(rows[:20])}\n"
            "Name all that are with --drop LAYER, and the rest stay. If none is, name them with --keep LAYER."
        )

    reasons = state | ({} if marked else heads.reasons) | dict.fromkeys(forced - state.keys(), _ASKED)
    kept = {t.name: t.name for t in weights if t.name not in reasons or t.name in spared}
    if not any(tensor.shape for tensor in weights if tensor.name in kept):
        raise RegraftError(
            f"{typed} is all head: nothing would be left after dropping "
            f"{join_first(t.name for t in weights)}.\n"
            "Use a checkpoint that has a body under its head."
        )
    # Sparing a layer does not spare its optimizer slots, unless the pattern names nothing else.
    if not spared & kept.keys():
        kept |= {name: name for name in spared & state.keys()}
    for copy, plain in averages.items():
        if plain in kept and (options.ema or plain not in by_name):
            kept[plain], reasons[copy] = copy, "averaged copy, kept under its weight's name"
        else:
            reasons[copy] = "averaged copy"
    gone = sorted(by_name.keys() - kept.keys(), key=natural)
    return Plan(
        heads.architecture or "unknown",
        None if marked else heads.classes,
        kept,
        [(by_name[name], reasons[name]) for name in gone],
    )


def _matching(patterns: str, flag: str, tensors: list[Tensor]) -> set[str]:
    """A pattern is a glob for a whole name, or for any run of its parts: Logits does not match AuxLogits."""
    matched: set[str] = set()
    for pattern in filter(None, (part.strip().strip("/") for part in patterns.split(","))):
        globs = [f"{before}{pattern}{after}" for before in ("", "*[/.]") for after in ("", "[/.]*", ":0")]
        globs += [f"{pattern}_{end}" for end in ("w", "b", "weight", "weights", "bias", "biases")]
        found = {
            tensor.name
            for tensor in tensors
            for text in filter(None, (tensor.name, tensor.path, tensor.label))
            if any(fnmatch.fnmatchcase(text, glob) for glob in globs)
        }
        if not found:
            raise RegraftError(
                f"{flag} {pattern} matches no tensor. Names here look like "
                f"{join_first((tensor.label or tensor.name for tensor in reversed(tensors)), 4)}."
            )
        matched |= found
    return matched
