"""Vertex AI's schedules."""

import contextlib
from typing import Any

from google.api_core import exceptions

from regraft import vertex_client
from regraft.errors import RegraftError
from regraft.runners.compile import PipelineSpec
from regraft.runners.service import SCHEDULE_PREFIX, Schedule, Scheduler, half_replaced
from regraft.runners.vertex import pipeline_job
from regraft.settings.cloud import Cloud


class VertexScheduler(Scheduler):
    def __init__(self, cloud: Cloud) -> None:
        if not (cloud.project and cloud.region):
            raise RegraftError(
                "Schedules need --project and --region. Give those, or a --config that has them."
            )
        self._cloud, self._client = cloud, vertex_client.connect("Schedule", cloud)
        self._place = vertex_client.location(cloud)

    def _fetch(self) -> list[Any]:
        with vertex_client.translate_errors(self._cloud):
            listed = self._client.list_schedules(parent=self._place, **vertex_client.retry_options())
            return sorted(listed, key=lambda stored: (stored.create_time, stored.name))

    def _describe(self, stored: Any) -> Schedule:
        state = stored.state.name.lower()
        time = state == "active" and stored.next_run_time
        name = stored.display_name.removeprefix(SCHEDULE_PREFIX)
        return Schedule(name, stored.cron, state, f"{time:%Y-%m-%d %H:%M} UTC" if time else "")

    def _set_active(self, stored: Any, active: bool) -> None:
        with vertex_client.translate_errors(self._cloud):
            if active and stored.state.name != "ACTIVE":
                self._client.resume_schedule(name=stored.name, catch_up=False, timeout=60)
            elif not active and stored.state.name == "ACTIVE":
                self._client.pause_schedule(name=stored.name, timeout=60)

    def _delete(self, schedules: list[Any]) -> None:
        for stored in schedules:
            with vertex_client.translate_errors(self._cloud), contextlib.suppress(exceptions.NotFound):
                self._client.delete_schedule(name=stored.name, timeout=60).result(300)

    def replace(self, name: str, pipeline: PipelineSpec, root: str) -> tuple[bool, bool]:
        cron = f"TZ={self._cloud.time_zone} {' '.join(str(self._cloud.cron).split())}"
        job = pipeline_job(self._cloud, pipeline, SCHEDULE_PREFIX + name, root)
        earlier = self._list(name)
        paused = any(stored.state.name == "PAUSED" for stored in earlier)
        schedule = {
            "display_name": SCHEDULE_PREFIX + name,
            "cron": cron,
            "create_pipeline_job_request": {"parent": self._place, "pipeline_job": job},
            # The first limits only the starting of runs. The second is what keeps them apart.
            "max_concurrent_run_count": 1,
            "max_concurrent_active_run_count": 1,
        }
        # The new one first, so that a failure leaves one or two, and never none.
        with vertex_client.translate_errors(self._cloud):
            new = self._client.create_schedule({"parent": self._place, "schedule": schedule}, timeout=120)
        try:
            if paused:
                with vertex_client.translate_errors(self._cloud):
                    self._client.pause_schedule(name=new.name, timeout=60)
            # Listed again, so that of two applied at once the later remains.
            self._delete([other for other in self._list(name) if other.create_time < new.create_time])
        except RegraftError as error:
            raise half_replaced(error) from None
        return bool(earlier), paused
