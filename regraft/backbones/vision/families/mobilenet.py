"""timm's MobileNet v3, on Keras's network. keras-hub's has grouped convolutions, which run only under XLA."""

import re
from collections.abc import Mapping
from typing import Any

from regraft.backbones.listing import FamilyListing
from regraft.backbones.vision.base import Architecture, Backbone
from regraft.backbones.vision.families._loader import StrictLoader
from regraft.backbones.vision.families._pytorch import TimmFamily
from regraft.backbones.vision.families.keras_model import set_precision

# The units in each stage, and the width of the layer after pooling.
_SIZES = {"Small": ((1, 2, 3, 2, 3), 1024), "Large": ((1, 2, 3, 4, 2, 3), 1280)}
_UNIT = re.compile(r"expanded_conv_(?:(\d+)_)?(\w+)")
_SQUEEZE_EXCITE = {"squeeze_excite_conv": "se.conv_reduce", "squeeze_excite_conv_1": "se.conv_expand"}
# timm's name for each of a unit's layers. The first unit does not expand.
_FIRST = {"depthwise": "conv_dw", "depthwise_bn": "bn1", "project": "conv_pw", "project_bn": "bn2"}
_LATER = {
    **{"expand": "conv_pw", "expand_bn": "bn1", "depthwise": "conv_dw", "depthwise_bn": "bn2"},
    **{"project": "conv_pwl", "project_bn": "bn3"},
}


def _size(config: dict[str, Any]) -> str:
    return "Small" if "small" in config["architecture"] else "Large"


class MobileNetV3(TimmFamily):
    name = "mobilenet_v3"
    listing = FamilyListing(
        "MobileNet v3 (timm)",
        "timm/mobilenetv3_large_100.ra_in1k",
        4,
        "Apache-2.0",
        "phones and other small devices",
        "mobile(?:net)?|ghostnet|lcnet|mnasnet",
    )
    architectures: Mapping[str, Mapping[str, Any]] = {
        f"{origin}mobilenetv3_{size}_100": {} for origin in ("", "tf_") for size in ("small", "large")
    }

    def num_blocks(self, config: dict[str, Any]) -> int:
        return len(_SIZES[_size(config)][0])

    def build(self, architecture: Architecture, precision: str) -> Backbone:
        import keras

        config = architecture.config
        side = architecture.preprocessing.size
        model = getattr(keras.applications, f"MobileNetV3{_size(config)}")(
            (side, side, 3), include_top=False, weights=None, include_preprocessing=False
        )
        is_ported = config["architecture"].startswith("tf_")
        return self.split_layers(set_precision(model if is_ported else _as_in_pytorch(model), precision))

    def split_layers(self, model: Any) -> Backbone:
        import keras

        depths, width = _SIZES["Small" if model.output_shape[-1] == 576 else "Large"]
        stem = list[Any]()
        stages = [list[Any]() for _ in depths]
        for layer, name in _timm_names(model, depths):
            parts = name.split(".")
            (stages[min(int(parts[1]), len(depths) - 1)] if parts[1:] else stem).append(layer)
        hidden = keras.layers.Dense(width, "hard_swish", name="pooled_projection")
        hidden.build((None, model.output_shape[-1]))
        return Backbone(model, stem, stages, pooler=[keras.layers.GlobalAveragePooling2D(), hidden])

    def port_weights(self, backbone: Backbone, loader: StrictLoader, config: dict[str, Any]) -> None:
        for layer, name in _timm_names(backbone.model, _SIZES[_size(config)][0]):
            loader.port_layer(layer, name)
        loader.port_layer(backbone.pooler[-1], "conv_head")


def _timm_names(model: Any, depths: tuple[int, ...]) -> list[tuple[Any, str]]:
    """Pairs each layer that has weights with its name in timm."""
    units = [f"blocks.{stage}.{number}" for stage, depth in enumerate(depths) for number in range(depth)]
    last = f"blocks.{len(depths)}.0"
    outer = {"conv": "conv_stem", "conv_bn": "bn1", "conv_1": f"{last}.conv", "conv_1_bn": f"{last}.bn1"}

    def name_of(layer: Any) -> str:
        if not (unit := _UNIT.fullmatch(layer.name)):
            return outer[layer.name]
        return f"{units[int(unit[1] or 0)]}.{((_LATER if unit[1] else _FIRST) | _SQUEEZE_EXCITE)[unit[2]]}"

    return [(layer, name_of(layer)) for layer in model.layers if layer.weights]


def _as_in_pytorch(model: Any) -> Any:
    """Returns the network with PyTorch's padding, which is equal on all sides, and its BatchNorm epsilon."""
    import keras

    def clone(layer: Any) -> Any:
        changes: dict[str, Any] = {"padding": "valid"} if layer.name == "conv" else {}
        if isinstance(layer, keras.layers.BatchNormalization):
            changes = {"epsilon": 1e-5}
        elif isinstance(layer, keras.layers.ZeroPadding2D):
            changes = {"padding": max(layer.padding[0])}
        return type(layer).from_config(layer.get_config() | changes)

    def call(layer: Any, *inputs: Any, **arguments: Any) -> Any:
        padded = [keras.layers.ZeroPadding2D(1)(inputs[0])] if layer.name == "conv" else inputs
        return layer(*padded, **arguments)

    return keras.models.clone_model(model, clone_function=clone, call_function=call)
