"""Reads how timm and Transformers prepare an image for a checkpoint."""

from collections.abc import Mapping
from typing import Any

from regraft.backbones.vision.spec import Preprocessing
from regraft.checkpoints import locate
from regraft.errors import RegraftError

_FILTERS: dict[int, Any] = {2: "bilinear", 3: "bicubic"}  # Pillow's numbers, which Transformers stores


def of_timm(config: dict[str, Any]) -> Preprocessing:
    stored = config.get("pretrained_cfg", config)
    size, crop = stored["input_size"][-1], stored["crop_pct"]
    fields = {key: stored[key] for key in ("interpolation", "mean", "std")}
    squeezed = stored.get("crop_mode") == "squash"
    return Preprocessing(size=size, crop=crop, margin="round", squeezed=squeezed, **fields)


def read_processor(folder: str, source: str, scaling: Mapping[str, Any], **defaults: Any) -> dict[str, Any]:
    """Reads preprocessor_config.json. `scaling` and `defaults` are what Transformers otherwise assumes."""
    if not (processor := locate.read_json(folder, locate.PREPROCESSOR)):
        raise RegraftError(
            f"The model {source} has no {locate.PREPROCESSOR}, so its input scaling is unknown.\n"
            "Save its image processor into the same folder."
        )
    return {f"image_{key}": value for key, value in scaling.items()} | defaults | processor


def side_of(size: Any) -> int:
    return int(size.get("shortest_edge") or size["height"]) if isinstance(size, dict) else int(size)


def of_processor(processor: dict[str, Any]) -> Preprocessing:
    stated, crops = processor["size"], processor["do_center_crop"]
    resized = side_of(stated)
    size = side_of(processor["crop_size"]) if crops else resized
    is_square = (
        not stated.get("shortest_edge") if isinstance(stated, dict) else processor["default_to_square"]
    )
    # Another rescaling is folded into the mean and deviation.
    unit = 255 * (processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1)
    normalised = processor.get("do_normalize", True)
    return Preprocessing(
        size=size,
        crop=min(size / resized, 1.0) if crops else None,
        squeezed=bool(crops and is_square),
        interpolation=_FILTERS[processor["resample"]],
        mean=[value / unit for value in (processor["image_mean"] if normalised else [0] * 3)],
        std=[value / unit for value in (processor["image_std"] if normalised else [1] * 3)],
    )
