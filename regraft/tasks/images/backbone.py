"""Checks the model that image classification starts from."""

from regraft.backbones.vision import identify, siglip_text
from regraft.backbones.vision.identify import check_config
from regraft.tasks.base import ModelSummary
from regraft.tasks.images.recipe import check_options
from regraft.tasks.images.settings import ImageSettings

__all__ = ["check", "check_config"]


def check(backbone: str, name: str, options: ImageSettings) -> ModelSummary:
    """Refuses a model that does not suit the options."""
    architecture = identify.of_backbone(backbone) if backbone else identify.untrained(name)
    check_options(options, architecture, from_scratch=not backbone)
    architecture = architecture.at_size(options.image_size, options.preset, frozen=options.mode == "features")
    if options.classes:
        siglip_text.refuse_lacking(backbone, name)
    if backbone and not architecture.traits.self_describing:
        from regraft.tasks.images.network.classifier import Network

        Network.pretrained(architecture, backbone, classes=1)
    size = architecture.preprocessing.size
    return ModelSummary(f"at {size} px", size)
