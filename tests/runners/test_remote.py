import shutil
import ssl
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import tensorflow as tf
from support.pictures import speckled
from support.relay import Relay
from support.servers import Site, storage_proxy
from support.tf_checkpoints import of_shapes, save_v2

from regraft import RegraftError, storage
from regraft.checkpoints.locate import locate
from regraft.storage.types import KMS_KEY_VARIABLE
from regraft.tasks.images.data.sources import list_images
from regraft.training.resume import ResumeState


@pytest.fixture
def site():
    with Site() as server:
        server.files |= {f"{n}.png": speckled(n) for n in range(8)}
        server.files["list.csv"] = "".join(f"{server.url}/{n}.png,{n % 2}\n" for n in range(8)).encode()
        yield server


def test_transient_errors_are_retried_and_each_image_is_fetched_once(site, ingest, tmp_path):
    site.faults |= {"0.png": [503, 429], "1.png": ["cut"], "2.png": ["drop"], "3.png": [404]}
    manifest = ingest(f"{site.url}/list.csv", tmp_path)
    assert manifest.accounting() == "8 rows = 7 written + 0 duplicates + 1 rejected"
    assert manifest.first_rejections[0].reason == "cannot be opened: the server answered 404 Not Found"
    assert [site.requests["GET", f"{n}.png"] for n in range(5)] == [3, 2, 2, 1, 1]


@pytest.mark.parametrize("fault", [503, "cut", "drop"])
def test_a_persistent_error_fails_the_step_and_rejects_nothing(site, ingest, tmp_path, monkeypatch, fault):
    monkeypatch.setenv("REGRAFT_RETRY_SECONDS", "0.3")
    site.faults["5.png"] = [fault] * 100
    with pytest.raises(RegraftError, match=r"5\.png could not be reached in 0.3 s"):
        ingest(f"{site.url}/list.csv", tmp_path, max_rejected=1)
    assert not list(tmp_path.glob("*.*sv"))
    assert not (tmp_path / "manifest.json").exists()


def test_images_are_fetched_concurrently(site, ingest, tmp_path):
    (tmp_path / "list.csv").write_bytes(site.files["list.csv"])
    site.barrier = threading.Barrier(8)  # no request is answered until all have come
    assert ingest(tmp_path / "list.csv", tmp_path / "out").written == 8
    assert not site.barrier.broken


@pytest.mark.parametrize("etags", [True, False])
def test_a_changed_remote_image_changes_the_listing(site, etags):
    site.etags, site.files["list.csv"] = etags, b"0.png,a\n1.png,b\n"
    before = list_images(f"{site.url}/list.csv").with_versions()
    assert list_images(f"{site.url}/list.csv").with_versions() == before
    site.files["1.png"] = site.files["1.png"][:-1] + b"!"
    assert list_images(f"{site.url}/list.csv").with_versions() != before


def test_an_archive_comes_over_https_from_a_trusted_server_only(photos, ingest, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Site(tls=tls) as site:
        site.files["p.tgz"] = Path(shutil.make_archive(tmp_path / "p", "gztar", photos)).read_bytes()
        with pytest.raises(RegraftError, match="not trusted"):
            ingest(f"{site.url}/p.tgz", tmp_path / "out")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
        assert ingest(f"{site.url}/p.tgz?version=2", tmp_path / "out").written == 90


@pytest.fixture
def proxy(bucket, emulator, monkeypatch):
    """Stands before a bucket with four photos."""
    for n in range(4):
        storage.write_bytes(f"{bucket}/photos/red/{n}.png", speckled(n))
    with storage_proxy(emulator, monkeypatch) as site:
        yield site


def test_a_buckets_transient_errors_are_retried(bucket, proxy, ingest, tmp_path):
    proxy.faults["download"] = [503, 429, 500]
    assert ingest(f"{bucket}/photos", tmp_path).written == 4
    assert proxy.faults["download"] == []


@pytest.mark.parametrize(
    ("status", "message"), [(503, "could not be reached"), (403, "roles/storage.objectViewer")]
)
def test_a_buckets_persistent_error_fails_the_step(
    bucket, proxy, ingest, tmp_path, monkeypatch, status, message
):
    monkeypatch.setenv("REGRAFT_RETRY_SECONDS", "0.3")
    proxy.faults["download"] = [status] * 1000
    with pytest.raises(RegraftError, match=message):
        ingest(f"{bucket}/photos", tmp_path, max_rejected=1)


def test_every_write_to_cloud_storage_names_the_encryption_key(bucket, emulator, monkeypatch):
    monkeypatch.setenv(KMS_KEY_VARIABLE, key := "projects/p/locations/l/keyRings/r/cryptoKeys/k")
    with Relay(emulator) as relay:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", relay.url)
        storage.write_bytes(f"{bucket}/small", b"1")
        storage.write_bytes(f"{bucket}/large", bytes(9 << 20))
        storage.create(f"{bucket}/created", b"1")
        storage.move_in(f"{bucket}/small", f"{bucket}/moved")
    queries = [parse_qs(urlsplit(request.path).query) for request in relay.seen if request.command == "POST"]
    assert [query.get("kmsKeyName") for query in queries[:-1]] == [[key]] * 3
    assert queries[-1]["destinationKmsKeyName"] == [key]


@pytest.fixture(params=["bucket", "s3_bucket"])
def any_bucket(request):
    return request.getfixturevalue(request.param)


def test_training_state_is_restored_from_a_bucket(any_bucket):
    state = ResumeState(any_bucket, [tf.Variable([1.0, 2.0])])
    state.position.steps = 7
    state.save()
    resumed = ResumeState(any_bucket, [variable := tf.Variable([0.0, 0.0])])
    resumed.restore()
    assert resumed.position.steps == 7
    assert variable.numpy().tolist() == [1.0, 2.0]


def test_an_output_on_the_web_is_refused(site, photos, ingest):
    with pytest.raises(RegraftError, match="cannot be written to"):
        ingest(photos, f"{site.url}/out")


def test_a_checkpoint_in_a_bucket_is_found_despite_a_double_slash(any_bucket, tmp_path):
    save_v2(tmp_path / "m.ckpt", of_shapes({"w": [2]}))
    for file in tmp_path.iterdir():
        storage.copy(str(file), f"{any_bucket}/x/{file.name}")
    checkpoint = locate(f"{any_bucket}/x//m.ckpt")
    assert checkpoint.reference == f"{any_bucket}/x/m.ckpt"
    assert checkpoint.fingerprint == locate(f"{tmp_path}/m.ckpt").fingerprint


def test_local_paths_import_no_network_client(tmp_path):
    code = "import sys; from regraft import storage; storage.is_file(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split()
    assert "regraft.storage.local" in modules
    assert not {"requests", "boto3", "botocore", "google.cloud.storage"} & set(modules)
