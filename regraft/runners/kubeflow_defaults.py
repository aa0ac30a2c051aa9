"""Fills in where a stock Kubeflow keeps its files, and how a step reaches them."""

import os
import re
import urllib.parse

from regraft import storage
from regraft.settings.cloud import Cloud
from regraft.storage import urls
from regraft.tasks.settings import Settings

_STOCK_BUCKET = "s3://mlpipeline"
_STOCK_SECRET = "mlpipeline-minio-artifact"


def fill(settings: Settings) -> Settings:
    """Returns the settings with the store's defaults, if they are for Kubeflow. Nothing is asked of it."""
    if settings.on != "kubeflow":
        return settings
    cloud = settings.cloud.model_copy(update={"bucket": settings.cloud.bucket or _default_bucket(settings)})
    if any(storage.is_s3(str(value)) for value in (cloud.bucket, *settings.parameters().values())):
        defaults = {"store_secret": _STOCK_SECRET, "store_endpoint": _steps_endpoint(cloud)}
        if not uses_own_store(cloud):
            defaults["store_region"] = os.environ.get("AWS_REGION") or os.environ.get(
                "AWS_DEFAULT_REGION", ""
            )
        cloud = cloud.model_copy(update={name: getattr(cloud, name) or defaults[name] for name in defaults})
    return settings.model_copy(update={"cloud": cloud})


def _default_bucket(settings: Settings) -> str:
    if settings.out and storage.is_gcs(out := storage.resolve(settings.out)):
        return "/".join(out.split("/")[:3])
    # On a multi-user install, a namespace's keys reach no other folder that is private and never expires.
    namespace = settings.cloud.namespace
    return f"{_STOCK_BUCKET}/private/{namespace}" if namespace else _STOCK_BUCKET


def _steps_endpoint(cloud: Cloud) -> str:
    endpoint = submitters_endpoint()
    is_in_cluster = re.match(r"https?://[\w.-]+\.(kubeflow|svc|cluster\.local)(:|/|$)", endpoint)
    if uses_own_store(cloud) and not is_in_cluster:
        return f"http://{stock_service(cloud)}.kubeflow:9000"
    return endpoint or "none"


def describe_store(cloud: Cloud) -> str:
    """Says how steps reach S3, which only a step can try. Returns "" if they have no need to."""
    if not (cloud.store_endpoint and cloud.store_secret):
        return ""
    store = "AWS" if cloud.store_endpoint == "none" else cloud.store_endpoint
    keys = "no secret" if cloud.store_secret == "none" else f"the secret {cloud.store_secret}"
    return f"Steps reach S3 at {store} (--store-endpoint), with {keys} (--store-secret)"


def submitters_endpoint() -> str:
    return urls.public_name(os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL", ""))


def uses_own_store(cloud: Cloud) -> bool:
    """Returns whether the S3 store is the cluster's own. This machine reaches that through a port-forward."""
    host = urllib.parse.urlsplit(submitters_endpoint()).hostname or ""
    is_forwarded = host in ("localhost", "::1") or host.startswith("127.")
    return is_forwarded or f"{cloud.bucket}/".startswith(f"{_STOCK_BUCKET}/")


def stock_service(cloud: Cloud) -> str:
    return "minio-service" if cloud.is_older_than(2, 16) else "seaweedfs"
