"""An image classifier, for regraft export."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.datasets import load_sample_images

from regraft.classification.export import BATCH, ClassifierExport
from regraft.tasks.exportable import Arrays, Exportable, InputSpec
from regraft.tasks.images import in_memory
from regraft.tasks.images.data.records import FORMAT
from regraft.tasks.images.network.augmentation import center_crop, random_resized_crop
from regraft.tasks.images.network.files import read_network
from regraft.tasks.images.network.symmetries import MIRRORED
from regraft.tasks.images.settings import ImageSettings


class ImageExportable(ClassifierExport, Exportable):
    record_format = FORMAT

    def __init__(self, folder: str, options: ImageSettings) -> None:
        super().__init__(folder)
        self._network = read_network(folder, self.card)
        self._spec = self._network.architecture.preprocessing
        self.inputs = {"pixels": InputSpec(("batch", self._spec.size, self._spec.size, 3), "float32")}

    def __call__(self, inputs: Sequence[Any], for_int8: bool) -> Sequence[Any]:
        network = self._network
        features = network.features(inputs[0], training=False)
        head = network.head
        if for_int8:
            logits = self.exact_logits(network.head_input(features), head.kernel.value, head.bias.value)
        else:
            logits = network.classify(features)
        return [
            self.objective.probabilities_in_graph(logits, features, self.scope),
            network.last_block(features),
        ]

    def describe(self) -> dict[str, Any]:
        spec = self._spec
        sides = "both sides are" if spec.squeezed else "its shorter side is"
        resize = f"so that {sides} {spec.shorter_side}, and crop the central" if spec.crop else "to"
        offsets = "to the nearest pixel, and a half to the even one" if spec.margin == "round" else "down"
        rounding = f"Round the resized sides down, and the crop's offsets {offsets}. "
        return {
            "steps": "Take the image's first frame, and turn it upright by its EXIF orientation. Scale "
            "16-bit values to 8 bits, and convert CMYK to sRGB by its colour profile; ignore any other. Lay "
            "the image over white, by its alpha channel or its transparent colour, and convert it to RGB. "
            f"Resize it ({spec.interpolation}, antialiased) {resize} {spec.size} x {spec.size} pixels. "
            f"{rounding if spec.crop else ''}"
            "Pass the pixels as float32 from 0 to 255: the file does all scaling itself.",
            "size": spec.size,
            "shorter_side": spec.shorter_side if spec.crop else None,
            "keep_aspect_ratio": bool(spec.crop) and not spec.squeezed,
            "center_crop": bool(spec.crop),
            "crop_offset_rounding": spec.margin,
            "interpolation": spec.interpolation,
            "antialias": True,
            "background": [255, 255, 255],
            "channels": "RGB",
            "range": [0, 255],
        }

    def probes(self) -> Iterator[Arrays]:
        """Crops of scikit-learn's two photos. On noise, rounding errors would be unlike those in real use."""
        photos = list(map(in_memory.as_file, load_sample_images().images))
        rng = np.random.default_rng(0)
        for size in (1, 3, BATCH, BATCH, BATCH):
            views = [
                random_resized_crop(photos[n % 2], self._spec, rng, [MIRRORED], 0.05) for n in range(size)
            ]
            yield {"pixels": np.array(views, np.float32)}

    def arrays(self, inputs: Sequence[bytes]) -> Arrays:
        return {"pixels": np.array([center_crop(data, self._spec) for data in inputs], np.float32)}
