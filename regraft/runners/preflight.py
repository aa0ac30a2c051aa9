"""Finds what would stop a run in a cloud, before anything is uploaded or paid for."""

from regraft import progress, storage
from regraft.errors import Problems, RegraftError, join_first
from regraft.registry import addresses
from regraft.runners import kubeflow_defaults
from regraft.settings.base import flag_of
from regraft.settings.cloud import Cloud
from regraft.storage import urls
from regraft.tasks.settings import Settings

_REQUIRED_SETTINGS = {
    "vertex": ("project", "region", "bucket", "service_account", "image"),
    "kubeflow": ("endpoint", "image"),
}
PLATFORMS = tuple(_REQUIRED_SETTINGS)


def is_local(path: str, settings: Settings) -> bool:
    """Returns whether only this machine has a path, or a URL's secrets, and a step would not."""
    if urls.has_secret(path):
        return True
    if addresses.is_vertex(path) or storage.is_remote(storage.resolve(path)):
        return False
    return not (settings.on == "kubeflow" and settings.cloud.is_on_volume(path))


def check_settings(settings: Settings, problems: Problems) -> Settings:
    """Adds what is wrong with the settings themselves, and returns them with the platform's defaults."""
    settings = kubeflow_defaults.fill(settings)
    cloud = settings.cloud
    add = problems.messages.append
    if missing := [flag_of(name) for name in _REQUIRED_SETTINGS[settings.on] if not getattr(cloud, name)]:
        add(f"--on {settings.on} needs {join_first(missing)}. Give that, or set it under cloud: in --config.")
    bucket = cloud.bucket or "gs://BUCKET"
    registry = settings.registry
    if registry and is_local(registry, settings):
        vertex = ", or a model like vertex://photos" if storage.is_gcs(bucket) else ""
        add(
            f"A run in a cloud cannot write to the registry {registry} on this machine.\n"
            f"Give --registry a folder like {bucket}/models{vertex}."
        )
    if storage.is_s3(bucket) and (settings.on == "vertex" or addresses.is_vertex(registry or "")):
        add(f"Vertex AI cannot keep its files in {bucket}. Give --bucket one under gs://.")
    if settings.on == "vertex" and "@" not in (cloud.service_account or "@"):
        add(f"--service-account is {cloud.service_account}, but Vertex AI needs its whole e-mail address.")
    for step in cloud.steps:
        with problems.collect():
            cloud.machine(step, settings.on)
    return settings


def check(settings: Settings, problems: Problems) -> Settings:
    """Checks the settings, and asks the service too. They gain what a cluster tells of itself."""
    if settings.on == "vertex":
        from regraft.runners import vertex_checks

        check_settings(settings, problems)
        vertex_checks.check(settings, problems)
        _warn_of_s3_on_vertex(settings)
        return settings
    if settings.cloud.endpoint:
        from regraft.runners.kubeflow_client import Connection

        with problems.collect():
            settings = settings.model_copy(update={"cloud": Connection(settings.cloud).cloud})
    settings = check_settings(settings, problems)
    if settings.registry and settings.cloud.is_older_than(2, 5):
        problems.messages.append(
            f"Kubeflow Pipelines {settings.cloud.kubeflow_version} gives a run no id, which a registry "
            "needs. Upgrade it to 2.5 or later, or leave out --registry."
        )
    return settings


def _warn_of_s3_on_vertex(settings: Settings) -> None:
    if paths := [value for value in settings.parameters().values() if storage.is_s3(str(value))]:
        progress.note(
            f"Warning: steps on Vertex AI do not get your AWS variables, so they reach {join_first(paths)} "
            "only if that is public or the image has credentials."
        )


def refuse_unreachable_store(cloud: Cloud) -> None:
    """Without an endpoint, the name of a cluster's own bucket would lead to a stranger's on AWS."""
    if (
        cloud.store_endpoint
        and kubeflow_defaults.uses_own_store(cloud)
        and not kubeflow_defaults.submitters_endpoint()
    ):
        raise RegraftError(
            f"{cloud.bucket} is in the cluster's own store, and AWS_ENDPOINT_URL is not set. Open it with:\n"
            f"  kubectl port-forward -n kubeflow svc/{kubeflow_defaults.stock_service(cloud)} 9000:9000\n"
            "Then set AWS_ENDPOINT_URL=http://127.0.0.1:9000, and set AWS_ACCESS_KEY_ID and "
            f"AWS_SECRET_ACCESS_KEY from the secret {cloud.store_secret}."
        )
