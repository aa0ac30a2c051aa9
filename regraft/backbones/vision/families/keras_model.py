"""Any Keras model, built from its own config at a given size and precision."""

import copy
import json
import tempfile
import zipfile
from typing import Any

from regraft.backbones.listing import FamilyListing
from regraft.backbones.vision.base import Architecture, Backbone, Family
from regraft.backbones.vision.spec import IMAGENET_CROP, SCALINGS, Preprocessing
from regraft.checkpoints.applications import APPLICATIONS
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.checkpoints.types import keras_objects
from regraft.errors import RegraftError

_SCALING_UNKNOWN = """does not say how its input is scaled, and a wrong guess would spoil its features.
Give --input-scaling as in its training:
  minus-one-to-one  x / 127.5 - 1 (Teachable Machine, MobileNet, Inception, Xception, ResNetV2, NASNet)
  zero-to-one       x / 255
  imagenet          x / 255, less ImageNet's mean, over its deviation (DenseNet)
  caffe             BGR, less ImageNet's mean (ResNet50, VGG)
  none              pixels from 0 to 255"""


class KerasModel(Family):
    name = "keras"
    listing = FamilyListing("Keras", "model.keras", 0, "your own", "your own model, as .keras or .h5")

    def match(self, folder: str, stripped: StrippedCheckpoint) -> Architecture | None:
        if not stripped.checkpoint.endswith(".keras"):
            return None
        with zipfile.ZipFile(f"{folder}/{stripped.checkpoint}") as file:
            config = json.loads(file.read("config.json"))
        layers = config["config"]["layers"]
        shapes = [x["config"]["batch_shape"][1:] for x in layers if x["class_name"] == "InputLayer"]
        if len(shapes) != 1 or shapes[0] != [shapes[0][0], shapes[0][0], 3]:
            raise RegraftError(
                f"The model {stripped.source} takes {' and '.join(map(str, shapes))}.\n"
                "Regraft needs one input of square RGB images: [side, side, 3]."
            )
        # strip records "none" for a model that scales its own input, but release 0.1 did not.
        scaling = stripped.input_scaling or ("none" if _scales_pixels(layers) else None)
        if not scaling:
            raise RegraftError(f"{stripped.source} {_SCALING_UNKNOWN}")
        known = APPLICATIONS.get(stripped.architecture)
        crop = IMAGENET_CROP if known else None  # Keras's own loaders resize without cropping
        spec = Preprocessing(size=shapes[0][0] or 0, crop=crop, interpolation="bilinear", **SCALINGS[scaling])
        return Architecture(
            family=self.name,
            config=config,
            preprocessing=spec,
            smallest_size=known.smallest_size if known else 1,
            fixed_size=bool(spec.size) and any(x["class_name"] == "Flatten" for x in keras_objects(config)),
        )

    def build(self, architecture: Architecture, precision: str) -> Backbone:
        import keras

        size = architecture.preprocessing.size
        try:
            config = copy.deepcopy(architecture.config)  # Keras empties the one that it is given
            config = config if architecture.fixed_size else _resized(config, size)
            model = keras.saving.deserialize_keras_object(config, safe_mode=True)
        except (ValueError, TypeError) as error:
            raise RegraftError(
                f"This model cannot be built for {size} px. Leave out --image-size and --preset."
            ) from error
        return split_layers(model, architecture.blocks, precision)

    def load_weights(self, backbone: Backbone, architecture: Architecture, path: str) -> None:
        load_keras_weights(backbone.model, path)


def load_keras_weights(model: Any, path: str) -> None:
    """Loads a .keras file's weights. Keras would seek inside the archive, which takes ten times as long."""
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as scratch:
        model.load_weights(archive.extract("model.weights.h5", scratch))


def set_precision(model: Any, precision: str) -> Any:
    """Makes every layer trainable and sets its precision, as a model does not pass either on reliably."""
    import keras

    from regraft.checkpoints.keras_internals import sublayers

    for layer in sublayers(model):
        layer.trainable = True
        if layer.dtype_policy.name != precision and not isinstance(layer, keras.layers.InputLayer):
            layer.dtype_policy = precision
    return model


def split_layers(model: Any, blocks: int, precision: str) -> Backbone:
    """Makes a Keras model trainable in a precision, and divides its weighted layers into equal blocks."""
    import keras

    def weighted(layer: Any) -> list[Any]:
        if isinstance(layer, keras.Model):
            return [inner for child in layer.layers for inner in weighted(child)]
        return [layer] if layer.weights else []

    if len(model.outputs) != 1:
        raise RegraftError(
            f"Without its heads, this model has {len(model.outputs)} outputs, and Regraft needs one.\n"
            "Name the other branches' layers with --drop."
        )
    layers = weighted(set_precision(model, precision))
    edges = [len(layers) * n // blocks for n in range(blocks + 1)]
    return Backbone(model, [], [layers[edges[n] : edges[n + 1]] for n in range(blocks)])


def _scales_pixels(layers: list[dict[str, Any]]) -> bool:
    """Tells whether the model begins by scaling down values as large as raw pixels."""
    for layer in layers:
        kind = layer["class_name"]
        config = layer["config"]
        if kind == "Rescaling":
            return max(config["scale"] if isinstance(config["scale"], list) else [config["scale"]]) < 0.05
        if "layers" in config and _scales_pixels(config["layers"]):
            return True
        inner = config.get("layers", [layer])
        if not all(x["class_name"].startswith(("Input", "Random", "Resizing", "CenterCrop")) for x in inner):
            break
    return False


def _resized(config: dict[str, Any], size: int | None) -> dict[str, Any]:
    """Changes a model's input to `size`. A nested model takes whatever size reaches it."""
    layers = []
    for layer in config["config"]["layers"]:
        if "layers" in layer["config"]:
            layer = _resized(layer, None)
        elif layer["class_name"] == "InputLayer" and len(shape := layer["config"]["batch_shape"]) == 4:
            layer = layer | {"config": layer["config"] | {"batch_shape": [None, size, size, shape[3]]}}
        # Without its stored input shape, a layer is built from the one that it is given.
        layers.append({key: value for key, value in layer.items() if key != "build_config"})
    inner = {key: value for key, value in config["config"].items() if key != "build_input_shape"}
    outer = {key: value for key, value in config.items() if key != "build_config"}
    return outer | {"config": inner | {"layers": layers}}
