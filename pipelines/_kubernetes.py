"""What a step's pod gets on Kubeflow: its requests, the store's keys, its nodes and its volumes."""

from typing import Any

from regraft.settings.cloud import STEP_ONLY, Cloud, Machine
from regraft.settings.steps import STEPS

# Without a limit, a step may use all that its node has free. These let it start beside Kubeflow's own pods.
_CPU_REQUEST = "1"
_MEMORY_REQUEST = "2G"
_NETWORK_MEMORY_REQUEST = "4G"


def store_variables(cloud: Cloud) -> dict[str, str]:
    endpoint = "" if cloud.store_endpoint == "none" else cloud.store_endpoint
    variables = {"AWS_ENDPOINT_URL": endpoint or "", "AWS_DEFAULT_REGION": cloud.store_region or ""}
    return {STEP_ONLY + name: value for name, value in variables.items()}


def configure_pod(task: Any, step: str, machine: Machine, cloud: Cloud) -> None:
    if not machine.cpus:
        task.set_cpu_request(_CPU_REQUEST)
    if not machine.memory_gb:
        task.set_memory_request(_NETWORK_MEMORY_REQUEST if STEPS[step].runs_network else _MEMORY_REQUEST)
    # Written by hand: kfp-kubernetes adds fields that the drivers of all but the newest clusters refuse.
    config: dict[str, Any] = {
        "imagePullSecret": [{"secretName": name} for name in cloud.pull_secrets],
        "tolerations": [
            item.model_dump(exclude_none=True) for item in cloud.tolerations + machine.tolerations
        ],
        "pvcMount": [{"constant": claim, "mountPath": path} for claim, path in cloud.volumes.items()],
    }
    if cloud.store_secret not in (None, "none"):
        pairs = zip(cloud.store_secret_keys, ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), strict=True)
        keys = [{"secretKey": key, "envVar": STEP_ONLY + variable} for key, variable in pairs]
        config["secretAsEnv"] = [{"secretName": cloud.store_secret, "keyToEnv": keys}]
    if labels := cloud.node_selector | machine.node_selector:
        config["nodeSelector"] = {"labels": labels}
    if (machine.gpus or 0) > 1:  # NCCL passes gradients through /dev/shm, of which a pod has 64 MB
        config["emptyDirMounts"] = [{"volumeName": "shm", "mountPath": "/dev/shm", "medium": "Memory"}]
    if config := {name: value for name, value in config.items() if value}:
        task.platform_config["kubernetes"] = config
