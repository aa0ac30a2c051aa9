"""Files at http:// and https:// addresses."""

import contextlib
import errno
import functools
import hashlib
import re
import ssl
import time
from collections.abc import Callable
from typing import BinaryIO

import requests
import urllib3

from regraft.parallel import T
from regraft.storage import retries, urls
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
    deadline = retries.RetryDeadline(position)
    whole = urls.whole(url)
    url = urls.public_name(url)
    while True:
        refusal = None
        try:
            with _session().get(whole, headers=headers(), stream=True, timeout=_TIMEOUT) as response:
                if response.status_code < 300:
                    return read(response)
                cause = f"the server answered {response.status_code} {response.reason}"
                if not retries.POLICY.is_retry("GET", response.status_code):
                    raise FileNotFoundError(errno.ENOENT, cause, url)
                refusal = response.raw
        except _BAD_ADDRESS:
            raise FileNotFoundError(errno.ENOENT, "the address is malformed or leads nowhere", url) from None
        except requests.RequestException as error:
            root = _root_cause(error)
            cause = getattr(root, "strerror", None) or str(root)
            if isinstance(root, ssl.SSLCertVerificationError):
                raise StorageError(
                    f"{url} has a certificate that is not trusted: {cause}.\n"
                    "Name your authority's certificate in REQUESTS_CA_BUNDLE."
                ) from None
        if not deadline.wait(refusal):
            raise unreachable(url, cause)


def _root_cause(error: BaseException) -> BaseException:
    inner = error.__cause__ or error.__context__
    return _root_cause(inner) if inner else error


def _info_from_headers(response: requests.Response) -> FileInfo | None:
    headers = response.headers
    version = headers.get("ETag") or headers.get("Last-Modified")
    size = headers.get("Content-Length", "")
    return FileInfo("", int(size) if size.isdecimal() else 0, version) if version else None


def _info_from_body(response: requests.Response) -> FileInfo:
    digest = hashlib.sha256()
    size = 0
    for block in response.iter_content(_BLOCK):
        digest.update(block)
        if (size := size + len(block)) > _MAX_HASHED_BYTES:
            return FileInfo("", size, f"unknown at {time.time()}")
    return FileInfo("", size, digest.hexdigest())


def stat(url: str) -> FileInfo | None:
    """Tries HEAD, then GET: signed URLs refuse HEAD, and some servers send no version."""
    with contextlib.suppress(requests.RequestException, *_BAD_ADDRESS):
        response = _session().head(urls.whole(url), timeout=_TIMEOUT, allow_redirects=True)
        if response.status_code == 200 and (entry := _info_from_headers(response)):
            return entry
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
