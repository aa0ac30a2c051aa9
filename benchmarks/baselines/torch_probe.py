"""Logistic regression on DINOv2-small's features, tuned on validation data.

Usage: python torch_probe.py SPLITS.csv FOLDER, where the features are kept for the next split.
"""

import csv
import json
import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch_extract import features

with open(sys.argv[1], newline="") as file:
    rows = sorted(csv.DictReader(file), key=lambda row: row["path"])
if not (cache := Path(sys.argv[2], "features.npy")).exists():
    np.save(cache, features([row["path"] for row in rows]))
vectors, labels = np.load(cache), np.array([row["label"] for row in rows])
train, validation, test = (
    np.array([row["split"] == name for row in rows]) for name in ("train", "validation", "test")
)
vectors = StandardScaler().fit(vectors[train]).transform(vectors)
fits = [LogisticRegression(C=c, max_iter=1000).fit(vectors[train], labels[train]) for c in (0.01, 0.1, 1)]
best = max(fits, key=lambda fit: fit.score(vectors[validation], labels[validation]))
print(json.dumps({"accuracy": best.score(vectors[test], labels[test])}))
