"""Makes a model folder, in the cache, of a classifier that somebody else trained in Transformers."""

from pathlib import Path

import numpy as np

from regraft.checkpoints import locate
from regraft.checkpoints.types import Checkpoint
from regraft.data.tables.labels import normalised
from regraft.errors import RegraftError
from regraft.model_card import ModelCard, Provenance
from regraft.storage import cache, fingerprints
from regraft.tasks.text.checkpoint import TextArchitecture, TextCheckpoint


def import_checkpoint(source: Checkpoint, name: str) -> str:
    """Returns the model folder. Messages call the checkpoint `name`."""

    def fill(folder: Path) -> None:
        checkpoint = TextCheckpoint(stored := locate.folder_of(source), name, whole=True)
        config, tensors = locate.read_json(stored, locate.CONFIG), checkpoint.tensors()
        first, activation, last = checkpoint.config.family.classifier
        layers = {"hidden": first, "head": last}
        keys = {
            f"{ours}.{part}": f"{theirs}.{part}"
            for ours, theirs in layers.items()
            for part in ("weight", "bias")
        }
        if missing := [key for key in keys.values() if key not in tensors]:
            raise RegraftError(f"{name} lacks {missing[0]}. Train a head: regraft run DATA --model {name}")
        head = {ours: tensors[theirs].astype(np.float32) for ours, theirs in keys.items()}
        multi_label, count = (
            config.get("problem_type") == "multi_label_classification",
            len(head["head.bias"]),
        )
        if config.get("problem_type") == "regression" or (count == 1 and not multi_label):
            raise RegraftError(
                f"{name} gives a score, and not a class. Train one: regraft run DATA --model {name}"
            )
        names = config.get("id2label") or {}
        labels = [normalised(str(names.get(str(number), f"LABEL_{number}"))) for number in range(count)]
        if len(set(labels)) < count:
            raise RegraftError(
                f"Two classes of {name} have one name. Mend id2label in a copy's {locate.CONFIG}."
            )
        network = {"pooling": "cls", "max_seq_length": checkpoint.config.max_tokens, "hidden": activation}
        weights, thresholds = (
            checkpoint.encoder_weights(tensors) | head,
            [0.5] * count if multi_label else None,
        )
        checkpoint.write_model(
            weights, TextArchitecture.model_validate(network), labels, multi_label, str(folder)
        )
        ModelCard(
            format_version=ModelCard.version_for(network, thresholds=thresholds),
            task="text",
            labels=labels,
            network=network,
            made_from=Provenance(
                data_fingerprint="",
                checkpoint=source.reference,
                checkpoint_fingerprint=source.fingerprint,
                seed=0,
                settings={},
                source_ids={label: number for number, label in enumerate(labels)},
            ),
            history=[],
            best_epoch=0,
            measure="macro F1" if multi_label else "accuracy",
            thresholds=thresholds,
        ).write(str(folder))

    key = "text", source.reference, source.fingerprint, fingerprints.of_code()
    return cache.get_or_create(cache.path_for("models-1", *key), fill)
