"""One set of behaviours, for the local disk and each kind of bucket."""

import random
import subprocess
import sys
import tempfile
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.foreign import write_inception
from support.paths import TESTS
from support.pictures import speckled
from support.servers import seaweedfs_server, storage_proxy
from support.toy_weeks import Weeks

from regraft import RegraftError, registry, storage
from regraft.errors import describe
from regraft.records.count import count
from regraft.records.manifest import Manifest
from regraft.storage import cache

SEAWEEDFS = pytest.param("seaweedfs", marks=pytest.mark.sweep)
in_buckets = pytest.mark.parametrize("folder", ["gs", "minio", SEAWEEDFS], indirect=True)


@pytest.fixture(scope="module")
def seaweedfs():
    with seaweedfs_server() as address:
        yield address


@pytest.fixture(params=["local", "gs", "minio", SEAWEEDFS])
def folder(request, tmp_path, monkeypatch):
    """A folder that does not exist yet."""
    if request.param == "local":
        return str(tmp_path / "folder")
    if request.param == "gs":
        return request.getfixturevalue("bucket")
    monkeypatch.setenv("AWS_ENDPOINT_URL", request.getfixturevalue(request.param))
    return f"s3://shared/{uuid.uuid4().hex}"


def write(folder, files):
    storage.map_files(lambda name: storage.write_bytes(f"{folder}/{name}", files[name]), files, folder)


def read(folder):
    names = [entry.name for entry in storage.walk(str(folder)) if entry.name != ".regraft-lock"]
    return {name: storage.read_bytes(f"{folder}/{name}") for name in names}


def test_files_come_back_as_they_were_written(folder):
    files = {"a": b"1", "empty": b"", "a.b/c/d": b"22", "é ü+&=.txt": b"333"}
    write(folder, files)
    assert read(folder) == files
    assert {entry.name: entry.size for entry in storage.walk(folder)} == {n: len(files[n]) for n in files}
    assert storage.names_in(folder) == ["a", "empty", "é ü+&=.txt"]
    assert storage.stat(f"{folder}/empty").size == 0
    assert storage.glob(f"{folder}/**/d") == [f"{folder}/a.b/c/d"]
    assert storage.glob(f"{folder}/a*") == [f"{folder}/a"]


def test_a_file_a_folder_and_the_start_of_a_name_are_told_apart(folder):
    write(folder, {"photos/a": b"1", "notes": b"2"})
    kinds = {
        name: (storage.is_file(f"{folder}/{name}"), storage.is_folder(f"{folder}/{name}"))
        for name in ("photos", "notes", "pho", "notes/a")
    }
    neither = (False, False)
    assert kinds == {"photos": (False, True), "notes": (True, False), "pho": neither, "notes/a": neither}
    for name in ("photos", "pho"):
        with pytest.raises((FileNotFoundError, IsADirectoryError)):
            storage.read_bytes(f"{folder}/{name}")
        with pytest.raises((FileNotFoundError, IsADirectoryError)):
            storage.read_part(f"{folder}/{name}", 0, 10)


def test_a_version_is_the_same_in_a_listing_and_changes_with_the_content(folder):
    write(folder, {"a": b"1"})
    assert list(storage.walk(folder)) == [before := storage.stat(f"{folder}/a")]
    assert '"' not in before.version
    write(folder, {"a": b"22"})
    assert storage.stat(f"{folder}/a").version != before.version


def test_a_part_or_a_limited_amount_is_read(folder):
    write(folder, {"a": b"0123456789", "empty": b""})
    parts = [storage.read_part(f"{folder}/a", *span) for span in ((0, 3), (8, 5), (10, 5))]
    assert parts == [b"012", b"89", b""]
    assert storage.read_part(f"{folder}/empty", 0, 5) == b""
    assert storage.read_bytes(f"{folder}/a", limit=10) == b"0123456789"
    with pytest.raises(storage.TooLargeError):
        storage.read_bytes(f"{folder}/a", limit=9)


def test_a_write_that_fails_leaves_the_old_file(folder):
    write(folder, {"a": b"old"})
    with pytest.raises(ZeroDivisionError), storage.open_write(f"{folder}/a") as file:
        file.write(b"new")
        raise ZeroDivisionError
    assert read(folder) == {"a": b"old"}


def test_files_are_moved_copied_and_removed(folder, tmp_path):
    (tmp_path / "mine").write_bytes(b"1")
    storage.move_in(str(tmp_path / "mine"), f"{folder}/staging/deep/a")
    storage.copy(f"{folder}/staging/deep/a", f"{folder}/staging/b")
    storage.move_in(f"{folder}/staging/deep/a", f"{folder}/staging-not")
    assert read(folder) == {"staging/b": b"1", "staging-not": b"1"}
    assert not (tmp_path / "mine").exists()
    storage.remove(f"{folder}/never-there")
    storage.remove_folder(f"{folder}/staging")
    assert read(folder) == {"staging-not": b"1"}
    assert storage.names_in(folder) == ["staging-not"]
    assert not storage.is_folder(f"{folder}/staging")
    assert not storage.is_file(f"{folder}/staging")


@pytest.mark.parametrize("folder", ["minio", SEAWEEDFS], indirect=True)
def test_a_large_file_is_sent_copied_and_fetched_in_parts(folder):
    content = random.Random(0).randbytes(17 << 20)
    write(folder, {"a": content})
    storage.move_in(f"{folder}/a", f"{folder}/b")
    assert storage.stat(f"{folder}/b").version.endswith("-3")
    assert Path(cache.local_file(f"{folder}/b")).read_bytes() == content
    assert storage.read_bytes(f"{folder}/b", limit=len(content)) == content


def test_a_local_file_that_goes_during_a_walk_is_left_out(tmp_path):
    write(str(tmp_path), dict.fromkeys("abc", b"1"))
    entries = storage.walk(str(tmp_path))
    assert next(entries).name == "a"
    (tmp_path / "b").unlink()
    assert [entry.name for entry in entries] == ["c"]


@pytest.mark.sweep
@pytest.mark.parametrize("folder", ["minio", "seaweedfs"], indirect=True)
def test_a_listing_goes_beyond_one_page(folder):
    write(folder, dict.fromkeys(names := [f"{n:04}" for n in range(1100)], b"1"))
    assert storage.names_in(folder) == sorted(entry.name for entry in storage.walk(folder)) == names


def test_of_writers_that_race_to_create_a_file_one_wins(folder, request, monkeypatch):
    if storage.is_gcs(folder):  # the emulator has no preconditions
        proxy = storage_proxy(request.getfixturevalue("emulator"), monkeypatch)
        proxy.__enter__()
        request.addfinalizer(lambda: proxy.__exit__(None, None, None))
    barrier = threading.Barrier(4)

    def create(writer):
        barrier.wait(30)
        return storage.create(f"{folder}/a", b"%d" % writer)

    with ThreadPoolExecutor(4) as pool:
        won = list(pool.map(create, range(4)))
    assert sum(won) == 1
    assert read(folder).items() - {(".lock", b"")} == {("a", b"%d" % won.index(True))}


@in_buckets
@pytest.mark.slow
def test_a_bucket_in_and_out_gives_the_bytes_of_a_local_run(folder, photos, records, ingest):
    write(f"{folder}/photos", read(photos))
    write(folder, {"out/notes.txt": b"mine"})
    ingest(f"{folder}//photos/", f"{folder}/out", shards=3)
    ingest(f"{folder}/photos", f"{folder}/out", split="60/20/20", shards=2)
    assert read(f"{folder}/out") == read(records) | {"notes.txt": b"mine"}
    assert sum(file.records for file in count([f"{folder}/out"])) == 90
    test_records = sum(file.records for file in count([f"{folder}/out/test-*"]))
    assert test_records == Manifest.read(records).splits["test"].records


@in_buckets
def test_a_list_is_read_from_a_bucket(folder, ingest, tmp_path):
    write(folder, {f"set/images/00{n}.png": speckled(n) for n in range(3)})
    rows = f"000,a\n001,b\n{folder}/set/images/002.png,a\n{folder}/gone.png,b\n"
    write(
        folder, {"set/l.csv": rows.encode(), "set/lists/up.csv": b"../images/000.png,a\n../images/001.png,b"}
    )
    manifest = ingest(f"{folder}/set/l.csv", tmp_path)
    assert manifest.accounting() == "4 rows = 3 written + 0 duplicates + 1 rejected"
    assert ingest(f"{folder}/set/lists/up.csv", tmp_path).written == 2


@in_buckets
def test_another_tools_records_are_read_from_a_bucket(folder, ingest, tmp_path):
    write(folder, read(write_inception(tmp_path / "in", {"train": 3})))
    assert ingest(folder, tmp_path / "out").written == 9


@pytest.mark.parametrize("folder", ["gs", "minio"], indirect=True)
def test_an_output_in_a_missing_bucket_is_refused(folder, photos, ingest):
    with pytest.raises(RegraftError, match=f"bucket of {folder[:5]}no-such-bucket/out does not exist"):
        ingest(photos, f"{folder[:5]}no-such-bucket/out")


@pytest.mark.parametrize("folder", ["minio", SEAWEEDFS], indirect=True)
@pytest.mark.sweep
def test_gated_weeks_run_on_a_registry_in_s3(folder, tmp_path, monkeypatch):
    weeks = Weeks(tmp_path, monkeypatch, folder)
    assert [weeks.run(border)["outcome"] for border in (0, 30)] == ["promoted", "refused"]
    assert weeks.current_border() == 0


RACER = """
import sys
from support.registries import add
print(flush=True)
sys.stdin.read()
for _ in range(int(sys.argv[2])):
    add(sys.argv[1])
"""


def race(folder, writers, each):
    """Lets processes add versions to one registry at once, and checks that none is lost."""
    command = [sys.executable, "-c", RACER, folder, str(each)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": TESTS}
    racers = [subprocess.Popen(command, **pipes) for _ in range(writers)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    assert [racer.wait() for racer in racers] == [0] * writers
    history = registry.existing(folder).history()
    assert sorted(history.versions) == list(range(1, writers * each + 1))
    assert len({version.id for version in history.versions.values()}) == writers * each
    before = (None, *(entry.current for entry in history.entries[:-1]))
    assert [entry.reasons[0] for entry in history.entries] == [f"after {number}" for number in before]


@pytest.mark.sweep
@pytest.mark.parametrize("folder", ["minio", "seaweedfs"], indirect=True)
def test_two_processes_that_race_for_a_registry_lose_nothing(folder):
    race(folder, writers=2, each=15)


def test_a_full_disk_is_named(tmp_path):
    with pytest.raises(OSError, match="No space") as raised, storage.open_write(f"{tmp_path}/a"):
        Path("/dev/full").write_bytes(b"1")
    assert describe(raised.value) == f"{tmp_path}: No space left on device. Free some space, and run again."
    with pytest.raises(OSError, match="No space") as raised:
        Path("/dev/full").write_bytes(b"1")
    assert describe(raised.value).startswith(
        f"{tempfile.gettempdir()}: No space left on device. Free some space or set TMPDIR"
    )
