"""Scores an image model on a split of records."""

import collections

from regraft import progress, storage
from regraft.evaluation import classification
from regraft.images.model import ImageModel
from regraft.images.records import read_split
from regraft.records.manifest import Manifest
from regraft.records.splitting import TRAIN
from regraft.task import Confusion, Evaluation
from regraft.text import csv_bytes

_MISTAKES_LISTED = 20


def evaluate(model_folder: str, records: str, split: str, out: str) -> Evaluation:
    manifest = Manifest.read(records)
    count = manifest.split(split).records
    known = [(record.name, manifest.labels[record.label]) for record in read_split(records, manifest, split)]
    model = ImageModel(model_folder)
    rows = []
    with progress.meter("Scoring", count):
        predictions = model.predict_stored(
            (record.data for record in read_split(records, manifest, split)), count
        )
        for (name, label), prediction in zip(known, predictions, strict=True):
            rows.append((name, label, prediction.label, prediction.probability))
            progress.advance()
    header = ("file", "label", "predicted", "probability")
    storage.write_bytes(f"{out}/predictions.csv", csv_bytes(header, sorted(rows)))

    seen = manifest.splits[TRAIN if TRAIN in manifest.splits else split].per_label
    scores = classification.score(
        truth=[row[1] for row in rows],
        predicted=[row[2] for row in rows],
        labels=sorted({*manifest.labels, *model.labels}),
        majority=collections.Counter(seen or manifest.split(split).per_label).most_common(1)[0][0],
    )
    wrong = sorted((row for row in rows if row[1] != row[2]), key=lambda row: -row[3])
    mistakes = [dict(zip(header, row, strict=True)) for row in wrong[:_MISTAKES_LISTED]]
    return Evaluation(
        scores.model_dump() | {"confident_mistakes": mistakes},
        scores.summary(),
        Confusion(scores.labels, scores.confusion_matrix),
    )
