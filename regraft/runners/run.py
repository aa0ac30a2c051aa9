"""regraft.run: the whole pipeline, wherever the settings say."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regraft import progress, storage
from regraft.clock import Clock
from regraft.display import display
from regraft.errors import RegraftError
from regraft.evaluation import notebook, run_outputs
from regraft.evaluation.leaderboard import Leaderboard
from regraft.evaluation.verdict import Verdict
from regraft.model_card import REFUSED_MODEL, ModelCard
from regraft.registry import addresses
from regraft.runners import local, new_labels, preflight, remote, submission
from regraft.storage import outputs
from regraft.storage.frames import Data
from regraft.tasks import output_files
from regraft.tasks.settings import Settings


@dataclass(frozen=True)
class Result:
    """The outcome of a run. A path in a bucket or on the web is a string."""

    metrics: dict[str, Any]  # empty for a run in a cloud that was not waited for
    model: Path | str  # with a registry, its current model; the folder is missing while it has none
    report: Path | str
    records: Path | None  # None if they are in a bucket, and with a registry
    log: Path | str  # in a cloud, the run's page
    verdict: dict[str, Any] | None = None  # with a registry
    refused_model: Path | str | None = None  # the model that `metrics` describe, if it is not the current one

    @property
    def leaderboard(self) -> Leaderboard:
        """A classifier's candidates. It is empty for another task."""
        return Leaderboard.beside(str(self.refused_model or self.model))

    @property
    def to_label(self) -> Path | str | None:
        """With `classes` and unlabelled examples, the table of those that are most worth labelling."""
        path = f"{os.path.dirname(self.report)}/{run_outputs.TO_LABEL}"
        return type(self.report)(path) if storage.is_file(path) else None

    def _repr_html_(self) -> str | None:
        return notebook.of_run(self.metrics, self.verdict, self.leaderboard, str(self.report))


def run(settings: Settings | Data, quiet: bool = False, wait: bool = True, **flags: Any) -> Result:
    """Runs the whole pipeline.

    Args:
        settings: The data, the output folder, and how and where to train. Or only the data.
        quiet: Whether to hide the progress display.
        wait: Whether to wait for a run in a cloud. Any other run is always waited for.
        flags: Further settings, like `out`.

    Raises:
        RegraftError: The settings are unusable, a step failed, or with `fail_on_refusal` the gate refused.
    """
    settings = Settings.of(settings, flags)
    result = to_the_end(settings, quiet, wait)
    if settings.fail_on_refusal and result.verdict:
        Verdict(**result.verdict).raise_if_refused()
    return result


def to_the_end(settings: Settings, quiet: bool = False, wait: bool = True) -> Result:
    """Runs the pipeline. If it is waited for, a refusal is left to the caller, who then has the results."""
    if not settings.data or not settings.out:
        raise RegraftError(
            "A run needs data and an output folder, like: regraft run photos --out runs/photos"
        )
    running = Clock(settings.seconds)
    out = storage.resolve(settings.out)
    refuse_misplaced(settings, out)
    is_watched = wait or settings.on not in preflight.PLATFORMS
    settings = settings.model_copy(
        update={"out": out} | ({"fail_on_refusal": False} if is_watched and settings.fail_on_refusal else {})
    )
    records = None
    finished = True
    log: Path | str
    with display(quiet) as show:
        with progress.redirect_events(show):
            settings = new_labels.added_to(settings)
        if settings.on in preflight.PLATFORMS:
            with progress.redirect_events(show), submission.encrypted(settings.cloud):
                out, log = remote.run(settings, wait)
            finished = wait
        else:
            run_outputs.refuse_unfit_folder(
                out, [*output_files(), *[run_outputs.TO_LABEL] * bool(settings.classes)]
            )
            records, log = local.run(settings, show, running)
    metrics = _read_json(f"{out}/{run_outputs.METRICS}") if finished else {}
    verdict = _read_json(f"{out}/{Verdict.FILE}") if finished else {}
    as_path = str if storage.is_remote(out) else Path
    model = as_path(f"{out}/model")
    report = as_path(f"{out}/{run_outputs.REPORT}")
    refused = f"{out}/{REFUSED_MODEL}"
    refused_model = as_path(refused) if verdict and ModelCard.is_in(refused) else None
    return Result(metrics, model, report, records, log, verdict or None, refused_model)


def _read_json(path: str) -> dict[str, Any]:
    return json.loads(storage.read_bytes(path)) if storage.is_file(path) else {}


def refuse_misplaced(settings: Settings, out: str) -> None:
    data = list(map(storage.resolve, settings.data_paths().values()))
    outputs.refuse_outputs_inside(data, out)
    if not settings.registry or addresses.is_vertex(settings.registry):
        return
    outputs.refuse_outputs_inside(data, registry := storage.resolve(settings.registry))
    run_folders = tuple(f"{out}/{name}/" for name in ("work", "model", REFUSED_MODEL))
    if f"{out}/".startswith(f"{registry}/") or f"{registry}/".startswith(run_folders):
        raise RegraftError(f"The registry needs a folder of its own. Try --registry {out}/registry.")
