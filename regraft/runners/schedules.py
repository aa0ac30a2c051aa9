"""Schedules on Vertex AI. One holds a frozen copy of the pipeline, so a change replaces it."""

import contextlib
import datetime
import re
from dataclasses import dataclass
from typing import Any

from google.api_core import exceptions

from regraft import storage, vertex_api
from regraft.checkpoints import locate
from regraft.cloud import Cloud
from regraft.errors import Problems, RegraftError, some
from regraft.evaluation import results
from regraft.registry import addresses
from regraft.registry.folder import Mark
from regraft.runners import remote, running, staging, timing
from regraft.runners.compiling import compiled, task_of
from regraft.runners.vertex import pipeline_job
from regraft.settings import Settings
from regraft.task import list_data

_PREFIX = "regraft-"
_MAX_ADDRESSES = 3


@dataclass(frozen=True)
class Schedule:
    name: str
    cron: str  # with its time zone
    state: str
    next_run: str


@dataclass(frozen=True)
class Applied:
    times: list[datetime.datetime]
    results: str
    replaced: bool
    paused: bool


class Schedules:
    def __init__(self, cloud: Cloud) -> None:
        if not (cloud.project and cloud.region):
            raise RegraftError(
                "Schedules need --project and --region. Give those, or a --config that has them."
            )
        self._cloud, self._client = cloud, vertex_api.connect("Schedule", cloud)

    def _stored(self, name: str = "") -> list[Any]:
        """Ours, or those of one name; the oldest first."""
        with vertex_api.asking(self._cloud):
            every = list(
                self._client.list_schedules(parent=vertex_api.location(self._cloud), **vertex_api.patiently())
            )
        ours = [
            s
            for s in every
            if s.display_name.startswith(_PREFIX) and name in ("", s.display_name[len(_PREFIX) :])
        ]
        return sorted(ours, key=lambda schedule: (schedule.create_time, schedule.name))

    def _named(self, name: str) -> list[Any]:
        if not name or not (found := self._stored(name)):
            known = some(schedule.name for schedule in self.every()) or "none"
            raise RegraftError(
                f'There is no schedule "{name}" in {vertex_api.location(self._cloud)}. There are: {known}.'
            )
        return found

    def every(self) -> list[Schedule]:
        return [
            Schedule(
                found.display_name.removeprefix(_PREFIX),
                found.cron,
                found.state.name.lower(),
                f"{found.next_run_time:%Y-%m-%d %H:%M} UTC"
                if found.state.name == "ACTIVE" and found.next_run_time
                else "",
            )
            for found in self._stored()
        ]

    def pause(self, name: str) -> None:
        for found in self._named(name):
            if found.state.name == "ACTIVE":
                with vertex_api.asking(self._cloud):
                    self._client.pause_schedule(name=found.name, timeout=60)

    def resume(self, name: str) -> None:
        """Runs that were missed are not made up for."""
        if (found := self._named(name)[-1]).state.name != "ACTIVE":
            with vertex_api.asking(self._cloud):
                self._client.resume_schedule(name=found.name, catch_up=False, timeout=60)

    def delete(self, name: str) -> None:
        self._delete(self._named(name))

    def _delete(self, schedules: list[Any]) -> None:
        for found in schedules:
            with vertex_api.asking(self._cloud), contextlib.suppress(exceptions.NotFound):
                self._client.delete_schedule(name=found.name, timeout=60).result(300)

    def replace(self, name: str, cron: str, job: Any) -> tuple[bool, bool]:
        """Returns whether there was one before, and whether that was paused, as the new one then is."""
        earlier = self._stored(name)
        paused = any(found.state.name == "PAUSED" for found in earlier)
        parent = vertex_api.location(self._cloud)
        schedule = {
            "display_name": _PREFIX + name,
            "cron": cron,
            "create_pipeline_job_request": {"parent": parent, "pipeline_job": job},
            # The first limits only the starting of runs. The second is what keeps them apart.
            "max_concurrent_run_count": 1,
            "max_concurrent_active_run_count": 1,
        }
        # The new one first, so that a failure leaves one or two, and never none.
        with vertex_api.asking(self._cloud):
            made = self._client.create_schedule({"parent": parent, "schedule": schedule}, timeout=120)
        try:
            if paused:
                with vertex_api.asking(self._cloud):
                    self._client.pause_schedule(name=made.name, timeout=60)
            # Listed again, so that of two applied at once the later remains.
            self._delete([found for found in self._stored(name) if found.create_time < made.create_time])
        except RegraftError as error:
            raise RegraftError(
                f"{error}\nThe new schedule stands, and so may the old one. Apply again."
            ) from None
        return bool(earlier), paused


def apply(name: str, settings: Settings) -> Applied:
    settings = settings.model_copy(update={"on": "vertex"}).only(Settings)
    cloud, problems = settings.cloud, Problems()
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,39}", name):
        problems.messages.append(
            f'"{name}" cannot name a schedule. Use up to 40 of a-z, 0-9 and -, like weekly.'
        )
    for check in (remote.refuse_incomplete, _refuse_frozen_copies):
        with problems.collect():
            check(settings)
    with problems.collect():
        times = timing.next_runs(cloud.cron or "", cloud.time_zone)
    with problems.collect():
        notify = _addresses(cloud.notify or "")
    problems.raise_any()
    out = settings.out and storage.resolve(settings.out)
    folder = out if storage.is_bucket(out) else f"{cloud.bucket}/regraft/schedules/{name}"
    # A wrong path would otherwise come to light only with the first run, days from now.
    running.refuse_misplaced(settings, folder)
    list_data(task := task_of(settings), settings.data, settings)
    if settings.model and settings.mode != "scratch":
        locate.locate(
            addresses.spelt_out(settings.model, cloud)
            if addresses.is_vertex(settings.model)
            else settings.model
        )
    results.refuse_unfit_folder(folder)
    staged, uploads = staging.plan(settings.model_copy(update={"task": task}), str(cloud.bucket))
    job = pipeline_job(
        cloud, compiled(staged, f"{folder}/work", folder, notify), _PREFIX + name, f"{folder}/steps"
    )
    staging.upload(uploads)
    cron = f"TZ={cloud.time_zone} {' '.join(str(cloud.cron).split())}"
    return Applied(times, folder, *Schedules(cloud).replace(name, cron, job))


def _refuse_frozen_copies(settings: Settings) -> None:
    if not settings.data or not settings.registry:
        raise RegraftError("A schedule needs --data, and a --registry in which each run's outcome is kept.")
    named = [*settings.data_paths().values(), settings.base_dir, settings.label_names]
    local = [path for path in named if path and remote.is_local(path)]
    if settings.model and locate.is_on_disk(settings.model) and Mark.is_in(storage.resolve(settings.model)):
        local.append(settings.model)
    if local:
        raise RegraftError(
            f"A schedule cannot read {some(local)} on this machine: it would use today's copy for ever.\n"
            "Keep that under gs://, or run regraft from this machine's crontab."
        )


def _addresses(notify: str) -> list[str]:
    found = [] if notify == "none" else notify.replace(",", " ").split() or [""]
    if len(found) > _MAX_ADDRESSES or not all(re.fullmatch(r"[^@{}]+@[^@{}]+\.\w+", text) for text in found):
        raise RegraftError(
            f"Someone must hear of a failed run. Give --notify up to {_MAX_ADDRESSES} e-mail addresses, "
            'with commas, or "none" if an alert of your own watches.'
        )
    return found
