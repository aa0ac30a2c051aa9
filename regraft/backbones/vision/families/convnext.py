"""timm's ConvNeXt, on Keras's network. Its blocks are the four stages."""

import re
from collections.abc import Mapping
from typing import Any

from regraft.backbones.listing import FamilyListing
from regraft.backbones.vision.base import Architecture, Backbone
from regraft.backbones.vision.families._loader import StrictLoader
from regraft.backbones.vision.families._pytorch import TimmFamily, by_stage
from regraft.backbones.vision.families.keras_model import set_precision

# The first stage's width, which each later one doubles, and the stages' depths.
_SIZES = {
    **{"atto": (40, (2, 2, 6, 2)), "femto": (48, (2, 2, 6, 2)), "pico": (64, (2, 2, 6, 2))},
    **{"nano": (80, (2, 2, 8, 2)), "tiny": (96, (3, 3, 9, 3)), "small": (96, (3, 3, 27, 3))},
    **{"base": (128, (3, 3, 27, 3)), "large": (192, (3, 3, 27, 3)), "xlarge": (256, (3, 3, 27, 3))},
}
_UNIT = re.compile(r"convnext_stage_(\d)_block_(\d+)_(\w+)")
_NAMES = {
    "depthwise_conv": "conv_dw",
    "layernorm": "norm",
    "pointwise_conv_1": "mlp.fc1",
    "pointwise_conv_2": "mlp.fc2",
}


class ConvNext(TimmFamily):
    name = "convnext"
    listing = FamilyListing(
        "ConvNeXt (timm)",
        "timm/convnext_tiny.fb_in22k_ft_in1k",
        28,
        "Apache-2.0",
        "fine-tuning on a GPU, at any image size",
        "convnext",
    )
    architectures: Mapping[str, Mapping[str, Any]] = {
        f"convnext_{size}": {"depths": list(depths), "dims": [width << n for n in range(4)]}
        for size, (width, depths) in _SIZES.items()
    }
    stateful = False

    def build(self, architecture: Architecture, precision: str) -> Backbone:
        import keras

        from regraft.checkpoints.keras_internals import ConvNeXt

        config = architecture.config
        size = architecture.preprocessing.size
        options = {"include_preprocessing": False, "include_top": False, "input_shape": (size, size, 3)}
        model = ConvNeXt(config["depths"], config["dims"], **options)

        def clone(layer: Any) -> Any:
            """A grouped convolution runs only under XLA, and slowly on a CPU."""
            if getattr(layer, "groups", 1) > 1:
                return keras.layers.DepthwiseConv2D(7, padding="same", name=layer.name)
            return type(layer).from_config(layer.get_config())

        # Keras ends with the norm that belongs after pooling.
        model = keras.models.clone_model(
            keras.Model(model.input, model.layers[-1].input), clone_function=clone
        )
        return self.split_layers(set_precision(model, precision))

    def split_layers(self, model: Any) -> Backbone:
        import keras

        _, ((stem, *first), *later) = by_stage(model.layers, r"convnext_(stem|downsampling_block_\d)")
        norm = keras.layers.LayerNormalization(epsilon=1e-6, name="pooled_norm")
        norm.build((None, model.output_shape[-1]))
        return Backbone(model, [stem], [first, *later], pooler=[keras.layers.GlobalAveragePooling2D(), norm])

    def port_weights(self, backbone: Backbone, loader: StrictLoader, config: dict[str, Any]) -> None:
        resampling = [*backbone.stem, *(stage[0] for stage in backbone.blocks[1:])]
        for number, pair in enumerate(resampling):
            for index, layer in enumerate(pair.layers):
                loader.port_layer(layer, f"stages.{number}.downsample.{index}" if number else f"stem.{index}")
        for layer in backbone.model.layers:
            if layer.weights and (unit := _UNIT.fullmatch(layer.name)):
                name = f"stages.{unit[1]}.blocks.{unit[2]}"
                if unit[3] == "layer_scale":
                    loader.port_weight(layer.gamma, f"{name}.gamma")
                else:
                    loader.port_layer(layer, f"{name}.{_NAMES[unit[3]]}")
        loader.port_layer(backbone.pooler[-1], "head.norm")
