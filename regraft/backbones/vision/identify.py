"""Identifies the network in a stripped checkpoint, and the input that it expects. It needs no TensorFlow."""

from regraft.backbones.listing import suggest_nearest
from regraft.backbones.vision.base import Architecture
from regraft.backbones.vision.families import BY_PRECEDENCE, FAMILIES
from regraft.checkpoints import locate
from regraft.checkpoints.strip import StrippedCheckpoint, weights_only_error
from regraft.errors import RegraftError


def of_backbone(folder: str) -> Architecture:
    """Describes the network in a folder that strip_head wrote."""
    stripped = StrippedCheckpoint.read(folder)
    if stripped.network:  # an earlier Regraft model
        architecture = Architecture.model_validate(
            stripped.network | {"joined_blocks": [], "kernel": None, "flips": False}
        )
        if not architecture.traits.resizable_after_training:
            architecture = architecture.model_copy(update={"fixed_size": True})
    else:
        architecture = _match(folder, stripped)
    if stripped.input_scaling and (stripped.network or architecture.traits.self_describing):
        raise RegraftError(f"{stripped.source} states its own input scaling. Leave out --input-scaling.")
    return architecture


def check_config(folder: str, source: str) -> None:
    """Refuses a model that no family builds, given a folder with only its configuration."""
    if not any(family.match_folder(folder, source) for family in BY_PRECEDENCE):
        config = locate.read_json(folder, locate.CONFIG)
        raise _unsupported(source, str(config.get("model_type") or config.get("architecture") or "unknown"))


def untrained(name: str) -> Architecture:
    """Describes the network that --model names in --mode scratch."""
    for family in BY_PRECEDENCE:
        if architecture := family.untrained(name):
            return architecture
    names = ", or ".join(family.untrained_names for family in BY_PRECEDENCE if family.untrained_names)
    raise RegraftError(
        f'--mode scratch takes an architecture, not weights, and "{name}" is not one.\nGive --model {names}.'
    )


def _match(folder: str, stripped: StrippedCheckpoint) -> Architecture:
    for family in BY_PRECEDENCE:
        if architecture := family.match(folder, stripped):
            return architecture
    if stripped.format == "keras":
        raise RegraftError(
            f"{stripped.source} holds weights but no architecture.\n"
            "Give --architecture a file with the text of model.to_json(), or save the whole model as .keras."
        )
    if stripped.format == "tensorflow" and stripped.architecture == "unknown":
        raise weights_only_error(stripped.source)
    raise _unsupported(stripped.source, stripped.architecture)


def _unsupported(source: str, kind: str) -> RegraftError:
    remedy = suggest_nearest(kind, (family.listing for family in BY_PRECEDENCE), FAMILIES["dinov2"].listing)
    return RegraftError(
        f'The model {source} is of type "{kind}", which Regraft can strip but not train.\n{remedy}'
    )
