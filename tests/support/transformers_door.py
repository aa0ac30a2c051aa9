"""Classifies texts in Transformers, as docs/text.md tells users to. Run it with .venv-torch's Python.

    echo '["Where is my card?"]' | .venv-torch/bin/python tests/support/transformers_door.py MODEL float16

It prints a JSON list with an object for each text, from each label to its probability.
"""

import json
import sys

from transformers import pipeline


def probabilities(folder, dtype, texts):
    classify = pipeline("text-classification", folder, dtype=dtype, device="cpu")
    # In batches, so that padding is tried too.
    found = classify(texts, truncation=True, top_k=None, batch_size=8)
    return [{one["label"]: one["score"] for one in scores} for scores in found]


if __name__ == "__main__":
    folder, dtype = sys.argv[1:]
    json.dump(probabilities(folder, dtype, json.load(sys.stdin)), sys.stdout)
