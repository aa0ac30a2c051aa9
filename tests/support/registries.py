"""Adds made-up versions to a registry."""

import json

from regraft import registry, storage
from regraft.model_card import ModelCard, Provenance
from regraft.registry.entries import Entry, Inputs, Version
from regraft.tasks import vertex_metrics

VERSION = {"task": "images", "labels": [], "rows": 1, "summary": "fine", "image": ""}
METRICS = {"summary": "fine", "accuracy": 0.75, "labels": ["a", "<b>"], "confusion_matrix": [[2, 1], [0, 1]]}


def add(address, outcome="promoted"):
    (opened := registry.named(address, vertex_metrics=vertex_metrics)).prepare()
    version = opened.reserve(Version(**VERSION, inputs=Inputs(data="", checkpoint="", settings={}, code="")))
    folder = opened.folder_of(version.number)
    made_from = Provenance(
        data_fingerprint=version.id, checkpoint="", checkpoint_fingerprint="", seed=0, settings={}
    )
    card = ModelCard(
        task="toy", labels=[], network={}, made_from=made_from, history=[], best_epoch=0, measure=""
    )
    card.write(f"{folder}/model")
    storage.write_bytes(
        f"{folder}/metrics.json", json.dumps(METRICS | {"task": "images", "split": "test"}).encode()
    )
    opened.record(
        lambda history: Entry(
            outcome=outcome,
            reasons=[f"after {history.number}"],
            by="a run",
            version=version,
            current=version.number if outcome == "promoted" else history.number,
        )
    )
