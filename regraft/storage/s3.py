"""S3 and the stores that speak its protocol, through boto3, which retries and splits large transfers."""

import contextlib
import errno
import functools
import io
import itertools
import os
import random
import threading
import time
import uuid
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, BinaryIO

import boto3
import botocore
import urllib3
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore import exceptions
from botocore.config import Config
from botocore.exceptions import ClientError
from s3transfer.exceptions import RetriesExceededError, S3DownloadFailedError
from s3transfer.utils import S3_RETRYABLE_DOWNLOAD_ERRORS

from regraft.storage import urls
from regraft.storage.retries import RetryDeadline
from regraft.storage.types import CONNECTIONS, FileInfo, StorageError, retry_seconds, unreachable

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
# A broken transfer repeats only its part. Several files are under way at once, so each gets few threads.
_TRANSFER = TransferConfig(max_concurrency=4, preferred_transfer_client="classic")
_TRANSFER.max_in_memory_upload_chunks = min(4, _TRANSFER.max_in_memory_upload_chunks)  # fails if it is gone
# A claim is held for three small requests, so one of this age is a killed writer's.
_CLAIM_LIFETIME = timedelta(minutes=2)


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
        details = error.response.get("Error", {})
        status = status_of(error)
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


def _address(path: str) -> dict[str, str]:
    bucket, _, key = path.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


def _file_info(name: str, size: int, etag: str) -> FileInfo:
    return FileInfo(name, size, etag.strip('"'))


def _list(start: str, **options: Any) -> Iterator[dict[str, Any]]:
    """Yields the objects whose paths begin with `start`, each with the rest of its path as "Name"."""
    bucket, _, prefix = start.removeprefix("s3://").partition("/")
    with contextlib.suppress(FileNotFoundError), request(start.removesuffix("/")) as s3:
        for page in s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix, **options):
            for item in page.get("Contents", ()):
                yield item | {"Name": item["Key"].removeprefix(prefix)}


def walk(folder: str, **options: Any) -> Iterator[FileInfo]:
    for item in _list(f"{folder}/", **options):
        # Consoles mark folders with empty objects whose names end in a slash.
        if not item["Key"].endswith("/"):
            yield _file_info(item["Name"], item["Size"], item.get("ETag", ""))


def is_folder(path: str) -> bool:
    return next(walk(path, MaxKeys=10), None) is not None


def names_in(folder: str) -> list[str]:
    return [entry.name for entry in walk(folder, Delimiter="/")]


def _is_listed(path: str) -> bool:
    """Returns whether a listing has this very file. It sorts before all else that begins with its name."""
    try:
        return any(item["Name"] == "" for item in itertools.islice(_list(path, Delimiter="/", MaxKeys=1), 1))
    except RefusedError:
        is_folder(path)  # keys for a/b/* are refused the name a/b itself, but not this
        return False


def _missing(path: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, "No such object or bucket", path)


@contextlib.contextmanager
def _reading(path: str) -> Iterator[Any]:
    """Asks about one file. To keys that may list only some folders, a store can refuse a missing one."""
    try:
        with request(path) as s3:
            yield s3
    except RefusedError:
        if _is_listed(path):
            raise
        raise _missing(path) from None


def _refuse_folder(path: str, size: int) -> None:
    """SeaweedFS answers for a folder's name as for an empty file."""
    with contextlib.suppress(RefusedError):  # keys that cannot list can still read an empty file
        if not size and not _is_listed(path):
            raise _missing(path)


def stat(path: str) -> FileInfo | None:
    with contextlib.suppress(FileNotFoundError):
        with _reading(path) as s3:
            head = s3.head_object(**_address(path))
        _refuse_folder(path, size := head.get("ContentLength", 0))
        return _file_info(os.path.basename(path), size, head.get("ETag", ""))
    return None


def download(path: str, file: BinaryIO) -> None:
    with _reading(path) as s3:
        s3.download_fileobj(**_address(path), Fileobj=file, Config=_TRANSFER)
    _refuse_folder(path, file.seek(0, os.SEEK_END))


def read_part(path: str, start: int, size: int) -> bytes:
    deadline = RetryDeadline()
    span = f"bytes={start}-{start + size - 1}"
    with _reading(path) as s3:
        while size:
            try:
                body = s3.get_object(**_address(path), Range=span)["Body"]
            except ClientError as error:
                if status_of(error) != 416:
                    raise
                break  # the object ends before `start`
            try:
                return body.read()
            except S3_RETRYABLE_DOWNLOAD_ERRORS:  # boto3's retries end once a response has begun
                if not deadline.wait():
                    raise
    return b""


def upload(file: BinaryIO, path: str) -> None:
    file.seek(0)
    with request(path) as s3:
        s3.upload_fileobj(file, **_address(path), Config=_TRANSFER)


def _has_only_claim(claims: str, claim: str) -> bool:
    """Writes a claim, and then looks for others. Of two writers that do so, at least one sees the other."""
    with request(claims + claim) as s3:
        s3.put_object(**_address(claims + claim), Body=b"Regraft is writing the file of this name.\n")
    times = {item["Name"]: item["LastModified"] for item in _list(claims)}
    # The newest is about as old as our own, so only the store's clock counts.
    expired = {name for name in times if max(times.values()) - times[name] > _CLAIM_LIFETIME}
    for name in expired:
        remove(claims + name)
    return times.keys() - expired <= {claim}


def create(path: str, data: bytes) -> bool:
    """Writers take turns, because older stores ignore If-None-Match, or let simultaneous writers pass."""
    folder, name = os.path.split(path)
    claims = f"{folder}/.{name}.claim-"
    pause = 0.05
    while not stat(path):
        claim = uuid.uuid4().hex
        try:
            if _has_only_claim(claims, claim) and not stat(path) and _put_unless_present(path, data):
                return True
        finally:
            remove(claims + claim)
        time.sleep(random.uniform(0, pause))
        pause = min(2 * pause, 4)
    return False


def _put_unless_present(path: str, data: bytes) -> bool:
    with request(path) as s3:
        try:
            s3.put_object(**_address(path), Body=data, IfNoneMatch="*")
            return True
        except ClientError as error:
            if status_of(error) not in (409, 412):  # another write is under way, or is done
                raise
    # It may be our own, from an attempt whose response was lost.
    with contextlib.suppress(FileNotFoundError):
        stored = io.BytesIO()
        download(path, stored)
        return stored.getvalue() == data
    return False


def copy_within(source: str, path: str) -> None:
    with request(path) as s3:
        s3.copy(_address(source), **_address(path), Config=_TRANSFER)


def remove(path: str) -> None:
    with request(path) as s3:
        s3.delete_object(**_address(path))
