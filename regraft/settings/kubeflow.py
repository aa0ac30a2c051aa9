"""The settings under cloud: that apply only to Kubeflow."""

import posixpath
import re
from typing import Annotated, Literal

import pydantic
from pydantic import Field

from regraft.settings.base import Options, PathText, Text

KubernetesName = Annotated[Text, Field(pattern=r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$")]
# Kubernetes' labels are text, and YAML reads an unquoted true as a switch.
LabelValue = Annotated[Text, pydantic.BeforeValidator(lambda v: str(v).lower() if isinstance(v, bool) else v)]


class Toleration(Options):
    key: str | None = None
    operator: Literal["Equal", "Exists"] | None = None
    value: LabelValue | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class Placement(Options):
    """Which nodes a pod may run on."""

    node_selector: dict[str, LabelValue] = {}  # noqa: RUF012  (pydantic copies it)
    tolerations: list[Toleration] = []  # noqa: RUF012


class KubeflowOptions(Placement):
    HEADING = "Kubeflow"

    namespace: Text | None = Field(default=None, description="Your namespace, on a multi-user install.")
    store_endpoint: PathText | None = Field(
        default=None,
        description='The address at which steps reach the S3 store, or "none" for AWS. '
        "Default: that of the cluster's own store.",
    )
    store_secret: KubernetesName | None = Field(
        default=None,
        description='The secret that holds the store\'s keys, or "none". Default: mlpipeline-minio-artifact.',
    )
    store_secret_keys: tuple[str, str] = ("accesskey", "secretkey")
    store_region: str | None = None
    # Asked of the cluster, unless it is named.
    kubeflow_version: Annotated[str, Field(pattern=r"^\d+\.\d+")] | None = None
    pull_secrets: list[KubernetesName] = []  # noqa: RUF012
    # Where each PersistentVolumeClaim is mounted, by its name.
    volumes: dict[KubernetesName, Annotated[str, Field(pattern=r"^/[^/]")]] = {}  # noqa: RUF012

    @pydantic.field_validator("pull_secrets", mode="before")
    @classmethod
    def _as_list(cls, secrets: object) -> object:
        return [secrets] if isinstance(secrets, str) else secrets

    @pydantic.field_validator("store_endpoint")
    @classmethod
    def _as_url(cls, endpoint: str | None) -> str | None:
        if endpoint not in (None, "none") and not re.fullmatch(r"https?://[^\s{/]+[^\s{]*", str(endpoint)):
            raise ValueError("should be a URL, like http://minio-service.kubeflow:9000")
        return endpoint

    def is_older_than(self, major: int, minor: int) -> bool | None:
        """Compares the version of Kubeflow Pipelines. Returns None if that is unknown."""
        numbers = re.findall(r"\d+", self.kubeflow_version or "")
        return (int(numbers[0]), int(numbers[1])) < (major, minor) if numbers else None

    def is_on_volume(self, path: str) -> bool:
        mounts = tuple(f"{posixpath.normpath(mount)}/" for mount in self.volumes.values())
        return f"{posixpath.normpath(path)}/".startswith(mounts)
