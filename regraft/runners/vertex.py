"""Submits, polls and schedules runs on Vertex AI Pipelines."""

import contextlib
from typing import Any

import yaml
from google.api_core import exceptions
from google.cloud import aiplatform_v1

from regraft import vertex_client
from regraft.errors import RegraftError
from regraft.runners.compile import PipelineSpec
from regraft.runners.service import SCHEDULE_PREFIX, Schedule, Scheduler, Status, half_replaced, state_of
from regraft.settings.cloud import Cloud


def pipeline_job(cloud: Cloud, pipeline: PipelineSpec, name: str, root: str) -> Any:
    # Caching is left to each task: a setting for the whole job would cache check_inputs too.
    job = aiplatform_v1.PipelineJob(
        display_name=name,
        pipeline_spec=yaml.safe_load(pipeline.yaml),
        runtime_config={"gcs_output_directory": root},
        service_account=cloud.service_account,
        network=cloud.network,
        encryption_spec=cloud.encryption_key and {"kms_key_name": cloud.encryption_key},
        labels=cloud.labels,
    )
    for key, value in pipeline.parameters.items():
        job.runtime_config.parameter_values[key] = value
    return job


class Vertex:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._job = ""
        self._client = vertex_client.connect("Pipeline", cloud)

    def submit(self, pipeline: PipelineSpec, name: str, root: str) -> str:
        cloud = self._cloud
        job = pipeline_job(self._cloud, pipeline, name, root)
        with vertex_client.translate_errors(cloud):
            self._job = self._client.create_pipeline_job(
                parent=vertex_client.location(cloud), pipeline_job=job, pipeline_job_id=name, timeout=120
            ).name
        return f"https://console.cloud.google.com/vertex-ai/locations/{cloud.region}/pipelines/runs/{name}?project={cloud.project}"

    def status(self) -> Status:
        with vertex_client.translate_errors(self._cloud):
            job = self._client.get_pipeline_job(name=self._job, **vertex_client.retry_options())
        tasks = list(job.job_detail.task_details)
        error = "\n".join(dict.fromkeys(filter(None, (item.error.message for item in (*tasks, job)))))
        if "quota" in error.lower() or "RESOURCE_EXHAUSTED" in error:
            error += f"\n{vertex_client.quota_remedy(self._cloud)}"
        elif "permission" in error.lower():
            error += f"\nregraft run --dry-run lists the roles that {self._cloud.service_account} needs."
        steps = {task.task_name: state_of(task.state.name) for task in tasks}
        return Status(state_of(job.state.name), steps, error)


class VertexScheduler(Scheduler):
    def __init__(self, cloud: Cloud) -> None:
        if not (cloud.project and cloud.region):
            raise RegraftError(
                "Schedules need --project and --region. Give those, or a --config that has them."
            )
        self._cloud = cloud
        self._client = vertex_client.connect("Schedule", cloud)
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
