"""The promote step: stores a model as a version, and records the gate's verdict."""

from typing import Any

from regraft.data.splits import TRAIN
from regraft.errors import DamagedError, RegraftError, join_first
from regraft.evaluation.metrics import Metrics
from regraft.evaluation.verdict import Verdict
from regraft.model_card import ModelCard
from regraft.records.manifest import Manifest
from regraft.registry import Registry, integrity, named
from regraft.registry.entries import Entry, Origin, Version
from regraft.settings import GateOptions
from regraft.steps import report
from regraft.steps._artifacts import Artifact, local_copy, location, work_beside
from regraft.steps._context import read_settings, step
from regraft.steps._submission import PendingVersion, Trained, restore
from regraft.steps.check_changes import inputs_of
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks import vertex_metrics
from regraft.tasks.settings import Settings


@step
def run(
    model: Artifact,
    records: Artifact,
    evaluation: Artifact,
    verdict: Artifact,
    registry: str,
    work: str,
    feature_cache_gb: float,
    base: str,
    settings: str,
    image: str,
    run: str,
    began: str,
    findings: Artifact = None,
    results: str = "",
    data: str = "",
    validation_data: str = "",
    test_data: str = "",
    origin: str = "",
    **gate_settings: Any,
) -> None:
    folders = local_copy(model), location(records), local_copy(evaluation)
    options = read_settings(GateOptions, **gate_settings)
    cache = FeatureCache(work_beside(records, work), feature_cache_gb)
    context = report.RunContext(
        Origin.of(data, validation_data, test_data, origin), report.run_name(results, run)
    )
    result = promote(
        *folders,
        named(registry, vertex_metrics=vertex_metrics),
        options,
        cache,
        base,
        settings,
        image,
        run,
        began,
        location(findings),
        context,
    )
    result.write(location(verdict))
    verdict.metadata.update(result.model_dump(include={"outcome", "reasons", "version"}))


def promote(
    model: str,
    records: str,
    evaluation: str,
    registry: Registry,
    options: GateOptions,
    cache: FeatureCache = FeatureCache(),
    checkpoint: str = "",
    settings: str = "",
    image: str = "",
    run: str = "",
    began: str = "",
    findings: str = "",
    context: report.RunContext | None = None,
) -> Verdict:
    """Stores a model as a new version, with its report, and makes it current if it passes the gate.

    Args:
        model: The local model folder.
        records: The records that it was trained and scored on.
        evaluation: Its scores.
        registry: Where the version goes.
        options: The gate's thresholds.
        cache: Frozen features, for scoring earlier versions.
        checkpoint: The fingerprint of the first ancestor's checkpoint. By default, the model's own.
        settings: The run's settings, a line like epochs=3 for each.
        image: The container image that trained it.
        run: The run's id.
        began: When the run listed its data.
        findings: The audit of the data, if there is one.
        context: Where the data came from, and the run's name.

    Raises:
        RegraftError: An earlier version could not be scored. The new one is kept, but is not current.
    """
    trained = Trained(model, records, evaluation, findings)
    context = context or report.RunContext()
    if damage := integrity.model_damage(model, {}):
        raise DamagedError(
            f"The new model in {model} is damaged: {join_first(damage)}. Remove it, and run again."
        )
    card = ModelCard.read(model)
    manifest = Manifest.read(records)
    inputs = inputs_of(manifest, checkpoint or card.made_from.checkpoint_fingerprint, settings)
    registry.prepare()
    history = registry.proved(registry.history())
    for entry in history.added.values():
        added = entry.version
        if run and added and (entry.by, added.began, added.inputs) == (run, began, inputs):
            return _verdict_of(entry, registry.folder_of(added.number))  # an earlier attempt stored it
    last = history.latest
    if last and last.inputs == inputs and (restored := restore(registry, history, last, trained, run)):
        return restored
    previous = history.current or history.latest
    only_held_out = set(manifest.labels).difference(
        manifest.splits[TRAIN].per_label, manifest.reading.classes
    )
    version = Version(
        task=card.task,
        # A class that is left only in held-out data is one that the model never answers.
        labels=[label for label in card.labels if label not in only_held_out],
        ignored=manifest.ignored,
        rejected=manifest.rejected,
        began=began,
        rows=manifest.rows - manifest.duplicates,
        summary=Metrics.read(evaluation).summary,
        inputs=inputs,
        image=image,
        origin=context.origin,
        run_name=context.name,
        libraries=card.made_from.versions,
        previous=previous.number if previous else None,
        changed=inputs.changes_since(previous.inputs, Settings) if previous else [],
    )
    submission = PendingVersion(registry, version, trained, options, cache, run)
    return _verdict_of(registry.record(submission.entry), submission.folder)


def _verdict_of(entry: Entry, folder: str) -> Verdict:
    if entry.outcome == "stopped":
        raise RegraftError("\n".join(entry.reasons))
    return Verdict.read(folder)
