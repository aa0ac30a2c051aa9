"""The model families that Regraft knows, and which of their tensors are heads."""

from dataclasses import dataclass
from typing import Any

from regraft.errors import RegraftError


@dataclass(frozen=True)
class Family:
    name: str
    heads: tuple[str, ...]
    # What the source library puts before the body's names when a head is attached.
    prefix: str = ""
    headless_class: str = ""

    def is_head(self, tensor: str) -> bool:
        return tensor.removeprefix(self.prefix).startswith(self.heads)


RESNET = Family("resnet", ("fc.",))
VIT = Family("vit", ("classifier.", "pooler.", "decoder."), "vit.", "ViTModel")
DINOV2 = Family("dinov2", ("classifier.",), "dinov2.", "Dinov2Model")
FAMILIES = {family.name: family for family in (RESNET, VIT, DINOV2)}

RESNETS = ("resnet18", "resnet26", "resnet34", "resnet50", "resnet101", "resnet152")


def recognise(config: dict[str, Any], source: str) -> Family:
    if config.get("architecture") in RESNETS:
        return RESNET
    if config.get("model_type") in (VIT.name, DINOV2.name):
        return FAMILIES[config["model_type"]]
    kind = config.get("model_type") or config.get("architecture") or "unknown"
    raise RegraftError(
        f'The model {source} is of type "{kind}", which Regraft cannot train.\n'
        f"Use a Transformers DINOv2 or ViT, or one of timm's {', '.join(RESNETS)}."
    )
