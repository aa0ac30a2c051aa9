"""DINOv2-small's features with ONNX Runtime in float32, from a file that PyTorch exports.

Usage: python onnx_extract.py FILE.onnx PHOTO..., where the file is written unless it exists.
"""

import json
import os
import sys
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import torch
from PIL import Image
from torch_extract import model, processor

# On 2 cores, a batch of 4 is no faster.
BATCH = 1


def features(paths: list[str]) -> np.ndarray:
    batches = []
    for start in range(0, len(paths), BATCH):
        images = [Image.open(path).convert("RGB") for path in paths[start : start + BATCH]]
        tokens = session.run(None, {"pixels": processor(images=images, return_tensors="np").pixel_values})[0]
        batches.append(np.concatenate([tokens[:, 0], tokens[:, 1:].mean(axis=1)], axis=1))
    return np.concatenate(batches)


if not Path(file := sys.argv[1]).exists():
    torch.onnx.export(model, (torch.zeros(BATCH, 3, 224, 224),), file, input_names=["pixels"], verbose=False)
session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
features(sys.argv[2 : 2 + BATCH])
began = time.monotonic()
vectors = features(sys.argv[2:])
print(json.dumps({"seconds": time.monotonic() - began, "last": vectors[-1].tolist()}))
