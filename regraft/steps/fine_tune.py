"""The fine_tune step."""

import os
import tempfile
from typing import Any, NamedTuple

from regraft import progress, storage
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import VALIDATION
from regraft.evaluation.reference import Observable, Reference
from regraft.model_card import Epoch, Lineage, ModelCard
from regraft.records.manifest import Manifest
from regraft.settings import ClassifierOptions
from regraft.steps._artifacts import Artifact, local_copy, location
from regraft.steps._context import read_checked_settings, step
from regraft.storage import fingerprints, outputs
from regraft.tasks import task_named
from regraft.tasks.settings import TaskSettings
from regraft.training import resume
from regraft.training.protocol import Devices, Job, Start


class Frozen(NamedTuple):
    """For small data: the features and the backbone, from which a head is fitted on every example."""

    features: str
    backbone: str


@step
def run(
    records: Artifact,
    model: Artifact,
    start: Artifact,
    scratch_model: str,
    work: str,
    features: Artifact = None,
    backbone: Artifact = None,
    **settings: Any,
) -> None:
    options = read_checked_settings(**settings)
    is_small = features and backbone and Manifest.read(location(records)).cross_validated
    frozen = Frozen(location(features), local_copy(backbone)) if is_small else None
    fine_tune(
        location(records),
        Start(local_copy(start), scratch_model),
        location(model),
        options,
        work,
        None,
        frozen,
    )


def fine_tune(
    records: str,
    start: Start,
    out: str,
    options: TaskSettings,
    work: str = "",
    devices: Devices | None = None,
    frozen: Frozen | None = None,
) -> ModelCard:
    """Trains and writes a model folder. Resume state and logs go to `work`; without it they are not kept."""
    from regraft.training.devices import aborting_if_peer_lost, visible_devices

    if not work:
        with tempfile.TemporaryDirectory() as scratch:
            return fine_tune(records, start, out, options, scratch, devices, frozen)
    with aborting_if_peer_lost():
        return _train(
            records, start, out, options, storage.resolve(work), devices or visible_devices(), frozen
        )


def _train(
    records: str,
    start: Start,
    out: str,
    options: TaskSettings,
    work: str,
    devices: Devices,
    frozen: Frozen | None,
) -> ModelCard:
    from regraft.classification import small_data
    from regraft.training.devices import describe, from_chief
    from regraft.training.loop import train

    manifest = Manifest.read(records)
    if frozen and not small_data.may_fine_tune(manifest, options.target_precision):
        progress.note("No fine-tuning: the data is too small to hold enough of it out")
        card = None if devices.worker else _fit_head(frozen, start, out, options, [], {})
        from_chief(devices, [0.0])
        return card or ModelCard.read(out)
    # Caches, logs and locks need a disk. A machine other than the first keeps its own apart.
    local_work = outputs.local_dir(work) + (f"/worker-{devices.worker}" if devices.worker else "")
    job = task_named(manifest.task).job(records, start, options, devices, local_work)
    recipe = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in job.recipe)
    progress.note(f"{describe(devices)}; {recipe}")
    is_of_use = job.can_gain(records, start)

    # The starting weights go in by value: a rerun of the earlier steps gives them a new path.
    key = fingerprints.of_values(
        fingerprints.of_bytes(manifest.to_bytes()),
        fingerprints.of_weights(job.state),
        job.made_from.model_dump(),
        devices.precision,
        job.measure,
    )[:16]
    state_folder = f"{work}/resume/{key}"
    os.makedirs(f"{local_work}/resume/{key}", exist_ok=True)
    with storage.locked(f"{local_work}/resume/{key}/lock", f"The training state {state_folder}"):
        logs = f"{local_work}/tensorboard/{key}"
        if is_of_use:
            position = train(job, devices, state_folder, logs)
        else:
            position = resume.Position(history=ModelCard.read(start.folder).history[:1])
        card = None
        if not devices.worker:
            validated = manifest.split(VALIDATION).examples
            if frozen and not small_data.beats_the_head(
                position.history, position.best_epoch or 0, validated
            ):
                progress.note(
                    f"Keeping a head: no epoch clearly beat it on {validated:,} validation examples"
                )
                card = _fit_head(frozen, start, out, options, position.history, job.made_from.settings)
            else:
                with outputs.staged(out, ModelCard.FILE) as staging:
                    ExampleIndex.read(records).lineage_after(Lineage.inherited(start.folder)).write(staging)
                    card = _export(job, position, manifest.task, describe(devices), staging)
            with resume.warning_if_storage_fails(f"TensorBoard's logs were not copied to {work}"):
                for entry in storage.walk(logs) if is_of_use and storage.is_remote(work) else ():
                    storage.copy(f"{logs}/{entry.name}", f"{work}/tensorboard/{key}/{entry.name}")
        # A machine that left early would look to the others like one that had failed.
        from_chief(devices, [0.0])
        # Last, so that a job that loses a worker even now is not trained all over again.
        if not devices.worker:
            resume.discard(state_folder)
    return card or ModelCard.read(out)


def _fit_head(
    frozen: Frozen,
    start: Start,
    out: str,
    options: TaskSettings,
    history: list[Epoch],
    training: dict[str, Any],
) -> ModelCard:
    """Cross-validates the starting model's kind of head, and fits it on every example."""
    from regraft.classification.fitting import FinalOptions

    card = ModelCard.read(start.folder)
    classifier = card.made_from.settings["fit_classifier"]["classifier"]
    fitted = {"classifier": classifier, "history": history, "training": training}
    final = FinalOptions(**dict(options.only(ClassifierOptions)) | fitted)
    task_named(card.task).features.fit_classifier(*frozen, out, final, True)
    return ModelCard.read(out)


def _export(job: Job, position: resume.Position, task: str, device_summary: str, folder: str) -> ModelCard:
    best = job.keep(position.best_epoch or 0)
    cause = ": no epoch beat it" if len(position.history) > 1 else ""
    progress.note(f"Keeping epoch {best}" if best else f"Keeping the starting model{cause}")
    labels, network = job.export(folder)
    if isinstance(job, Observable):
        Reference.write(job.observe(), folder)
    card = ModelCard.create(
        task=task,
        labels=labels,
        network=network,
        made_from=job.made_from,
        history=position.history,
        best_epoch=best,
        measure=job.measure,
        trained_on=device_summary,
        **job.card_fields(),
    )
    card.write(folder)
    return card
