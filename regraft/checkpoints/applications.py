"""keras.applications as plain data, so that naming one needs no TensorFlow."""

from dataclasses import dataclass

from regraft.settings.model import InputScaling


@dataclass(frozen=True)
class Application:
    """One model of keras.applications.

    `kernel_values` counts the values in its backbone's convolution kernels, which identifies a file that
    holds only weights.
    """

    size: int
    scaling: InputScaling
    kernel_values: int
    smallest_size: int = 32


APPLICATIONS = {
    "ConvNeXtTiny": Application(224, "none", 1_877_472),
    "ConvNeXtSmall": Application(224, "none", 2_216_160),
    "ConvNeXtBase": Application(224, "none", 3_643_008),
    "ConvNeXtLarge": Application(224, "none", 7_528_896),
    "ConvNeXtXLarge": Application(224, "none", 12_791_040),
    "DenseNet121": Application(224, "imagenet", 6_870_208),
    "DenseNet169": Application(224, "imagenet", 12_326_080),
    "DenseNet201": Application(224, "imagenet", 17_863_872),
    "EfficientNetB0": Application(224, "none", 3_956_192),
    "EfficientNetB1": Application(240, "none", 6_436_976),
    "EfficientNetB2": Application(260, "none", 7_618_016),
    "EfficientNetB3": Application(300, "none", 10_588_856),
    "EfficientNetB4": Application(380, "none", 17_394_376),
    "EfficientNetB5": Application(456, "none", 28_127_728),
    "EfficientNetB6": Application(528, "none", 40_458_672),
    "EfficientNetB7": Application(600, "none", 63_403_040),
    "EfficientNetV2B0": Application(224, "none", 5_784_576),
    "EfficientNetV2B1": Application(240, "none", 6_773_152),
    "EfficientNetV2B2": Application(260, "none", 8_586_384),
    "EfficientNetV2B3": Application(300, "none", 12_687_448),
    "EfficientNetV2S": Application(384, "none", 19_988_424),
    "EfficientNetV2M": Application(480, "none", 52_498_504),
    "EfficientNetV2L": Application(480, "none", 116_602_144),
    "InceptionResNetV2": Application(299, "minus-one-to-one", 54_200_160, 75),
    "InceptionV3": Application(299, "minus-one-to-one", 21_751_136, 75),
    "MobileNet": Application(224, "minus-one-to-one", 3_185_088),
    "MobileNetV2": Application(224, "minus-one-to-one", 2_189_760),
    "MobileNetV3Small": Application(224, "none", 912_008),
    "MobileNetV3Large": Application(224, "none", 2_942_472),
    "NASNetMobile": Application(224, "minus-one-to-one", 4_196_240),
    "NASNetLarge": Application(331, "minus-one-to-one", 84_495_258),
    "ResNet50": Application(224, "caffe", 23_454_912),
    "ResNet101": Application(224, "caffe", 42_394_816),
    "ResNet152": Application(224, "caffe", 57_992_384),
    "ResNet50V2": Application(224, "minus-one-to-one", 23_454_912),
    "ResNet101V2": Application(224, "minus-one-to-one", 42_394_816),
    "ResNet152V2": Application(224, "minus-one-to-one", 57_992_384),
    "VGG16": Application(224, "caffe", 14_710_464),
    "VGG19": Application(224, "caffe", 20_018_880),
    "Xception": Application(299, "minus-one-to-one", 20_752_424, 71),
}


def named(text: str) -> str:
    """Returns Keras's spelling of a name like inception_v3 or keras.applications.InceptionV3, or ""."""
    plain = text.lower().removeprefix("tf.").removeprefix("keras.applications.")
    plain = plain.replace("_", "").replace("-", "")
    return next((name for name in APPLICATIONS if name.lower() == plain), "")
