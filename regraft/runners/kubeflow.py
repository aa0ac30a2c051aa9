"""Submits and polls runs on a Kubeflow Pipelines 2 endpoint."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import kfp
import kfp_server_api
import urllib3

from regraft.errors import RegraftError
from regraft.runners.compile import PipelineSpec
from regraft.runners.service import Status, state_of
from regraft.settings.cloud import Cloud

TOKEN_VARIABLE = "REGRAFT_KUBEFLOW_TOKEN"


class Kubeflow:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud, self._run = cloud, ""
        with self._translate_errors(), warnings.catch_warnings(action="ignore"):
            self._client = kfp.Client(cloud.endpoint, existing_token=os.environ.get(TOKEN_VARIABLE))

    def submit(self, pipeline: PipelineSpec, name: str, root: str) -> str:
        # The client prints links of its own, and standard output may be meant for JSON.
        with self._translate_errors(), TemporaryDirectory() as scratch, contextlib.redirect_stdout(None):
            (path := Path(scratch, "pipeline.yaml")).write_bytes(pipeline.yaml)
            self._run = self._client.create_run_from_pipeline_package(
                str(path),
                arguments=pipeline.parameters,
                run_name=name,
                experiment_name="regraft",
                namespace=self._cloud.namespace,
                pipeline_root=root,
            ).run_id
        return f"{str(self._cloud.endpoint).rstrip('/')}/#/runs/details/{self._run}"

    def status(self) -> Status:
        with self._translate_errors():
            run = self._client.get_run(self._run)
        tasks = (run.run_details and run.run_details.task_details) or []
        steps = {task.display_name: state_of(task.state) for task in tasks}
        return Status(state_of(run.state), steps, (run.error and run.error.message) or "")

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        endpoint = self._cloud.endpoint
        try:
            yield
        except kfp_server_api.ApiException as error:
            remedy = f"Put a token in {TOKEN_VARIABLE}, and check" if error.status in (401, 403) else "Check"
            raise RegraftError(
                f"Kubeflow at {endpoint} answered {error.status}: {str(error.body)[:500]}\n"
                f"{remedy} the namespace in the cloud: settings."
            ) from None
        except (urllib3.exceptions.HTTPError, TimeoutError, ValueError) as error:
            raise RegraftError(
                f"No Kubeflow Pipelines answers at {endpoint} ({error}).\nCheck --endpoint."
            ) from None
