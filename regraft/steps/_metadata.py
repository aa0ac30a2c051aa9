"""What Kubeflow's and Vertex AI's pages show of a Model or a Dataset."""

from typing import Any

from regraft.evaluation.leaderboard import Leaderboard
from regraft.model_card import ModelCard
from regraft.records.manifest import Manifest, ShardedDocument

# Metadata travels in size-limited messages.
_MOST_LABELS = 50


def of_labels(task: str, labels: list[str]) -> dict[str, Any]:
    return {"task": task, "classes": len(labels), "labels": [label[:100] for label in labels[:_MOST_LABELS]]}


def of_shards(kind: str, shards: ShardedDocument) -> dict[str, Any]:
    sizes = {f"{name}_examples": split.examples for name, split in shards.splits.items()}
    return {"kind": kind} | of_labels(shards.task, shards.labels) | sizes


def of_records(manifest: Manifest) -> dict[str, Any]:
    counts = manifest.model_dump(include={"rows", "written", "duplicates", "rejected", "fingerprint"})
    return of_shards("records", manifest) | counts


def of_model(folder: str) -> dict[str, Any]:
    """Has the validation score, from 0 to 1 or as model.json has it. The test scores are evaluate's."""
    card = ModelCard.read(folder)
    about = {
        "kind": "model",
        "framework": "tensorflow",
        "checkpoint": card.made_from.checkpoint,
        "data_fingerprint": card.made_from.data_fingerprint,
        "best_epoch": card.best_epoch,
        "measure": card.measure,
    }
    scores = (
        {"validation_score": one.validation.value} for one in card.history if one.epoch == card.best_epoch
    )
    winner = Leaderboard.beside(folder).winner()
    chosen = {"candidate": winner.candidate} if winner else {}
    return about | of_labels(card.task, card.labels) | next(scores, {}) | chosen
