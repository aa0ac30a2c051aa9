"""timm's ResNets. Their blocks are the four stages."""

from typing import Any

from regraft.backbones.vision.base import Architecture, Backbone
from regraft.backbones.vision.families._keras_hub import KerasHubFamily
from regraft.backbones.vision.spec import SCALINGS, Preprocessing

_NAMES = ("resnet18", "resnet26", "resnet34", "resnet50", "resnet101", "resnet152")
_UNTRAINED = {"input_size": [128], "crop_pct": 1.0, "interpolation": "bilinear", **SCALINGS["imagenet"]}


class ResNet(KerasHubFamily):
    name = "resnet"
    checkpoints = f"one of timm's {', '.join(_NAMES)}"
    untrained_names = f"one of {', '.join(_NAMES)}"
    converter = "timm.convert_resnet"
    cpu_learning_rate = 4e-4
    scratch_learning_rate = 1e-3
    # TensorFlow's own gradients of a convolution are slow where a feature map is a single pixel.
    xla_training_size = 32

    def match_config(self, config: dict[str, Any], folder: str, source: str) -> Architecture | None:
        return self._describe(config.get("architecture"), config.get("pretrained_cfg", config))

    def untrained(self, name: str) -> Architecture | None:
        return self._describe(name, _UNTRAINED)

    def split_layers(self, model: Any) -> Backbone:
        stages = [[layer for layer in model.layers if layer.name.startswith(f"stack{n}_")] for n in range(4)]
        return Backbone(model, [x for x in model.layers if not x.name.startswith("stack")], stages)

    def _describe(self, name: object, pretrained_cfg: dict[str, Any]) -> Architecture | None:
        if name not in _NAMES:
            return None
        size, crop = pretrained_cfg["input_size"][-1], pretrained_cfg["crop_pct"]
        fields = {key: pretrained_cfg[key] for key in ("interpolation", "mean", "std")}
        preprocessing = Preprocessing(size=size, crop=crop, margin="round", **fields)
        return Architecture(family=self.name, config={"architecture": name}, preprocessing=preprocessing)
