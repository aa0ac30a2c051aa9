"""Transformers' ViT."""

from typing import Any

import numpy as np

from regraft.backbones.vision.base import Architecture, Backbone
from regraft.backbones.vision.families._transformer import TransformerFamily


class Vit(TransformerFamily):
    name = "vit"
    checkpoints = "a Transformers ViT"
    converter = "transformers.convert_vit"
    default_scaling, default_resample, default_center_crop = "minus-one-to-one", 2, False

    def backbone_arguments(self, config: dict[str, Any]) -> dict[str, Any]:
        epsilon = config.get("layer_norm_eps", 1e-12)
        return super().backbone_arguments(config) | {"layer_norm_epsilon": epsilon}

    def split_layers(self, model: Any) -> Backbone:
        _, embedding, encoder = model.layers
        return Backbone(model, [embedding], [[x] for x in encoder.encoder_layers], encoder.layer_norm)

    def adapt_tensor(self, name: str, tensor: np.ndarray, architecture: Architecture) -> np.ndarray:
        """Interpolates the position embeddings to the architecture's image size."""
        import keras

        patch = architecture.config["patch_size"]
        old, new = architecture.config["image_size"] // patch, architecture.preprocessing.size // patch
        if old == new or not name.endswith("position_embeddings"):
            return tensor
        grid = keras.ops.image.resize(tensor[:, 1:].reshape(1, old, old, -1), (new, new), "bicubic")
        return np.concatenate([tensor[:, :1], np.reshape(grid, (1, new * new, -1))], axis=1)
