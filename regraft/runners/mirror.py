"""Makes folders in a bucket hold given files, sending only what has changed."""

import base64
import contextlib
import hashlib
import os
from collections.abc import Mapping
from typing import ClassVar

from regraft import progress, storage
from regraft.errors import DamagedError
from regraft.parallel import ordered_map
from regraft.storage.documents import Document

# For each folder in the bucket: the local file, or the content, of each name in it.
Uploads = dict[str, dict[str, str | bytes]]


class _Sent(Document):
    """Lies beside a staged folder. A store's own version of a large or encrypted file is not its MD5."""

    HOLDS: ClassVar[str] = "a list of staged files"

    md5: dict[str, str]  # of each such file, by its name and the store's version


def upload(uploads: Uploads) -> None:
    """Sends only what has changed, and removes the copies of files that are gone."""
    for folder, files in uploads.items():
        _mirror(folder, files)


def _mirror(folder: str, files: Mapping[str, str | bytes]) -> None:
    versions = {entry.name: entry.version for entry in storage.walk(folder)}
    parent, list_name = os.path.split(f"{folder}.json")
    sent: dict[str, str] = {}
    with contextlib.suppress(DamagedError):
        sent = _Sent.read(parent, list_name).md5
    digests: dict[str, bytes] = {}

    def send(name: str) -> bool:
        content = files[name]
        if isinstance(content, str) and not os.path.exists(content):
            content = b""  # a broken link is a row too
        digest = _md5(content)
        version = versions.get(name, "")
        changed = not _is_md5(version, digest) and sent.get(f"{name} {version}") != digest.hex()
        if changed and isinstance(content, bytes):
            storage.write_bytes(f"{folder}/{name}", content)
        elif changed and isinstance(content, str):
            storage.copy(content, f"{folder}/{name}")
        digests[name] = digest
        progress.advance()
        return changed

    with progress.meter("Staging files", len(files)):
        count = sum(ordered_map(send, files, storage.CONNECTIONS))
    storage.map_files(storage.remove, [f"{folder}/{name}" for name in versions.keys() - files.keys()], folder)
    if count:
        stored = (entry for entry in storage.walk(folder) if entry.name in digests)
        opaque = (entry for entry in stored if not _is_md5(entry.version, digests[entry.name]))
        if md5 := {f"{entry.name} {entry.version}": digests[entry.name].hex() for entry in opaque}:
            storage.write_bytes(f"{parent}/{list_name}", _Sent(md5=md5).to_bytes())
    progress.note(f"Staged {len(files):,} files in {folder} ({count:,} sent)")


def _is_md5(version: str, digest: bytes) -> bool:
    """S3 writes it in hexadecimal, and Cloud Storage in base64."""
    return version in (digest.hex(), base64.b64encode(digest).decode())


def _md5(content: str | bytes) -> bytes:
    digest = hashlib.md5(content if isinstance(content, bytes) else b"", usedforsecurity=False)
    if isinstance(content, str):
        with open(content, "rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.digest()
