import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("host", "refused"),
    [("127.0.0.1", False), ("localhost", False), ("192.0.2.1", True), ("example.org", True)],
)
def test_the_tests_own_guard_allows_only_loopback(guard, host, refused):
    # The decision alone is asked for: nothing is connected to.
    assert bool(guard["refusal"]("socket.connect", (None, (host, 80)))) == refused


def test_the_guard_is_active_in_the_processes_that_tests_start():
    # Raises the audit event that a connection would, without making one.
    code = "import sys; sys.audit('socket.connect', None, ('192.0.2.1', 80))"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True)
    assert b"tests may not connect" in process.stderr
