"""Runs steps in containers, for --on docker, and decides what they may read and write."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import docker
import requests

from regraft import progress, storage
from regraft.checkpoints import locate
from regraft.errors import RegraftError, join_first
from regraft.registry import addresses
from regraft.registry.folder import is_registry
from regraft.runners.compile import PipelineSpec
from regraft.runners.lookups import is_loopback
from regraft.runners.plans import plan_for
from regraft.settings.base import Trait
from regraft.settings.cloud import GPUS_VARIABLE
from regraft.steps._artifacts import BUCKET_WORK_VARIABLE
from regraft.storage import fingerprints, urls
from regraft.storage.types import KMS_KEY_VARIABLE, RETRY_VARIABLE
from regraft.tasks import task_named
from regraft.tasks.settings import Settings

_LABEL = "regraft.work"
_MAX_MOUNTS = 200
_GCLOUD_CREDENTIALS = "~/.config/gcloud/application_default_credentials.json"
# The variables that name files, with their defaults.
_AWS_FILES = {
    "AWS_CONFIG_FILE": "~/.aws/config",
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
    "AWS_WEB_IDENTITY_TOKEN_FILE": "",
    "AWS_CA_BUNDLE": "",
}
_FORWARDED_VARIABLES = (
    BUCKET_WORK_VARIABLE,
    "STORAGE_EMULATOR_HOST",
    RETRY_VARIABLE,
    KMS_KEY_VARIABLE,
    "NO_GCE_CHECK",
    "PYTHONUNBUFFERED",
    progress.EVENTS_VARIABLE,
    progress.FAILURE_VARIABLE,
)


def client() -> Any:
    try:
        engine = docker.from_env()
        engine.ping()
    except (docker.errors.DockerException, requests.RequestException) as error:
        raise RegraftError(
            f"No Docker engine answers ({error}).\nStart one, or leave out --on docker."
        ) from None
    return engine


def run_arguments(
    settings: Settings, pipeline: PipelineSpec, work: Path, environment: dict[str, str]
) -> dict[str, Any]:
    """Returns DockerRunner's arguments. Inputs are mounted read-only, at the paths they have on the host."""
    engine = client()
    for image in {image for _, image in pipeline.steps.values()}:
        if "/" not in image and not engine.images.list(image):
            raise RegraftError(f"The image {image} is not on this machine. Build it: make images")
    variables: dict[str, str | None] = {
        name: environment[name] for name in _FORWARDED_VARIABLES if name in environment
    }
    (home := work / "home").mkdir(exist_ok=True)
    variables |= {"HOME": str(home), "USER": "regraft", urls.VARIABLE: None}  # see `aws_variables`
    files = (getattr(settings, name) for name in settings.names_with(Trait.FILE))
    readable = _data_paths(settings) | {storage.resolve(path) for path in files if path}
    references = readable | set(map(str, pipeline.parameters.values()))
    on_google = any(map(addresses.is_google_cloud, references))
    writable = [str(work), settings.out, pipeline.parameters.get("registry", "")]
    if os.path.isabs(writable[-1]):
        os.makedirs(writable[-1], exist_ok=True)
    writable = _outermost(writable)
    online = (
        bool(settings.mlflow) or on_google or any(map(storage.is_remote, references)) or bool(settings.beam)
    )
    model = pipeline.parameters["model"]
    if plan_for(settings).trained_model and not locate.is_on_hub(model):
        readable |= {os.path.abspath(model), os.path.realpath(model)}
    elif settings.mode != "scratch":
        check = (
            None if settings.bert_config_file else task_named(plan_for(settings).task()).backbone.check_config
        )
        checkpoint = locate.locate(pipeline.parameters["model"], check)
        online |= not checkpoint.files  # Keras downloads its own weights
        if is_registry(model := os.path.abspath(pipeline.parameters["model"])):
            readable.add(model)
        elif os.path.isabs(reference := checkpoint.reference):
            readable.add(reference if os.path.isdir(reference) else os.path.dirname(reference))
            readable |= {os.path.realpath(file) for file in checkpoint.files if os.path.islink(file)}
        elif "@" in reference:  # just downloaded, so the containers need neither a token nor a network
            hub = Path(checkpoint.path).parents[2]
            readable.add(str(Path(checkpoint.path).parents[1]))
            variables |= {"HF_HUB_CACHE": str(hub), "HF_HUB_OFFLINE": "1"}
    if on_google:
        key = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or os.path.expanduser(_GCLOUD_CREDENTIALS)
        if os.path.isfile(key):
            readable.add(key := os.path.abspath(key))
            variables["GOOGLE_APPLICATION_CREDENTIALS"] = key
    network = {} if online else {"network_mode": "none"}
    if any(map(storage.is_s3, references)):
        aws = aws_variables(environment)
        variables |= aws
        readable |= {path for path in aws.values() if path}
        if _store_is_on_loopback():  # which, on Docker's own network, would be the container's
            network = {"network_mode": "host"}
    if settings.mlflow:
        variables |= {name: None for name in environment if name.startswith("MLFLOW_")}
        if is_loopback(settings.mlflow):
            network = {"network_mode": "host"}
    mounts = dict.fromkeys(_outermost(readable), True) | dict.fromkeys(writable, False)
    return {
        "mounts": [docker.types.Mount(path, path, "bind", read_only=mounts[path]) for path in mounts],
        "environment": variables,
        "user": f"{os.getuid()}:{os.getgid()}",
        "working_dir": os.getcwd(),
        "labels": {_LABEL: fingerprints.of_values(str(work))},
        "init": True,
    } | network


def aws_variables(environment: dict[str, str]) -> dict[str, str | None]:
    """Returns AWS's variables for a container. Those that name files have their paths, for mounting.

    The arguments are saved in the work folder, so the others are None until `run_container` fills them in.
    """
    variables: dict[str, str | None] = {name: None for name in environment if name.startswith("AWS_")}
    files = {name: environment.get(name, default) for name, default in _AWS_FILES.items()}
    if environment.get("AWS_ACCESS_KEY_ID") and not environment.get("AWS_PROFILE"):
        del files["AWS_SHARED_CREDENTIALS_FILE"]  # nothing in it would be used
    paths = {name: os.path.abspath(os.path.expanduser(path)) for name, path in files.items()}
    return variables | {name: path for name, path in paths.items() if os.path.isfile(path)}


def _store_is_on_loopback() -> bool:
    from regraft.storage import s3

    return is_loopback(s3.client().meta.endpoint_url)


def _data_paths(settings: Settings) -> set[str]:
    listing = plan_for(settings).listing()
    reads_folder = task_named(listing.task).reads_data_folder
    paths = set()
    for source in listing.sources:
        paths |= {source.location, source.archive or (source.folder if reads_folder else "")}
    for file in listing.files:
        source = listing.sources[file.source]
        if storage.is_remote(path := file.location(source.folder)):
            paths.add(path)
        elif not source.archive:
            # A list can name files anywhere, and a link can lead anywhere.
            targets = {os.path.normpath(path), os.path.realpath(path)}
            paths |= {target if target == source.location else os.path.dirname(target) for target in targets}
    return paths


def _outermost(paths: Iterable[str]) -> list[str]:
    """Returns the existing local paths that are not inside another of them."""
    kept: list[str] = []
    existing = (path for path in paths if os.path.isabs(path) and os.path.exists(path))
    for path in sorted(existing, key=lambda path: path.split("/")):
        if not kept or not Path(path).is_relative_to(kept[-1]):
            kept.append(path)
    if len(kept) > _MAX_MOUNTS or "/" in kept:
        raise RegraftError(
            f"The data lies in too many folders to mount: {join_first(kept)}. Gather it under one."
        )
    return kept


def run_container(client: Any, image: str, command: list[str], volumes: Any, **arguments: Any) -> int:
    """Replaces kfp's version, which counts a container that is gone before it is asked as a success."""
    variables = arguments["environment"] = {
        name: os.environ[name] if value is None else value
        for name, value in arguments.get("environment", {}).items()
    }
    if gpus := variables.get(GPUS_VARIABLE):
        arguments["device_requests"] = [docker.types.DeviceRequest(count=int(gpus), capabilities=[["gpu"]])]
    try:
        # kfp's `volumes` are left out: they are inside the work folder, which is mounted whole.
        container = client.containers.run(image, command, detach=True, **arguments)
    except docker.errors.APIError as error:
        remedy = (
            "Install NVIDIA's container toolkit, or pass --accelerator none." if gpus else "Check --image."
        )
        message = f"Docker could not start {image}: {error.explanation}\n{remedy}"
        progress.emit(progress.Event(kind="failed", text=message))
        raise
    try:
        for line in container.logs(stream=True):
            print(line.decode(errors="replace"), end="", flush=True)
        return container.wait()["StatusCode"]
    finally:
        container.remove(force=True)


def stop_all(work: Path) -> None:
    """Removes a run's containers, which would outlive the process that started them."""
    label = f"{_LABEL}={fingerprints.of_values(str(work))}"
    for container in client().containers.list(all=True, filters={"label": label}, ignore_removed=True):
        with contextlib.suppress(docker.errors.APIError):  # it is already being removed
            container.remove(force=True)
