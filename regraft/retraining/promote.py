"""The promote step: stores a model as a version, and records what the gate makes of it."""

import functools
import tempfile

from regraft import lineage, progress, storage
from regraft.errors import LaterFormatError, RegraftError, describe
from regraft.evaluation import results
from regraft.evaluation.evaluate import Metrics
from regraft.evaluation.verdict import Changes, Verdict
from regraft.feature_cache import FeatureCache
from regraft.model_card import ModelCard
from regraft.records.examples import Examples
from regraft.records.manifest import Manifest
from regraft.registry import Registry
from regraft.registry.entries import Entry, History, Version
from regraft.retraining import gate
from regraft.retraining.attempt import inputs_of
from regraft.retraining.changes import changes
from regraft.settings import GateOptions, PredictOptions
from regraft.storage.cache import local_folder
from regraft.task import Marks, task_named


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
) -> Verdict:
    card, manifest, metrics = ModelCard.read(model), Manifest.read(records), Metrics.read(evaluation)
    examples = Examples.read(records)
    test, marks = (
        examples.splits.get(metrics.split, []),
        Marks.read(evaluation) if Marks.is_in(evaluation) else None,
    )
    if marks and len(marks.points) != len(test):
        raise RegraftError("The evaluation is not of these records. Give evaluate and promote the same ones.")
    registry.prepare()
    version = registry.claim(
        Version(
            task=card.task,
            labels=card.labels,
            rows=manifest.rows,
            summary=metrics.summary,
            inputs=inputs_of(manifest, checkpoint or card.made_from.checkpoint_fingerprint, settings),
            image=image,
        )
    )
    folder = registry.folder_of(version.number)
    results.gather(model, records, evaluation, folder)
    examples.write(folder)
    new = gate.Contender(version.number, card.labels, lineage.seen_by(model), marks)

    @functools.cache
    def rescored(number: int, labels: tuple[str, ...]) -> gate.Contender:
        if card.labels and not set(labels) & set(card.labels):
            return gate.Contender(number, labels, set(), None)
        progress.note(f"Scoring version {number} on the same examples")
        try:
            current = local_folder(f"{registry.folder_of(number)}/model")
            with tempfile.TemporaryDirectory() as scratch:
                found = task_named(card.task).evaluate(
                    current, records, metrics.split, scratch, PredictOptions(), cache
                )
            return gate.Contender(number, labels, lineage.seen_by(current), found.marks)
        except (storage.StorageError, LaterFormatError):  # the model may well be sound, and be serving
            raise
        except (RegraftError, FileNotFoundError) as error:
            return gate.Contender(number, labels, set(), None, describe(error).splitlines()[0])

    def decide(history: History) -> Entry:
        held = history.current
        if held and held.task != card.task:
            raise RegraftError(f'{registry.name} holds models for the task "{held.task}". Use another.')
        verdict = gate.judge(test, new, rescored(held.number, tuple(held.labels)) if held else None, options)
        promoted = verdict.outcome == "promoted"
        entry = Entry(
            outcome=verdict.outcome,
            reasons=verdict.reasons + [history.standing()] * (not promoted),
            by=run,
            version=version,
            current=version.number if promoted else history.number,
        )
        about = entry.model_dump(include={"reasons", "time", "current"}) | {
            "version": version.number,
            "folder": folder,
        }
        since = held and _changes(registry.folder_of(held.number), examples)
        verdict.model_copy(update=about | {"changes": since}).write(folder)
        return entry

    registry.record(decide)
    return Verdict.read(folder)


def _changes(earlier: str, now: Examples) -> Changes | None:
    try:
        return changes(Examples.read(earlier), now)
    except storage.StorageError:
        raise
    except RegraftError:  # the list is for the report alone
        return None
