"""Tells which network a backbone holds, and what input it expects, from its own files."""

import json
import zipfile
from typing import Any

from regraft.backbones.vision.spec import APPLICATION, DINOV2, KERAS, RESNET, VIT, Architecture, Preprocessing
from regraft.checkpoints import applications, locate
from regraft.checkpoints.applications import APPLICATIONS
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.errors import RegraftError

RESNETS = ("resnet18", "resnet26", "resnet34", "resnet50", "resnet101", "resnet152")
_SLIM = {"slim InceptionV3": "InceptionV3", "slim InceptionResnetV2": "InceptionResNetV2"}

_IMAGENET_MEAN, _IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
_SCALINGS: dict[str, dict[str, Any]] = {
    "minus-one-to-one": {"mean": [0.5] * 3, "std": [0.5] * 3},
    "zero-to-one": {"mean": [0] * 3, "std": [1] * 3},
    "imagenet": {"mean": _IMAGENET_MEAN, "std": _IMAGENET_STD},
    "caffe": {"mean": [123.68 / 255, 116.779 / 255, 103.939 / 255], "std": [1 / 255] * 3, "bgr": True},
    "none": {"mean": [0] * 3, "std": [1 / 255] * 3},
}
_IMAGENET_CROP = 0.875
_FILTERS = {2: "bilinear", 3: "bicubic"}  # Pillow's numbers, which Transformers stores
_SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "image_size", "patch_size")

# What Transformers assumes where a file is silent.
_PROCESSOR_DEFAULTS: dict[str, dict[str, Any]] = {
    VIT: {"resample": 2, "image_mean": [0.5] * 3, "image_std": [0.5] * 3, "do_center_crop": False},
    DINOV2: {"resample": 3, "image_mean": _IMAGENET_MEAN, "image_std": _IMAGENET_STD, "do_center_crop": True},
}


def of_backbone(folder: str) -> Architecture:
    backbone = StrippedCheckpoint.read(folder)
    if backbone.checkpoint.endswith(".keras") and not backbone.network:
        return _keras(folder, backbone)
    if backbone.architecture in _SLIM:
        # slim's own scaling, unless the user trained with another.
        return _application(_SLIM[backbone.architecture], backbone.input_scaling)
    if backbone.network:
        earlier = Architecture.model_validate(backbone.network)
        # A trained transformer keeps only the positions of its own size.
        found = earlier.model_copy(update={"fixed_size": earlier.fixed_size or earlier.is_transformer})
    elif backbone.format == "safetensors":
        found = _hub(folder, backbone)
    elif backbone.format == "keras":
        raise RegraftError(
            f"{backbone.source} holds weights but no architecture.\n"
            "Give --architecture a file with the text of model.to_json(), or save the whole model as .keras."
        )
    else:
        raise _untrainable(backbone)
    if backbone.input_scaling:
        raise RegraftError(f"{backbone.source} states its own input scaling. Leave out --input-scaling.")
    return found


def untrained(name: str) -> Architecture:
    if name in RESNETS:
        settings = {"input_size": [3, 128, 128], "crop_pct": 1.0, "interpolation": "bilinear"}
        return _resnet(name, settings | _SCALINGS["imagenet"])
    if application := applications.named(name):
        return _application(application)
    raise RegraftError(
        f'--mode scratch takes an architecture, not weights, and "{name}" is not one.\n'
        f"Give --model one of {', '.join(RESNETS)}, or a name in keras.applications like inception_v3."
    )


def _untrainable(backbone: StrippedCheckpoint) -> RegraftError:
    return RegraftError(
        f'The model {backbone.source} is of type "{backbone.architecture}", which Regraft can strip but not '
        "train.\nUse a Keras model, slim's Inception v3 or Inception-ResNet-v2, "
        f"a Transformers DINOv2 or ViT, or one of timm's {', '.join(RESNETS)}."
    )


def _application(name: str, scaling: str | None = None) -> Architecture:
    known = APPLICATIONS[name]
    spec = Preprocessing(
        size=known.size, crop=_IMAGENET_CROP, interpolation="bilinear", **_SCALINGS[scaling or known.scaling]
    )
    return Architecture(
        family=APPLICATION, config={"name": name}, preprocessing=spec, smallest_size=known.smallest_size
    )


def _keras(folder: str, backbone: StrippedCheckpoint) -> Architecture:
    with zipfile.ZipFile(f"{folder}/{backbone.checkpoint}") as file:
        config = json.loads(file.read("config.json"))
    layers = config["config"]["layers"]
    shapes = [layer["config"]["batch_shape"][1:] for layer in layers if layer["class_name"] == "InputLayer"]
    if len(shapes) != 1 or shapes[0] != [shapes[0][0], shapes[0][0], 3]:
        raise RegraftError(
            f"The model {backbone.source} takes {' and '.join(map(str, shapes))}.\n"
            "Regraft needs one input of square RGB images: [side, side, 3]."
        )
    scaling = backbone.input_scaling or ("none" if _scales_pixels(layers) else None)
    if not scaling:
        raise RegraftError(
            f"{backbone.source} does not say how its input is scaled, and a wrong guess would spoil its "
            "features.\nGive --input-scaling as in its training:\n"
            "  minus-one-to-one  x / 127.5 - 1 (Keras's MobileNet, Inception, Xception, ResNetV2, NASNet)\n"
            "  zero-to-one       x / 255\n"
            "  imagenet          x / 255, less ImageNet's mean, over its deviation (DenseNet)\n"
            "  caffe             BGR, less ImageNet's mean (ResNet50, VGG)\n"
            "  none              pixels from 0 to 255"
        )
    known = APPLICATIONS.get(backbone.architecture)
    spec = Preprocessing(
        size=shapes[0][0] or 0,
        # Keras's own loaders squeeze the whole image in.
        crop=_IMAGENET_CROP if known else None,
        interpolation="bilinear",
        **_SCALINGS[scaling],
    )
    return Architecture(
        family=KERAS,
        config=config,
        preprocessing=spec,
        smallest_size=known.smallest_size if known else 1,
        fixed_size=bool(spec.size) and '"class_name": "Flatten"' in json.dumps(config),
    )


def _scales_pixels(layers: list[dict[str, Any]]) -> bool:
    """Whether the model begins by scaling down values as large as raw pixels."""
    for layer in layers:
        kind, config = layer["class_name"], layer["config"]
        if kind == "Rescaling":
            return max(config["scale"] if isinstance(config["scale"], list) else [config["scale"]]) < 0.05
        if "layers" in config and _scales_pixels(config["layers"]):
            return True
        inner = config.get("layers", [layer])
        if not all(x["class_name"].startswith(("Input", "Random", "Resizing", "CenterCrop")) for x in inner):
            break
    return False


def _hub(folder: str, backbone: StrippedCheckpoint) -> Architecture:
    config, source = locate.read_json(folder, locate.CONFIG), backbone.source
    if not config:
        raise RegraftError(f"The model {source} lacks {locate.CONFIG}. Copy its whole folder.")
    try:
        if config.get("architecture") in RESNETS:
            return _resnet(config["architecture"], config.get("pretrained_cfg", config))
        if (family := config.get("model_type")) not in (VIT, DINOV2):
            raise _untrainable(backbone)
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
            family=family,
            config={k: v for k, v in config.items() if k not in about_labels}
            | {k: int(config[k]) for k in _SIZES},
            preprocessing=_from_processor(_PROCESSOR_DEFAULTS[family] | processor),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise RegraftError(
            f"The settings of the model {source} lack or garble {error}.\nSave it again with its own library."
        ) from None


def _resnet(name: str, settings: dict[str, Any]) -> Architecture:
    preprocessing = Preprocessing(
        size=settings["input_size"][-1],
        crop=settings["crop_pct"],
        margin="round",
        interpolation=settings["interpolation"],
        mean=settings["mean"],
        std=settings["std"],
    )
    return Architecture(family=RESNET, config={"architecture": name}, preprocessing=preprocessing)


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
