"""Vertex AI Pipelines.

This uses the SDK's service client. Its PipelineJob class would also create a missing bucket, grant roles on
it and ask Resource Manager about it, none of which the user asked for.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import google.auth
import requests
import yaml
from google.api_core import exceptions, retry
from google.auth import exceptions as auth_exceptions
from google.auth.credentials import AnonymousCredentials
from google.cloud import aiplatform_v1

from regraft.cloud import Cloud
from regraft.errors import RegraftError
from regraft.runners.compiling import Compiled
from regraft.runners.service import State, Status
from regraft.storage.basics import retry_seconds

_SIGN_IN = "Sign in with: gcloud auth application-default login"
_STATES: dict[str, State] = {
    "RUNNING": "running",
    "SUCCEEDED": "succeeded",
    "SKIPPED": "reused",  # which is how a cache hit shows
    "FAILED": "failed",
    "CANCELLED": "failed",
}


def quota_remedy(cloud: Cloud) -> str:
    return (
        f'Pipeline steps count against the "Custom model training" quotas of the Vertex AI API in '
        f"{cloud.region}, "
        "not against Compute Engine's.\n"
        f"Ask for more at https://console.cloud.google.com/iam-admin/quotas?project={cloud.project}, "
        "or try another --region or --accelerator."
    )


class Vertex:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud, self._job = cloud, ""
        endpoint = cloud.endpoint or f"{cloud.region}-aiplatform.googleapis.com"
        with self._asking():
            # A token is never sent unencrypted.
            plain = endpoint.startswith("http://")
            scopes = ["https://www.googleapis.com/auth/cloud-platform"]
            credentials = AnonymousCredentials() if plain else google.auth.default(scopes)[0]
        self._client = aiplatform_v1.PipelineServiceClient(
            credentials=credentials, transport="rest", client_options={"api_endpoint": endpoint}
        )

    def submit(self, pipeline: Compiled, name: str, root: str) -> str:
        cloud = self._cloud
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
        parent = f"projects/{cloud.project}/locations/{cloud.region}"
        with self._asking():
            self._job = self._client.create_pipeline_job(
                parent=parent, pipeline_job=job, pipeline_job_id=name, timeout=120
            ).name
        return f"https://console.cloud.google.com/vertex-ai/locations/{cloud.region}/pipelines/runs/{name}?project={cloud.project}"

    def status(self) -> Status:
        with self._asking():
            job = self._client.get_pipeline_job(
                name=self._job, retry=retry.Retry(timeout=retry_seconds()), timeout=60
            )
        tasks = list(job.job_detail.task_details)
        error = "\n".join(dict.fromkeys(filter(None, (item.error.message for item in (*tasks, job)))))
        if "quota" in error.lower() or "RESOURCE_EXHAUSTED" in error:
            error += f"\n{quota_remedy(self._cloud)}"
        elif "permission" in error.lower():
            error += f"\nregraft run --dry-run lists the roles that {self._cloud.service_account} needs."
        return Status(_state(job), {task.task_name: _state(task) for task in tasks}, error)

    @contextlib.contextmanager
    def _asking(self) -> Iterator[None]:
        cloud = self._cloud
        try:
            yield
        except (auth_exceptions.GoogleAuthError, exceptions.Unauthorized) as error:
            raise RegraftError(
                f"Vertex AI has no valid credentials of yours ({error}).\n{_SIGN_IN}"
            ) from None
        except exceptions.TooManyRequests as error:
            raise RegraftError(
                f"Vertex AI refused for lack of quota: {_said(error)}\n{quota_remedy(cloud)}"
            ) from None
        except exceptions.Forbidden as error:
            raise RegraftError(
                f"Vertex AI refused permission: {_said(error)}\n"
                f"You need roles/aiplatform.user in {cloud.project}, "
                f"and roles/iam.serviceAccountUser on {cloud.service_account}. "
                "The API aiplatform.googleapis.com must be enabled."
            ) from None
        except exceptions.ClientError as error:
            raise RegraftError(
                f"Vertex AI refused the request: {_said(error)}\n"
                f"Check it, and the roles, with regraft run --dry-run."
            ) from None
        except (exceptions.GoogleAPIError, requests.RequestException) as error:
            raise RegraftError(
                f"Vertex AI could not be reached: {error}\n"
                f"Look for the run in the console before you start another."
            ) from None


def _said(error: Any) -> str:
    """Without the request's address, which the client puts first."""
    return str(error.message).partition(": ")[2] or str(error.message)


def _state(item: Any) -> State:
    return _STATES.get(item.state.name.removeprefix("PIPELINE_STATE_"), "waiting")
