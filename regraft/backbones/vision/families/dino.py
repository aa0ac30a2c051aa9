"""Transformers' DINOv2, with and without registers, and DINOv3 in its ViT form."""

from collections.abc import Mapping, Sequence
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
    default_scaling = SCALINGS["imagenet"]
    default_center_crop = True
    default_to_square = False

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


class Dinov3(TransformerFamily):
    name = "dinov3_vit"
    listing = FamilyListing(
        "DINOv3",
        "facebook/dinov3-vits16-pretrain-lvd1689m",
        22,
        "DINOv3 License, gated",
        "frozen features, from DINOv2's successor",
        "dinov3",
    )
    converter = "transformers.convert_dinov3"
    scopes = ("model.",)
    supported: Mapping[str, Sequence[Any]] = {"hidden_act": ["gelu", "silu"], "num_channels": [3]}
    default_config: Mapping[str, Any] = {
        **dict.fromkeys(("query_bias", "value_bias", "proj_bias", "mlp_bias"), True),
        **dict.fromkeys(("key_bias", "use_gated_mlp"), False),
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-5,
        "layerscale_value": 1.0,
        "num_register_tokens": 0,
        "rope_theta": 100.0,
    }
    default_scaling = SCALINGS["imagenet"]
    default_resample = 2
    resizable_after_training = True  # its positions are computed, not learnt
    caches_activations = False  # every block needs each patch's position
    overflows_float16 = True

    def prefix_tokens(self, config: dict[str, Any]) -> int:
        return 1 + config.get("num_register_tokens", 0)

    def split_layers(self, model: Any) -> Backbone:
        return Backbone(model, [model.embeddings], [[x] for x in model.encoder.layers], model.layernorm)
