"""Makes a model folder, in the cache, of a classifier that somebody else trained in Transformers."""

import os
import tempfile

import numpy as np

from regraft.backbones.text.tokenizer import CONFIG as TOKENIZER_CONFIG
from regraft.checkpoints import locate
from regraft.checkpoints.strip import Inspection
from regraft.data.tables.labels import normalised
from regraft.errors import RegraftError
from regraft.objectives import MULTI_LABEL, OBJECTIVES, SINGLE_LABEL
from regraft.settings import CheckpointOptions
from regraft.tasks.text.checkpoint import TextArchitecture, TextCheckpoint
from regraft.tokens import encoders


def import_checkpoint(inspection: Inspection, name: str, options: CheckpointOptions) -> str:
    """Returns the model folder. Messages call the checkpoint `name`."""
    source = inspection.checkpoint

    def write(folder: str) -> dict:
        with tempfile.TemporaryDirectory() as stored:
            encoders.gather(locate.folder_of(source), options, stored)
            checkpoint = TextCheckpoint(stored, name, whole=True, lower_case=options.do_lower_case)
            config = locate.read_json(stored, locate.CONFIG)
            tensors = checkpoint.tensors()
            length = _length(stored, name, checkpoint.config.max_tokens)
            # Transformers adds one only where the tokenizer does, as in a folder that Regraft wrote.
            prompt = "" if os.path.isfile(f"{stored}/{locate.MODULES}") else checkpoint.prompt()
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
        count = len(head["head.bias"])
        # Where none is stated, Transformers takes a lone output for a regression.
        is_regression = count == 1 and config.get("problem_type") != MULTI_LABEL.problem_type
        if is_regression or config.get("problem_type") == "regression":
            raise RegraftError(
                f"{name} gives a score, and not a class. Train one: regraft run DATA --model {name}"
            )
        names = config.get("id2label") or {}
        labels = [normalised(str(names.get(str(number), f"LABEL_{number}"))) for number in range(count)]
        if len(set(labels)) < count:
            raise RegraftError(
                f"Two classes of {name} have one name. Mend id2label in a copy's {locate.CONFIG}."
            )
        network = {"pooling": "cls", "max_seq_length": length, "hidden": activation}
        network |= {"prompt": prompt} if prompt else {}
        weights = checkpoint.encoder_weights(tensors) | head
        objective = {kind.problem_type: kind for kind in OBJECTIVES}.get(
            config.get("problem_type", ""), SINGLE_LABEL
        )
        checkpoint.write_model(
            weights, TextArchitecture.model_validate(network), labels, objective.problem_type, folder
        )
        fields = {"labels": labels, "network": network, "measure": objective.measure().name}
        return fields | objective.card_fields([], [0.5] * count)

    return encoders.imported("text", source, options, write)


def _length(folder: str, name: str, most: int) -> int:
    """Returns how many tokens of a text Transformers would keep."""
    settings = locate.read_json(folder, TOKENIZER_CONFIG)
    if settings.get("truncation_side") == "left":
        raise RegraftError(
            f"{name} reads the end of a long text, and Regraft its start.\n"
            f'If your texts are short, set truncation_side to "right" in a copy\'s {TOKENIZER_CONFIG}.'
        )
    return int(min(settings.get("model_max_length") or most, most))
