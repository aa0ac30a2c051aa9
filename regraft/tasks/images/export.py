"""An image classifier, for regraft export."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.datasets import load_sample_images

from regraft import progress
from regraft.evaluation.metrics import Evaluation
from regraft.model_card import ModelCard
from regraft.objectives import objective_for
from regraft.parallel import batched, ordered_map
from regraft.records.manifest import Manifest
from regraft.tasks.exportable import Arrays, InputSpec
from regraft.tasks.images import in_memory
from regraft.tasks.images.data.records import FORMAT
from regraft.tasks.images.network.augmentation import center_crop, random_resized_crop
from regraft.tasks.images.network.files import read_network

_BATCH = 4


class ImageExportable:
    outputs: Sequence[str] = ("probabilities",)

    def __init__(self, folder: str) -> None:
        self._card = ModelCard.read(folder)
        self._objective = objective_for(self._card)
        self._network = read_network(folder, self._card)
        self._spec = spec = self._network.architecture.preprocessing
        self.inputs: Mapping[str, InputSpec] = {
            "pixels": InputSpec(("batch", spec.size, spec.size, 3), "float32")
        }

    def __call__(self, inputs: Sequence[Any], for_int8: bool) -> Sequence[Any]:
        network, features = self._network, self._network.features(inputs[0], training=False)
        if not for_int8:
            return [self._objective.activation(network.classify(features))]
        # A fitted head's weights are large and cancel out, which rounding them would undo.
        terms = network.head_input(features)[:, None] * tf.transpose(network.head.kernel.value)
        return [self._objective.activation(tf.reduce_sum(terms, axis=-1) + network.head.bias.value)]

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

    def write_side_files(self, folder: str) -> None:
        return None

    def probes(self) -> Iterator[Arrays]:
        """Crops of scikit-learn's two photos. On noise, rounding errors would be unlike those in real use."""
        photos, rng = list(map(in_memory.as_file, load_sample_images().images)), np.random.default_rng(0)
        for size in (1, 3, _BATCH, _BATCH, _BATCH):
            views = [random_resized_crop(photos[n % 2], self._spec, rng, True, 0.05) for n in range(size)]
            yield {"pixels": np.array(views, np.float32)}

    def probabilities(self, outputs: Arrays) -> np.ndarray:
        return self._objective.distributions(outputs["probabilities"])

    def score(self, records: str, split: str, run: Callable[[Arrays], Arrays]) -> Evaluation:
        manifest = Manifest.read(records)
        results = objective_for(manifest).results(manifest, self._card)
        images = FORMAT.read_split(records, manifest, split)
        for batch in batched(ordered_map(lambda r: (r, center_crop(r.data, self._spec)), images), _BATCH):
            outputs = run({"pixels": np.array([view for _, view in batch], np.float32)})["probabilities"]
            for (record, _), row in zip(batch, outputs, strict=True):
                results.add(record.name, record.labels, row)
            progress.advance(len(batch))
        return results.score_all()
