"""serve --log: what was asked and answered, as data that regraft predict reads.

A file never changes once it is written, so a batch can read the folder while servers add to it.
"""

import datetime
import itertools
import json
import re
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from regraft import progress, storage
from regraft.errors import RegraftError, describe
from regraft.inference.serving.deployment import Deployment

_OWN_FILE = re.compile(r"(requests-\d{8}T\d{12}-[0-9a-f]{8})(-\d+)?\.\w+")
# The first requests are written at once, for whoever is trying it out. The wait then doubles up to this.
_LONGEST_WAIT = 60
_FILE_BYTES = 4 << 20
_MOST_WAITING_BYTES = 64 << 20
# Every file counts as at least so large, which bounds their number too.
_LEAST_BYTES = 1 << 14
# Old files go a tenth at a time, so that one seldom vanishes under a reader.
_KEPT_SHARE = 0.9


class RequestLog:
    """Writes on a thread of its own. No request waits for it, or fails with it.

    Args:
        folder: Local, or in a bucket.
        max_bytes: Past this, the oldest files are removed.
        on_dropped: Takes a number of inputs that could not be logged.
    """

    def __init__(self, folder: str, max_bytes: float, on_dropped: Callable[[int], None]) -> None:
        self._folder = storage.resolve(folder)
        storage.refuse_unwritable(self._folder)
        names = storage.names_in(self._folder)
        if other := next((name for name in names if name[0] != "." and not _OWN_FILE.fullmatch(name)), None):
            raise RegraftError(f"{folder} holds other files, like {other}. Give --log a folder of its own.")
        storage.make_private(self._folder)
        self._max_bytes = max_bytes
        self._on_dropped = on_dropped
        self._lock = threading.Lock()
        self._waiting: list[tuple[Mapping[str, Any], dict[str, Any]]] = []
        self._waiting_bytes = 0
        self._is_due = threading.Event()
        self._is_closed = False
        self._reported = ""
        self._thread = threading.Thread(target=self._write_until_closed, daemon=True)
        self._thread.start()

    def add(self, deployment: Deployment, value: Any, prediction: dict[str, Any]) -> None:
        parts = deployment.model.parts_of(value)
        size = sum(map(sys.getsizeof, parts.values())) + 256
        about = {
            "logged_at": datetime.datetime.now(datetime.UTC).isoformat(),
            "model_version": deployment.version,
            # As text, so that no reader takes the model's own answers for labels.
            "model_says": json.dumps(prediction, ensure_ascii=False),
        }
        with self._lock:
            if self._waiting_bytes + size > _MOST_WAITING_BYTES:
                self._on_dropped(1)
                return
            self._waiting.append((parts, about))
            self._waiting_bytes += size
            if self._waiting_bytes > min(_FILE_BYTES, (1 - _KEPT_SHARE) * self._max_bytes):
                self._is_due.set()

    def close(self, seconds: float) -> None:
        """Writes what is waiting, for at most so long."""
        self._is_closed = True
        self._is_due.set()
        self._thread.join(seconds)

    def _write_until_closed(self) -> None:
        wait = 1
        is_last = False
        while not is_last:
            self._is_due.wait(wait)
            self._is_due.clear()
            is_last = self._is_closed
            with self._lock:
                entries = self._waiting
                self._waiting = []
                self._waiting_bytes = 0
            if entries:
                self._write(entries)
                wait = min(2 * wait, _LONGEST_WAIT)

    def _write(self, entries: list[tuple[Mapping[str, Any], dict[str, Any]]]) -> None:
        try:
            for name, content in _files(entries):
                storage.write_bytes(f"{self._folder}/{name}", content)
            self._trim()
            self._reported = ""
        except Exception as error:  # the server must outlive any fault of the store
            self._on_dropped(len(entries))
            if (cause := describe(error)) != self._reported:
                progress.note(f"Warning: requests are not being logged. {cause}")
            self._reported = cause

    def _trim(self) -> None:
        files = (entry for entry in storage.walk(self._folder) if _OWN_FILE.fullmatch(entry.name))
        sizes = {entry.name: max(entry.size, _LEAST_BYTES) for entry in files}
        if (total := sum(sizes.values())) <= self._max_bytes:
            return
        for _, written_together in itertools.groupby(sorted(sizes), lambda name: _OWN_FILE.sub(r"\1", name)):
            if total <= _KEPT_SHARE * self._max_bytes:
                break
            # The table first, so that none names a file that is gone.
            for name in reversed(list(written_together)):
                storage.remove(f"{self._folder}/{name}")
                total -= sizes[name]


def _files(entries: list[tuple[Mapping[str, Any], dict[str, Any]]]) -> Iterator[tuple[str, bytes]]:
    """Yields the name and the content of each input that is a file, and then of the table."""
    stem = f"requests-{datetime.datetime.now(datetime.UTC):%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:8]}"
    lines = []
    for number, (parts, about) in enumerate(entries):
        row = {name: part for name, part in parts.items() if not isinstance(part, bytes)}
        for ending in parts.keys() - row.keys():
            row["file"] = f"{stem}-{number:06}.{ending}"
            yield row["file"], parts[ending]
        lines.append(json.dumps(row | about, ensure_ascii=False).encode(errors="replace") + b"\n")
    yield f"{stem}.jsonl", b"".join(lines)
