"""Every image is tagged by version, so that a new build never replaces that of a standing schedule."""

import os
import re
import subprocess
import tomllib

import pytest
import yaml
from support.paths import ROOT
from support.spec_runner import compiled

import regraft

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def test_components_name_the_image_that_make_builds():
    (executor,) = compiled(regraft.components.conclude)["deploymentSpec"]["executors"].values()
    built = subprocess.run(["make", "-n", "image-cpu"], cwd=ROOT, capture_output=True, text=True, check=True)
    assert executor["container"]["image"] == f"regraft:{VERSION}-python"
    assert f"--tag regraft:{VERSION}-python " in built.stdout


@pytest.mark.parametrize(
    ("given", "tagged"),
    [("host:5000/regraft", f"host:5000/regraft:{VERSION}"), ("host/regraft:mine", "host/regraft:mine")],
)
def test_cloud_build_pushes_four_images_tagged_by_version_unless_given_a_tag(tmp_path, given, tagged):
    (step,) = yaml.safe_load((ROOT / "deploy/cloudbuild.yaml").read_text())["steps"]
    (tmp_path / "docker").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "docker").chmod(0o755)
    environment = dict(line.replace("${_IMAGE}", given).split("=") for line in step["env"])
    environment["PATH"] = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    calls = subprocess.check_output(["bash", "-c", step["script"]], cwd=ROOT, env=environment, text=True)
    images = [f"{tagged}-serve", tagged, f"{tagged}-dataflow", f"{tagged}-gpu"]
    assert re.findall(r"--tag (\S+)", calls) == images
    assert re.findall(r"push (\S+)", calls) == images


def test_terraform_and_the_example_settings_name_no_other_tag():
    assert re.findall(r"/regraft:(\S+)\"", (ROOT / "deploy/terraform/outputs.tf").read_text()) == [
        "${local.version}"
    ]
    examples = "".join(path.read_text() for path in ROOT.glob("deploy/examples/*.yaml"))
    assert set(re.findall(r"regraft:([^\s-]+)", examples)) == {VERSION}
