"""The table of backbone families. A checkpoint or a name goes to the first that accepts it."""

from regraft.backbones.vision.base import Family
from regraft.backbones.vision.families import application, dinov2, keras_model, resnet, vit

_ENTRIES: list[Family] = [
    keras_model.KerasModel(),
    dinov2.Dinov2(),
    vit.Vit(),
    resnet.ResNet(),  # before keras.applications, which has a resnet50 too
    application.KerasApplication(),
]
FAMILIES = {family.name: family for family in _ENTRIES}
