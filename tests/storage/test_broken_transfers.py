"""A transfer that breaks after running for longer than REGRAFT_RETRY_SECONDS."""

import random
import time

import pytest
from support.relay import SLOW_SECONDS, Relay
from support.servers import QuietHandler, Site

from regraft import storage

CONTENT = random.Random(0).randbytes(1 << 20)


@pytest.fixture(autouse=True)
def _little_patience(monkeypatch):
    monkeypatch.setenv("REGRAFT_RETRY_SECONDS", str(SLOW_SECONDS / 3))


@pytest.fixture
def site():
    with Site() as server:
        server.files["a"], server.ranges = CONTENT, True
        yield server


@pytest.fixture
def relay(request, site, monkeypatch):
    """Its `path` leads through it to CONTENT."""
    server, folder, variable = {
        "gs": ("emulator", "bucket", "STORAGE_EMULATOR_HOST"),
        "s3": ("minio", "s3_bucket", "AWS_ENDPOINT_URL"),
        "web": ("", "", ""),
    }[request.param]
    with Relay(request.getfixturevalue(server) if server else site.url) as proxy:
        proxy.path = f"{request.getfixturevalue(folder) if server else proxy.url}/a"
        if server:
            storage.write_bytes(proxy.path, CONTENT)
            monkeypatch.setenv(variable, proxy.url)
        proxy.aims_at = lambda request: "projection=" not in request.path  # not Google's look at the bucket
        yield proxy


def ranges(relay):
    return [request.headers["Range"] for request in relay.seen if relay.aims_at(request)]


@pytest.mark.parametrize("relay", ["gs", "s3", "web"], indirect=True)
def test_a_download_survives_two_breaks(relay):
    relay.faults["GET"] = ["slow-cut"] * 2
    assert storage.read_bytes(relay.path) == CONTENT
    assert relay.faults["GET"] == []
    if not storage.is_s3(relay.path):  # boto3 fetches the broken part again
        assert ranges(relay) == [None, "bytes=524288-", "bytes=786432-"]


@pytest.mark.parametrize("relay", ["gs", "s3", "web"], indirect=True)
def test_reading_a_part_survives_a_break(relay):
    relay.faults["GET"] = ["slow-cut"]
    assert storage.read_part(relay.path, 10, 900_000) == CONTENT[10:900_010]
    assert relay.faults["GET"] == []


@pytest.mark.sweep
@pytest.mark.parametrize(("relay", "method"), [("gs", "POST"), ("s3", "PUT")], indirect=["relay"])
def test_an_upload_survives_a_break(relay, method):
    relay.faults[method] = ["slow-cut"]
    storage.write_bytes(relay.path, CONTENT[::-1])
    assert relay.faults[method] == []
    assert storage.read_bytes(relay.path) == CONTENT[::-1]


@pytest.mark.parametrize("relay", ["web"], indirect=True)
@pytest.mark.parametrize("lacks", ["ranges", "etags"])
def test_a_download_that_cannot_be_resumed_starts_again(relay, site, lacks):
    setattr(site, lacks, False)
    relay.faults["GET"] = ["slow-cut"]
    assert storage.read_bytes(relay.path) == CONTENT
    assert len(relay.seen) == 2


@pytest.mark.parametrize("relay", ["web"], indirect=True)
@pytest.mark.sweep
def test_two_versions_of_a_file_are_never_joined(relay, site, monkeypatch):
    monkeypatch.setenv("REGRAFT_RETRY_SECONDS", "30")
    relay.faults["GET"], relay.after_cut = ["slow-cut"], lambda: site.files.update(a=CONTENT[::-1])
    assert storage.read_bytes(relay.path) == CONTENT[::-1]


@pytest.mark.parametrize(("retry_after", "least"), [("1", 1), ("3600", 1.5), ("soon", 0)])
def test_retry_after_is_obeyed_up_to_the_deadline(monkeypatch, retry_after, least):
    monkeypatch.setenv("REGRAFT_RETRY_SECONDS", "1.5")
    times = []

    class BusyAtFirst(QuietHandler):
        def do_GET(self):
            times.append(time.monotonic())
            self.send_response(200 if times[1:] else 429)
            self.send_header("Retry-After", retry_after)
            self.end_headers()
            self.wfile.write(b"content")

    with Site(BusyAtFirst) as busy:
        assert storage.read_bytes(f"{busy.url}/a") == b"content"
    assert least - 0.1 <= times[1] - times[0] < 30
