"""What Kubeflow's driver and Kubernetes make of a step's resources and of its platform spec."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from google.protobuf import json_format
from kfp.kubernetes import kubernetes_executor_config_pb2
from kfp.pipeline_spec import pipeline_spec_pb2
from support.standins.graph import TaskFailed
from support.standins.service import Refused

# The first release of Kubeflow Pipelines that knows a field. It parses strictly, so an earlier one stops.
_SINCE = {
    **dict.fromkeys(("imagePullSecret", "imagePullPolicy", "tolerations", "podMetadata"), (2, 1)),
    **dict.fromkeys(("configMapAsEnv", "configMapAsVolume", "fieldPathAsEnv"), (2, 1)),
    "emptyDirMounts": (2, 4),
    **dict.fromkeys(("secretNameParameter", "pvcNameParameter", "configMapNameParameter"), (2, 5)),
    **dict.fromkeys(("tolerationJson", "nodeSelectorJson"), (2, 5)),
    **dict.fromkeys(("secretAsEnv.optional", "configMapAsEnv.optional"), (2, 15)),
    **dict.fromkeys(("subPath", "securityContext"), (2, 16)),
    **dict.fromkeys(("initContainers", "podResourceClaims"), (2, 18)),
}
_UNITS = {"": 1, "m": 1e-3} | {
    letter + binary: (1024 if binary else 1000) ** power
    for power, letter in enumerate("KMGT", 1)
    for binary in ("", "i")
}


@dataclass(frozen=True)
class Node:
    cpus: float = 4
    memory_gb: float = 16
    gpus: dict[str, int] = field(default_factory=dict)  # such as {"nvidia.com/gpu": 1}
    labels: dict[str, str] = field(default_factory=dict)
    taints: tuple[str, ...] = ()  # their keys


def executor_configs(platform_spec, version):
    """Returns the Kubernetes settings of each executor, by its label."""
    try:
        json_format.ParseDict(platform_spec, pipeline_spec_pb2.PlatformSpec())
        kubernetes = platform_spec.get("platforms", {}).get("kubernetes", {})
        configs = kubernetes.get("deploymentSpec", {}).get("executors", {})
        for config in configs.values():
            json_format.ParseDict(config, kubernetes_executor_config_pb2.KubernetesExecutorConfig())
            _refuse_later_fields(config, version)
    except json_format.ParseError as error:
        raise Refused(400, f"The Kubernetes config cannot be read: {error}") from None
    return configs


def _refuse_later_fields(value, version, parent=""):
    if isinstance(value, list):
        for item in value:
            _refuse_later_fields(item, version, parent)
    elif isinstance(value, dict):
        for name, inner in value.items():
            if version < _SINCE.get(f"{parent}.{name}", _SINCE.get(name, ())):
                raise json_format.ParseError(f'unknown field "{name}"')
            _refuse_later_fields(inner, version, name)


def schedule(task, config, nodes):
    """Fails the test where the pod would be Pending for ever."""
    resources = task.container.get("resources", {})
    cpus, memory = _request(task, resources, "cpu", 1), _request(task, resources, "memory", 1e9)
    accelerator = resources.get("accelerator", {})
    kind = accelerator.get("resourceType") or accelerator.get("type")
    gpus = int(accelerator.get("resourceCount") or accelerator.get("count", 0))
    selector = config.get("nodeSelector", {}).get("labels", {})
    tolerated = {toleration.get("key") for toleration in config.get("tolerations", [])}
    # The node's own pods have some of it, so a request for all of it never fits.
    assert any(
        cpus < node.cpus
        and memory < node.memory_gb * 1e9
        and gpus <= node.gpus.get(kind, 0)
        and selector.items() <= node.labels.items()
        and tolerated >= set(node.taints)
        for node in nodes
    ), f"{task.name} would be Pending for ever: {resources} and {selector} fit none of {nodes}."


def _request(task, resources, kind, unit):
    def amount(bound):
        if text := resources.get(f"resource{kind.title()}{bound}"):
            number, suffix = re.fullmatch(r"([\d.]+)(\w*)", text).groups()
            return float(number) * _UNITS[suffix]
        return resources.get(f"{kind}{bound}", 0) * unit

    request, limit = amount("Request"), amount("Limit")
    if limit and request > limit:
        raise TaskFailed(f"The pod of {task.name} is invalid: its {kind} request is over its limit.")
    return request or limit


def secret_variables(task, config, secrets):
    variables = {}
    for entry in config.get("secretAsEnv", []):
        name = _named(entry, "secretName", "secretNameParameter")
        for pair in entry["keyToEnv"]:
            if pair["secretKey"] in secrets.get(name, {}):
                variables[pair["envVar"]] = secrets[name][pair["secretKey"]]
            elif not entry.get("optional"):
                raise TaskFailed(f'{task.name} cannot start: no secret "{name}" has {pair["secretKey"]}.')
    return variables


def claims(config):
    """The name of the volume claim at each path."""
    return {m["mountPath"]: _named(m, "constant", "pvcNameParameter") for m in config.get("pvcMount", [])}


def mounts(task, config, volumes, empty_folder):
    """The folder for each path that the platform spec mounts. `empty_folder(path)` makes a new one."""
    if unknown := config.keys() & {"secretAsVolume", "configMapAsEnv", "configMapAsVolume", "fieldPathAsEnv"}:
        raise NotImplementedError(f"{task.name} has {sorted(unknown)}.")
    found = {
        mount["mountPath"]: empty_folder(mount["mountPath"]) for mount in config.get("emptyDirMounts", [])
    }
    for path, claim in claims(config).items():
        assert claim in volumes, f'{task.name} would be Pending for ever: there is no claim "{claim}".'
        found[path] = Path(volumes[claim])
    return found


def _named(entry, old, new):
    return entry[new]["runtimeValue"]["constant"] if new in entry else entry[old]


def expanded(text, env):
    """In a command, its arguments and variables, Kubernetes reads $(NAME) as a variable, and $$ as $."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[0] == "$$" else env.get(m[1], m[0]), text)
