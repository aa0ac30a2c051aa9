"""The fine_tune step."""

import dataclasses
import os
import tempfile
from typing import TYPE_CHECKING, Any, NamedTuple

from regraft import clock, progress, storage
from regraft.clock import Clock
from regraft.evaluation.leaderboard import Leaderboard
from regraft.model_card import Epoch, ModelCard
from regraft.records.manifest import Manifest
from regraft.settings import ClassifierOptions
from regraft.steps import _metadata
from regraft.steps._artifacts import Artifact, local_copy, location
from regraft.steps._context import read_checked_settings, step
from regraft.storage import outputs
from regraft.tasks import task_named
from regraft.tasks.settings import TaskSettings
from regraft.training.protocol import Devices, Start

if TYPE_CHECKING:
    from regraft.steps._training import Setup


class Frozen(NamedTuple):
    """The features that the starting model's head was fitted on, and the output of strip_head."""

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
    registry: str = "",
    **settings: Any,
) -> None:
    options = read_checked_settings(**settings)
    with clock.of_step(work, options.seconds, reserved=options.export_seconds) as running:
        frozen = Frozen(location(features), local_copy(backbone)) if features and backbone else None
        begin = Start(local_copy(start), scratch_model)
        fine_tune(
            location(records), begin, location(model), options, work, None, frozen, running, bool(registry)
        )
    model.metadata.update(_metadata.of_model(location(model)))


def fine_tune(
    records: str,
    start: Start,
    out: str,
    options: TaskSettings,
    work: str = "",
    devices: Devices | None = None,
    frozen: Frozen | None = None,
    running: Clock | None = None,
    is_gated: bool = False,
) -> ModelCard:
    """Trains and writes a model folder. Resume state and logs go to `work`; without it they are not kept."""
    running = running or Clock(options.seconds)
    from regraft.classification import small_data
    from regraft.classification.judging import HELD_OUT
    from regraft.steps._training import Setup
    from regraft.training.devices import aborting_if_peer_lost, from_chief, visible_devices

    with tempfile.TemporaryDirectory() as scratch, aborting_if_peer_lost():
        work = storage.resolve(work) if work else scratch
        devices = devices or visible_devices()
        if options.precision == "float32":
            devices = dataclasses.replace(devices, precision="float32")
        setup = Setup(records, options, work, devices, running, is_gated)
        manifest = Manifest.read(records)
        if frozen and not small_data.may_fine_tune(manifest, options):
            progress.note("No fine-tuning: the data is too small to hold enough of it out")
            if not setup.devices.worker:
                _keep_head(frozen, start, out, options)
        elif frozen and os.path.isfile(f"{start.folder}/{HELD_OUT}"):
            _search(setup, start, frozen, out, scratch)
        else:
            _train(setup, start, out)
        # The other workers wait for the model.
        from_chief(setup.devices, [0.0])
    return ModelCard.read(out)


def _search(setup: "Setup", start: Start, frozen: Frozen, out: str, scratch: str) -> None:
    from regraft.steps._tuning_search import TuningSearch

    search = TuningSearch(setup, start.folder, *frozen, scratch)
    with search.run():
        if setup.devices.worker:
            pass
        elif Manifest.read(setup.records).cross_validated and not search.is_tuned:
            _fit_head(frozen, start, out, setup.options, search.history, search.settings, search.board)
        else:
            with outputs.staged(out, ModelCard.FILE) as staging:
                search.write(staging)


def _train(setup: "Setup", start: Start, out: str) -> None:
    """Trains as the settings say, where there is no frozen model to hold."""
    from regraft.steps._training import Training

    training = Training(setup, start)
    with training.fitted():
        if setup.devices.worker:
            return
        history = training.position.history
        best = training.job.keep(training.position.best_epoch or 0)
        board = Leaderboard.beside(start.folder)
        if task_named(Manifest.read(setup.records).task).frozen_features and history[-1].epoch:
            tuned = training.candidate(
                "fine-tuned" if start.folder else "from scratch", best or history[-1].epoch
            )
            board = board.plus([tuned.model_copy(update={"chosen": bool(best)})])
        cause = ": no epoch beat it" if len(history) > 1 else ""
        progress.note(f"Keeping epoch {best}" if best else f"Keeping the starting model{cause}")
        with outputs.staged(out, ModelCard.FILE) as staging:
            if board.candidates:
                board.write(staging)
            training.export(staging, best)


def _keep_head(frozen: Frozen, start: Start, out: str, options: TaskSettings) -> None:
    """Copies the starting model if fit_classifier has finished it, and otherwise fits its head again."""
    from regraft.classification.judging import HELD_OUT
    from regraft.steps._training import copy_model

    board = Leaderboard.beside(start.folder)
    if os.path.isfile(f"{start.folder}/{HELD_OUT}") or not os.path.isdir(f"{start.folder}/saved_model"):
        _fit_head(frozen, start, out, options, [], {}, board)
        return
    with outputs.staged(out, ModelCard.FILE) as staging:
        copy_model(start.folder, staging)
        board.write(staging)
        ModelCard.read(start.folder).write(staging)


def _fit_head(
    frozen: Frozen,
    start: Start,
    out: str,
    options: TaskSettings,
    history: list[Epoch],
    training: dict[str, Any],
    board: Leaderboard,
) -> None:
    """Cross-validates the starting model's kind of head, and fits it on every example."""
    from regraft.classification.fitting import FinalOptions

    card = ModelCard.read(start.folder)
    classifier = card.made_from.settings["fit_classifier"]["classifier"]
    # The heads are tried again, on folds.
    tuned = board.candidates[len(Leaderboard.beside(start.folder).candidates) :]
    fitted = {"classifier": classifier, "history": history, "training": training}
    fitted["board"] = board.model_copy(update={"candidates": tuned})
    final = FinalOptions(**dict(options.only(ClassifierOptions)) | fitted)
    task_named(card.task).features.fit_classifier(*frozen, out, final, True)
