"""Transformers' ViT and DeiT, and timm's ViT."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from regraft.backbones.listing import FamilyListing
from regraft.backbones.vision.base import Architecture, Backbone
from regraft.backbones.vision.families._loader import StrictLoader
from regraft.backbones.vision.families._pytorch import TimmFamily
from regraft.backbones.vision.families._transformer import TransformerFamily, resized_positions

_DERIVED_KEYS = ("num_patches", "num_positions", "key_dim")
# The width, depth and heads of timm's sizes.
_TIMM_SIZES = {"tiny": (192, 12, 3), "small": (384, 12, 6), "base": (768, 12, 12), "large": (1024, 24, 16)}


def _save_only_arguments(layer: Any) -> None:
    """keras-hub saves keys that the layer's own constructor refuses, so model.keras would not load."""
    whole = layer.get_config
    layer.get_config = lambda: {key: value for key, value in whole().items() if key not in _DERIVED_KEYS}


class Vit(TransformerFamily):
    name = "vit"
    listing = FamilyListing(
        "ViT (Transformers)",
        "google/vit-base-patch16-224",
        86,
        "Apache-2.0",
        "everyday objects, like ImageNet's",
        "vit|beit|ijepa|data2vec",
    )
    converter = "transformers.convert_vit"
    default_config: Mapping[str, Any] = {"qkv_bias": True, "layer_norm_eps": 1e-12}
    default_resample = 2

    def backbone_arguments(self, config: dict[str, Any]) -> dict[str, Any]:
        epsilon = {**self.default_config, **config}["layer_norm_eps"]
        return super().backbone_arguments(config) | {"layer_norm_epsilon": epsilon}

    def split_layers(self, model: Any) -> Backbone:
        _, embedding, encoder = model.layers
        for layer in (embedding, *encoder.encoder_layers):
            _save_only_arguments(layer)
        return Backbone(model, [embedding], [[x] for x in encoder.encoder_layers], encoder.layer_norm)

    def adapt_tensor(self, name: str, tensor: np.ndarray, architecture: Architecture) -> np.ndarray:
        is_positions = name.endswith(("position_embeddings", "pos_embed"))
        return resized_positions(tensor, architecture) if is_positions else tensor


class Deit(Vit):
    """The distilled DeiTs. Transformers stores the others as ViTs."""

    name = "deit"
    listing = FamilyListing(
        "DeiT",
        # Facebook's own repositories may hold only PyTorch's pickles.
        "./deit-saved-by-transformers",
        22,
        "Apache-2.0",
        "a small ViT, trained on ImageNet alone",
        "deit",
    )
    converter = "transformers.convert_deit"
    other_parts = r"(deit\.)?pooler\."
    supported: Mapping[str, Sequence[Any]] = {**Vit.supported, "qkv_bias": [True]}
    default_resample = 3
    default_center_crop = True

    def prefix_tokens(self, config: dict[str, Any]) -> int:
        return 2  # the class token and the distillation token

    def run_block(self, layer: Any, tokens: Any) -> Any:
        # Otherwise its second result is None, which a Keras graph cannot hold.
        return layer(tokens, return_attention_scores=True)[0]


class TimmVit(TimmFamily, Vit):
    name = "timm_vit"
    listing = FamilyListing(
        "ViT (timm)",
        "timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
        22,
        "Apache-2.0",
        "ViTs from tiny to large, pretrained on ImageNet-21k",
        r"vit_|deit\d?_|eva",
    )
    architectures: Mapping[str, Mapping[str, Any]] = {
        f"{kind}_{size}_patch{patch}_{side}": {
            **dict(zip(("embed_dim", "depth", "num_heads"), sizes, strict=True)),
            "patch_size": patch,
            "img_size": side,
        }
        for kind in ("vit", "deit")
        for size, sizes in _TIMM_SIZES.items()
        for patch in (8, 14, 16, 32)
        for side in (224, 384)
    }
    supported: Mapping[str, Sequence[Any]] = {"global_pool": ["token", ""], "in_chans": [3]}
    smallest_size = 1

    def sizes(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Uses Transformers' keys, as the other transformers do."""
        return {
            "hidden_size": arguments["embed_dim"],
            "intermediate_size": 4 * arguments["embed_dim"],
            "num_hidden_layers": arguments["depth"],
            "num_attention_heads": arguments["num_heads"],
            "patch_size": arguments["patch_size"],
            "image_size": int(np.max(arguments["img_size"])),
            "layer_norm_eps": 1e-6,
        }

    def port_weights(self, backbone: Backbone, loader: StrictLoader, config: dict[str, Any]) -> None:
        (stem,) = backbone.stem
        loader.port_weight(stem.class_token, "cls_token")
        loader.port_weight(stem.position_embedding.embeddings, "pos_embed", lambda table, _: table[0])
        loader.port_layer(stem.patch_embedding, "patch_embed.proj")
        for number, (block,) in enumerate(backbone.blocks):
            name = f"blocks.{number}"
            loader.port_attention(block.mha, f"{name}.attn.qkv.", f"{name}.attn.proj")
            loader.port_layer(block.layer_norm_1, f"{name}.norm1")
            loader.port_layer(block.layer_norm_2, f"{name}.norm2")
            loader.port_layer(block.mlp.dense_1, f"{name}.mlp.fc1")
            loader.port_layer(block.mlp.dense_2, f"{name}.mlp.fc2")
        loader.port_layer(backbone.norm, "norm")
