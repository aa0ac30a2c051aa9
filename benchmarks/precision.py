"""Compares a model's predictions in a GPU's precision with float32's, on whatever device is here.

Usage: python benchmarks/precision.py MODEL DATA COUNT, where DATA is a folder of JPEGs or a SQuAD file.
"""

import json
import random
import sys
from pathlib import Path
from typing import Any

import numpy as np

from regraft.inference.load import model_folder
from regraft.tasks.images.model import ImageModel
from regraft.tasks.images.settings import ImageSettings
from regraft.tasks.qa.model import QuestionModel
from regraft.tasks.qa.settings import QuestionSettings
from regraft.tasks.settings import TaskSettings
from regraft.training.precision import FLOAT16


def examples(data: Path) -> list[Any]:
    if data.is_dir():
        return sorted(data.rglob("*.jpg"))
    paragraphs = [p for article in json.loads(data.read_bytes())["data"] for p in article["paragraphs"]]
    return [{"question": q["question"], "context": p["context"]} for p in paragraphs for q in p["qas"]]


def predict(folder: str, inputs: list[Any], precision: str) -> list[tuple[str, float]]:
    if isinstance(inputs[0], Path):
        return [
            (str(p.label), p.probability)
            for p in ImageModel(folder, ImageSettings(), precision).predict(inputs)
        ]
    return [(p.answer, p.score) for p in QuestionModel(folder, QuestionSettings(), precision).predict(inputs)]


def main(model: str, data: str, count: str) -> None:
    folder, inputs = model_folder(model, TaskSettings()), examples(Path(data))
    inputs = random.Random(0).sample(inputs, int(count))
    pairs = list(zip(predict(folder, inputs, "float32"), predict(folder, inputs, FLOAT16), strict=True))
    changed = sum(full[0] != half[0] for full, half in pairs)
    gaps = [abs(full[1] - half[1]) for full, half in pairs]
    print(
        f"{changed} of {count} changed; probabilities moved by {np.mean(gaps):.5f}, at most {max(gaps):.5f}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
