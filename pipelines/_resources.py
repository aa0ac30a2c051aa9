"""Gives each step its image, its machine and its retries. All are fixed when a pipeline is compiled."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from regraft import components
from regraft.components._step import IMAGE, step
from regraft.pipelines import _kubernetes
from regraft.progress import FAILURE_VARIABLE
from regraft.settings.cloud import GPUS_VARIABLE, Cloud, Machine, Platform
from regraft.settings.steps import STEPS
from regraft.storage.types import KMS_KEY_VARIABLE

_RETRIES = 2


@dataclass
class Steps:
    """Stands in for `regraft.components` inside a pipeline, and records each step's machine and image."""

    cloud: Cloud = field(default_factory=Cloud)
    platform: Platform = "local"
    on_beam: bool = False
    failure_file: str = ""
    notify: Sequence[str] = ()  # e-mail addresses, on Vertex AI
    resources: dict[str, tuple[Machine, str]] = field(default_factory=dict, init=False)

    def image(self) -> str:
        """Returns the image of the step that trains, or "" outside containers."""
        _, image = self.resources.get("fine_tune", self.resources["evaluate"])
        return "" if self.platform == "local" else image

    def email(self) -> Any:
        """Adds Vertex AI's e-mail, which must be an exit task."""
        from google_cloud_pipeline_components.v1.vertex_notification_email import VertexNotificationEmailOp

        # The addresses are constants: as a parameter, Vertex AI would write to the placeholder itself.
        return VertexNotificationEmailOp(recipients=list(self.notify)).set_caching_options(False)

    def __getattr__(self, name: Any) -> Any:
        component = getattr(components, name)
        machine = self.cloud.machine(name, self.platform, self.on_beam)
        default = f"{IMAGE}-gpu" if machine.gpus else IMAGE
        image = (machine.gpus and self.cloud.gpu_image) or self.cloud.image or default
        self.resources[name] = machine, image
        variables = self._variables(machine)
        if self.platform != "local":
            component = step(component.python_func, image)
        if machine.is_custom_job:
            component = self._custom_job(component, machine, variables)

        def add_task(**arguments: Any) -> Any:
            task = component(**arguments)
            if not STEPS[name].is_cached:
                task.set_caching_options(False)
            if self.platform == "local":
                return task
            if not machine.is_custom_job:
                _set_resources(task, machine, variables)
            if self.platform == "kubeflow":
                _kubernetes.configure_pod(task, name, machine, self.cloud)
            if self.platform != "docker" and STEPS[name].is_retried:
                task.set_retry(_RETRIES, backoff_duration="10s", **self._retry_options())
            return task

        return add_task

    def _variables(self, machine: Machine) -> dict[str, str]:
        variables = {GPUS_VARIABLE: str(machine.gpus or ""), FAILURE_VARIABLE: self.failure_file}
        if self.platform != "docker":
            variables[KMS_KEY_VARIABLE] = self.cloud.encryption_key or ""
        if self.platform == "kubeflow":
            variables |= _kubernetes.store_variables(self.cloud)
        return {name: value for name, value in variables.items() if value}

    def _retry_options(self) -> dict[str, str]:
        if self.platform != "kubeflow":
            return {}
        # Argo counts the longest back-off from the first attempt's start, and then ends the one that runs.
        options = {"backoff_max_duration": "168h"}
        # By default only a lost pod is retried. Earlier servers refuse a pipeline that names a policy.
        return options | ({"policy": "Always"} if self.cloud.is_older_than(2, 18) is False else {})

    def _custom_job(self, component: Any, machine: Machine, variables: dict[str, str]) -> Any:
        from google_cloud_pipeline_components.v1.custom_job import create_custom_training_job_from_component

        cloud = self.cloud
        needs_hyperdisk = str(machine.machine_type).startswith(("a3-ultra", "a4", "c4", "g4", "n4"))
        # It is a job of its own, so it inherits none of these from the pipeline's.
        job = create_custom_training_job_from_component(
            component,
            replica_count=machine.workers,
            machine_type=machine.machine_type,
            accelerator_type=machine.accelerator or "",
            accelerator_count=machine.gpus or 1,
            boot_disk_type="hyperdisk-balanced" if needs_hyperdisk else "pd-ssd",
            boot_disk_size_gb=machine.disk_gb or 100,
            strategy="SPOT" if machine.spot else "STANDARD",
            # Workers can only start again together.
            restart_job_on_worker_restart=machine.workers > 1,
            service_account=cloud.service_account or "",
            network=cloud.network or "",
            encryption_spec_key_name=cloud.encryption_key or "",
            labels=cloud.labels,
            env=[{"name": name, "value": value} for name, value in variables.items()],
        )
        return lambda **arguments: job(**arguments, project=cloud.project or "", location=cloud.region or "")


def _set_resources(task: Any, machine: Machine, variables: dict[str, str]) -> None:
    if machine.cpus:
        task.set_cpu_limit(str(machine.cpus))
    if machine.memory_gb:
        task.set_memory_limit(f"{machine.memory_gb}G")
    if machine.gpus:
        task.set_accelerator_type(machine.accelerator).set_accelerator_limit(machine.gpus)
    for name, value in variables.items():
        task.set_env_variable(name, value)
