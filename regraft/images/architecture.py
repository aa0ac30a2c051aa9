"""A network and its input as plain data, read from a checkpoint's own files. No TensorFlow here."""

import math
from typing import Any, Literal

from regraft.checkpoints import locate
from regraft.checkpoints.families import DINOV2, RESNET, RESNETS, VIT, recognise
from regraft.documents import Value
from regraft.errors import RegraftError

_IMAGENET_MEAN, _IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
# The fast preset's input side, as a share of the weights' own: about a third of the work.
_FAST_SIZE = 4 / 7
_FILTERS = {2: "bilinear", 3: "bicubic"}  # Pillow's numbers, which Transformers stores
_SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "image_size", "patch_size")

# What Transformers assumes where a file is silent.
_PROCESSOR_DEFAULTS: dict[str, dict[str, Any]] = {
    VIT.name: {"resample": 2, "image_mean": [0.5] * 3, "image_std": [0.5] * 3, "do_center_crop": False},
    DINOV2.name: {
        "resample": 3,
        "image_mean": _IMAGENET_MEAN,
        "image_std": _IMAGENET_STD,
        "do_center_crop": True,
    },
}


class Preprocessing(Value):
    """How an image becomes the network's input. It belongs to the weights, and travels with them."""

    size: int
    # The central share of the shorter side that is kept. None squeezes the whole image in.
    crop: float | None
    # timm and Transformers place the crop a pixel apart when the margin is odd.
    margin: Literal["floor", "round"] = "floor"
    interpolation: Literal["bilinear", "bicubic"]
    mean: list[float]  # of pixels from 0 to 1
    std: list[float]

    @property
    def shorter_side(self) -> int:
        """What the shorter side is scaled to before the crop."""
        return math.floor(self.size / (self.crop or 1) + 1e-6)


class Architecture(Value):
    family: str
    config: dict[str, Any]  # the source library's
    preprocessing: Preprocessing

    @property
    def is_transformer(self) -> bool:
        return self.family != RESNET.name

    @property
    def blocks(self) -> int:
        """A ResNet's blocks are its four stages."""
        return int(self.config["num_hidden_layers"]) if self.is_transformer else 4

    def at_size(self, size: int | None, preset: str = "default") -> "Architecture":
        step = self.config["patch_size"] if self.is_transformer else 1
        if not size and preset == "fast":
            size = max(2, round(self.preprocessing.size * _FAST_SIZE / step)) * step
        size = size or self.preprocessing.size
        if size % step:
            below = max(size // step, 1) * step
            raise RegraftError(
                f"This model cuts images into {step} px patches, so --image-size {size} does not fit. "
                f"Use {below} or {below + step}."
            )
        return self.model_copy(update={"preprocessing": self.preprocessing.model_copy(update={"size": size})})


def of_checkpoint(folder: str, source: str) -> Architecture:
    config = locate.read_json(folder, locate.CONFIG)
    family = recognise(config, source)
    try:
        if family is RESNET:
            return _resnet(config["architecture"], config.get("pretrained_cfg", config))
        if config.get("hidden_act", "gelu") != "gelu" or config.get("num_channels", 3) != 3:
            raise RegraftError(
                f"The model {source} is not a three-channel network with GELU. Use one that is."
            )
        processor = locate.read_json(folder, locate.PREPROCESSOR)
        if not processor:
            raise RegraftError(
                f"The model {source} has no {locate.PREPROCESSOR}, so its input scaling is unknown.\n"
                "Save its image processor into the same folder."
            )
        about_labels = ("id2label", "label2id", "_name_or_path")
        return Architecture(
            family=family.name,
            config={k: v for k, v in config.items() if k not in about_labels}
            | {k: int(config[k]) for k in _SIZES},
            preprocessing=_from_processor(_PROCESSOR_DEFAULTS[family.name] | processor),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise RegraftError(
            f"The settings of the model {source} lack or garble {error}.\nSave it again with its own library."
        ) from None


def untrained(name: str) -> Architecture:
    if name not in RESNETS:
        raise RegraftError(
            f'--mode scratch takes an architecture, not weights, and "{name}" is not one.\n'
            f"Give --model one of: {', '.join(RESNETS)}."
        )
    settings = {"input_size": [3, 128, 128], "crop_pct": 1.0, "interpolation": "bilinear"}
    return _resnet(name, settings | {"mean": _IMAGENET_MEAN, "std": _IMAGENET_STD})


def _resnet(name: str, settings: dict[str, Any]) -> Architecture:
    preprocessing = Preprocessing(
        size=settings["input_size"][-1],
        crop=settings["crop_pct"],
        margin="round",
        interpolation=settings["interpolation"],
        mean=settings["mean"],
        std=settings["std"],
    )
    return Architecture(family=RESNET.name, config={"architecture": name}, preprocessing=preprocessing)


def _from_processor(processor: dict[str, Any]) -> Preprocessing:
    def side(size: Any) -> int:
        return int(size.get("shortest_edge") or size["height"]) if isinstance(size, dict) else int(size)

    resized = side(processor["size"])
    size = side(processor["crop_size"]) if processor["do_center_crop"] else resized
    # Another rescaling is folded into the mean and deviation.
    unit = 255 * (processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1)
    normalised = processor.get("do_normalize", True)
    return Preprocessing.model_validate(
        {
            "size": size,
            "crop": min(size / resized, 1.0) if processor["do_center_crop"] else None,
            "interpolation": _FILTERS[processor["resample"]],
            "mean": [value / unit for value in (processor["image_mean"] if normalised else [0] * 3)],
            "std": [value / unit for value in (processor["image_std"] if normalised else [1] * 3)],
        }
    )
