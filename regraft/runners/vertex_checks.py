"""Finds what would stop a run on Vertex AI, before anything is uploaded or paid for."""

import contextlib
import functools
import os
import re
import urllib.parse
from collections.abc import Callable
from concurrent import futures
from typing import Any

from google.auth import exceptions as auth_exceptions
from google.auth.transport.requests import Request

from regraft import progress, storage, vertex_client
from regraft.errors import Problems, RegraftError
from regraft.runners import container_images
from regraft.runners.lookups import TIMEOUT_SECONDS, Lookups, UncheckedError, content, is_disabled_api
from regraft.runners.plans import plan_for
from regraft.settings.cloud import Cloud
from regraft.tasks.settings import Settings

_IAM_VARIABLE = "CLOUDSDK_API_ENDPOINT_OVERRIDES_IAM"
_ACT_AS = "iam.serviceAccounts.actAs"

# What is checked, and a function that raises RegraftError for a problem.
Check = tuple[str, Callable[[], Any]]


def check(settings: Settings, problems: Problems) -> None:
    """Adds every problem with the credentials, images, service account, bucket and encryption key.

    Settings that are missing are skipped. The checks that cannot be made share one note.
    """
    cloud = settings.cloud
    unchecked: dict[str, str] = {}
    if vertex_client.is_stand_in(cloud):
        lookups = Lookups(stand_in=str(cloud.endpoint))
    else:
        (headers,) = _run_all([("your credentials", _sign_in)], problems, unchecked)
        lookups = Lookups(google_headers=headers or {})
    checks: list[Check] = [
        (setting, functools.partial(container_images.refuse_missing, setting, image, lookups))
        for image, setting in _images(settings).items()
    ]
    if cloud.service_account:
        checks.append(("the service account", lambda: _check_account(cloud, lookups)))
    if storage.is_gcs(cloud.bucket or ""):
        checks.append(("the bucket", lambda: _check_listing(cloud, lookups)))
        if cloud.encryption_key:
            checks.append(("the bucket's default key", lambda: _check_default_key(cloud, lookups)))
    _run_all(checks, problems, unchecked)
    with problems.collect():
        _check_key_region(cloud)
    for warning in _machine_warnings(cloud):
        progress.note(f"Warning: {warning}")
    if unchecked:
        progress.note(f"Not checked: {', '.join(f'{what} ({why})' for what, why in unchecked.items())}.")


def _run_all(checks: list[Check], problems: Problems, unchecked: dict[str, str]) -> list[Any]:
    """Runs the checks at once. Returns their results, with None for each that did not pass."""
    pool = futures.ThreadPoolExecutor(len(checks) or 1)
    started = [(subject, pool.submit(function)) for subject, function in checks]
    # A request's own timeout covers neither finding the host nor an answer that trickles.
    futures.wait([future for _, future in started], 2 * TIMEOUT_SECONDS)
    pool.shutdown(wait=False)
    results = []
    for subject, future in started:
        result = None
        with problems.collect():
            try:
                result = future.result(timeout=0)
            except TimeoutError:
                unchecked[subject] = "no answer"
            except UncheckedError as error:
                if str(error):
                    unchecked[subject] = str(error)
        results.append(result)
    return results


def _sign_in() -> dict[str, str]:
    """Returns the headers that carry the user's token."""
    headers: dict[str, str] = {}
    try:
        credentials = vertex_client.default_credentials()
        credentials.refresh(functools.partial(Request(), timeout=TIMEOUT_SECONDS))
        credentials.apply(headers)
    except auth_exceptions.GoogleAuthError as error:
        if error.retryable or isinstance(error, auth_exceptions.TransportError):
            raise UncheckedError("no answer") from None
        raise vertex_client.no_credentials(error.args[0] if error.args else error) from None
    return headers


def _images(settings: Settings) -> dict[str, str]:
    """Returns the images that the run uses, each with the name of its setting."""
    cloud = settings.cloud
    used = {
        "image": cloud.image,
        "gpu_image": _uses_gpus(settings) and cloud.gpu_image,
        "dataflow_image": settings.uses_dataflow
        and "--sdk_container_image" not in str(settings.beam)
        and cloud.dataflow_image,
    }
    images: dict[str, str] = {}
    for setting, image in used.items():
        if image:
            images.setdefault(image, setting)
    return images


def _uses_gpus(settings: Settings) -> bool:
    steps = plan_for(settings).network_steps()
    try:
        return any(settings.cloud.machine(step, "vertex", bool(settings.beam)).gpus for step in steps)
    except RegraftError:  # GPUs were asked for, though wrongly
        return True


def _machine_warnings(cloud: Cloud) -> list[str]:
    """Names the steps whose machine type comes with other GPUs than the step asks for."""
    warnings = []
    for step, asked in cloud.steps.items():
        with contextlib.suppress(RegraftError):
            got = cloud.machine(step, "vertex")
            differs = asked.gpus not in (None, got.gpus) or asked.accelerator not in (None, got.accelerator)
            if got.gpus and differs:
                warnings.append(
                    f"{got.machine_type} comes with {got.gpus} x {got.accelerator}, so {step} gets those. "
                    "Leave out its accelerator and gpus, or its machine_type."
                )
    return warnings


def _check_account(cloud: Cloud, lookups: Lookups) -> None:
    account = str(cloud.service_account)
    # With "-" for the project, IAM answers 403 for a missing account, so the account's own is better.
    named = re.search(r"@([a-z0-9-]+)\.iam\.gserviceaccount\.com$", account)
    address = (os.environ.get(_IAM_VARIABLE) or "https://iam.googleapis.com").rstrip("/")
    url = f"{address}/v1/projects/{named[1] if named else '-'}/serviceAccounts/"
    url += urllib.parse.quote(account, safe="@")
    response = lookups.ask(url)
    if response.status_code == 404:
        raise RegraftError(
            f"The service account {account} does not exist.\n"
            "Check --service-account against: gcloud iam service-accounts list"
        )
    problems = Problems()
    if response.status_code == 200 and content(response).get("disabled"):
        problems.messages.append(
            f"The service account {account} is disabled.\n"
            f"Enable it with: gcloud iam service-accounts enable {account}"
        )
    try:
        # This needs no permission, so it tells even someone who may not look at the account.
        answer = lookups.ask(f"{url}:testIamPermissions", method="POST", json={"permissions": [_ACT_AS]})
        if _ACT_AS not in content(answer).get("permissions", []):
            doubt = "" if response.status_code == 200 else ", or it does not exist"
            problems.messages.append(
                f"You may not act as the service account {account}{doubt}.\n"
                "You need roles/iam.serviceAccountUser on it."
            )
    finally:
        problems.raise_any()


def _bucket_url(cloud: Cloud) -> str:
    address = (os.environ.get("STORAGE_EMULATOR_HOST") or "https://storage.googleapis.com").rstrip("/")
    return f"{address}/storage/v1/b/{str(cloud.bucket).split('/')[2]}"


def _check_listing(cloud: Cloud, lookups: Lookups) -> None:
    prefix = f"{cloud.bucket}/regraft/".split("/", 3)[3]
    response = lookups.ask(f"{_bucket_url(cloud)}/o", params={"prefix": prefix, "maxResults": 1})
    if response.status_code == 403 and not is_disabled_api(response):
        raise RegraftError(
            f"You may not list the files in {cloud.bucket}. You need roles/storage.objectUser on the bucket."
        )
    if response.status_code != 404:  # a missing bucket is reported on every platform, and so not here
        content(response)


def _check_default_key(cloud: Cloud, lookups: Lookups) -> None:
    response = lookups.ask(_bucket_url(cloud))
    if response.status_code == 404:
        return
    default = (content(response).get("encryption") or {}).get("defaultKmsKeyName")
    if default == cloud.encryption_key:
        return
    bucket = "/".join(str(cloud.bucket).split("/")[:3])
    raise RegraftError(
        f"The default key of {bucket} is {default or 'one that Google manages'}, so encryption_key would not "
        "cover the files that Dataflow's workers and Vertex AI write there.\nChange that with: "
        f"gcloud storage buckets update {bucket} --default-encryption-key={cloud.encryption_key}"
    )


def _check_key_region(cloud: Cloud) -> None:
    place = re.search(r"/locations/([^/]+)/", cloud.encryption_key or "")
    if place and cloud.region and place[1] != cloud.region:
        raise RegraftError(
            f"encryption_key is in {place[1]}, but must be in the run's region, {cloud.region}.\n"
            "Name a key from there, or change --region."
        )
