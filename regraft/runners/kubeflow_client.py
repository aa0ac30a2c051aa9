"""Connects to Kubeflow Pipelines 2, and translates its client's errors."""

import contextlib
import json
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import kfp
import kfp_server_api
import urllib3

from regraft import storage
from regraft.errors import RegraftError
from regraft.runners.compile import PipelineSpec
from regraft.settings.cloud import Cloud
from regraft.steps.executor import patch_kfp
from regraft.storage.retries import POLICY, RetryDeadline

TOKEN_VARIABLE = "REGRAFT_KUBEFLOW_TOKEN"
_EXPERIMENT = "regraft"
_TIMEOUT_SECONDS = 20


class _Client(kfp.Client):
    """Asks for the server's health once. kfp would log five tracebacks in 25 seconds, and hide the answer."""


def _ask_health(client: Any, **options: Any) -> Any:
    return client._healthz_api.healthz_service_get_healthz(_request_timeout=_TIMEOUT_SECONDS, **options)


patch_kfp(_Client, "get_kfp_healthz", _ask_health)


def _version(health: dict[str, Any]) -> str:
    """Reads the answer of the API server, or of the web interface before it."""
    match = re.search(r"\d+\.\d+", str(health.get("tag_name") or health.get("apiServerTagName")))
    return match[0] if match else "2.15"  # releases up to that one say "unknown"


class Connection:
    """A client whose endpoint, token and namespace have been tried. `cloud` has what the cluster told."""

    def __init__(self, cloud: Cloud) -> None:
        if not cloud.endpoint:
            raise RegraftError(
                "--on kubeflow needs --endpoint. Give that, or set it under cloud: in --config."
            )
        self.cloud = cloud
        with self.translate_errors(), warnings.catch_warnings(action="ignore"):
            self.client = _Client(cloud.endpoint, existing_token=os.environ.get(TOKEN_VARIABLE))
            health = json.loads(self.client.get_kfp_healthz(_preload_content=False).data)
        namespace = cloud.namespace
        if health.get("multi_user") and not (namespace := namespace or self.client.get_user_namespace()):
            raise RegraftError(
                f"Kubeflow at {cloud.endpoint} is a multi-user install. Give your --namespace."
            )
        version = cloud.kubeflow_version or _version(health)
        self.cloud = cloud.model_copy(update={"namespace": namespace, "kubeflow_version": version})
        with self.translate_errors():
            self.client.list_experiments(page_size=1, namespace=namespace)

    def get_run(self, run_id: str) -> Any:
        """Outlasts a restart of the server or of a port-forward, and never waits for ever."""
        deadline = RetryDeadline()
        with self.translate_errors():
            while True:
                try:
                    return self.client._run_api.run_service_get_run(
                        run_id=run_id, _request_timeout=_TIMEOUT_SECONDS
                    )
                except (kfp_server_api.ApiException, urllib3.exceptions.HTTPError) as error:
                    may_pass = getattr(error, "status", 503) in POLICY.status_forcelist
                    if not (may_pass and deadline.wait()):
                        raise

    @contextlib.contextmanager
    def run_arguments(self, pipeline: PipelineSpec, name: str, root: str) -> Iterator[dict[str, Any]]:
        """Yields the client's arguments for a run or a recurring run, and translates its errors."""
        account = self.cloud.service_account or ""
        # The client prints links of its own, and standard output may be meant for JSON.
        with self.translate_errors(), TemporaryDirectory() as scratch, contextlib.redirect_stdout(None):
            (path := Path(scratch, "pipeline.yaml")).write_bytes(pipeline.yaml)
            experiment = self.client.create_experiment(_EXPERIMENT, namespace=self.cloud.namespace)
            yield {
                "experiment_id": experiment.experiment_id,
                "job_name": name,
                "pipeline_package_path": str(path),
                "params": pipeline.parameters,
                # The launcher knows how to reach no S3 root but the cluster's own.
                "pipeline_root": root if storage.is_gcs(root) else None,
                # Google's account may be named for a settings file that serves Vertex AI too.
                "service_account": account if account and "@" not in account else None,
            }

    @contextlib.contextmanager
    def translate_errors(self) -> Iterator[None]:
        endpoint = self.cloud.endpoint
        try:
            yield
        except kfp_server_api.ApiException as error:
            refused = error.status in (401, 403)
            remedy = f"Put a token in {TOKEN_VARIABLE}, and check" if refused else "Check --endpoint and"
            raise RegraftError(
                f"Kubeflow at {endpoint} answered {error.status}: {str(error.body or error.reason)[:500]}\n"
                f"{remedy} --namespace."
            ) from None
        except json.JSONDecodeError:
            raise RegraftError(
                f"{endpoint} answers with a web page, and not as Kubeflow Pipelines does.\n"
                f"If that asks you to sign in, put a token in {TOKEN_VARIABLE}. Through Kubeflow's "
                "dashboard, --endpoint ends in /pipeline."
            ) from None
        except (urllib3.exceptions.HTTPError, TimeoutError, ValueError) as error:
            raise RegraftError(
                f"No Kubeflow Pipelines answers at {endpoint} ({getattr(error, 'reason', error)}).\n"
                "Check --endpoint, or run: kubectl port-forward -n kubeflow svc/ml-pipeline 8888:8888"
            ) from None
