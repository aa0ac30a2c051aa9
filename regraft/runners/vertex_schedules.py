"""Vertex AI's schedules. One holds a frozen copy of the pipeline, so a change replaces it."""

import contextlib
from dataclasses import dataclass
from typing import Any

from google.api_core import exceptions

from regraft import vertex_client
from regraft.errors import RegraftError, join_first
from regraft.settings.cloud import Cloud

_PREFIX = "regraft-"


@dataclass(frozen=True)
class Schedule:
    name: str
    cron: str  # with its time zone
    state: str
    next_run: str


class Schedules:
    def __init__(self, cloud: Cloud) -> None:
        if not (cloud.project and cloud.region):
            raise RegraftError(
                "Schedules need --project and --region. Give those, or a --config that has them."
            )
        self._cloud, self._client = cloud, vertex_client.connect("Schedule", cloud)
        self._parent = vertex_client.location(cloud)

    def _stored(self, name: str = "") -> list[Any]:
        """Ours, or those of one name; the oldest first."""
        with vertex_client.translate_errors(self._cloud):
            listed = list(self._client.list_schedules(parent=self._parent, **vertex_client.retry_options()))
        ours = [found for found in listed if found.display_name.startswith(_PREFIX)]
        if name:
            ours = [found for found in ours if found.display_name == _PREFIX + name]
        return sorted(ours, key=lambda schedule: (schedule.create_time, schedule.name))

    def _named(self, name: str) -> list[Any]:
        if not name or not (found := self._stored(name)):
            known = join_first(schedule.name for schedule in self.every()) or "none"
            raise RegraftError(f'There is no schedule "{name}" in {self._parent}. There are: {known}.')
        return found

    def every(self) -> list[Schedule]:
        schedules = []
        for found in self._stored():
            name, state = found.display_name.removeprefix(_PREFIX), found.state.name.lower()
            due = state == "active" and found.next_run_time
            schedules.append(Schedule(name, found.cron, state, f"{due:%Y-%m-%d %H:%M} UTC" if due else ""))
        return schedules

    def pause(self, name: str) -> None:
        for found in self._named(name):
            if found.state.name == "ACTIVE":
                with vertex_client.translate_errors(self._cloud):
                    self._client.pause_schedule(name=found.name, timeout=60)

    def resume(self, name: str) -> None:
        """Runs that were missed are not made up for."""
        if (found := self._named(name)[-1]).state.name != "ACTIVE":
            with vertex_client.translate_errors(self._cloud):
                self._client.resume_schedule(name=found.name, catch_up=False, timeout=60)

    def delete(self, name: str) -> None:
        self._delete(self._named(name))

    def _delete(self, schedules: list[Any]) -> None:
        for found in schedules:
            with vertex_client.translate_errors(self._cloud), contextlib.suppress(exceptions.NotFound):
                self._client.delete_schedule(name=found.name, timeout=60).result(300)

    def replace(self, name: str, cron: str, job: Any) -> tuple[bool, bool]:
        """Returns whether there was one before, and whether that was paused, as the new one then is."""
        earlier = self._stored(name)
        paused = any(found.state.name == "PAUSED" for found in earlier)
        schedule = {
            "display_name": _PREFIX + name,
            "cron": cron,
            "create_pipeline_job_request": {"parent": self._parent, "pipeline_job": job},
            # The first limits only the starting of runs. The second is what keeps them apart.
            "max_concurrent_run_count": 1,
            "max_concurrent_active_run_count": 1,
        }
        # The new one first, so that a failure leaves one or two, and never none.
        with vertex_client.translate_errors(self._cloud):
            made = self._client.create_schedule({"parent": self._parent, "schedule": schedule}, timeout=120)
        try:
            if paused:
                with vertex_client.translate_errors(self._cloud):
                    self._client.pause_schedule(name=made.name, timeout=60)
            # Listed again, so that of two applied at once the later remains.
            self._delete([found for found in self._stored(name) if found.create_time < made.create_time])
        except RegraftError as error:
            raise RegraftError(
                f"{error}\nThe new schedule stands, and so may the old one. Apply again."
            ) from None
        return bool(earlier), paused
