"""The fit_classifier step."""

from typing import Any

from regraft import clock
from regraft.settings import ClassifierOptions
from regraft.steps import _metadata
from regraft.steps._artifacts import Artifact, local_copy, location
from regraft.steps._context import read_settings, step
from regraft.tasks import task_named


@step
def run(
    features: Artifact,
    backbone: Artifact,
    model: Artifact,
    saved_model: bool,
    for_fine_tuning: bool = False,
    work: str = "",
    **settings: Any,
) -> None:
    from regraft.classification.features import Features
    from regraft.classification.fitting import StartOptions

    options = read_settings(StartOptions if for_fine_tuning else ClassifierOptions, **settings)
    task = task_named(Features.read(location(features)).task)
    with clock.of_step(work, options.seconds, reserved=options.export_seconds) as running:
        left = options.within(running.left())
        task.features.fit_classifier(
            location(features), local_copy(backbone), location(model), left, saved_model
        )
    model.metadata.update(_metadata.of_model(location(model)))
