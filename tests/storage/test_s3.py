"""What only s3:// paths have: keys, endpoints, and stores that differ from AWS."""

import concurrent.futures
import json
import subprocess
import sys
import threading
import uuid
from datetime import timedelta

import boto3
import pytest
from support.pictures import speckled
from support.relay import Relay
from support.servers import S3_KEYS, s3_client

from regraft import RegraftError, storage
from regraft.data.beam import is_shared
from regraft.registry import addresses
from regraft.runners.docker import aws_variables
from regraft.storage import s3


def policy(*statements):
    return json.dumps({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **s} for s in statements]})


@pytest.fixture(scope="module")
def public_bucket(minio):
    client = s3_client(minio)
    client.create_bucket(Bucket="public")
    resources = ["arn:aws:s3:::public", "arn:aws:s3:::public/*"]
    anyone = policy({"Principal": {"AWS": ["*"]}, "Action": ["s3:*"], "Resource": resources})
    client.put_bucket_policy(Bucket="public", Policy=anyone)
    return "s3://public"


@pytest.fixture
def public(public_bucket):
    return f"{public_bucket}/{uuid.uuid4().hex}"


@pytest.fixture
def relay(minio, monkeypatch):
    with Relay(minio) as site:
        monkeypatch.setenv("AWS_ENDPOINT_URL", site.url)
        yield site


@pytest.mark.parametrize(
    ("path", "message"),
    [("minio://mlpipeline/a", "write it as s3://mlpipeline/a"), ("s3://", "like s3://my-bucket/photos")],
)
def test_a_wrong_address_gets_the_right_form(path, message):
    with pytest.raises(RegraftError, match=message):
        storage.resolve(path)


def test_a_local_list_points_into_s3(s3_bucket, ingest, tmp_path):
    for n in range(3):
        storage.write_bytes(f"{s3_bucket}/{n}", speckled(n))
    rows = [f"{s3_bucket}/0,a", f"{s3_bucket}/1,b", f"S3{s3_bucket[2:]}/2,b", "minio://shared/3,a"]
    (tmp_path / "l.csv").write_text("\n".join(rows))
    manifest = ingest(tmp_path / "l.csv", tmp_path / "out")
    assert manifest.accounting() == "4 rows = 3 written + 0 duplicates + 1 rejected"
    assert "must be written with s3://" in manifest.first_rejections[0].reason


def test_s3_is_a_bucket_but_not_googles():
    assert not addresses.is_google_cloud("s3://shared/a")
    assert is_shared("--runner=FlinkRunner", "s3://shared/a")
    with pytest.raises(RegraftError, match="Name a folder under gs://"):
        is_shared("--runner=DataflowRunner", "s3://shared/a")


def test_without_keys_only_a_public_bucket_is_read(public, s3_bucket, monkeypatch):
    for folder in (public, s3_bucket):
        storage.write_bytes(f"{folder}/a", b"1")
    for name in S3_KEYS:
        monkeypatch.delenv(name)
    assert storage.read_bytes(f"{public}/a") == b"1"
    with pytest.raises(
        storage.StorageError, match=r"no keys were found.*\nSet AWS_ACCESS_KEY_ID and AWS_SEC"
    ):
        storage.stat(f"{s3_bucket}/a")


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("AWS_SECRET_ACCESS_KEY", "wrong", r"refused access to s3://shared/\w+/a.*SignatureDoesNotMatch"),
        ("AWS_SECRET_ACCESS_KEY", "", "cannot be used: Partial credentials"),
        ("AWS_PROFILE", "absent", r"cannot be used: .*\(absent\)"),
        ("AWS_ENDPOINT_URL", "127.0.0.1:9", "like http://localhost:9000"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:9", "nothing answers at http://127.0.0.1:9"),
    ],
)
def test_a_wrong_variable_is_an_error_and_no_missing_file(s3_bucket, monkeypatch, variable, value, message):
    monkeypatch.setenv("REGRAFT_RETRY_SECONDS", "0")
    monkeypatch.setenv(variable, value)
    with pytest.raises(storage.StorageError, match=message):
        storage.stat(f"{s3_bucket}/a")


def test_keys_that_reach_one_folder_are_enough(minio, photos, ingest, monkeypatch):
    """A multi-user Kubeflow gives each namespace such keys."""
    storage.write_bytes("s3://mlpipeline/private/other/a", b"1")
    objects = {"Action": ["s3:PutObject", "s3:GetObject", "s3:DeleteObject"]}
    objects["Resource"] = ["arn:aws:s3:::mlpipeline/private/team/*"]
    listing = {"Action": ["s3:ListBucket"], "Resource": ["arn:aws:s3:::mlpipeline"]}
    listing["Condition"] = {"StringLike": {"s3:prefix": ["private/team/*"]}}
    role = {"RoleArn": "arn:aws:iam::0:role/team", "RoleSessionName": "team"}
    tokens = boto3.Session().client("sts", "us-east-1", endpoint_url=minio)
    keys = tokens.assume_role(**role, Policy=policy(objects, listing))["Credentials"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", keys["SessionToken"])
    own = "s3://mlpipeline/private/team"
    assert ingest(photos, own).written == 90
    assert storage.create(f"{own}/new", b"1")
    assert storage.stat(f"{own}/missing") is None
    with pytest.raises(storage.StorageError, match="refused access to s3://mlpipeline/private/other/a "):
        storage.read_bytes("s3://mlpipeline/private/other/a")


def test_a_refusal_means_missing_only_if_a_listing_agrees(s3_bucket, relay):
    storage.write_bytes(f"{s3_bucket}/ab", b"1")
    relay.faults["HEAD"] = [403, 403]
    assert storage.stat(f"{s3_bucket}/a") is None
    with pytest.raises(storage.StorageError, match="refused access"):
        storage.stat(f"{s3_bucket}/ab")


def test_an_empty_file_is_found_without_leave_to_list(s3_bucket, relay):
    storage.write_bytes(f"{s3_bucket}/a", b"")
    relay.faults["GET"] = [403, 403]
    assert storage.stat(f"{s3_bucket}/a").size == 0


@pytest.mark.sweep
def test_transient_errors_are_retried_until_the_time_is_up(s3_bucket, relay, monkeypatch):
    relay.faults["PUT"] = [503]
    storage.write_bytes(f"{s3_bucket}/a", b"1")
    assert storage.read_bytes(f"{s3_bucket}/a") == b"1"
    monkeypatch.setenv("REGRAFT_RETRY_SECONDS", "0")
    relay.faults["GET"] = [503] * 100
    with pytest.raises(storage.StorageError, match=r"could not be reached in 0 s.*answered 503"):
        storage.read_bytes(f"{s3_bucket}/a")
    assert len(relay.faults["GET"]) == 98


def test_no_request_has_the_checksums_that_older_stores_refuse(s3_bucket, relay):
    storage.write_bytes(f"{s3_bucket}/a", bytes(9 << 20))
    assert storage.create(f"{s3_bucket}/b", storage.read_bytes(f"{s3_bucket}/a")[:1])
    assert not {name for request in relay.seen for name in request.headers if "checksum" in name.lower()}


@pytest.mark.parametrize("fault", ["lose-response", 409])
def test_a_create_survives_a_lost_response_or_a_conflict(s3_bucket, relay, fault):
    relay.aims_at, relay.faults["PUT"] = lambda request: "If-None-Match" in request.headers, [fault]
    assert [storage.create(f"{s3_bucket}/a", data) for data in (b"mine", b"yours")] == [True, False]
    assert relay.faults["PUT"] == []
    assert storage.names_in(s3_bucket) == ["a"]


def test_one_writer_wins_on_a_store_that_ignores_the_condition(public, relay):
    relay.dropped_headers = ("If-None-Match", "Authorization")  # the signature covers the condition
    for _ in range(2):
        s3_client(relay.url).put_object(Bucket="public", Key="overwritten", Body=b"1", IfNoneMatch="*")
    barrier = threading.Barrier(4)

    def create(path, writer):
        barrier.wait(30)
        return storage.create(path, b"%d" % writer)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for path in (f"{public}/{n}" for n in range(2)):
            won = list(pool.map(create, [path] * 4, range(4)))
            assert sum(won) == 1
            assert storage.read_bytes(path) == b"%d" % won.index(True)


def test_a_killed_writers_claim_expires(s3_bucket, monkeypatch):
    monkeypatch.setattr(s3, "_CLAIM_LIFETIME", timedelta(seconds=0.2))
    storage.write_bytes(f"{s3_bucket}/.a.claim-killed", b"1")
    assert storage.create(f"{s3_bucket}/a", b"1")
    assert storage.names_in(s3_bucket) == ["a"]


FORKED = """
import sys
from regraft import parallel, storage
paths = [f"{sys.argv[1]}/{n}" for n in range(20)]
for path in paths:
    storage.write_bytes(path, path.encode())
assert parallel.process_map(storage.read_bytes, paths) == [path.encode() for path in paths]
"""


@pytest.mark.sweep
def test_forked_processes_read_beside_each_other(s3_bucket):
    assert subprocess.run([sys.executable, "-c", FORKED, s3_bucket]).returncode == 0


def test_a_container_gets_the_keys_by_name_and_only_the_files_in_use(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".aws").mkdir()
    (credentials := tmp_path / ".aws/credentials").touch()
    assert aws_variables(S3_KEYS | {"OTHER": "1"}) == dict.fromkeys(S3_KEYS)
    expected = {"AWS_PROFILE": None, "AWS_SHARED_CREDENTIALS_FILE": str(credentials)}
    assert aws_variables({"AWS_PROFILE": "team"}) == expected
