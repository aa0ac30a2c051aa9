"""Cloud Storage, through Google's own client, which retries and verifies checksums."""

import contextlib
import errno
import functools
import http.client
import io
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import google.auth
import requests
import urllib3
from google.api_core import exceptions
from google.auth import exceptions as auth_exceptions
from google.auth.credentials import AnonymousCredentials
from google.cloud import storage
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.cloud.storage.retry import DEFAULT_RETRY

from regraft.storage.retries import RetryDeadline
from regraft.storage.types import (
    CONNECTIONS,
    KMS_KEY_VARIABLE,
    FileInfo,
    StorageError,
    retry_seconds,
    unreachable,
)

_is_transient = DEFAULT_RETRY._predicate
_FIELDS = "items(name,size,generation,crc32c,md5Hash),prefixes,nextPageToken"


@functools.cache
def _client(emulator: str) -> Any:
    credentials = AnonymousCredentials()
    if not emulator:
        with contextlib.suppress(auth_exceptions.DefaultCredentialsError):  # a public bucket needs none
            credentials, _ = google.auth.default()
    client = storage.Client(project="unused", credentials=credentials)
    for scheme in ("http://", "https://"):
        client._http.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=CONNECTIONS))
    return client


def _bucket_and_name(path: str) -> tuple[Any, str]:
    bucket, _, name = path.removeprefix("gs://").partition("/")
    try:
        return _client(os.environ.get("STORAGE_EMULATOR_HOST", "")).bucket(bucket), name
    except (ValueError, IndexError):
        raise FileNotFoundError(errno.ENOENT, "That is not a bucket's name", path) from None


def _blob(path: str) -> Any:
    bucket, name = _bucket_and_name(path)
    return bucket.blob(name)


def _new_blob(path: str) -> Any:
    """Returns a blob to write, with the user's encryption key if there is one."""
    bucket, name = _bucket_and_name(path)
    return bucket.blob(name, kms_key_name=os.environ.get(KMS_KEY_VARIABLE) or None)


def _retry_policy(transferred: BinaryIO | None) -> Any:
    policy = DEFAULT_RETRY.with_delay(initial=0.25, maximum=8)
    if transferred is None:
        return policy.with_timeout(retry_seconds())
    # The client's own deadline counts from the start of a transfer, so a long one would get no retry.
    deadline = RetryDeadline(transferred.tell)
    return policy.with_timeout(None).with_predicate(
        lambda error: _is_transient(error) and deadline.seconds_left() > 0
    )


@contextlib.contextmanager
def _request(path: str, transferred: BinaryIO | None = None) -> Iterator[Any]:
    """Yields the retry policy for a request, or for the transfer of a file, and translates its errors."""
    try:
        yield _retry_policy(transferred)
    except exceptions.NotFound:
        raise FileNotFoundError(errno.ENOENT, "No such object or bucket", path) from None
    except (exceptions.Forbidden, exceptions.Unauthorized, auth_exceptions.RefreshError) as error:
        remedy = (
            "Sign in with: gcloud auth application-default login. The account needs "
            "roles/storage.objectViewer on the bucket to read, and roles/storage.objectUser to write."
        )
        if key := os.environ.get(KMS_KEY_VARIABLE):
            remedy += f" Cloud Storage's agent needs roles/cloudkms.cryptoKeyEncrypterDecrypter on {key}."
        raise StorageError(
            f"Cloud Storage refused access to {path} ({getattr(error, 'message', error)}).\n{remedy}"
        ) from None
    except (
        exceptions.GoogleAPIError,
        auth_exceptions.TransportError,
        requests.RequestException,
        urllib3.exceptions.HTTPError,
        http.client.HTTPException,
        ConnectionError,
        DataCorruption,
        InvalidResponse,
    ) as error:
        raise unreachable(path, getattr(error, "cause", None) or error) from None


def _file_info(name: str, blob: Any) -> FileInfo:
    # By content where possible, so that uploading the same files again changes nothing.
    return FileInfo(name, int(blob.size), str(blob.md5_hash or blob.generation))


def stat(path: str) -> FileInfo | None:
    with contextlib.suppress(FileNotFoundError), _request(path) as retry:
        blob = _blob(path)
        if blob.name:
            blob.reload(retry=retry)
            return _file_info(os.path.basename(path), blob)
    return None


def _list(folder: str, **options: Any) -> Iterator[FileInfo]:
    with contextlib.suppress(FileNotFoundError), _request(folder) as retry:
        bucket, name = _bucket_and_name(folder)
        prefix = name and f"{name}/"
        for blob in bucket.list_blobs(prefix=prefix, fields=_FIELDS, retry=retry, **options):
            yield _file_info(blob.name.removeprefix(prefix), blob)


def is_folder(path: str) -> bool:
    return next(_list(path, max_results=1), None) is not None


def walk(folder: str) -> Iterator[FileInfo]:
    # The console and gcsfuse mark folders with empty objects whose names end in a slash.
    return (entry for entry in _list(folder) if entry.name and not entry.name.endswith("/"))


def names_in(folder: str) -> list[str]:
    return [entry.name for entry in _list(folder, delimiter="/") if entry.name and "/" not in entry.name]


def download(path: str, file: BinaryIO) -> None:
    with _request(path, file) as retry:
        _blob(path).download_to_file(file, retry=retry)


def read_part(path: str, start: int, size: int) -> bytes:
    with _request(path, part := io.BytesIO()) as retry:
        try:
            _blob(path).download_to_file(part, start=start, end=start + size - 1, retry=retry)
        except exceptions.RequestRangeNotSatisfiable:  # the object is empty
            return b""
    return part.getvalue()[:size]


def upload(file: BinaryIO, path: str) -> None:
    size = file.seek(0, os.SEEK_END)
    with _request(path, file) as retry:
        _new_blob(path).upload_from_file(file, rewind=True, size=size, retry=retry)


def create(path: str, data: bytes) -> bool:
    with _request(path) as retry:
        try:
            _new_blob(path).upload_from_string(data, if_generation_match=0, retry=retry)
        except exceptions.PreconditionFailed:
            # It may be our own, from an attempt whose response was lost.
            return _blob(path).download_as_bytes(retry=retry) == data
    return True


def copy_within(source: str, path: str) -> None:
    token = None
    with _request(path) as retry:
        while token := _new_blob(path).rewrite(_blob(source), token, retry=retry)[0]:
            pass  # a large object takes several requests


def remove(path: str) -> None:
    with _request(path) as retry:
        _blob(path).delete(retry=retry)
