"""Forks a local run's steps from processes that have made their imports already.

TensorFlow is then imported once, while the first steps read the data. Each step still has its own process.
"""

import atexit
import contextlib
import gc
import importlib
import json
import os
import runpy
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, TextIO

from regraft.parallel import limit_thread_pools
from regraft.settings.steps import STEPS, StepTraits

# Keras imports these if it can, which takes a quarter of its time, for features that Regraft does not use.
_UNUSED_BY_KERAS = ("pandas", "sklearn", "matplotlib", "kagglehub")
_EXECUTOR = "kfp.dsl.executor_main"


class StepServers:
    """Create this before any thread. The servers end when the process that made them does."""

    def __init__(self, preloaded: Sequence[str]) -> None:
        limit_thread_pools()
        self._late = _Server(preloaded)
        self._early = _Server(())

    def run(self, command: list[str], environment: dict[str, str]) -> int | None:
        """Runs a component's command and returns its exit status, or None if its server has died."""
        start = command.index("--executor_input")
        name = command[command.index("--function_to_execute") + 1]
        request = {"source": command[start - 1], "arguments": command[start:], "environment": environment}
        return (self._early if STEPS.get(name, StepTraits()).starts_early else self._late).run(request)

    def close(self) -> None:
        """Ends and waits for the servers, so that `time` and the like count what the steps used."""
        for server in (self._late, self._early):
            os.kill(server.process, signal.SIGKILL)
            os.waitpid(server.process, 0)


class _Server:
    def __init__(self, modules: Sequence[str]) -> None:
        asked, asking = os.pipe()
        answered, answering = os.pipe()
        self.process = os.fork()
        if not self.process:
            os.close(asking)
            os.close(answered)
            _exit_after(lambda: _serve(modules, os.fdopen(asked), answering))
        os.close(asked)
        os.close(answering)
        self._requests = os.fdopen(asking, "w")
        self._replies = os.fdopen(answered)

    def run(self, request: dict[str, Any]) -> int | None:
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(request), file=self._requests, flush=True)
            if self._replies.readline():
                return int(self._replies.readline() or 1)
        return None


def _serve(modules: Sequence[str], requests: TextIO, replies: int) -> None:
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    preload(modules)
    for line in requests:
        os.write(replies, b"started\n")
        if not (child := os.fork()):
            os.close(replies)
            _exit_after(lambda: _run_step(**json.loads(line)))  # noqa: B023  (it is called at once)
        os.write(replies, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def preload(modules: Sequence[str]) -> None:
    """None of them may run an operation: TensorFlow's threads and a GPU's context do not survive a fork."""
    hidden = [name for name in _UNUSED_BY_KERAS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    for module in modules:
        importlib.import_module(module)
    for name in hidden:
        del sys.modules[name]
    gc.freeze()


def _run_step(source: str, arguments: list[str], environment: dict[str, str]) -> None:
    """Does what the shell script in a component's command does."""
    os.environ.update(environment)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "ephemeral_component.py")).write_text(source, "utf-8")
        sys.argv = [_EXECUTOR, "--component_module_path", str(path), *arguments]
        runpy.run_module(_EXECUTOR, run_name="__main__")


def _exit_after(work: Callable[[], None]) -> NoReturn:
    """Ends a forked process as a program would end, but without returning into its parent's code."""
    status = 1
    try:
        work()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(status)
