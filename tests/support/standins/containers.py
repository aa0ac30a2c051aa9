"""Runs a step in a Docker container of its own image, as that image's user."""

import tempfile
import time

from support.standins.pods import OFFLINE, Exit


class Containers:
    """`network` should be internal. `env` is what the service gives to every step."""

    isolated = True

    def __init__(self, engine, network, env=None):
        self._engine, self._network, self._env = engine, network, env or {}

    def run(self, pod, kill_when=None):
        with tempfile.TemporaryDirectory() as empty:
            # Unlike `run`, `create` never pulls an image.
            container = self._engine.containers.create(
                pod.image,
                pod.args,
                entrypoint=pod.command,
                environment=OFFLINE | self._env | pod.env,
                network=self._network,
                # So that a name which the network lacks is not looked up outside it.
                dns=["127.0.0.1"],
                volumes=[
                    *(f"{folder}:{path}" for path, folder in pod.mounts.items()),
                    *(f"{empty}:{path}:ro" for path in pod.read_only),
                ],
                cap_drop=["ALL"],
                use_config_proxy=False,
            )
            try:
                container.start()
                if kill_when:
                    _kill(container, kill_when)
                return Exit(container.wait()["StatusCode"], _log(container))
            finally:
                container.remove(force=True)


def _log(container):
    return container.logs().decode(errors="replace")


def _kill(container, when):
    while container.reload() or container.status == "running":
        if when(_log(container)):
            return container.kill()
        time.sleep(0.02)
