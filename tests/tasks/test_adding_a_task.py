"""A task is one folder and one line, and a setting is one declaration."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from support.paths import ROOT
from support.task_samples import signs
from support.toy_weeks import TOY

from regraft import RegraftError
from regraft.components._generate import generated, stale
from regraft.data.sources.sample import Match
from regraft.tasks import TASKS, detect_task


def test_the_components_have_the_parameters_that_the_settings_give():
    assert not stale(), "Run: make components"


def test_a_parameter_that_no_setting_gives_is_removed_and_a_missing_one_is_written():
    source = (ROOT / "components/fine_tune.py").read_text()
    edited = source.replace("    epochs: int = 0,\n", "    laps: int = 3,\n").replace(
        " epochs: The", " laps: The"
    )
    assert edited.count("laps") == 2
    assert generated("fine_tune", edited) == source


def test_two_tasks_that_are_equally_sure_ask_for_the_flag(tmp_path, monkeypatch):
    for name in ("left", "right"):
        shutil.copytree(TOY / "signs", tmp_path / name)
        (sources := tmp_path / name / "data/sources.py").write_text(
            sources.read_text().replace("Match.CERTAIN", f"Match.{Match.VALUES.name}")
        )
        monkeypatch.setitem(TASKS, name, name)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RegraftError, match="Give --task one of: left, right"):
        detect_task(str(signs(tmp_path)[0]))


@pytest.mark.slow
def test_a_folder_and_a_line_add_a_task_whose_setting_is_a_flag_and_a_parameter(tmp_path):
    package = tmp_path / "copy/regraft"
    for source, target in (("regraft", ""), ("components", "components"), ("pipelines", "pipelines")):
        shutil.copytree(ROOT / source, package / target)
    shutil.copytree(TOY / "signs", package / "tasks/signs")
    table = package / "tasks/__init__.py"
    table.write_text(
        table.read_text().replace("TASKS = {\n", 'TASKS = {\n    "signs": "regraft.tasks.signs",\n')
    )
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(package.parent), os.environ["PYTHONPATH"]])
    }

    def python(*arguments):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)

    def regraft(*arguments):
        return python("-c", "from regraft.cli import main; main()", *arguments)

    run = "run", signs(tmp_path)[0], "--out", "out", "--mode", "scratch", "--split", "40/10/50", "--border", 5
    assert "make components" in regraft(*run).stderr
    written = python("-m", "regraft.components._generate").stdout.split()[1::2]
    assert written == [str(package / f"components/{step}.py") for step in ("check_inputs", "fine_tune")]
    trained = regraft(*run)
    assert trained.returncode == 0, trained.stderr
    assert "Numbers above this count as positive." in regraft("run", "--help").stdout
    answers = [json.loads(line) for line in regraft("predict", "out", "3", "7", "--json").stdout.splitlines()]
    assert [answer["sign"] for answer in answers] == ["negative", "positive"]
    refused = regraft("run", signs(tmp_path)[0], "--out", "other", "--task", "text", "--border", 5)
    assert "has no use for --border" in refused.stderr


@pytest.mark.parametrize("name", TASKS)
def test_nothing_imports_a_task_but_the_image_tasks_own_commands(name):
    sources = (path for top in ("regraft", "components", "pipelines") for path in (ROOT / top).rglob("*.py"))
    importers = {
        str(path.relative_to(ROOT))
        for path in sources
        if re.search(
            rf"(from|import) {TASKS[name]}\b|from regraft.tasks import .*\b{name}\b", path.read_text()
        )
        and ROOT / "regraft/tasks" / name not in path.parents
    }
    own_commands = {
        "regraft/cli/records.py",
        "regraft/transforms.py",
    }
    assert importers == (own_commands if name == "images" else set())
