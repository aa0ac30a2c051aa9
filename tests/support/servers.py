"""Real servers on loopback: a Cloud Storage emulator, S3 stores, and a web server that can misbehave."""

import collections
import contextlib
import http.client
import http.server
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.parse
import zlib

import pytest
from support.paths import ROOT

S3_KEYS = {"AWS_ACCESS_KEY_ID": "made-up-key", "AWS_SECRET_ACCESS_KEY": "made-up-secret"}
S3_BUCKETS = ("shared", "mlpipeline")
# Where .ci/run installs programs.
_TOOLS = ROOT / ".tools/bin"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(port, process):
    while process.poll() is None:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise RuntimeError(f"{process.args} ended with {process.returncode}")


@contextlib.contextmanager
def storage_emulator():
    port = free_port()
    # Its backlog of five would make concurrent clients wait a second for each dropped connection.
    start = "import socketserver; socketserver.TCPServer.request_queue_size = 256\n"
    # After each write it would also save its whole index, which makes a full store slow.
    start += "from gcp_storage_emulator.storage import Storage\n"
    start += "Storage._write_config_to_file = lambda self: None\n"
    # Its buckets cannot be given a default key. This one is that of deploy/examples/vertex-large.yaml.
    key = {"defaultKmsKeyName": "projects/my-project/locations/us-central1/keyRings/ring/cryptoKeys/key"}
    start += "from gcp_storage_emulator.handlers import buckets\nmake = buckets._make_bucket_resource\n"
    start += f"buckets._make_bucket_resource = lambda *a, **k: make(*a, **k) | {{'encryption': {key}}}\n"
    start += "from gcp_storage_emulator.__main__ import main; main()"
    arguments = f"start --host 127.0.0.1 --port {port} --in-memory -q --default-bucket shared"
    command = [sys.executable, "-c", start, *arguments.split()]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(port, process)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def find_program(name, package):
    """Skips the test if it is not installed."""
    if not (path := shutil.which(name) or shutil.which(name, path=_TOOLS)):
        pytest.skip(f"{name} is not installed: micromamba create -p ./.tools -c conda-forge {package}")
    return path


def s3_client(url):
    """Returns a client that owes nothing to the code under test."""
    import boto3
    from botocore.config import Config

    keys = {name.lower(): value for name, value in S3_KEYS.items()}
    return boto3.Session(**keys).client("s3", endpoint_url=url, config=Config(retries={"max_attempts": 8}))


@contextlib.contextmanager
def _s3_server(command, port, variables, folder):
    environment = {"HOME": folder, "PATH": os.environ["PATH"]} | variables
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, cwd=folder, **quiet) as process:
        try:
            wait_for(port, process)
            client = s3_client(url := f"http://127.0.0.1:{port}")
            for name in S3_BUCKETS:  # the client retries until the store is ready
                client.create_bucket(Bucket=name)
            client.put_object(Bucket="shared", Key="ready", Body=b"1")
            yield url
        finally:
            process.kill()


@contextlib.contextmanager
def minio_server():
    """Yields the address of a MinIO that has S3_BUCKETS and takes S3_KEYS."""
    program, port = find_program("minio", "minio-server"), free_port()
    variables = dict(zip(("MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD"), S3_KEYS.values(), strict=True))
    variables |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    with tempfile.TemporaryDirectory() as folder:
        command = [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", f"{folder}/data"]
        with _s3_server(command, port, variables, folder) as url:
            yield url


@contextlib.contextmanager
def seaweedfs_server():
    """Like `minio_server`, for the store that Kubeflow has from 2.15."""
    program = find_program("weed", "seaweedfs")
    services = [
        f"{name}.port{kind}" for name in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
    ]
    ports = {service: free_port() for service in services}
    options = "-ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -s3 -s3.port.iceberg=0"
    options += " -master.volumeSizeLimitMB=64 -volume.max=100"
    with tempfile.TemporaryDirectory() as folder:
        command = [program, "server", f"-dir={folder}", *options.split()]
        command += [f"-{service}={port}" for service, port in ports.items()]
        command += [f"-{name}.localSocket={folder}/{name}.sock" for name in ("s3", "filer")]
        with _s3_server(command, ports["s3.port"], S3_KEYS, folder) as url:
            yield url


class QuietHandler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass


class _FileHandler(QuietHandler):
    def do_GET(self):
        site, name = self.server, urllib.parse.unquote(self.path.partition("?")[0]).lstrip("/")
        site.requests[self.command, name] += 1
        fault = site.faults[name].pop(0) if self.command == "GET" and site.faults[name] else None
        if fault == "drop":
            return
        if site.barrier:
            site.barrier.wait(10)
        if isinstance(fault, int) or name not in site.files:
            self.send_error(fault or 404)
            return
        body = site.files[name]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if site.ranges else 0  # If-Range is ignored
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        if site.etags:
            self.send_header("ETag", f'"{zlib.crc32(body)}"')
        self.send_header("Content-Length", str(len(body := body[start:])))
        self.end_headers()
        if self.command == "GET":
            with contextlib.suppress(OSError):
                self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    do_HEAD = do_GET


class Site(http.server.ThreadingHTTPServer):
    """`faults[name]` lists what the next requests get: a status, "drop" or "cut"."""

    request_queue_size = 256

    def __init__(self, handler=_FileHandler, tls=None):
        super().__init__(("127.0.0.1", 0), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.files, self.faults, self.requests = {}, collections.defaultdict(list), collections.Counter()
        self.etags, self.ranges, self.barrier = True, False, None
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class StorageProxy(QuietHandler):
    """Forwards to the emulator at `server.upstream`, adding faults and what it lacks: ifGenerationMatch=0.

    `faults["download"]` lists statuses for the next downloads. `faults["upload"]` lists statuses that
    replace the responses to the next uploads, which still take effect.
    """

    _lock = threading.Lock()

    def do_GET(self):
        site, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self._lock:
            if "alt=media" in self.path and site.faults["download"]:
                return self.send_error(site.faults["download"].pop(0))
            if "ifGenerationMatch=0" in self.path:
                name = re.search(rb'"name": "(.*?)"', body)[1]
                site.requests[name] += 1
                if site.requests[name] > 1:
                    return self.send_error(412)
            upstream = http.client.HTTPConnection(site.upstream.removeprefix("http://"))
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
        if self.command == "POST" and site.faults["upload"]:
            return self.send_error(site.faults["upload"].pop(0))
        self.send_response_only(response.status)
        for header in response.getheaders():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(response.read())

    do_POST = do_DELETE = do_GET


@contextlib.contextmanager
def storage_proxy(emulator, monkeypatch):
    """Routes gs:// paths through a StorageProxy."""
    with Site(StorageProxy) as site:
        site.upstream = emulator
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", site.url)
        yield site


@contextlib.contextmanager
def mlflow_server(folder):
    """Yields the address of a real MLflow, which serves its artifacts itself."""
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    command += [
        "--backend-store-uri",
        f"sqlite:///{folder}/mlflow.db",
        "--artifacts-destination",
        f"{folder}/files",
    ]
    # Neither its telemetry nor its catalogue of language models may be fetched.
    quiet = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    with subprocess.Popen(
        command,
        env=os.environ | quiet,
        cwd=folder,
        start_new_session=True,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            wait_for(port, process)
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(process.pid, signal.SIGKILL)
