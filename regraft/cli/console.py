"""What commands show: progress on standard error while they work, and a score at the end."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from typing import Any, TextIO

from regraft import progress
from regraft.errors import RegraftError


@contextlib.contextmanager
def suppress_library_logs() -> Iterator[TextIO]:
    """Captures file descriptor 2, where TensorFlow logs, and prints it only after an unexpected error.

    Yields the real standard error.
    """
    unexpected = False
    with tempfile.TemporaryFile() as logs, open(os.dup(2), "w", errors="backslashreplace") as terminal:
        os.dup2(logs.fileno(), 2)
        try:
            with progress.redirect_lines(terminal):
                yield terminal
        except Exception as error:
            unexpected = not isinstance(error, RegraftError)
            raise
        finally:
            sys.stderr.flush()
            os.dup2(terminal.fileno(), 2)
            if unexpected:
                logs.seek(0)
                sys.stderr.buffer.write(logs.read())


@contextlib.contextmanager
def show_progress(notes: bool = True, file: TextIO | None = None) -> Iterator[None]:
    """Shows a live progress bar on a terminal, and plain lines elsewhere."""
    from regraft.runners.display import display

    with (
        display(indent="", file=file) as show,
        progress.redirect_events(lambda e: show(e) if notes or e.kind != "note" else None),
    ):
        yield


def headline(metrics: dict[str, Any], opening: str) -> str:
    """Returns a model's score, after a line that says so if it is no better than the baseline."""
    return "\n".join(
        filter(None, [metrics.get("no_better_than_baseline"), f"{opening} {metrics['summary']}"])
    )
