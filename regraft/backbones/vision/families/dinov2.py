"""Transformers' DINOv2, with and without registers."""

from collections.abc import Mapping
from typing import Any

from regraft.backbones.listing import FamilyListing
from regraft.backbones.vision.base import Backbone
from regraft.backbones.vision.families._transformer import TransformerFamily
from regraft.backbones.vision.spec import SCALINGS


class Dinov2(TransformerFamily):
    name = "dinov2"
    listing = FamilyListing(
        "DINOv2", "facebook/dinov2-small", 22, "Apache-2.0", "the default, strong with few labels", "dino"
    )
    converter = "transformers.convert_dinov2"
    default_config: Mapping[str, Any] = {"use_swiglu_ffn": False, "mlp_ratio": 4, "layerscale_value": 1.0}
    default_scaling, default_center_crop, default_to_square = SCALINGS["imagenet"], True, False

    def split_layers(self, model: Any) -> Backbone:
        return Backbone(model, [model.embeddings], [[x] for x in model.encoder.layers], model.layernorm)


class Dinov2WithRegisters(Dinov2):
    name = "dinov2_with_registers"
    listing = FamilyListing(
        "DINOv2 with registers",
        "facebook/dinov2-with-registers-small",
        22,
        "Apache-2.0",
        "as DINOv2, with cleaner patch features",
        "reg4_dinov2|registers",
    )
    default_config: Mapping[str, Any] = {**Dinov2.default_config, "num_register_tokens": 4}

    def prefix_tokens(self, config: dict[str, Any]) -> int:
        return 1 + {**self.default_config, **config}["num_register_tokens"]
