"""regraft models prune."""

import json
import shutil

import pytest
from support.release_files import command
from support.toy_weeks import Weeks

import regraft
from regraft import RegraftError, storage
from regraft.registry import pruning


@pytest.fixture(scope="module")
def seven_versions(tmp_path_factory):
    """Version 2 is the best, 5 is current, and 6 and 7 were refused."""
    with pytest.MonkeyPatch.context() as patch:
        weeks = Weeks(tmp_path_factory.mktemp("weeks"), patch)
        borders = enumerate((2, 0, 1, 1, 1.5, 30, 30))
        outcomes = [weeks.run(border, seed=seed, max_drop=3)["outcome"] for seed, border in borders]
    assert outcomes == ["promoted"] * 5 + ["refused"] * 2
    return weeks.models


@pytest.fixture
def weeks(seven_versions, tmp_path, monkeypatch):
    return Weeks(tmp_path, monkeypatch, shutil.copytree(seven_versions, tmp_path / "models"))


def pruned(weeks, *flags):
    return json.loads(command("models", "prune", weeks.models, "--json", *flags))


def with_model(weeks):
    return sorted(int(card.parts[-3]) for card in weeks.models.glob("versions/*/model/model.json"))


def test_it_keeps_the_current_the_best_and_the_last_and_all_but_the_models(weeks):
    before = {path: path.stat().st_size for path in weeks.models.rglob("*") if path.is_file()}
    planned = pruned(weeks, "--keep-last", 2, "--dry-run")
    assert with_model(weeks) == [1, 2, 3, 4, 5, 6, 7]
    assert pruned(weeks, "--keep-last", 2) == planned
    assert planned["kept"] == {"2": ["best"], "5": ["current"], "6": ["recent"], "7": ["recent"]}
    gone = {path: size for path, size in before.items() if not path.exists()}
    assert {str(path.parent.relative_to(weeks.models)) for path in gone} == {
        f"versions/{n}/model" for n in (1, 3, 4)
    }
    assert (planned["pruned"], planned["freed_bytes"]) == ([1, 3, 4], sum(gone.values()))
    assert "Nothing is damaged" in command("models", "verify", weeks.models)
    assert command("models", "list", weeks.models).count("(pruned)") == 3
    assert "Nothing to remove" in command("models", "prune", weeks.models, "--keep-last", 2)
    assert weeks.run(1, seed=9)["best"] == 2


def test_a_rollback_stops_at_a_pruned_version(weeks):
    pruned(weeks, "--keep-last", 4)
    assert "Version 4 is current again" in command("models", "rollback", weeks.models)
    with pytest.raises(RegraftError, match=r"version 3 was pruned\. These have theirs: 7, 6, 5, 4, 2"):
        command("models", "rollback", weeks.models)
    with pytest.raises(RegraftError, match="version 1 was pruned"):
        regraft.load(weeks.models, version=1)
    assert weeks.registry.history().number == 4


def test_a_users_file_stays_and_a_stopped_pruning_is_no_damage(weeks):
    (notes := weeks.models / "versions/1/model/notes.txt").write_text("mine")
    lineage = (path := weeks.models / "versions/3/model/trained_on.json").read_bytes()
    pruned(weeks, "--keep-last", 2)
    storage.write_bytes(str(path), lineage)
    assert "Nothing is damaged" in command("models", "verify", weeks.models)
    assert pruned(weeks, "--keep-last", 2)["pruned"] == [3]
    assert notes.read_text() == "mine"


def test_nothing_goes_while_the_current_model_is_damaged(weeks):
    (weeks.models / "versions/5/model/trained_on.json").write_text("{}")
    with pytest.raises(RegraftError, match="version 5 is damaged"):
        pruned(weeks, "--keep-last", 1)
    assert len(with_model(weeks)) == 7


def test_a_registry_in_a_bucket_is_pruned(tmp_path, monkeypatch, s3_bucket):
    weeks = Weeks(tmp_path, monkeypatch, f"{s3_bucket}/models")
    for seed in range(3):
        weeks.run(seed=seed)
    assert pruning.prune(weeks.registry, 1).pruned == [1, 2]
    assert not list(storage.walk(f"{s3_bucket}/models/versions/1/model"))
    assert storage.is_file(f"{s3_bucket}/models/versions/1/report.html")
