"""Connects to S3, or to a store that speaks its protocol, and words its errors."""

import contextlib
import errno
import functools
import os
import threading
import time
from collections.abc import Iterator
from typing import Any

import boto3
import botocore
import urllib3
from boto3.exceptions import Boto3Error
from botocore import exceptions
from botocore.config import Config
from s3transfer.exceptions import RetriesExceededError, S3DownloadFailedError

from regraft.storage import urls
from regraft.storage.types import CONNECTIONS, StorageError, retry_seconds, unreachable

_BROKEN_TRANSFER = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    urllib3.exceptions.HTTPError,
    Boto3Error,
    RetriesExceededError,
    S3DownloadFailedError,
)
_NO_SUCH_FILE = ("KeyTooLongError", "InvalidBucketName", "XMinioInvalidObjectName")
_lock = threading.Lock()


class RefusedError(StorageError):
    """The keys are wrong, or do not reach this path."""


def client() -> Any:
    """Returns a client that threads can share. A forked process gets its own, with its own connections."""
    variables = frozenset((name, os.environ[name]) for name in list(os.environ) if name.startswith("AWS_"))
    with _lock:
        return _client(os.getpid(), variables)


@functools.cache
def _client(process: int, variables: frozenset[tuple[str, str]]) -> Any:
    config = Config(
        connect_timeout=10,
        max_pool_connections=CONNECTIONS,
        # The standard mode has one budget of retries for all threads, which ours would spend in seconds.
        retries={"mode": "legacy", "total_max_attempts": 100},
        # Older stores refuse the checksums that boto3 adds by default, or keep them as part of the content.
        request_checksum_calculation=os.environ.get("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required"),
        response_checksum_validation=os.environ.get("AWS_RESPONSE_CHECKSUM_VALIDATION", "when_required"),
    )
    try:
        session = boto3.Session()
        if not session.get_credentials():  # a public bucket needs none
            config = config.merge(Config(signature_version=botocore.UNSIGNED))
        made = session.client("s3", config=config)
    except (exceptions.BotoCoreError, ValueError) as error:
        raise _misconfigured(error) from None
    made.meta.events.register_first("needs-retry.s3", _stop_when_time_is_up)
    return made


def _stop_when_time_is_up(request_dict: dict[str, Any], **_: Any) -> bool | None:
    """Ends boto3's retries, which it counts and does not time. None leaves the decision to it."""
    now = time.monotonic()
    first_failure = request_dict["context"].setdefault("first_failure", now)
    return False if now - first_failure > retry_seconds() else None


def _misconfigured(error: Exception) -> StorageError:
    cause = urls.public_names_in(str(error))  # it may quote the endpoint
    return StorageError(
        f"The settings for S3 cannot be used: {cause}\n"
        "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_PROFILE and AWS_ENDPOINT_URL, which is "
        "written like http://localhost:9000."
    )


def status_of(error: exceptions.ClientError) -> int:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


@contextlib.contextmanager
def request(path: str) -> Iterator[Any]:
    """Yields the client for a request about a path, and translates its errors."""
    s3 = client()
    store = urls.public_name(s3.meta.endpoint_url)
    try:
        yield s3
    except exceptions.ParamValidationError:
        raise FileNotFoundError(errno.ENOENT, "That is not the name of a bucket or an object", path) from None
    except exceptions.ClientError as error:
        details, status = error.response.get("Error", {}), status_of(error)
        answer = f"{details.get('Code')}: {details.get('Message')}".rstrip(".")
        if status == 404 or details.get("Code") in _NO_SUCH_FILE:
            raise FileNotFoundError(errno.ENOENT, "No such object or bucket", path) from None
        if status in (401, 403):
            unsigned = s3.meta.config.signature_version is botocore.UNSIGNED
            raise RefusedError(
                f"{store} refused access to {path} ({'no keys were found' if unsigned else answer}).\n"
                "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and AWS_ENDPOINT_URL for a store other "
                "than AWS. The keys need s3:GetObject and s3:ListBucket there to read, and s3:PutObject "
                "and s3:DeleteObject to write."
            ) from None
        if status >= 500 or status in (408, 429):
            raise unreachable(path, f"{store} answered {answer}") from None
        raise StorageError(
            f"{store} did not accept a request for {path} ({answer}).\n"
            "Check the path, AWS_DEFAULT_REGION, and that AWS_ENDPOINT_URL is the store's S3 address."
        ) from None
    except exceptions.SSLError as error:
        raise StorageError(
            f"No secure connection to {store} could be made: {error.kwargs['error']}.\n"
            "Check AWS_ENDPOINT_URL's https://, or name your authority's certificate in AWS_CA_BUNDLE."
        ) from None
    except (exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError):
        raise StorageError(
            f"{path} could not be reached in {retry_seconds():g} s of trying: nothing answers at {store}.\n"
            "Check AWS_ENDPOINT_URL, and that the store, and any port-forward to it, is running."
        ) from None
    except _BROKEN_TRANSFER as error:
        raise unreachable(path, f"{getattr(error, 'last_exception', error)} (from {store})") from None
    except exceptions.BotoCoreError as error:
        raise _misconfigured(error) from None
