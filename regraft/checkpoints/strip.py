"""Turns a checkpoint into a backbone: the same format, without heads or training state."""

import os
import shutil
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from regraft import storage
from regraft.checkpoints import locate
from regraft.checkpoints.applications import APPLICATIONS
from regraft.checkpoints.dense_layers import layer_of
from regraft.checkpoints.plan import Plan, decide
from regraft.checkpoints.types import Checkpoint, Source
from regraft.errors import RegraftError, join_first
from regraft.model_card import ModelCard
from regraft.settings import CheckpointOptions, InputScaling
from regraft.storage import cache, fingerprints, outputs
from regraft.storage.documents import Document


class Backbone(Document):
    """Also the mark by which a stripped checkpoint is known."""

    FILE: ClassVar[str] = "backbone.json"
    HOLDS: ClassVar[str] = "a backbone from strip_head"

    source: str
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
    lower_case: bool | None = None  # the user's word on a BERT's casing
    # From an earlier Regraft model: its card's description of the network.
    network: dict[str, Any] | None

    def settings(self) -> dict[str, dict[str, Any]]:
        """For a model's provenance."""
        return {"strip_head": self.model_dump(include={"architecture", "kept", "averaged", "input_scaling"})}

    def summary(self) -> str:
        head = f" with {self.classes:,} classes" if self.classes else ""
        averaged = f" ({self.averaged:,} from averaged weights)" if self.averaged else ""
        counts = f"kept {self.kept:,} tensors{averaged}, dropped {len(self.dropped):,}"
        return f"{self.architecture}{head}: {counts}; heads: {join_first(self.heads, 8) or 'none'}"


@dataclass(frozen=True)
class Inspection:
    checkpoint: Checkpoint
    source: Source
    plan: Plan
    stripped: Backbone | None


def inspect(typed: str, options: CheckpointOptions, spare: str = "") -> Inspection:
    """Finds and opens a checkpoint, and decides what goes. It writes nothing."""
    checkpoint = locate.locate(typed)
    if given := _given_files(options):
        fingerprint = fingerprints.of_values(checkpoint.fingerprint, fingerprints.of_files(given.values()))
        checkpoint = replace(checkpoint, fingerprint=fingerprint)
    if options.architecture:  # a name, or a file
        path = storage.resolve(options.architecture)
        content = fingerprints.of_file(path) if storage.is_file(path) else options.architecture
        checkpoint = replace(checkpoint, fingerprint=fingerprints.of_values(checkpoint.fingerprint, content))
    source, mark = _open(checkpoint, options), _mark(checkpoint)
    return Inspection(checkpoint, source, decide(source, typed, options, bool(mark), spare), mark)


def strip_head(
    typed: str,
    out: str,
    options: CheckpointOptions | None = None,
    expected_fingerprint: str = "",
    spare: str = "",
) -> Backbone:
    options = options or CheckpointOptions()
    inspection = inspect(typed, options, spare)
    if expected_fingerprint not in ("", inspection.checkpoint.fingerprint):
        raise RegraftError(f"The model {typed} changed during the run. Run again.")
    return write(inspection, out, options)


def write(inspection: Inspection, out: str, options: CheckpointOptions) -> Backbone:
    found, plan, mark = inspection.checkpoint, inspection.plan, inspection.stripped
    home = locate.folder_of(found) if found.files else ""
    with outputs.staged(out, Backbone.FILE) as staging:
        for name in (*locate.SIDE_FILES, locate.STATE) if mark else locate.SIDE_FILES:
            if home and os.path.isfile(f"{home}/{name}"):
                shutil.copyfile(f"{home}/{name}", f"{staging}/{name}")
        for name, path in _given_files(options).items():
            storage.write_bytes(f"{staging}/{name}", storage.read_bytes(path))
        if mark and not plan.dropped:
            for file in found.files:
                shutil.copyfile(file, f"{staging}/{os.path.basename(file)}")
            backbone = mark
        else:
            written = inspection.source.write(plan.kept, staging)
            backbone = _describe(inspection, written, staging)
        if options.input_scaling:
            backbone = backbone.model_copy(update={"input_scaling": options.input_scaling})
        if options.do_lower_case is not None:
            backbone = backbone.model_copy(update={"lower_case": options.do_lower_case})
        backbone.write(staging)
    return backbone.model_copy(update={"dropped": [tensor.name for tensor, _ in plan.dropped]})


def _given_files(options: CheckpointOptions) -> dict[str, str]:
    """run_squad.py leaves these out of its output folder."""
    typed = {"vocab.txt": options.vocab_file, "bert_config.json": options.bert_config_file}
    for name, path in typed.items():
        if path and not storage.is_file(storage.resolve(path)):
            raise RegraftError(f"{path}, given as BERT's {name}, was not found. Check the path.")
    return {name: storage.resolve(path) for name, path in typed.items() if path}


def _open(checkpoint: Checkpoint, options: CheckpointOptions) -> Source:
    # Imported here, so that safetensors need no TensorFlow.
    if checkpoint.format == "safetensors":
        from regraft.checkpoints.safetensors_format import SafetensorsSource

        return SafetensorsSource(checkpoint)
    if checkpoint.format == "tensorflow":
        from regraft.checkpoints.tensorflow_format import TensorFlowSource

        return TensorFlowSource(checkpoint)
    from regraft.checkpoints import keras_graph, keras_loading, keras_weights

    if not checkpoint.files:
        return keras_graph.KerasSource(keras_loading.pretrained_application(checkpoint.path), checkpoint.path)
    if keras_loading.has_architecture(checkpoint.path):
        return keras_graph.KerasSource(keras_loading.load_model(checkpoint.path))
    architecture = options.architecture or ""
    return keras_weights.open_weights(checkpoint.path, cache.local_file(os.path.expanduser(architecture)))


def _mark(checkpoint: Checkpoint) -> Backbone | None:
    folder = locate.folder_of(checkpoint)
    if not checkpoint.files or not os.path.isfile(f"{folder}/{Backbone.FILE}"):
        return None
    mark = Backbone.read(folder)
    return mark if mark.content == fingerprints.of_files(checkpoint.files) else None


def _scope(name: str) -> str:
    return "/".join((layer_of(name) or name).split("/")[:2])


def _describe(inspection: Inspection, written: str, staging: str) -> Backbone:
    found, plan, mark = inspection.checkpoint, inspection.plan, inspection.stripped
    network, scaling = None, mark.input_scaling if mark else None
    if not found.files:
        scaling = APPLICATIONS[found.path].scaling
    elif os.path.basename(found.path) == "model.keras" and ModelCard.is_in(locate.folder_of(found)):
        network = ModelCard.read(locate.folder_of(found)).network
    return Backbone(
        source=found.reference,
        fingerprint=found.fingerprint,
        format=found.format,
        checkpoint=written,
        content=fingerprints.of_files(locate.files_at(f"{staging}/{written}").files),
        architecture=plan.architecture,
        classes=plan.classes,
        heads=list(dict.fromkeys(_scope(tensor.label or tensor.place) for tensor, _ in plan.heads)),
        dropped=[tensor.name for tensor, _ in plan.dropped],
        kept=len(plan.kept),
        averaged=plan.averaged,
        input_scaling=scaling,
        network=network,
    )
