"""Keeps TensorFlow's banners out of a user's terminal or notebook."""

import contextlib
import importlib
import importlib.util
import logging
import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from typing import IO

from regraft.errors import RegraftError

_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
_BANNER = re.compile(rb"WARNING: All log messages before absl|[IWE]\d{4} |\d{4}-\d\d-\d\d [\d:.]+ [IWE] ")
_IMPORTING = threading.Lock()


@contextlib.contextmanager
def captured_stderr() -> Iterator[tuple[IO[bytes], int]]:
    """Sends file descriptor 2 to a file. Yields that, and a descriptor of the real standard error."""
    with tempfile.TemporaryFile() as logs:
        terminal = os.dup(2)
        os.dup2(logs.fileno(), 2)
        try:
            yield logs, terminal
        finally:
            sys.stderr.flush()
            os.dup2(terminal, 2)
            os.close(terminal)


def import_tensorflow() -> None:
    """Imports it quietly, unless it is imported already or the user has asked for its whole log."""
    with _IMPORTING:
        if sys.modules.get("tensorflow") or (level := os.environ.get(_LEVEL, "1")) == "0":
            return
        if not importlib.util.find_spec("tensorflow"):
            raise RegraftError(
                "This install has no TensorFlow, so it can only serve what regraft export wrote.\n"
                "Name such a folder, or use the full image."
            )
        os.environ[_LEVEL] = "3"
        # Its first lines heed no level. Whatever other threads write meanwhile is passed on.
        with captured_stderr() as (logs, terminal):
            importlib.import_module("tensorflow")
            logs.seek(0)
            os.write(terminal, b"".join(line for line in logs if not _BANNER.match(line)))
        logging.getLogger("tensorflow").setLevel(logging.ERROR)
        # The steps of a later run get os.environ, and their log keeps its errors. Native code sees the other.
        os.environ[_LEVEL] = level
        os.putenv(_LEVEL, "3")
