"""timm's EfficientNet B0 to B5. Its blocks are the seven stages."""

from collections.abc import Mapping
from typing import Any

from regraft.backbones.listing import FamilyListing
from regraft.backbones.vision.base import Architecture, Backbone
from regraft.backbones.vision.families._pytorch import TimmFamily, by_stage
from regraft.backbones.vision.families.keras_model import set_precision


class EfficientNet(TimmFamily):
    name = "efficientnet"
    listing = FamilyListing(
        "EfficientNet (timm)",
        "timm/efficientnet_b0.ra_in1k",
        4,
        "Apache-2.0",
        "a small file, in sizes B0 to B5",
        "efficientnet|rexnet",
    )
    converter = "timm.convert_efficientnet"
    architectures: Mapping[str, Mapping[str, Any]] = {f"efficientnet_b{n}": {} for n in range(6)}

    def num_blocks(self, config: dict[str, Any]) -> int:
        return 7

    def build(self, architecture: Architecture, precision: str) -> Backbone:
        size = architecture.preprocessing.size
        arguments = self.backbone_arguments(architecture.config)
        model = self.backbone_class()(**arguments, input_shape=(size, size, 3))
        return self.split_layers(set_precision(model, precision))

    def split_layers(self, model: Any) -> Backbone:
        return Backbone(model, *by_stage(model.layers, r"block(\d)"))
