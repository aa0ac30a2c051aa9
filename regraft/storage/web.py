"""Files at http:// and https:// addresses."""

import errno
import functools
import hashlib
import random
import re
import time
from collections.abc import Callable
from typing import BinaryIO

import requests
import urllib3

from regraft.parallel import T
from regraft.storage import urls
from regraft.storage.retries import RetryDeadline
from regraft.storage.types import CONNECTIONS, FileInfo, StorageError, unreachable

_TIMEOUT = (10, 30)  # to connect, and between bytes
_BLOCK = 1 << 16
# Enough to tell apart two versions of any image, from a server that names no version.
_MAX_HASHED_BYTES = 1 << 30
_BAD_ADDRESS = (
    requests.exceptions.InvalidURL,
    requests.exceptions.InvalidSchema,
    requests.TooManyRedirects,
    urllib3.exceptions.LocationParseError,
    UnicodeError,
)


@functools.cache
def _session() -> requests.Session:
    session = requests.Session()
    session.headers.update({"User-Agent": "regraft", "Accept-Encoding": "identity"})
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(CONNECTIONS, CONNECTIONS))
    return session


def _get(
    url: str,
    read: Callable[[requests.Response], T],
    headers: Callable[[], dict[str, str]] = dict,
    position: Callable[[], int] = lambda: 0,
) -> T:
    """Sends a request and passes the response to `read`, retrying both with exponential backoff."""
    deadline, backoff = RetryDeadline(position), 0.25
    whole, url = urls.whole(url), urls.public_name(url)
    while True:
        retry_after = 0.0
        try:
            with _session().get(whole, headers=headers(), stream=True, timeout=_TIMEOUT) as response:
                status = response.status_code
                cause = f"the server answered {status} {response.reason}"
                if status < 300:
                    return read(response)
                if status < 500 and status not in (407, 408, 425, 429):
                    raise FileNotFoundError(errno.ENOENT, cause, url)
                header = response.headers.get("Retry-After", "")
                retry_after = float(header) if header.isdecimal() else 0.0
        except _BAD_ADDRESS:
            raise FileNotFoundError(errno.ENOENT, "the address is malformed or leads nowhere", url) from None
        except requests.RequestException as error:
            cause = _root_cause(error)
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                raise StorageError(
                    f"{url} has a certificate that is not trusted: {cause}.\n"
                    "Name your authority's certificate in REQUESTS_CA_BUNDLE."
                ) from None
        if not (left := deadline.seconds_left()):
            raise unreachable(url, cause)
        time.sleep(min(left, max(retry_after, backoff * random.uniform(0.5, 1))))
        backoff = min(2 * backoff, 8)


def _root_cause(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error)


def _info_from_headers(response: requests.Response) -> FileInfo | None:
    headers = response.headers
    version = headers.get("ETag") or headers.get("Last-Modified")
    size = headers.get("Content-Length", "")
    return FileInfo("", int(size) if size.isdecimal() else 0, version) if version else None


def _info_from_body(response: requests.Response) -> FileInfo:
    digest, size = hashlib.sha256(), 0
    for block in response.iter_content(_BLOCK):
        digest.update(block)
        if (size := size + len(block)) > _MAX_HASHED_BYTES:
            return FileInfo("", size, f"unknown at {time.time()}")
    return FileInfo("", size, digest.hexdigest())


def stat(url: str) -> FileInfo | None:
    """Tries HEAD, then GET: signed URLs refuse HEAD, and some servers send no version."""
    try:
        with _session().head(urls.whole(url), timeout=_TIMEOUT, allow_redirects=True) as response:
            if response.status_code == 200 and (entry := _info_from_headers(response)):
                return entry
    except (requests.RequestException, *_BAD_ADDRESS):
        pass
    try:
        return _get(url, lambda response: _info_from_headers(response) or _info_from_body(response))
    except FileNotFoundError:
        return None


def _resumable_version(response: requests.Response) -> str:
    """Returns what names these very bytes, or "" if a later response could not be joined to them."""
    headers = response.headers
    version = headers.get("ETag") or headers.get("Last-Modified", "")
    is_plain = "Content-Length" in headers and headers.get("Content-Encoding", "identity") == "identity"
    return version if is_plain and not version.startswith("W/") else ""


def download(url: str, file: BinaryIO) -> None:
    """After a break, asks for the rest. A server that cannot send just that sends it all again."""
    version = ""

    def rest() -> dict[str, str]:
        return {"Range": f"bytes={file.tell()}-", "If-Range": version} if version else {}

    def read(response: requests.Response) -> None:
        nonlocal version
        if response.status_code != 206:
            version = _resumable_version(response)
            file.seek(0)
            file.truncate()
        elif not _continues(response, version, file.tell()):
            version = ""
            raise requests.RequestException("the file changed during the download")
        for block in response.iter_content(_BLOCK):
            file.write(block)

    _get(url, read, rest, file.tell)


def _continues(response: requests.Response, version: str, start: int) -> bool:
    """Returns whether a partial response is all the rest of this version. Some servers ignore If-Range."""
    span = re.fullmatch(rf"bytes {start}-(\d+)/(\d+)", response.headers.get("Content-Range", ""))
    return bool(span and int(span[1]) + 1 == int(span[2]) and _resumable_version(response) == version)


def read_part(url: str, start: int, size: int) -> bytes:
    def read(response: requests.Response) -> bytes:
        data = b""
        for block in response.iter_content(_BLOCK):
            if len(data := data + block) >= start + size:
                break
        return data[start : start + size]

    return _get(url, read)
