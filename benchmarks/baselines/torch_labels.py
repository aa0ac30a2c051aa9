"""A frozen DINOv2-small with one logistic regression for each label, tuned on validation data.

Usage: python torch_labels.py SPLITS.csv FOLDER crop|whole, where the features are kept for the next split.
"crop" is the checkpoint's own preprocessing, and "whole" squeezes all of the image in, as Regraft does.
"""

import csv
import json
import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler
from torch_extract import features

WHOLE = {"do_center_crop": False, "size": {"height": 224, "width": 224}}

with open(sys.argv[1], newline="") as file:
    rows = sorted(csv.DictReader(file), key=lambda row: row["path"])
if not (cache := Path(sys.argv[2], f"{sys.argv[3]}.npy")).exists():
    np.save(cache, features([row["path"] for row in rows], **(WHOLE if sys.argv[3] == "whole" else {})))
labels = MultiLabelBinarizer().fit_transform(filter(None, row["label"].split("|")) for row in rows)
train, validation, test = (
    np.array([row["split"] == name for row in rows]) for name in ("train", "validation", "test")
)
vectors = StandardScaler().fit((vectors := np.load(cache))[train]).transform(vectors)
fits = [
    OneVsRestClassifier(LogisticRegression(C=c, max_iter=1000)).fit(vectors[train], labels[train])
    for c in (0.01, 0.1, 1)
]


def score(fit: OneVsRestClassifier, split: np.ndarray) -> float:
    return f1_score(labels[split], fit.predict(vectors[split]), average="macro")


print(json.dumps({"macro_f1": score(max(fits, key=lambda fit: score(fit, validation)), test)}))
