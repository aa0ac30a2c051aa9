"""Transformers' DINOv2."""

from typing import Any

from regraft.backbones.vision.base import Backbone
from regraft.backbones.vision.families._transformer import TransformerFamily


class Dinov2(TransformerFamily):
    name = "dinov2"
    checkpoints = "a Transformers DINOv2"
    converter = "transformers.convert_dinov2"
    default_scaling, default_resample, default_center_crop = "imagenet", 3, True

    def split_layers(self, model: Any) -> Backbone:
        return Backbone(model, [model.embeddings], [[x] for x in model.encoder.layers], model.layernorm)
