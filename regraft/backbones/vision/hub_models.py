"""Builds keras-hub's backbones and fills them strictly from a checkpoint."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras_hub.src.utils.timm import convert_resnet
from keras_hub.src.utils.transformers import convert_dinov2, convert_vit

from regraft.backbones.vision.base import Backbone, check_weights_match
from regraft.backbones.vision.spec import DINOV2, RESNET, VIT, Architecture
from regraft.checkpoints import locate, safetensors_format

_CONVERTERS = {RESNET: convert_resnet, VIT: convert_vit, DINOV2: convert_dinov2}
# Tensors that no forward pass uses, and a weight that the converter derives from another.
_UNUSED_TENSORS = ("num_batches_tracked", "mask_token")
_DERIVED_WEIGHTS = ("interpolated_position_embeddings",)

# Transformers leaves these out of a file when they have their default value.
_CONFIG_DEFAULTS = {"qkv_bias": True, "use_swiglu_ffn": False, "mlp_ratio": 4, "layerscale_value": 1.0}
# Dropout is left off: every replica would draw the same mask.
_NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "drop_path_rate": 0.0}


def build(architecture: Architecture, precision: str) -> Backbone:
    converter = _CONVERTERS[architecture.family]
    size = architecture.preprocessing.size
    config = converter.convert_backbone_config(_CONFIG_DEFAULTS | architecture.config | _NO_DROPOUT)
    if architecture.family == VIT:
        config["layer_norm_epsilon"] = architecture.config.get("layer_norm_eps", 1e-12)
    model = converter.backbone_cls(**config | {"image_shape": (size, size, 3), "dtype": precision})
    if architecture.family == DINOV2:
        return Backbone(
            model, [model.embeddings], [[layer] for layer in model.encoder.layers], model.layernorm
        )
    if architecture.family == VIT:
        _, embedding, encoder = model.layers
        return Backbone(model, [embedding], [[layer] for layer in encoder.encoder_layers], encoder.layer_norm)
    stages = [[layer for layer in model.layers if layer.name.startswith(f"stack{n}_")] for n in range(4)]
    return Backbone(
        model, [layer for layer in model.layers if not layer.name.startswith("stack")], stages, None
    )


def load_weights(body: Backbone, architecture: Architecture, folder: str) -> None:
    tensors = safetensors_format.read_tensors([f"{folder}/{locate.WEIGHTS}"])
    loader = _Loader(tensors, f"{architecture.family}.", architecture)
    _CONVERTERS[architecture.family].convert_weights(body.model, loader, architecture.config)
    unfilled = [
        v.path for v in body.model.weights if id(v) not in loader.seen and v.name not in _DERIVED_WEIGHTS
    ]
    unused = [name for name in loader.unused if not name.endswith(_UNUSED_TENSORS)]
    check_weights_match(f"its {locate.CONFIG}", loader.missing + unfilled, loader.misshapen, unused)


class _Loader:
    """Takes the place of keras-hub's loader, which matches names loosely and ignores what is left over."""

    def __init__(self, tensors: dict[str, np.ndarray], prefix: str, architecture: Architecture) -> None:
        self._prefix, self._architecture = prefix, architecture
        self.unused = {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}
        self.seen: set[int] = set()
        self.missing: list[str] = []
        self.misshapen: list[str] = []

    def port_weight(
        self, keras_variable: keras.Variable, hf_weight_key: str, hook_fn: Callable[..., Any] | None = None
    ) -> None:
        name = hf_weight_key.removeprefix(self._prefix)
        if keras_variable is None:  # a bias that this configuration does without
            return
        self.seen.add(id(keras_variable))
        if name not in self.unused:
            self.missing.append(name)
            return
        tensor = self.unused.pop(name).astype(np.float32)
        try:
            if self._architecture.family == VIT and name.endswith("position_embeddings"):
                tensor = self._resized_positions(tensor)
            keras_variable.assign(hook_fn(tensor, list(keras_variable.shape)) if hook_fn else tensor)
        except ValueError:
            self.misshapen.append(f"{name} {list(tensor.shape)}")

    def _resized_positions(self, positions: np.ndarray) -> np.ndarray:
        config = self._architecture.config
        old, new = (
            side // config["patch_size"]
            for side in (config["image_size"], self._architecture.preprocessing.size)
        )
        if old == new:
            return positions
        grid = keras.ops.image.resize(positions[:, 1:].reshape(1, old, old, -1), (new, new), "bicubic")
        return np.concatenate([positions[:, :1], np.reshape(grid, (1, new * new, -1))], axis=1)
