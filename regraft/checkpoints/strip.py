"""Turns a checkpoint into a backbone: the same format, without heads or training state."""

import os
import pkgutil
import shutil
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from pydantic import Field

from regraft import progress, storage
from regraft.checkpoints import locate
from regraft.checkpoints.applications import APPLICATIONS
from regraft.checkpoints.heads import layer_of
from regraft.checkpoints.plan import StripPlan, UnknownNetworkError, plan_strip
from regraft.checkpoints.types import Checkpoint, CheckpointReader, ConfigCheck
from regraft.errors import RegraftError, join_first, plural
from regraft.model_card import ModelCard
from regraft.settings import CheckpointOptions
from regraft.settings.model import InputScaling
from regraft.storage import fingerprints, outputs
from regraft.storage.documents import Document, ShippedName

# What opens each format, by name, so that safetensors need no TensorFlow.
READERS = {
    "keras": "regraft.checkpoints.keras_format:open_keras",
    "safetensors": "regraft.checkpoints.safetensors_format:SafetensorsReader",
    "tensorflow": "regraft.checkpoints.tensorflow_format:TensorFlowReader",
}


class StrippedCheckpoint(Document):
    """backbone.json: describes a stripped checkpoint, and identifies its folder as one."""

    FILE: ClassVar[str] = "backbone.json"
    HOLDS: ClassVar[str] = "a backbone from strip_head"

    source: ShippedName
    fingerprint: str  # of the source
    format: str
    checkpoint: str  # the file or prefix in this folder; empty for the folder itself
    content: str  # the hash of that checkpoint's files
    architecture: str
    classes: int | None  # of the head that was dropped
    heads: list[str]  # their outer scopes
    dropped: list[str]
    kept: int
    averaged: int  # how many of the kept tensors are EMA values
    input_scaling: InputScaling | None
    lower_case: bool | None = None  # from --do-lower-case
    blocks: int = Field(default=0, exclude_if=lambda blocks: not blocks)  # if only its first ones were kept
    # From an earlier Regraft model: its card's description of the network.
    network: dict[str, Any] | None

    def settings(self) -> dict[str, dict[str, Any]]:
        """Returns the settings that a model's provenance records."""
        return {"strip_head": self.model_dump(include={"architecture", "kept", "averaged", "input_scaling"})}

    def short_name(self) -> str:
        """Returns the source without its owner, its commit or its folders."""
        name = self.source.partition("@")[0].removesuffix("/model").rpartition("/")[2] or self.architecture
        return f"{plural(self.blocks, 'block')} of {name}" if self.blocks else name

    def summary(self) -> str:
        head = f" with {self.classes:,} classes" if self.classes else ""
        averaged = f" ({self.averaged:,} from averaged weights)" if self.averaged else ""
        counts = f"kept {self.kept:,} tensors{averaged}, dropped {len(self.dropped):,}"
        return f"{self.architecture}{head}: {counts}; heads: {join_first(self.heads, 8) or 'none'}"


@dataclass(frozen=True)
class Inspection:
    checkpoint: Checkpoint
    reader: CheckpointReader
    plan: StripPlan
    stripped: StrippedCheckpoint | None
    scales_input: bool  # if so it gets raw pixels, whatever --input-scaling says
    warnings: list[str]

    def print_warnings(self) -> None:
        for warning in self.warnings:
            progress.note(f"Warning: {warning}")


def inspect(
    model: str, options: CheckpointOptions, keep_scopes: str = "", check_config: ConfigCheck | None = None
) -> Inspection:
    """Finds and opens a checkpoint, and decides what to drop. It writes nothing."""
    checkpoint = locate.locate(model, None if options.bert_config_file else check_config)
    architecture = options.architecture or ""
    fingerprint = checkpoint.fingerprint
    if files := _bert_files(options):
        fingerprint = fingerprints.of_values(fingerprint, fingerprints.of_files(files.values()))
    if architecture:
        path = storage.resolve(architecture)
        content = fingerprints.of_file(path) if storage.is_file(path) else architecture
        fingerprint = fingerprints.of_values(fingerprint, content)
    checkpoint = replace(checkpoint, fingerprint=fingerprint, architecture=architecture)
    reader = pkgutil.resolve_name(READERS[checkpoint.format])(checkpoint)
    previous = _previous_strip(checkpoint)
    try:
        plan = plan_strip(reader, model, options, bool(previous), keep_scopes)
    except UnknownNetworkError:
        # The caller will build the network, so naming its heads would only lead to this refusal.
        if check_config and checkpoint.format == "tensorflow" and not options.bert_config_file:
            raise weights_only_error(model) from None
        raise
    # A Regraft model's card describes its scaling.
    has_card = previous.network if previous else _network_of(checkpoint)
    scales_input = not has_card and reader.scales_input()
    warnings = []
    stated = options.input_scaling or (previous.input_scaling if previous else None)
    if scales_input and stated not in (None, "none"):
        warnings.append(f"{model} scales its own input, so --input-scaling {stated} is ignored.")
    return Inspection(checkpoint, reader, plan, previous, scales_input, warnings)


def strip_head(
    model: str,
    out: str,
    options: CheckpointOptions | None = None,
    expected_fingerprint: str = "",
    keep_scopes: str = "",
    check_config: ConfigCheck | None = None,
) -> StrippedCheckpoint:
    """Writes a checkpoint without its heads and training state.

    Args:
        model: A path, or a Hugging Face or keras.applications name.
        out: The folder to write.
        options: What to drop and keep, and what the checkpoint does not say of itself.
        expected_fingerprint: If given, the checkpoint must still have this fingerprint.
        keep_scopes: Scopes, separated by commas, that stay unless the user drops them.
        check_config: Refuses a Hub model that is of no use, before its weights are downloaded.

    Returns:
        The description of what was written.
    """
    options = options or CheckpointOptions()
    inspection = inspect(model, options, keep_scopes, check_config)
    inspection.print_warnings()
    if expected_fingerprint not in ("", inspection.checkpoint.fingerprint):
        raise RegraftError(f"The model {model} changed during the run. Run again.")
    return write(inspection, out, options)


def write(inspection: Inspection, out: str, options: CheckpointOptions) -> StrippedCheckpoint:
    checkpoint = inspection.checkpoint
    plan = inspection.plan
    previous = inspection.stripped
    folder = locate.folder_of(checkpoint) if checkpoint.files else ""
    with outputs.staged(out, StrippedCheckpoint.FILE) as staging:
        names = (*locate.SIDE_FILES, *(locate.lineage_shards(folder) if folder else ()))
        for name in (*names, locate.STATE) if previous else names:
            if folder and os.path.isfile(f"{folder}/{name}"):
                storage.copy(f"{folder}/{name}", f"{staging}/{name}")
        for name, path in _bert_files(options).items():
            storage.write_bytes(f"{staging}/{name}", storage.read_bytes(path))
        if previous and not plan.dropped:
            for file in checkpoint.files:
                shutil.copyfile(file, f"{staging}/{os.path.basename(file)}")
            stripped = previous
        else:
            written = inspection.reader.write(plan.kept, staging)
            stripped = _describe(inspection, written, staging)
        scaling = "none" if inspection.scales_input else options.input_scaling
        stated = {"input_scaling": scaling, "lower_case": options.do_lower_case}
        stripped = stripped.model_copy(update={k: v for k, v in stated.items() if v is not None})
        stripped.write(staging)
    return stripped.model_copy(update={"dropped": [tensor.name for tensor, _ in plan.dropped]})


def weights_only_error(model: str) -> RegraftError:
    return RegraftError(
        f"{model} is a SavedModel or a TensorFlow checkpoint, which Regraft can strip but not train: it "
        "reads only their weights.\nIf it is a Keras model, save it as .keras or .h5. For a SavedModel from "
        'Keras 2: tf_keras.models.load_model(PATH).save("model.h5")'
    )


def _bert_files(options: CheckpointOptions) -> dict[str, str]:
    """Resolves the BERT files that the options name. run_squad.py leaves them out of its output folder."""
    paths = {"vocab.txt": options.vocab_file, "bert_config.json": options.bert_config_file}
    for name, path in paths.items():
        if path and not storage.is_file(storage.resolve(path)):
            raise RegraftError(f"{path}, given as BERT's {name}, was not found. Check the path.")
    return {name: storage.resolve(path) for name, path in paths.items() if path}


def _previous_strip(checkpoint: Checkpoint) -> StrippedCheckpoint | None:
    folder = locate.folder_of(checkpoint)
    if not checkpoint.files or not os.path.isfile(f"{folder}/{StrippedCheckpoint.FILE}"):
        return None
    previous = StrippedCheckpoint.read(folder)
    return previous if previous.content == fingerprints.of_files(checkpoint.files) else None


def _scope(name: str) -> str:
    return "/".join((layer_of(name) or name).split("/")[:2])


def _network_of(checkpoint: Checkpoint) -> dict[str, Any] | None:
    """Returns the network that the card describes, if the checkpoint is a Regraft model of images."""
    folder = locate.folder_of(checkpoint)
    is_model = os.path.basename(checkpoint.path) == "model.keras" and ModelCard.is_in(folder)
    return ModelCard.read(folder).network if is_model else None


def _describe(inspection: Inspection, written: str, staging: str) -> StrippedCheckpoint:
    checkpoint = inspection.checkpoint
    plan = inspection.plan
    previous = inspection.stripped
    scaling = previous.input_scaling if previous else None
    if not checkpoint.files:
        scaling = APPLICATIONS[checkpoint.path].scaling
    return StrippedCheckpoint(
        source=checkpoint.reference,
        fingerprint=checkpoint.fingerprint,
        format=checkpoint.format,
        checkpoint=written,
        content=fingerprints.of_files(locate.files_at(f"{staging}/{written}").files),
        architecture=plan.architecture,
        classes=plan.classes,
        heads=list(dict.fromkeys(_scope(tensor.label or tensor.full_path) for tensor, _ in plan.heads)),
        dropped=[tensor.name for tensor, _ in plan.dropped],
        kept=len(plan.kept),
        averaged=plan.averaged,
        input_scaling=scaling,
        network=_network_of(checkpoint),
    )
