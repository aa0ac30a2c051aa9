"""Keeps TensorFlow's banners out of a user's terminal or notebook."""

import contextlib
import importlib
import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from typing import IO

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
    """Imports it quietly, unless it is imported already or the user has set its level of logging."""
    with _IMPORTING:
        if "tensorflow" in sys.modules or _LEVEL in os.environ:
            return
        # Not in os.environ, so that a later run's log still has TensorFlow's errors.
        os.putenv(_LEVEL, "3")
        # Its first lines heed no level. Whatever other threads write meanwhile is passed on.
        with captured_stderr() as (logs, terminal):
            importlib.import_module("tensorflow")
            logs.seek(0)
            os.write(terminal, b"".join(line for line in logs if not _BANNER.match(line)))
