"""Transformers' Swin. Its blocks are the stages."""

from collections.abc import Mapping, Sequence
from typing import Any

from regraft.backbones.listing import FamilyListing
from regraft.backbones.vision.base import Architecture, Backbone, Family
from regraft.backbones.vision.families._loader import StrictLoader
from regraft.backbones.vision.families._transformer import TransformerFamily
from regraft.errors import RegraftError

_BLOCK_NAMES = ("layernorm_before", "layernorm_after", "attention.output.dense", "intermediate.dense")


class Swin(TransformerFamily):
    name = "swin"
    listing = FamilyListing(
        "Swin",
        "microsoft/swin-tiny-patch4-window7-224",
        28,
        "Apache-2.0",
        "fine detail, at the checkpoint's own size",
        "swin|focalnet|maxvit",
    )
    converter = "transformers.convert_swin_transformer"
    supported: Mapping[str, Sequence[Any]] = {
        **TransformerFamily.supported,
        "layer_norm_eps": [1e-5],
        "use_absolute_embeddings": [False],
    }
    default_config: Mapping[str, Any] = {
        "image_size": 224,
        "patch_size": 4,
        "embed_dim": 96,
        "depths": [2, 2, 6, 2],
        "num_heads": [3, 6, 12, 24],
        "window_size": 7,
        "mlp_ratio": 4.0,
        "qkv_bias": True,
    }
    default_resample = 2
    caches_activations = False
    pool = Family.pool
    prefix_tokens = Family.prefix_tokens
    token_shape = Family.token_shape
    largest_activation = Family.largest_activation

    def backbone_config(self, config: dict[str, Any]) -> dict[str, Any] | None:
        stated = {key: config[key] for key in (*self.default_config, *self.supported) if key in config}
        return {**self.default_config, **stated} if config.get("model_type") == self.name else None

    def match_config(self, config: dict[str, Any], folder: str, source: str) -> Architecture | None:
        if not (architecture := super().match_config(config, folder, source)):
            return None
        # Where windows do not tile a stage, keras-hub pads them otherwise than Transformers does.
        backbone = architecture.config
        size = architecture.preprocessing.size
        step = backbone["patch_size"] * 2 ** (len(backbone["depths"]) - 1) * backbone["window_size"]
        if size % step:
            raise RegraftError(
                f"The model {source} takes {size} px, and its windows fit only a multiple of {step}.\n"
                f"Use one like {self.listing.example}."
            )
        return architecture.model_copy(update={"fixed_size": True})

    def num_blocks(self, config: dict[str, Any]) -> int:
        return len(config["depths"])

    def split_layers(self, model: Any) -> Backbone:
        return Backbone(model, [model.patch_embedding], [[x] for x in model.stages], model.norm)

    def port_weights(self, backbone: Backbone, loader: StrictLoader, config: dict[str, Any]) -> None:
        """keras-hub's converter assigns the fused attention behind its loader's back, so it is not strict."""
        loader.port_layer(backbone.stem[0].proj, "embeddings.patch_embeddings.projection")
        loader.port_layer(backbone.stem[0].norm, "embeddings.norm")
        for number, (stage,) in enumerate(backbone.blocks):
            for index, block in enumerate(stage.blocks):
                name = f"encoder.layers.{number}.blocks.{index}"
                table = "relative_position_bias_table"
                layers = block.norm1, block.norm2, block.attn.proj, block.mlp.fc1, block.mlp.fc2
                for layer, part in zip(layers, (*_BLOCK_NAMES, "output.dense"), strict=True):
                    loader.port_layer(layer, f"{name}.{part}")
                loader.port_layer(
                    block.attn.qkv, *(f"{name}.attention.self.{part}" for part in ("query", "key", "value"))
                )
                loader.port_weight(getattr(block.attn, table), f"{name}.attention.self.{table}")
            for part in ("reduction", "norm") if stage.downsample else ():
                loader.port_layer(
                    getattr(stage.downsample, part), f"encoder.layers.{number}.downsample.{part}"
                )
        loader.port_layer(backbone.norm, "layernorm")
