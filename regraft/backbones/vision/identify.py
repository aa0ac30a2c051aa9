"""Identifies the network in a stripped checkpoint, and the input that it expects. It needs no TensorFlow."""

from regraft.backbones.vision.base import Architecture
from regraft.backbones.vision.families import FAMILIES
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.errors import RegraftError


def of_backbone(folder: str) -> Architecture:
    """Describes the network in a folder that strip_head wrote."""
    stripped = StrippedCheckpoint.read(folder)
    if stripped.network:  # an earlier Regraft model
        architecture = Architecture.model_validate(stripped.network)
        if not architecture.traits.resizable_after_training:
            architecture = architecture.model_copy(update={"fixed_size": True})
    else:
        architecture = _match(folder, stripped)
    if stripped.input_scaling and (stripped.network or architecture.traits.self_describing):
        raise RegraftError(f"{stripped.source} states its own input scaling. Leave out --input-scaling.")
    return architecture


def untrained(name: str) -> Architecture:
    """Describes the network that --model names in --mode scratch."""
    for family in FAMILIES.values():
        if architecture := family.untrained(name):
            return architecture
    names = ", or ".join(family.untrained_names for family in FAMILIES.values() if family.untrained_names)
    raise RegraftError(
        f'--mode scratch takes an architecture, not weights, and "{name}" is not one.\nGive --model {names}.'
    )


def _match(folder: str, stripped: StrippedCheckpoint) -> Architecture:
    for family in FAMILIES.values():
        if architecture := family.match(folder, stripped):
            return architecture
    if stripped.format == "keras":
        raise RegraftError(
            f"{stripped.source} holds weights but no architecture.\n"
            "Give --architecture a file with the text of model.to_json(), or save the whole model as .keras."
        )
    raise RegraftError(
        f'The model {stripped.source} is of type "{stripped.architecture}", which Regraft can strip but not '
        f"train.\nUse {', or '.join(family.checkpoints for family in FAMILIES.values())}."
    )
