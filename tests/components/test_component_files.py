"""regraft compile --components, and a pipeline composed from its files by someone who has only kfp."""

import importlib.metadata
import json
import re
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support.paths import DOCS
from support.spec_runner import execute, read_spec
from typer.testing import CliRunner

import regraft
from regraft import storage
from regraft.cli import app
from regraft.runners.component_files import write_components

IMAGE = "example.com/team/regraft:1.0"
FILES = sorted(f"{name}.yaml" for name in regraft.components.__all__)


def command(*arguments):
    return CliRunner().invoke(app, ["compile", *map(str, arguments)])


def images_in(path):
    executors = read_spec(path)["deploymentSpec"]["executors"].values()
    return {executor["container"]["image"] for executor in executors}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user") / "regraft-components"
    done = command("--components", folder, "--image", IMAGE)
    assert done.exit_code == 0, done.output
    return folder


def distributions_for(name):
    """The installed distribution of that name, and all that it requires."""
    found, pending = {}, [(name, "")]
    while pending:
        if (wanted := pending.pop()) not in found:
            found[wanted] = importlib.metadata.distribution(wanted[0])
            for required in map(Requirement, found[wanted].requires or []):
                if not required.marker or required.marker.evaluate({"extra": wanted[1]}):
                    pending += [(required.name, extra) for extra in ("", *required.extras)]
    return {distribution.name: distribution for distribution in found.values()}.values()


def python_with_only_kfp(root):
    venv.create(root, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(root)}))
    # File by file, since kfp's dependencies share the folder google/ with Regraft's.
    for distribution in distributions_for("kfp"):
        for file in distribution.files:
            if ".." not in file.parts and not (link := packages / file).is_symlink():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(file.locate())
    return root / "bin/python"


def test_each_component_has_a_file_with_the_image_and_every_input_and_output_described(folder):
    assert sorted(path.name for path in folder.iterdir()) == FILES
    for path in folder.iterdir():
        assert images_in(path) == {IMAGE}
        (component,) = read_spec(path)["components"].values()
        inputs, outputs = (
            {name: about for kind in component.get(side, {}).values() for name, about in kind.items()}
            for side in ("inputDefinitions", "outputDefinitions")
        )
        assert inputs.keys() == getattr(regraft.components, path.stem).component_spec.inputs.keys()
        described = (*inputs.items(), *outputs.items())
        assert [name for name, about in described if not about.get("description")] == [], path.name


@pytest.mark.slow
def test_the_docs_pipeline_compiles_with_only_kfp_and_runs(folder, photos, one_layer_backbone, tmp_path):
    page = (DOCS / "pipelines.md").read_text()
    (example,) = (text for text in re.findall(r"(?s)```python\n(.*?)```", page) if "_from_file" in text)
    (folder.parent / "mine.py").write_text(example)
    python = python_with_only_kfp(tmp_path / "environment")

    def run(*arguments):
        return subprocess.run([python, *arguments], cwd=folder.parent, capture_output=True, text=True)

    assert "No module named 'regraft'" in run("-c", "import regraft").stderr
    done = run("mine.py")
    assert done.returncode == 0, done.stderr
    assert images_in(folder.parent / "linear_probe.yaml") == {IMAGE}

    checkpoint = Path(one_layer_backbone).with_name("m.keras")
    parameters = {"data": str(photos), "checkpoint": str(checkpoint)}
    steps = execute(read_spec(folder.parent / "linear_probe.yaml"), tmp_path / "steps", parameters).steps
    evaluation = Path(steps["evaluate"].artifacts["evaluation"]["uri"])
    assert json.loads((evaluation / "metrics.json").read_text())["accuracy"] == 1
    assert "green" in Path(steps["report"].artifacts["report"]["uri"]).read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give --out FILE for the pipeline, or --components DIR"),
        ("--components made", "--components needs --image"),
        ("--components made --out pipeline.yaml", "--components needs --image"),
        ("photos --components made --image a/b --epochs 3", "has no use for DATA, --epochs"),
        ("--components made --image a/b --accelerator none", "has no use for --accelerator"),
    ],
)
def test_wrong_usage_exits_with_2_and_writes_nothing(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = command(*arguments.split())
    assert (done.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert message in done.output


def test_both_are_written_with_the_settings_files_image_over_earlier_files(folder, tmp_path):
    again, config = shutil.copytree(folder, tmp_path / "again"), tmp_path / "settings.yaml"
    (again / "notes.txt").write_text("mine")
    config.write_text("cloud: {image: example.com/regraft:2, gpu_image: example.com/regraft:2-gpu}")
    done = command("--components", again, "--config", config, "--out", tmp_path / "all.yaml", "--epochs", 3)
    assert done.exit_code == 0, done.output
    assert images_in(again / "fine_tune.yaml") == {"example.com/regraft:2"}
    assert (again / "notes.txt").read_text() == "mine"
    parameters = read_spec(tmp_path / "all.yaml")["root"]["inputDefinitions"]["parameters"]
    assert parameters["epochs"]["defaultValue"] == 3


def test_nothing_is_written_beside_someone_elses_file_of_a_components_name(folder, tmp_path):
    theirs = {
        "evaluate.yaml": (folder / "evaluate.yaml").read_bytes().replace(b"regraft.steps", b"our.steps"),
        "preprocess.yaml": b"\xff\x00",
        "promote.yaml": b"",
        "report.yaml": b"title: mine",
    }
    for name, content in theirs.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(regraft.RegraftError, match=f"holds {', '.join(theirs)}, which Regraft did not write"):
        write_components(str(tmp_path), IMAGE)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == theirs


def test_the_folder_may_be_in_a_bucket(folder, bucket):
    assert command("--components", f"{bucket}/kfp", "--image", IMAGE).exit_code == 0
    assert storage.names_in(f"{bucket}/kfp") == FILES
    assert storage.read_bytes(f"{bucket}/kfp/report.yaml") == (folder / "report.yaml").read_bytes()
