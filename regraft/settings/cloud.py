"""The cloud: section of the settings: where a run goes, and on what machines."""

import math
import re
import shlex
from typing import Annotated, Literal, Self

import pydantic
from pydantic import Field

from regraft import storage
from regraft.settings import vertex_machines
from regraft.settings.base import PathText, Text, Whole
from regraft.settings.kubeflow import KubeflowOptions, Placement
from regraft.settings.steps import STEPS, Step

Platform = Literal["local", "docker", "vertex", "kubeflow"]

DEFAULT_ACCELERATOR = "NVIDIA_TESLA_T4"
# Tells a step how many GPUs it was given.
GPUS_VARIABLE = "REGRAFT_GPUS"
# Hides a step's AWS variables from Kubeflow's launcher, which shares its pod and would prefer them to a role.
STEP_ONLY = "REGRAFT_STEP_"
KUBERNETES_GPU = "nvidia.com/gpu"

# Images per second: what one core was measured to prepare under the strongest augmentation
# (docs/performance.md), and what a fast GPU is assumed to take.
_CORE_THROUGHPUT = 275
_GPU_THROUGHPUT = 2000
_CPUS_PER_GPU = math.ceil(_GPU_THROUGHPUT / _CORE_THROUGHPUT)

Accelerator = Annotated[str, Field(pattern=r"^(none|NVIDIA_[A-Z0-9_]+|[a-z.]+/[\w.-]+)$")]


class Machine(Placement):
    cpus: Whole | None = Field(default=None, gt=0, le=96)
    memory_gb: Whole | None = Field(default=None, gt=0, le=624)
    accelerator: Accelerator | None = None
    gpus: Whole | None = Field(default=None, gt=0, le=8)
    # These make the step a Vertex AI custom job, which takes a machine type in place of CPUs and memory.
    machine_type: str | None = None
    disk_gb: Whole | None = Field(default=None, ge=100)
    spot: bool = False
    workers: Whole = Field(default=1, gt=0, le=64)

    @property
    def is_custom_job(self) -> bool:
        return bool(self.machine_type or self.disk_gb or self.spot or self.workers > 1)

    def describe(self) -> str:
        sizes = (self.cpus and f"{self.cpus} CPUs", self.memory_gb and f"{self.memory_gb} GB")
        cpus = ", ".join(size for size in sizes if size) or "what its machine has free"
        workers = f"{self.workers} x " if self.workers > 1 else ""
        gpus = f", {self.gpus} x {self.accelerator}" if self.gpus else ""
        return workers + (self.machine_type or cpus) + gpus + (", spot" if self.spot else "")


class Cloud(KubeflowOptions):
    HEADING = "Containers and clouds"

    project: Text | None = Field(default=None, description="The Google Cloud project.")
    region: str | None = Field(default=None, pattern=r"^[a-z]+-[a-z]+\d+$", description="Like us-central1.")
    bucket: PathText | None = Field(
        default=None,
        description="For staged data, steps' outputs and results. On Kubeflow, by default the cluster's own.",
    )
    service_account: str | None = Field(
        default=None,
        pattern=r"^(\S+@\S+|[a-z0-9][a-z0-9.-]*)$",
        description="The account that steps run as: Google's, or on Kubeflow Kubernetes'.",
    )
    image: str | None = Field(default=None, description="The steps' container image.")
    accelerator: Accelerator | None = Field(
        default=None,
        description=f'For the steps that run the network, or "none". On Google Cloud: {DEFAULT_ACCELERATOR}.',
    )
    endpoint: PathText | None = Field(
        default=None, description="The address of Kubeflow Pipelines, or another for Vertex AI."
    )
    gpu_image: str | None = None
    dataflow_image: str | None = None
    network: Annotated[str, Field(pattern=r"^projects/\d+/global/networks/[^/]+$")] | None = None
    subnetwork: str | None = None
    encryption_key: Annotated[str, Field(pattern=r"^projects/.+/cryptoKeys/[^/]+$")] | None = None
    labels: dict[str, Text] = {}  # noqa: RUF012  (pydantic copies it)
    steps: dict[Step, Machine] = {}  # noqa: RUF012
    # For regraft schedule.
    cron: str | None = None
    time_zone: str = "UTC"
    notify: str | None = None

    @pydantic.field_validator("bucket")
    @classmethod
    def _as_address(cls, bucket: str | None) -> str | None:
        if bucket is None:
            return None
        scheme, _, name = bucket.partition("://") if "://" in bucket else ("gs", "", bucket)
        scheme, name = scheme.replace("minio", "s3"), name.strip("/")  # Kubeflow's word for its store
        if scheme not in ("gs", "s3") or not re.fullmatch(r"[a-z0-9][a-z0-9._-]+[a-z0-9](/[^{]+)?", name):
            raise ValueError("should be a bucket, like gs://my-bucket or s3://my-bucket")
        return f"{scheme}://{name}"

    @pydantic.field_validator("labels")
    @classmethod
    def _valid_labels(cls, labels: dict[str, str]) -> dict[str, str]:
        pairs = (f"{key}={value}" for key, value in labels.items())
        if not all(re.fullmatch(r"[a-z][a-z0-9_-]{0,62}=[a-z0-9_-]{0,63}", pair) for pair in pairs):
            raise ValueError("should have only lower-case letters, digits, _ and -, and at most 63 of them")
        return labels

    @pydantic.model_validator(mode="after")
    def _each_step_can_use_its_machine(self) -> Self:
        for name, machine in self.steps.items():
            if machine.workers > 1 and name != "fine_tune":
                raise ValueError(f"Only fine_tune runs on several workers, not {name}. For that, see --beam.")
            if (machine.gpus or machine.accelerator not in (None, "none")) and not STEPS[name].runs_network:
                others = ", ".join(step for step, traits in STEPS.items() if traits.runs_network)
                raise ValueError(f"{name} would not use a GPU. Only these do: {others}.")
            if machine.is_custom_job and (machine.cpus or machine.memory_gb):
                raise ValueError(
                    f"{name} is a custom job, so give it a machine_type in place of cpus and memory_gb."
                )
        return self

    def machine(self, step: Step, platform: Platform, on_beam: bool = False) -> Machine:
        """Returns a step's machine with every default filled in.

        `on_beam` says that other machines extract the features, or predict.
        """
        machine = self.steps.get(step, Machine())
        if platform != "vertex":  # so that one settings file serves a trial on this machine too
            machine = Machine(**machine.model_dump(exclude={"machine_type", "disk_gb", "spot", "workers"}))
        # Only on Google Cloud can large machines and GPUs be taken for granted.
        on_google = platform == "vertex" or (platform == "kubeflow" and storage.is_gcs(self.bucket or ""))
        runs_network = STEPS[step].runs_network and not (on_beam and STEPS[step].on_beam)
        default = self.accelerator or (DEFAULT_ACCELERATOR if on_google or machine.gpus else "none")
        # Only fine_tune uses several GPUs. The others would pay for seven that stand idle.
        is_idle = (
            step != "fine_tune"
            and not machine.gpus
            and not vertex_machines.comes_singly(default, machine.spot)
        )
        default = DEFAULT_ACCELERATOR if platform == "vertex" and is_idle else default
        accelerator = machine.accelerator or (default if runs_network else "none")
        gpus = None if accelerator == "none" else machine.gpus or 1
        if platform == "vertex":
            accelerator, gpus = vertex_machines.gpus_of(step, machine.machine_type, accelerator, machine.gpus)
            vertex_machines.refuse_oversized(step, accelerator, gpus, machine.cpus, machine.memory_gb)
            if not machine.spot:
                vertex_machines.refuse_unless_spot(step, accelerator, gpus)
        if gpus and platform != "vertex" and "/" not in accelerator:
            vertex_machines.refuse_unusable(step, accelerator)
            accelerator = KUBERNETES_GPU
        update: dict[str, object] = {"accelerator": gpus and accelerator, "gpus": gpus}
        if machine.is_custom_job:
            cpus = _CPUS_PER_GPU * (gpus or 1)
            update["machine_type"] = machine.machine_type or vertex_machines.fitting(accelerator, gpus, cpus)
        elif on_google:
            cpus = machine.cpus or (min(_CPUS_PER_GPU * (gpus or 1), 96) if runs_network else 4)
            update |= {"cpus": cpus, "memory_gb": machine.memory_gb or cpus * 15 // 4}
        return machine.model_copy(update=update)

    def beam_options(self, beam: str, temporary: str) -> str:
        """Expands "dataflow" into Beam options. Any options after that word come last, so they win."""
        first, *rest = shlex.split(beam) or [""]
        if first != "dataflow":
            return beam
        options = {
            "runner": "DataflowRunner",
            "project": self.project,
            "region": self.region,
            "temp_location": temporary,
            "service_account_email": self.service_account,
            "sdk_container_image": self.dataflow_image,
            "sdk_location": "container",
            "network": self.network and self.network.rpartition("/")[2],
            "subnetwork": self.subnetwork,
            "dataflow_kms_key": self.encryption_key,
        }
        flags = [f"--{name}={value}" for name, value in options.items() if value]
        # Or the workers would have public addresses in a private network too.
        flags += ["--no_use_public_ips"] if self.network and "--use_public_ips" not in rest else []
        return shlex.join([*flags, *(f"--labels={key}={value}" for key, value in self.labels.items()), *rest])
