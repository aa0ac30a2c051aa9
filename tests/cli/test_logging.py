import subprocess
import sys

HOST = """
import logging
logging.disable(logging.INFO)
import regraft.data.beam
print(logging.root.manager.disable, logging.root.handlers)
"""


def test_importing_beam_is_silent_and_leaves_the_host_programs_logging_as_it_was():
    result = subprocess.run([sys.executable, "-c", HOST], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("20 []\n", "")
