"""Runs exported files as a user would, with nothing of Regraft's."""

import io

import numpy as np
from PIL import Image
from support.pictures import COLOURS, speckled
from support.release_files import read_json
from support.task_parts import extract_features

import regraft
from regraft.classification.extraction import Extraction
from regraft.settings import ClassifierOptions
from regraft.tasks.images.features import fit_classifier

PHOTOS = [
    speckled(n, colour, size=(57, 41), spread=60)
    for n, colour in enumerate([*COLOURS.values(), (120, 110, 90)])
]


def run_file(folder, *inputs):
    """Returns the outputs in their order."""
    card = read_json(folder / "export.json")
    named = {spec["name"]: np.array(x, spec["dtype"]) for spec, x in zip(card["inputs"], inputs, strict=True)}
    if card["format"] == "onnx":
        import onnxruntime

        return onnxruntime.InferenceSession(folder / "model.onnx").run(None, named)
    from ai_edge_litert.interpreter import Interpreter

    outputs = Interpreter(str(folder / "model.tflite")).get_signature_runner()(**named)
    return [outputs[name] for name in card["outputs"]]


def assert_agrees_on_images(model, out, tolerance=1e-3):
    card = read_json(out / "export.json")
    (found,) = run_file(out, [preprocessed(data, card["preprocessing"]) for data in PHOTOS])
    expected = [
        [p.probabilities[label] for label in card["labels"]] for p in regraft.load(model).predict(PHOTOS)
    ]
    np.testing.assert_allclose(found, expected, atol=tolerance)
    assert np.ptp(expected, axis=0).max() > 0.1


def fitted(backbone, records, root, size=None):
    extract_features(Extraction(records, backbone, str(root / "features"), join_blocks=True), size)
    options = ClassifierOptions(classifier="auto")
    fit_classifier(str(root / "features"), backbone, str(root / "model"), options, saved_model=False)
    return root / "model"


def preprocessed(data, told):
    image, side = Image.open(io.BytesIO(data)).convert("RGB"), told["size"]
    sides = [
        (told["shorter_side"] or side) * n // (min(image.size) if told["keep_aspect_ratio"] else n)
        for n in image.size
    ]
    image = image.resize(sides, Image.Resampling[told["interpolation"].upper()])
    left, top = ({"round": round, "floor": int}[told["crop_offset_rounding"]]((n - side) / 2) for n in sides)
    return np.asarray(image)[top : top + side, left : left + side]
