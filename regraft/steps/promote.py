"""The promote step: stores a model as a version, and records the gate's verdict."""

import functools
import tempfile
from typing import Any

from regraft import model_card, progress
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import TRAIN
from regraft.errors import DamagedError, RegraftError
from regraft.evaluation import gate, run_outputs
from regraft.evaluation.data_changes import changes
from regraft.evaluation.metrics import Metrics, PerExampleScores
from regraft.evaluation.verdict import Changes, Verdict
from regraft.model_card import ModelCard
from regraft.records.manifest import Manifest
from regraft.registry import Registry, named
from regraft.registry.entries import Entry, History, Version
from regraft.settings import GateOptions, PredictOptions
from regraft.steps._context import Artifact, local_copy, location, read_settings, step
from regraft.steps.check_changes import inputs_of
from regraft.storage.cache import local_folder
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks import task_named

_RELABELLED_WARNING_SHARE = 0.1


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
    **gate_settings: Any,
) -> None:
    folders = local_copy(model), local_copy(records), local_copy(evaluation)
    options, cache = read_settings(GateOptions, **gate_settings), FeatureCache(work, feature_cache_gb)
    result = promote(*folders, named(registry), options, cache, base, settings, image, run, began)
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
) -> Verdict:
    """Stores a model as a new version, and makes it the current one if it passes the gate.

    Args:
        model: The local model folder.
        records: The records that it was trained and scored on.
        evaluation: Its scores.
        registry: Where the version goes.
        options: The gate's thresholds.
        cache: Frozen features, for scoring the current model.
        checkpoint: The fingerprint of the first ancestor's checkpoint. By default, the model's own.
        settings: The run's settings, a line like epochs=3 for each.
        image: The container image that trained it.
        run: The run's id.
        began: When the run listed its data.
    """
    card, manifest, metrics = ModelCard.read(model), Manifest.read(records), Metrics.read(evaluation)
    examples = ExampleIndex.read(records)
    test = examples.splits.get(metrics.split, [])
    per_example = PerExampleScores.read(evaluation) if PerExampleScores.is_in(evaluation) else None
    if per_example and len(per_example.scores) != len(test):
        raise RegraftError("The evaluation is not of these records. Give evaluate and promote the same ones.")
    # A class that is left only in held-out data is one that the model never answers.
    labels = [label for label in card.labels if label in manifest.split(TRAIN).per_label]
    registry.prepare()
    version = registry.reserve(
        Version(
            task=card.task,
            labels=labels,
            ignored=manifest.ignored,
            rejected=manifest.rejected,
            began=began,
            rows=manifest.rows - manifest.duplicates,
            summary=metrics.summary,
            inputs=inputs_of(manifest, checkpoint or card.made_from.checkpoint_fingerprint, settings),
            image=image,
        )
    )
    folder = registry.folder_of(version.number)
    run_outputs.gather(model, records, evaluation, folder)
    examples.write(folder)
    new = gate.Candidate(version.number, labels, model_card.trained_on(model), per_example)

    @functools.cache
    def rescore(number: int, labels: tuple[str, ...]) -> gate.Candidate:
        if card.labels and not set(labels) & set(card.labels):
            return gate.Candidate(number, labels, set(), None)
        progress.note(f"Scoring version {number} on the same examples")
        stored = local_folder(f"{registry.folder_of(number)}/model")
        try:
            with tempfile.TemporaryDirectory() as scratch:
                task = task_named(card.task)
                result = task.evaluate(stored, records, metrics.split, scratch, PredictOptions(), cache)
            return gate.Candidate(number, labels, model_card.trained_on(stored), result.per_example)
        except DamagedError as error:  # after any other failure the model may well be sound, and be serving
            return gate.Candidate(number, labels, set(), None, str(error).splitlines()[0])

    def log_entry(history: History) -> Entry:
        current = history.current
        if current and current.task != card.task:
            raise RegraftError(f'{registry.name} holds models for the task "{current.task}". Use another.')
        rescored = rescore(current.number, tuple(current.labels)) if current else None
        verdict = gate.decide(test, new, rescored, options)
        data_changes = _changes(registry.folder_of(current.number), examples) if current else None
        if current and began and began < current.began:
            reason = f"Version {current.number} comes from a run that began later, and so read newer data."
            verdict = verdict.model_copy(update={"outcome": "refused", "reasons": [reason, *verdict.reasons]})
        reasons = verdict.reasons + _relabelling_warning(data_changes, manifest.written)
        if verdict.outcome != "promoted":
            reasons.append(history.describe_current())
        number = version.number if verdict.outcome == "promoted" else history.number
        entry = Entry(outcome=verdict.outcome, reasons=reasons, by=run, version=version, current=number)
        fields = entry.model_dump(include={"reasons", "time", "current"})
        fields |= {"version": version.number, "folder": folder, "changes": data_changes}
        verdict.model_copy(update=fields).write(folder)
        return entry

    registry.record(log_entry)
    return Verdict.read(folder)


def _relabelling_warning(data_changes: Changes | None, examples: int) -> list[str]:
    """Both models are judged by today's labels, so the gate cannot tell corrections from a mix-up."""
    count = data_changes.kinds["relabelled"].count if data_changes else 0
    if count <= _RELABELLED_WARNING_SHARE * examples:
        return []
    return [
        f"Warning: {count:,} of {examples:,} examples have new labels. Check that no classes were swapped."
    ]


def _changes(earlier: str, now: ExampleIndex) -> Changes | None:
    try:
        return changes(ExampleIndex.read(earlier), now)
    except DamagedError:  # the list is for the report alone
        return None
