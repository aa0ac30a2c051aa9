"""Runs a batch prediction, wherever the settings say."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from regraft import progress, storage
from regraft.display import display
from regraft.errors import Problems, RegraftError
from regraft.inference.batch import output
from regraft.inference.batch.output import BatchSummary
from regraft.inference.batch.run import predict_batch
from regraft.inference.load import find_model
from regraft.runners import local, preflight, remote, submission
from regraft.runners.plans import plan_for
from regraft.storage import outputs
from regraft.tasks.settings import PredictionSettings


class Predicted(NamedTuple):
    folder: str
    url: str = ""  # in a cloud, the run's page
    finished: bool = True


def here(settings: PredictionSettings, paths: Sequence[str]) -> Predicted:
    """Predicts in this process: there is only one step, so a runner would add nothing but its start-up."""
    model = find_model(str(settings.model), settings)
    return Predicted(predict_batch(model, paths, settings.out, settings).folder)


def elsewhere(settings: PredictionSettings, wait: bool) -> Predicted:
    """Runs the pipeline in containers or in a cloud."""
    out = storage.resolve(settings.out)
    outputs.refuse_outputs_inside([storage.resolve(settings.data)], out)
    settings = settings.model_copy(update={"out": out})
    with display() as show:
        if settings.on in preflight.PLATFORMS:
            with progress.redirect_events(show), submission.encrypted(settings.cloud):
                return _in_cloud(settings, wait)
        if not settings.dated:
            output.refuse_unfit_folder(out)
        if settings.fail_on_drift:
            plan_for(settings).find_trained_model()  # which refuses one that cannot tell drift
        # The caller judges the results, after it has shown them.
        local.run(settings.model_copy(update={"fail_on_drift": False, "max_rejected": 1}), show)
    return Predicted(_latest(out, settings.dated)[0])


def _in_cloud(settings: PredictionSettings, wait: bool) -> Predicted:
    problems = Problems()
    prepared = submission.prepare(preflight.check(settings, problems), problems)
    before = _latest(prepared.folder, settings.dated)
    url, cause = remote.submit(prepared, wait)
    if not wait:
        return Predicted(prepared.folder, url, finished=False)
    # A run that failed on drift or on rejected rows has written its results all the same.
    if (latest := _latest(prepared.folder, settings.dated)) == before:
        raise RegraftError(f"{cause or 'The run left no results.'}\nThe logs are at {url}")
    if (out := settings.out + latest[0].removeprefix(prepared.folder)) != latest[0]:
        output.copy(latest[0], out)
    return Predicted(out, url)


def _latest(folder: str, dated: bool) -> tuple[str, str]:
    """Returns the folder of the newest results, and their time, which is empty if there are none."""
    if dated and storage.is_folder(folder):
        names = (entry.name for entry in storage.walk(folder))
        matches = (re.fullmatch(rf"(\d{{4}}-[^/]+Z)/{BatchSummary.FILE}", name) for name in names)
        folder += max((f"/{match[1]}" for match in matches if match), default="")
    return folder, BatchSummary.read(folder).time if BatchSummary.is_in(folder) else ""
