"""The image towers of Transformers' CLIP and SigLIP. keras-hub has the networks, but no converters."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from regraft.backbones.listing import FamilyListing
from regraft.backbones.vision.base import Architecture, Backbone, Family
from regraft.backbones.vision.families._loader import StrictLoader
from regraft.backbones.vision.families._transformer import TransformerFamily, resized_positions

_BASE_SIZES = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
}
_ACTIVATIONS = {"gelu_pytorch_tanh": "gelu_approximate"}


class _ImageTower(TransformerFamily):
    """Takes a whole model, of which it ignores the text tower, or the image tower alone."""

    scopes = ("vision_model.",)
    other_parts = r"text_model\.|(text|visual)_projection\.|logit_(scale|bias)$"

    def backbone_config(self, config: dict[str, Any]) -> dict[str, Any] | None:
        if config.get("model_type") not in (self.name, f"{self.name}_vision_model"):
            return None
        # Early checkpoints state the tower twice, and the second wins.
        stated = (config.get("vision_config") or config) | (config.get("vision_config_dict") or {})
        tower_config = {key: stated[key] for key in (*self.default_config, *self.supported) if key in stated}
        return super().backbone_config({**self.default_config, **tower_config, "model_type": self.name})

    def backbone_arguments(self, config: dict[str, Any]) -> dict[str, Any]:
        return {
            "patch_size": config["patch_size"],
            "hidden_dim": config["hidden_size"],
            "num_layers": config["num_hidden_layers"],
            "num_heads": config["num_attention_heads"],
            "intermediate_dim": config["intermediate_size"],
            "intermediate_activation": _ACTIVATIONS.get(config["hidden_act"], config["hidden_act"]),
        }

    def adapt_tensor(self, name: str, tensor: np.ndarray, architecture: Architecture) -> np.ndarray:
        return resized_positions(tensor, architecture) if "position_embedding" in name else tensor


def _port_encoder(loader: StrictLoader, backbone: Backbone, blocks: Sequence[Sequence[Any]]) -> None:
    """Fills what the towers share. A block is its attention, its two norms and its two dense layers."""
    loader.port_layer(backbone.stem[0].patch_embedding, "embeddings.patch_embedding")
    loader.port_layer(backbone.stem[0].position_embedding, "embeddings.position_embedding")
    for number, (attention, *layers) in enumerate(blocks):
        name = f"encoder.layers.{number}"
        inputs = [f"{name}.self_attn.{part}_proj" for part in "qkv"]
        loader.port_attention(attention, inputs, f"{name}.self_attn.out_proj")
        for layer, part in zip(layers, ("layer_norm1", "layer_norm2", "mlp.fc1", "mlp.fc2"), strict=True):
            loader.port_layer(layer, f"{name}.{part}")
    loader.port_layer(backbone.norm, "post_layernorm")


class Clip(_ImageTower):
    name = "clip"
    listing = FamilyListing(
        "CLIP",
        "laion/CLIP-ViT-B-32-laion2B-s34B-b79K",
        87,
        "MIT",
        "drawings, screenshots and other pictures from the web",
        "_?clip_?",
    )
    supported: Mapping[str, Sequence[Any]] = {
        "hidden_act": ["quick_gelu", "gelu"],
        "layer_norm_eps": [1e-5],
        "num_channels": [3],
    }
    default_config: Mapping[str, Any] = _BASE_SIZES | {"patch_size": 32, "hidden_act": "quick_gelu"}
    default_scaling: Mapping[str, Any] = {
        "mean": [0.48145466, 0.4578275, 0.40821073],
        "std": [0.26862954, 0.26130258, 0.27577711],
    }
    default_center_crop = True
    default_to_square = False
    cpu_learning_rate = 3e-5
    gpu_learning_rate = 1e-5

    def backbone_class(self) -> Any:
        from keras_hub.models import CLIPVisionEncoder

        return CLIPVisionEncoder

    def split_layers(self, model: Any) -> Backbone:
        # keras-hub leaves these at zero, which would give every token the first position.
        positions = model.embedding.position_ids
        positions.assign(np.arange(positions.shape[1])[None])
        stem = [model.embedding, model.pre_layer_norm]
        return Backbone(model, stem, [[x] for x in model.encoder_layers], model.layer_norm)

    def port_weights(self, backbone: Backbone, loader: StrictLoader, config: dict[str, Any]) -> None:
        blocks = [
            (x.attention, x.layer_norm_1, x.layer_norm_2, x.dense_1, x.dense_2) for (x,) in backbone.blocks
        ]
        _port_encoder(loader, backbone, blocks)
        embedding, norm = backbone.stem
        loader.port_weight(embedding.class_embedding, "embeddings.class_embedding")
        loader.port_layer(norm, "pre_layrnorm")  # as Transformers spells it

    def pool(self, outputs: Any, config: dict[str, Any]) -> Any:
        """Takes the class token: nothing trained the last block's other tokens."""
        return outputs[:, 0]


class Siglip(_ImageTower):
    name = "siglip"
    listing = FamilyListing(
        "SigLIP",
        "google/siglip-base-patch16-224",
        93,
        "Apache-2.0",
        "products, scenes and pictures with text; SigLIP 2 too",
        "_?siglip",
    )
    supported: Mapping[str, Sequence[Any]] = {
        "hidden_act": ["gelu_pytorch_tanh", "gelu"],
        "layer_norm_eps": [1e-6],
        "num_channels": [3],
        "vision_use_head": [True],
    }
    default_config: Mapping[str, Any] = _BASE_SIZES | {"patch_size": 16, "hidden_act": "gelu_pytorch_tanh"}
    cpu_learning_rate = 3e-5
    gpu_learning_rate = 1e-5
    pool = Family.pool  # of a lower block; the last one has the pooler

    def prefix_tokens(self, config: dict[str, Any]) -> int:
        return 0

    def backbone_class(self) -> Any:
        from keras_hub.models import SigLIPVisionEncoder

        return SigLIPVisionEncoder

    def split_layers(self, model: Any) -> Backbone:
        import keras

        model.head.name = "attention_pooling"  # "head" is the classifier
        norm = model.post_layer_norm
        blocks = [[x] for x in model.encoder_layers]
        return Backbone(keras.Model(model.input, norm.output), [model.embedding], blocks, norm, [model.head])

    def port_weights(self, backbone: Backbone, loader: StrictLoader, config: dict[str, Any]) -> None:
        blocks = [
            (x.self_attn, x.layer_norm1, x.layer_norm2, x.mlp.fc1, x.mlp.fc2) for (x,) in backbone.blocks
        ]
        _port_encoder(loader, backbone, blocks)
        (pooler,) = backbone.pooler
        loader.port_weight(pooler.probe, "head.probe")
        loader.port_attention(pooler.attention, "head.attention.in_proj_", "head.attention.out_proj")
        loader.port_layer(pooler.layer_norm, "head.layernorm")
        loader.port_layer(pooler.mlp.fc1, "head.mlp.fc1")
        loader.port_layer(pooler.mlp.fc2, "head.mlp.fc2")
