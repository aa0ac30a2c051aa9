"""Whatever file of a registry is damaged, nothing damaged is served or copied, and no worse model wins."""

import json
import shutil
from pathlib import Path

import pytest
from support.release_files import command, unpack
from support.toy_weeks import Weeks
from typer.testing import CliRunner

import regraft
from regraft import RegraftError, registry, storage
from regraft.cli import app
from regraft.model_card import ModelCard
from regraft.registry import integrity, overrides
from regraft.registry.verify import verify

pytestmark = pytest.mark.slow

WORSE = 20
RESULTS = ["version.json", "verdict.json", "metrics.json", "examples.json", "report.html"]
RESULTS += ["rejected.csv", "duplicates.csv", "near_duplicates.csv"]
FILES = [
    "registry.json",
    *(f"{log}/0000000{number}.json" for log in ("log", "log-copy") for number in (1, 2)),
    *(f"versions/{number}/model/{name}" for number in (1, 2) for name in ("model.json", "trained_on.json")),
    *(f"versions/2/{name}" for name in RESULTS),
]


def change_a_digit(path):
    """The file stays valid, which only a checksum can see through."""
    data = path.read_bytes()
    path.write_bytes(data[::-1].replace(b"1", b"0", 1)[::-1] if b"1" in data else data + b" ")


HARMS = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "changed": change_a_digit,
    "removed": lambda path: path.unlink(),
}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def weeks(tmp_path, monkeypatch):
    weeks = Weeks(tmp_path, monkeypatch)
    assert [weeks.run(seed=seed)["outcome"] for seed in (0, 1)] == ["promoted", "promoted"]
    return weeks


def test_these_are_all_the_kinds_of_file_and_none_is_damaged_yet(weeks):
    stored = {
        name.replace("versions/1/", "versions/2/") for name in contents(weeks.models) if "/." not in name
    }
    assert stored <= set(FILES)
    assert "Nothing is damaged in 2 versions" in command("models", "verify", weeks.models)


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        pytest.param(name, harm, marks=[] if index % len(HARMS) == turn else pytest.mark.sweep)
        for index, name in enumerate(FILES)
        for turn, harm in enumerate(HARMS)
        # Neither is damage: a copy is written again, and the header has only its version to change.
        if (name.partition("/")[0], harm) not in (("log-copy", "removed"), ("registry.json", "changed"))
    ],
)
def test_every_rerun_ends_whole_or_stops_and_no_worse_model_wins(weeks, name, harm):
    sound = contents(weeks.out / "model")
    HARMS[harm](weeks.models / name)
    (found,) = verify(weeks.registry).damaged
    assert found.file == str(weeks.models / name)
    if name.startswith("versions/2/model"):
        assert "models rollback" in found.repair
        with pytest.raises(RegraftError, match=f"(?s){name}.*models rollback"):
            regraft.load(weeks.models)
    else:
        assert weeks.current_border() == 0

    backup = shutil.copytree(weeks.models, weeks.root / "backup")
    assert weeks.run(WORSE)["outcome"] == ("stopped" if "2/model" in name else "refused")
    assert weeks.registry.history().added[3].outcome == "refused"
    assert weeks.registry.history().number == 2
    assert contents(weeks.out / "model") == sound

    shutil.rmtree(weeks.models)
    backup.rename(weeks.models)
    again = weeks.run(seed=1)
    assert again["outcome"] == ("promoted" if "2/model" in name or "verdict" in name else "unchanged")
    assert contents(weeks.out / "model") == sound
    assert json.loads((weeks.out / "metrics.json").read_text())["accuracy"] == 1
    assert "What made this model" in (weeks.out / "report.html").read_text()
    assert weeks.current_border() == 0
    if name.rpartition("/")[2] in set(RESULTS) - {"verdict.json"}:
        assert verify(weeks.registry).damaged == []


def test_the_newest_sound_version_stands_in_and_never_a_refused_one(weeks):
    weeks.run(WORSE)
    HARMS["cut"](weeks.models / "versions/2/model/trained_on.json")
    weeks.run(rows=390, border=WORSE)
    verdict = weeks.run(WORSE, rows=410)
    assert verdict["outcome"] == "stopped"  # no model can be used until the registry is repaired
    assert "Version 2 is damaged" in verdict["text"]
    assert "the run ended as refused" in verdict["text"]
    assert "Version 1 stood in for version 2" in verdict["text"]
    assert "there is nothing new to train on" in weeks.run(WORSE, rows=410)["text"]
    assert weeks.run(rows=420)["outcome"] == "promoted"


def test_a_worse_model_cannot_win_by_tying_with_a_worse_stand_in(tmp_path, monkeypatch):
    weeks = Weeks(tmp_path, monkeypatch)
    assert [weeks.run(border)["outcome"] for border in (WORSE, 0)] == ["promoted", "promoted"]
    HARMS["cut"](weeks.models / "versions/2/model/trained_on.json")
    verdict = weeks.run(WORSE, seed=1)
    assert "the run ended as refused" in verdict["text"]
    assert "worse than version 2 was before that was damaged" in verdict["text"]
    assert weeks.run(0, seed=1)["outcome"] == "promoted"


def test_a_damaged_best_version_still_bounds_the_loss(weeks):
    weeks.run(WORSE, max_drop=50)
    overrides.promote(weeks.registry, 3)
    weeks.run(0, seed=2)
    weeks.run(2, max_drop=2)
    HARMS["cut"](weeks.models / "versions/4/model/trained_on.json")
    assert "than version 4 was before" in weeks.run(3, max_drop=0.9)["reasons"][0]


def test_a_changed_digit_in_an_entrys_format_version_is_damage_and_no_later_format(weeks):
    path = weeks.models / "log/00000002.json"
    path.write_text(path.read_text().replace('"format_version": 1', '"format_version": 3', 1))
    assert [damage.file for damage in verify(weeks.registry).damaged] == [str(path)]


def test_the_loss_of_a_logs_end_is_noticed(weeks):
    for folder in ("log", "log-copy"):
        (weeks.models / folder / "00000002.json").unlink()
    assert [damage.file for damage in verify(weeks.registry).damaged] == [str(weeks.models / "versions/2")]
    for folder in ("log", "log-copy"):
        shutil.rmtree(weeks.models / folder)
    assert "its log is gone" in weeks.run(WORSE)["text"]


def test_after_rolling_back_from_a_damaged_model_the_same_run_is_promoted_again(weeks):
    HARMS["cut"](weeks.models / "versions/2/model/model.json")
    overrides.roll_back(weeks.registry)
    assert weeks.run(seed=1)["current"] == 3


def test_with_no_sound_version_the_run_stops_and_keeps_its_model_for_a_person_to_promote(weeks):
    for number in (1, 2):
        HARMS["cut"](weeks.models / f"versions/{number}/model/trained_on.json")
    verdict = weeks.run(WORSE)
    assert (verdict["outcome"], verdict["current"]) == ("stopped", 2)
    assert f"regraft models promote {weeks.models} 3" in verdict["text"]
    assert (weeks.out / "report.html").read_text().count("<strong>Stopped") == 1
    assert ModelCard.read(str(weeks.out / "model")).network["border"] == 0
    assert "could not judge" in command("models", "promote", weeks.models, 3)
    assert weeks.current_border() == WORSE


def test_a_damaged_version_is_not_made_current_or_loaded_by_its_path(weeks):
    change_a_digit(weeks.models / "versions/1/model/model.json")
    (weeks.root / "link").symlink_to(weeks.models / "versions/1/model")
    for attempt in (
        lambda: overrides.roll_back(weeks.registry),
        lambda: overrides.promote(weeks.registry, 1),
        lambda: regraft.load(weeks.models / "versions/1/model"),
        lambda: regraft.load(weeks.root / "link"),
    ):
        with pytest.raises(RegraftError, match=r"1/model/model\.json differs from its checksum"):
            attempt()
    result = CliRunner().invoke(app, ["models", "verify", str(weeks.models), "--json"])
    assert "1 damaged or missing file" in str(result.exception)
    assert "remove the folder" in json.loads(result.stdout)["damaged"][0]["repair"]
    shutil.rmtree(weeks.models / "versions/1/model")
    assert "Versions whose model was removed: 1." in command("models", "verify", weeks.models)
    shutil.rmtree(weeks.models / "versions/1")
    assert verify(weeks.registry).damaged == []


def test_a_stopped_run_keeps_the_only_sound_copy_of_a_report(weeks):
    HARMS["cut"](weeks.models / "versions/2/report.html")
    for _ in range(2):
        assert weeks.run(rows=100)["outcome"] == "stopped"
    page = (weeks.out / "report.html").read_text()
    assert page.count("<strong>Stopped") == 1
    assert "What made this model" in page


@pytest.mark.parametrize("number", [1, 2])
def test_a_lost_entry_that_added_a_version_is_rebuilt_from_its_verdict(weeks, number, capsys):
    shutil.rmtree(weeks.models / "log-copy")
    HARMS["emptied"](entry := weeks.models / f"log/0000000{number}.json")
    assert weeks.registry.current_model().endswith("versions/2/model")
    assert str(entry) in capsys.readouterr().err
    assert [weeks.run(WORSE)["outcome"], weeks.run(seed=2)["outcome"]] == ["refused", "promoted"]


def test_a_lost_last_entry_that_may_have_been_a_rollback_needs_a_persons_word(weeks):
    overrides.roll_back(weeks.registry)
    shutil.rmtree(weeks.models / "log-copy")
    HARMS["emptied"](weeks.models / "log/00000003.json")
    with pytest.raises(RegraftError, match=r"(?s)00000003\.json is missing or damaged.*models promote"):
        regraft.load(weeks.models)
    assert "the current version cannot be told" in weeks.run(seed=2)["text"]
    assert "has no copy" in verify(weeks.registry).damaged[0].problem
    overrides.promote(weeks.registry, 1)
    assert weeks.registry.current_model().endswith("versions/1/model")
    assert verify(weeks.registry).damaged == []


def test_damage_in_this_machines_copy_of_a_bucket_is_not_the_registrys(tmp_path, monkeypatch, bucket):
    weeks = Weeks(tmp_path, monkeypatch, bucket)
    weeks.run()
    local = weeks.registry.sound_model(weeks.registry.history(), 1)
    storage.write_bytes(f"{local}/model.json", b"")
    assert regraft.load(bucket).card.task == "signs"
    storage.write_bytes(f"{bucket}/versions/1/model/trained_on.json", b"{}")
    with pytest.raises(RegraftError, match="differs from its checksum"):
        regraft.load(bucket)


def test_an_emptied_list_of_written_files_is_blamed_and_not_the_users_files(weeks):
    HARMS["emptied"](weeks.out / ".regraft-files.json")
    with pytest.raises(RegraftError, match=r"(?s)\.regraft-files\.json is damaged.*remove that list"):
        regraft.run(regraft.Settings(data=weeks.root / "a.numbers", out=weeks.out))


@pytest.fixture
def released(tmp_path):
    return registry.existing(str(unpack(tmp_path) / "registry"))


def test_a_released_registry_is_sound_without_checksums(released):
    assert "without checksums, whose files could only be opened: 1." in command(
        "models", "verify", released.folder
    )


@pytest.mark.parametrize("name", ["model.json", "model.keras", "trained_on.json"])
@pytest.mark.parametrize("harm", ["emptied", "cut", "removed"])
def test_a_released_model_that_does_not_open_is_damaged(released, tmp_path, name, harm):
    HARMS[harm](path := tmp_path / "registry/versions/1/model" / name)
    assert [damage.file for damage in verify(released).damaged] == [str(path)]
    with pytest.raises(RegraftError, match="models rollback"):
        released.current_model()


def test_a_flipped_bit_in_a_released_models_index_is_damage_or_harmless_and_a_users_file_is_neither(released):
    (model := Path(released.folder, "versions/1/model")).joinpath("APPROVED").touch()
    assert integrity.model_damage(str(model), {}) == {}
    sound, found = (model / "model.keras").read_bytes(), set()
    for position in range(-200, 0):
        (changed := bytearray(sound))[position] ^= 1
        (model / "model.keras").write_bytes(changed)
        found.update(integrity.model_damage(str(model), {}))
    assert found == {"model/model.keras"}


def test_a_released_registry_whose_last_entry_is_gone_still_serves_that_version(released, capsys):
    Path(released.folder, "log/00000001.json").unlink()
    assert released.current_model().endswith("versions/1/model")
    assert "00000001.json" in capsys.readouterr().err


def test_an_unreadable_current_version_without_checksums_stops_the_run(weeks):
    for path in weeks.models.glob("log*/*.json"):
        fields = json.loads(path.read_text())
        path.write_text(json.dumps({key: value for key, value in fields.items() if "checksum" not in key}))
    HARMS["cut"](weeks.models / "versions/2/model/trained_on.json")
    verdict = weeks.run(seed=2)
    assert (verdict["outcome"], verdict["current"]) == ("stopped", 2)
    assert f"regraft models rollback {weeks.models}" in verdict["text"]
    command("models", "rollback", weeks.models)
    assert weeks.run(seed=2)["outcome"] == "promoted"
