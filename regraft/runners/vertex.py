"""Submits and polls runs on Vertex AI Pipelines."""

from typing import Any

import yaml
from google.cloud import aiplatform_v1

from regraft import vertex_client
from regraft.runners.compile import PipelineSpec
from regraft.runners.service import Status, state_of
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
        self._cloud, self._job = cloud, ""
        self._client = vertex_client.connect("Pipeline", cloud)

    def submit(self, pipeline: PipelineSpec, name: str, root: str) -> str:
        cloud, job = self._cloud, pipeline_job(self._cloud, pipeline, name, root)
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
