import os
import pty
import subprocess
import sys

_SHOW = """
from regraft.progress import Event
from regraft import display
display.LINE_EVERY_SECONDS = 0
with display.display() as show:
    show(Event(kind="started", text="fine_tune"))
    show(Event(kind="note", text="[red]a label :smile:"))
    show(Event(kind="progress", text="Training steps", done=1200, total=4000, seconds=125))
"""


def test_off_a_terminal_progress_is_plain_lines():
    environment = {name: value for name, value in os.environ.items() if name != "FORCE_COLOR"}
    process = subprocess.run([sys.executable, "-c", _SHOW], capture_output=True, env=environment)
    assert (
        process.stderr
        == b"fine_tune\n  [red]a label :smile:\n  Training steps: 1,200/4,000, 2 min 05 s left\n"
    )


def test_on_a_terminal_progress_is_redrawn_in_place():
    reader, terminal = pty.openpty()
    subprocess.run(
        [sys.executable, "-c", _SHOW], stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True
    )
    output = os.read(reader, 1 << 16)
    os.close(reader)
    os.close(terminal)
    assert b"2 min 05 s left" in output
    assert b"\x1b[2K" in output  # erases the line
