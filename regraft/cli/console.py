"""Keeps the logs of libraries out of what a command prints."""

import contextlib
import os
import sys
from collections.abc import Iterator

from regraft import progress
from regraft.errors import RegraftError
from regraft.library_logs import captured_stderr


@contextlib.contextmanager
def suppress_library_logs() -> Iterator[None]:
    """Captures file descriptor 2, where TensorFlow logs, and prints it only after an unexpected error."""
    with (
        captured_stderr() as (logs, descriptor),
        open(descriptor, "w", errors="backslashreplace", closefd=False) as terminal,
        progress.redirect_lines(terminal),
    ):
        try:
            yield
        except Exception as error:
            if not isinstance(error, RegraftError):
                sys.stderr.flush()
                logs.seek(0)
                os.write(descriptor, logs.read())
            raise
