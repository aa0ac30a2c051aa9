"""One set of behaviours, for a folder, a bucket and a Vertex AI model."""

import concurrent.futures
import json
import subprocess
import sys

import pytest
from support.registries import add
from support.servers import storage_proxy
from support.services import service
from support.vertex_models import PARENT, Vertex
from typer.testing import CliRunner

from regraft import RegraftError, registry, storage
from regraft.cli import app
from regraft.model_card import ModelCard
from regraft.registry import overrides
from regraft.tasks import vertex_metrics


@pytest.fixture
def proxy(emulator, monkeypatch):
    with storage_proxy(emulator, monkeypatch) as site:
        yield site


@pytest.fixture
def vertex(bucket, proxy):
    with service(state := Vertex()) as site:
        state.short_address = f"{PARENT}/models/photos?endpoint={site.url}"
        state.address = f"{state.short_address}&bucket={bucket}&image=my/image:1"
        yield state


@pytest.fixture(params=["folder", "bucket", "s3", "vertex"])
def address(request, tmp_path):
    if request.param == "folder":
        return str(tmp_path / "my models")
    if request.param == "s3":
        return request.getfixturevalue("s3_bucket")
    if request.param == "vertex":
        return request.getfixturevalue("vertex").address
    request.getfixturevalue("proxy")
    return request.getfixturevalue("bucket")


def current(address):
    return int(registry.current_model(address).split("/")[-2])


def test_a_refused_version_is_kept_and_only_an_override_makes_it_current(address):
    add(address, "refused")
    with pytest.raises(RegraftError, match="has no current model"):
        current(address)
    for outcome in ("promoted", "promoted", "refused"):
        add(address, outcome)
    assert current(address) == 3
    opened = registry.existing(address)
    overrides.promote(opened, 4, "it knows the new roses")
    entry = opened.history().entries[-1]
    assert current(address) == 4
    assert entry.outcome == "overridden"
    assert entry.reasons[1] == "it knows the new roses"
    assert [overrides.roll_back(opened).current for _ in range(2)] == [3, 2]
    with pytest.raises(RegraftError, match="no earlier current model"):
        overrides.roll_back(opened)
    with pytest.raises(RegraftError, match=r"has no version 9\. It has: 4, 3, 2, 1"):
        overrides.promote(opened, 9)
    assert current(address) == 2


def test_concurrent_runs_each_get_a_number_and_each_sees_the_one_before(address, request):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(add, [address] * 4))
    opened = registry.existing(address)
    history = opened.history()
    assert sorted(history.versions) == [1, 2, 3, 4]
    assert [entry.reasons[0] for entry in history.entries] == [
        f"after {n}" for n in (None, *history.rollback_stack[:-1])
    ]
    for number, version in history.versions.items():
        assert ModelCard.read(f"{opened.folder_of(number)}/model").made_from.data_fingerprint == version.id
    if address.startswith(PARENT):
        assert request.getfixturevalue("vertex").default()["artifactUri"] == opened.current_model()


def test_a_retried_create_recognizes_its_own_first_attempt(bucket, proxy):
    proxy.faults["upload"].append(503)
    assert [storage.create(f"{bucket}/file", data) for data in (b"mine", b"yours")] == [True, False]


KILL_AT_EACH_STEP = """
import itertools, os, signal, sys
from support.registries import add
for step in itertools.count():
    add(folder := f"{sys.argv[1]}/{step}")
    if not (child := os.fork()):
        left = itertools.count(step, -1)
        @sys.addaudithook
        def die(event, arguments):
            if event in ("open", "os.rename", "os.mkdir") and folder in str(arguments[0]) and not next(left):
                os.kill(os.getpid(), signal.SIGKILL)
        add(folder)
        os._exit(0)
    if not os.waitpid(child, 0)[1]:
        break
"""


def test_a_kill_at_any_file_operation_leaves_the_old_state_or_the_new(tmp_path, request):
    subprocess.run(
        [sys.executable, "-c", KILL_AT_EACH_STEP, tmp_path], cwd=request.path.parent, check=True, timeout=120
    )
    folders = sorted(map(str, tmp_path.iterdir()))
    assert len(folders) > 15
    assert {current(folder) for folder in folders} == {1, 2}
    for folder in folders:
        ModelCard.read(registry.current_model(folder))
        before = current(folder)
        add(folder)
        assert current(folder) > before


def test_vertex_gets_each_version_with_its_evaluation_and_never_a_refused_default(vertex):
    add(vertex.address, "refused")
    assert vertex.versions == []
    with pytest.raises(RegraftError, match="Give --image"):
        overrides.promote(registry.existing(vertex.address.partition("&image")[0]), 1)
    add(vertex.address)
    add(vertex.address, "refused")
    assert [sorted(version["versionAliases"]) for version in vertex.versions] == [
        ["default", "v2"],
        ["v1"],
        ["v3"],
    ]
    assert vertex.default()["containerSpec"]["imageUri"] == "my/image:1"
    assert vertex.default()["artifactUri"] == registry.current_model(vertex.short_address)
    assert [version for version, _ in vertex.evaluations] == ["2", "1", "3"]
    evaluation = vertex.evaluations[0][1]
    assert evaluation["metricsSchemaUri"].endswith("/classification_metrics_1.0.0.yaml")
    assert evaluation["metrics"]["confusionMatrix"]["rows"] == [[2, 1], [0, 1]]


def test_the_next_run_completes_what_a_failed_one_did_not_send_to_vertex(vertex):
    add(vertex.address)
    vertex.faults.append(("POST", ":upload"))
    with pytest.raises(RegraftError, match="Vertex AI"):
        add(vertex.address)
    assert vertex.default()["versionId"] == "1"
    assert current(vertex.short_address) == 2
    vertex.faults.append(("POST", ":import"))
    registry.named(vertex.address, vertex_metrics=vertex_metrics).prepare()
    assert vertex.default()["versionId"] == "2"
    assert len(vertex.evaluations) == 1
    overrides.roll_back(registry.existing(vertex.short_address, vertex_metrics=vertex_metrics))
    assert vertex.default()["versionId"] == "1"
    assert len(vertex.versions) == 2
    assert len(vertex.evaluations) == 2


def test_an_alias_moved_in_the_console_is_followed_and_recorded(vertex):
    add(vertex.address)
    add(vertex.address)
    vertex.move_default("1")
    assert current(vertex.short_address) == 1
    add(vertex.address, "refused")
    log = registry.existing(vertex.short_address).history().entries
    assert [(entry.outcome, entry.current) for entry in log[2:]] == [("overridden", 1), ("refused", 1)]
    assert vertex.default()["versionId"] == "1"


def test_the_commands_list_promote_and_roll_back(tmp_path):
    def models(command, *arguments):
        arguments = ["models", command, str(tmp_path), *arguments]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    for outcome in ("promoted", "refused"):
        add(str(tmp_path), outcome)
    assert "which the gate refused" in models("promote", "2", "--reason", "why \x1b[2J not")
    assert "Version 1 is current again" in models("rollback")
    listing = json.loads(models("list", "--json"))
    assert listing["current"] == 1
    assert [version["outcome"] for version in listing["versions"]] == ["promoted", "refused"]
    assert [entry["outcome"] for entry in listing["log"][2:]] == ["overridden", "rolled back"]
    text = models("list")
    assert "*   1 " in text
    assert "why \\x1b[2J not" in text


def test_a_folder_with_other_files_is_not_used_as_a_registry(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(RegraftError, match="holds other files"):
        add(str(tmp_path))
    with pytest.raises(RegraftError, match="is not a registry"):
        registry.existing(str(tmp_path))


@pytest.mark.parametrize("name", ["registry.json", "log/00000001.json"])
def test_a_later_format_is_no_damage_and_is_reported(tmp_path, name):
    add(str(tmp_path))
    (tmp_path / name).write_text('{"format_version": 2}')
    with pytest.raises(RegraftError, match="Upgrade Regraft"):
        current(str(tmp_path))
