"""An internal Docker network for steps, on which a store is all that there is."""

import contextlib
import os
import tempfile
import time
import urllib.parse
import uuid

import relay
import requests
from support.servers import S3_KEYS, find_program, s3_client


class PrivateNetwork(contextlib.ExitStack):
    """`image` is for its servers, and needs only sh and python3."""

    def __init__(self, engine, image):
        super().__init__()
        self._engine, self._image, self.name = engine, image, f"regraft-{uuid.uuid4().hex[:8]}"

    def __enter__(self):
        self._network = self._engine.networks.create(self.name, internal=True)
        self.callback(self._network.remove)
        self._sockets = self.enter_context(tempfile.TemporaryDirectory())
        return self

    def add_minio(self, host):
        """Starts an empty MinIO at host:9000. Returns its address on loopback, as a port-forward's."""
        variables = dict(zip(("MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD"), S3_KEYS.values(), strict=True))
        variables |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
        program = os.path.realpath(find_program("minio", "minio-server"))
        script = "python3 /relay.py /sockets/minio 9000 & exec /opt/minio server --quiet /tmp/data"
        self._serve(host, script, variables | {"HOME": "/tmp"}, f"{program}:/opt/minio:ro")
        forward = self.enter_context(relay.Relay(("127.0.0.1", 0), f"{self._sockets}/minio"))
        url = f"http://127.0.0.1:{forward.server_address[1]}"
        _wait_until_ready(f"{url}/minio/health/cluster")
        s3_client(url).create_bucket(Bucket="mlpipeline")
        return url

    def add_server(self, host, url):
        """Lets steps reach a server on this machine's loopback. Returns the address that they know it by."""
        self.enter_context(
            relay.Relay(f"{self._sockets}/{host}", ("127.0.0.1", urllib.parse.urlsplit(url).port))
        )
        self._serve(host, f"exec python3 /relay.py 9000 /sockets/{host}")
        return f"http://{host}:9000"

    def _serve(self, host, script, variables=None, *volumes):
        container = self._engine.containers.create(
            self._image,
            ["sh", "-c", script],
            user=os.getuid(),
            environment=variables,
            volumes=[f"{relay.__file__}:/relay.py:ro", f"{self._sockets}:/sockets", *volumes],
            network=self.name,
            networking_config={self.name: self._engine.api.create_endpoint_config(aliases=[host])},
            dns=["127.0.0.1"],
            use_config_proxy=False,
        )
        self.callback(container.remove, force=True)
        container.start()
        assert any(b"relaying" in line for line in container.logs(stream=True)), container.logs()


def _wait_until_ready(url):
    for _ in range(600):
        with contextlib.suppress(requests.ConnectionError):
            if requests.get(url).ok:
                return
        time.sleep(0.1)
    raise RuntimeError(f"{url} never answered.")
