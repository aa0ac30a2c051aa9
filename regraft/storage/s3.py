"""S3 and the stores that speak its protocol, through boto3, which retries and splits large transfers."""

import contextlib
import errno
import io
import itertools
import os
import random
import time
import uuid
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, BinaryIO

from boto3.s3.transfer import TransferConfig
from botocore.exceptions import ClientError
from s3transfer.utils import S3_RETRYABLE_DOWNLOAD_ERRORS

from regraft.storage.retries import RetryDeadline
from regraft.storage.s3_client import RefusedError, request, status_of
from regraft.storage.types import FileInfo

# A broken transfer repeats only its part. Several files are under way at once, so each gets few threads.
_TRANSFER = TransferConfig(max_concurrency=4, preferred_transfer_client="classic")
_TRANSFER.max_in_memory_upload_chunks = min(4, _TRANSFER.max_in_memory_upload_chunks)  # fails if it is gone
# A claim is held for three small requests, so one of this age is a killed writer's.
_CLAIM_LIFETIME = timedelta(minutes=2)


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
    """Like `request`. To keys that may list only some folders, a store can refuse a file that is missing."""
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
    deadline, span = RetryDeadline(), f"bytes={start}-{start + size - 1}"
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


def _has_only_claim(claims: str, own: str) -> bool:
    """Writes a claim, and then looks for others. Of two writers that do so, at least one sees the other."""
    with request(claims + own) as s3:
        s3.put_object(**_address(claims + own), Body=b"Regraft is writing the file of this name.\n")
    times = {item["Name"]: item["LastModified"] for item in _list(claims)}
    # The newest is about as old as our own, so only the store's clock counts.
    expired = {name for name in times if max(times.values()) - times[name] > _CLAIM_LIFETIME}
    for name in expired:
        remove(claims + name)
    return times.keys() - expired <= {own}


def create(path: str, data: bytes) -> bool:
    """Writers take turns, because older stores ignore If-None-Match, or let simultaneous writers pass."""
    folder, name = os.path.split(path)
    claims, pause = f"{folder}/.{name}.claim-", 0.05
    while not stat(path):
        own = uuid.uuid4().hex
        try:
            if _has_only_claim(claims, own) and not stat(path) and _put_unless_present(path, data):
                return True
        finally:
            remove(claims + own)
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
        download(path, found := io.BytesIO())
        return found.getvalue() == data
    return False


def copy_within(source: str, path: str) -> None:
    with request(path) as s3:
        s3.copy(_address(source), **_address(path), Config=_TRANSFER)


def remove(path: str) -> None:
    with request(path) as s3:
        s3.delete_object(**_address(path))
