"""The table of backbone families. A checkpoint or a name goes to the first that accepts it."""

from regraft.backbones.vision.base import Family
from regraft.backbones.vision.families import (
    application,
    convnext,
    dino,
    efficientnet,
    image_towers,
    keras_model,
    mobilenet,
    resnet,
    swin,
    vit,
)

BY_PRECEDENCE: list[Family] = [
    dino.Dinov2(),
    dino.Dinov2WithRegisters(),
    dino.Dinov3(),
    image_towers.Siglip(),
    image_towers.Clip(),
    vit.Vit(),
    vit.TimmVit(),
    vit.Deit(),
    swin.Swin(),
    resnet.ResNet(),  # before keras.applications, which has a resnet50 too
    resnet.TransformersResNet(),
    convnext.ConvNext(),
    efficientnet.EfficientNet(),
    mobilenet.MobileNetV3(),
    application.KerasApplication(),
    keras_model.KerasModel(),
]
FAMILIES = {family.name: family for family in BY_PRECEDENCE}
