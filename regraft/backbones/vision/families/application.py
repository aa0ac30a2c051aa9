"""keras.applications by name: untrained, or with the weights of a TF-slim Inception."""

from regraft.backbones.listing import FamilyListing
from regraft.backbones.vision.base import Architecture, Backbone, Family
from regraft.backbones.vision.families.keras_model import split_layers
from regraft.backbones.vision.spec import IMAGENET_CROP, SCALINGS, Preprocessing
from regraft.checkpoints import applications
from regraft.checkpoints.strip import StrippedCheckpoint

_SLIM = {"slim InceptionV3": "InceptionV3", "slim InceptionResnetV2": "InceptionResNetV2"}


class KerasApplication(Family):
    name = "application"
    listing = FamilyListing(
        "keras.applications",
        "InceptionV3",
        22,
        "Apache-2.0",
        "Keras's networks by name, and TF-slim's Inception v3 and Inception-ResNet-v2",
        "inception(?:_?resnet)?|xception|nasnet",
    )
    untrained_names = "a name in keras.applications like inception_v3"

    def match(self, folder: str, stripped: StrippedCheckpoint) -> Architecture | None:
        return self._describe(_SLIM.get(stripped.architecture, ""), stripped.input_scaling)

    def untrained(self, name: str) -> Architecture | None:
        return self._describe(applications.named(name))

    def build(self, architecture: Architecture, precision: str) -> Backbone:
        import keras

        builder = getattr(keras.applications, architecture.config["name"])
        size = architecture.preprocessing.size
        model = builder(weights=None, include_top=False, input_shape=(size, size, 3))
        return split_layers(model, architecture.blocks, precision)

    def load_weights(self, backbone: Backbone, architecture: Architecture, path: str) -> None:
        from regraft.backbones.vision import slim

        slim.load_weights(backbone.model, architecture.config["name"], path)

    def _describe(self, name: str, scaling: str | None = None) -> Architecture | None:
        """Uses the application's own input scaling, unless the user trained with another."""
        if not (known := applications.APPLICATIONS.get(name)):
            return None
        fields = SCALINGS[scaling or known.scaling]
        spec = Preprocessing(size=known.size, crop=IMAGENET_CROP, interpolation="bilinear", **fields)
        return Architecture(
            family=self.name, config={"name": name}, preprocessing=spec, smallest_size=known.smallest_size
        )
