"""The ResNets of timm and of Transformers. Their blocks are the four stages."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from regraft.backbones.listing import FamilyListing
from regraft.backbones.vision.base import Architecture, Backbone
from regraft.backbones.vision.families._loader import StrictLoader
from regraft.backbones.vision.families._pytorch import (
    PyTorchFamily,
    processor_preprocessing,
    read_processor,
    side_of,
    timm_preprocessing,
)
from regraft.backbones.vision.spec import IMAGENET_CROP, SCALINGS

_NAMES = ("resnet18", "resnet26", "resnet34", "resnet50", "resnet101", "resnet152")
_UNTRAINED = {"input_size": [128], "crop_pct": 1.0, "interpolation": "bilinear", **SCALINGS["imagenet"]}
# From this size on, Transformers squeezes the whole image in.
_UNCROPPED_SIZE = 384


class _ResNet(PyTorchFamily):
    converter = "timm.convert_resnet"
    cpu_learning_rate = 4e-4
    scratch_learning_rate = 1e-3
    # TensorFlow's own gradients of a convolution are slow where a feature map is a single pixel.
    xla_training_size = 32

    def split_layers(self, model: Any) -> Backbone:
        stages = [[layer for layer in model.layers if layer.name.startswith(f"stack{n}_")] for n in range(4)]
        return Backbone(model, [x for x in model.layers if not x.name.startswith("stack")], stages)


class ResNet(_ResNet):
    name = "resnet"
    listing = FamilyListing(
        "ResNet (timm)",
        "timm/resnet50.a1_in1k",
        24,
        "Apache-2.0",
        "a plain baseline, from 18 to 152 layers, and training from scratch",
        "resne[txs]|regnet|densenet|vgg|^bit$",
    )
    untrained_names = f"one of {', '.join(_NAMES)}"

    def match_config(self, config: dict[str, Any], folder: str, source: str) -> Architecture | None:
        return self._describe(config.get("architecture"), config)

    def untrained(self, name: str) -> Architecture | None:
        return self._describe(name, _UNTRAINED)

    def _describe(self, name: object, config: dict[str, Any]) -> Architecture | None:
        if name not in _NAMES:
            return None
        preprocessing = timm_preprocessing(config)
        return Architecture(family=self.name, config={"architecture": name}, preprocessing=preprocessing)


class TransformersResNet(_ResNet):
    name = "transformers_resnet"
    listing = FamilyListing(
        "ResNet (Transformers)",
        "microsoft/resnet-50",
        24,
        "Apache-2.0",
        "the same baseline, from Transformers",
    )
    scopes = ("resnet.",)
    supported: Mapping[str, Sequence[Any]] = {
        "layer_type": ["bottleneck", "basic"],
        "hidden_act": ["relu"],
        "num_channels": [3],
        "embedding_size": [64],
        "downsample_in_first_stage": [False],
        "downsample_in_bottleneck": [False],
    }

    def match_config(self, config: dict[str, Any], folder: str, source: str) -> Architecture | None:
        if config.get("model_type") != "resnet":
            return None
        self.refuse_variants(config, source)
        backbone = {
            "layer_type": "bottleneck",
            "depths": [3, 4, 6, 3],
            "hidden_sizes": [256, 512, 1024, 2048],
        }
        backbone = {key: config.get(key, default) for key, default in backbone.items()}
        filters = self.backbone_arguments(backbone)["stackwise_num_filters"]
        if len(filters) != 4 or filters[0] != 64:  # which keras-hub insists on
            raise ValueError("'hidden_sizes'")
        processor = read_processor(
            folder, source, SCALINGS["minus-one-to-one"], resample=3, default_to_square=False
        )
        size = side_of(processor["size"])
        crop = processor.get("crop_pct") or IMAGENET_CROP
        processor |= {"size": size, "do_center_crop": False}
        update = {"crop": crop if size < _UNCROPPED_SIZE else None}
        preprocessing = processor_preprocessing(processor).model_copy(update=update)
        return Architecture(family=self.name, config=backbone, preprocessing=preprocessing)

    def backbone_arguments(self, config: dict[str, Any]) -> dict[str, Any]:
        expansion = 4 if config["layer_type"] == "bottleneck" else 1
        return {
            "input_conv_filters": [64],
            "input_conv_kernel_sizes": [7],
            "stackwise_num_filters": [width // expansion for width in config["hidden_sizes"]],
            "stackwise_num_blocks": config["depths"],
            "stackwise_num_strides": [1, 2, 2, 2],
            "block_type": f"{config['layer_type']}_block",
        }

    def port_weights(self, backbone: Backbone, loader: StrictLoader, config: dict[str, Any]) -> None:
        for layer in (layer for layer in backbone.model.layers if layer.weights):
            scope = "embedder.embedder"
            if place := re.match(r"stack(\d)_block(\d+)_(\d)_", layer.name):
                stage, block, number = map(int, place.groups())
                part = f"layer.{number - 1}" if number else "shortcut"
                scope = f"encoder.stages.{stage}.layers.{block}.{part}"
            loader.port_layer(
                layer, f"{scope}.{'convolution' if layer.name.endswith('conv') else 'normalization'}"
            )
