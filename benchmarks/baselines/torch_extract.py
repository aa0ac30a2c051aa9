"""DINOv2-small's features with PyTorch Transformers. Usage: python torch_extract.py PHOTO..."""

import json
import sys
import time
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

processor = AutoImageProcessor.from_pretrained("facebook/dinov2-small")
model = AutoModel.from_pretrained("facebook/dinov2-small").eval()
BATCH = 8


@torch.inference_mode()
def features(paths: list[str], **preprocessing: Any) -> np.ndarray:
    """Returns the class token and the mean patch token, as DINOv2's own linear probe takes them."""
    batches = []
    for start in range(0, len(paths), BATCH):
        images = [Image.open(path).convert("RGB") for path in paths[start : start + BATCH]]
        tokens = model(**processor(images=images, return_tensors="pt", **preprocessing)).last_hidden_state
        batches.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1))
    return torch.cat(batches).numpy()


if __name__ == "__main__":
    features(sys.argv[1 : 1 + BATCH])
    began = time.monotonic()
    vectors = features(sys.argv[1:])
    print(json.dumps({"seconds": time.monotonic() - began, "last": vectors[-1].tolist()}))
