"""Text models with seeded heads."""

import numpy as np

import regraft
from regraft.checkpoints.strip import strip_head
from regraft.classification.heads.head import Head
from regraft.model_card import ModelCard, Provenance
from regraft.objectives import SINGLE_LABEL
from regraft.tasks.text.checkpoint import TextCheckpoint, weights_of
from regraft.tasks.text.network import feature_width


def write_model(source, out, classes=3, kernel_head=False, spread=1.0, **sizes):
    """Writes a model folder with a seeded head, as fit_classifier would, without its data."""
    strip_head(str(source), backbone := f"{out}-backbone")
    checkpoint, rng = TextCheckpoint(backbone), np.random.default_rng(0)
    weights, architecture = checkpoint.feature_weights(), checkpoint.architecture(None)
    architecture = architecture.model_copy(update=sizes)
    width = feature_width(checkpoint.config, weights)
    weights |= weights_of(Head(rng.normal(0, spread, (width, classes)), rng.normal(0, 1, classes)))
    if kernel_head:
        architecture = architecture.model_copy(update={"hidden": "kernel"})
        centres = {"weight": np.eye(width), "mean": np.zeros(width), "scale": np.ones(width)}
        weights |= {f"centres.{name}": value.astype("float32") for name, value in centres.items()}
    labels = [f"class{number}" for number in range(classes)]
    out.mkdir()
    checkpoint.write_model(weights, architecture, labels, SINGLE_LABEL.problem_type, str(out))
    made_from = Provenance(data_fingerprint="", checkpoint="", checkpoint_fingerprint="", seed=0, settings={})
    fields = {"task": "text", "labels": labels, "history": [], "best_epoch": 0, "measure": "accuracy"}
    ModelCard(network=architecture.model_dump(), made_from=made_from, **fields).write(str(out))
    return out


def probabilities(model, texts):
    return np.array([list(one.probabilities.values()) for one in regraft.load(model).predict(texts)])
