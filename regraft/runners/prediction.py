"""Runs a batch prediction, wherever the settings say."""

from collections.abc import Sequence
from typing import NamedTuple

from regraft import progress, storage
from regraft.errors import Problems, RegraftError
from regraft.inference.batch import output
from regraft.inference.batch.output import BatchSummary
from regraft.inference.batch.run import folder_for, predict_batch
from regraft.inference.load import find_model
from regraft.runners import local, preflight, remote, submission
from regraft.runners.display import display
from regraft.settings import PredictionSettings, PredictOptions
from regraft.storage import outputs


class Predicted(NamedTuple):
    folder: str
    url: str = ""  # in a cloud, the run's page
    finished: bool = True


def here(settings: PredictionSettings, paths: Sequence[str]) -> Predicted:
    """Predicts in this process: there is only one step, so a runner would add nothing but its start-up."""
    model = find_model(str(settings.model), settings.only(PredictOptions))
    return Predicted(predict_batch(model, paths, settings.out, settings).folder)


def elsewhere(settings: PredictionSettings, wait: bool) -> Predicted:
    """Runs the pipeline in containers or in a cloud."""
    out = storage.resolve(settings.out)
    outputs.refuse_outputs_inside([storage.resolve(settings.data)], out)
    # Chosen now, so that the results can be found.
    settings = settings.model_copy(update={"out": (out := folder_for(out, settings.dated)), "dated": False})
    with display() as show:
        if settings.on not in preflight.PLATFORMS:
            output.refuse_unfit_folder(out)
            local.run(settings.model_copy(update={"fail_on_drift": False}), show)
            return Predicted(out)
        with progress.redirect_events(show), submission.encrypted(settings.cloud):
            return _in_cloud(settings, wait)


def _in_cloud(settings: PredictionSettings, wait: bool) -> Predicted:
    problems = Problems()
    prepared = submission.prepare(preflight.check(settings, problems), problems)
    folder, before = prepared.folder, _time_of(prepared.folder)
    url, cause = remote.submit(prepared, wait)
    if not wait:
        return Predicted(folder, url, finished=False)
    # A run that failed on drift has written its results all the same.
    if cause and _time_of(folder) == before:
        raise RegraftError(f"{cause}\nThe logs are at {url}")
    if folder != settings.out:
        output.copy(folder, settings.out)
    return Predicted(settings.out, url)


def _time_of(folder: str) -> str:
    return BatchSummary.read(folder).time if BatchSummary.is_in(folder) else ""
