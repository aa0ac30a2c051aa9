import json

import pytest
from typer.testing import CliRunner

from regraft import Settings
from regraft.cli import app
from regraft.pipelines._resources import Steps
from regraft.pipelines.training import build_pipeline
from regraft.runners.unused_settings import unused_settings
from regraft.settings import CommonSettings
from regraft.settings.base import Trait
from regraft.tasks import task_named

UNUSED = {
    ("images", "fine-tune"): "",
    ("images", "features"): "accumulation_steps augmentation batch_size epochs learning_rate patience "
    "trainable_blocks warmup_proportion weight_decay",
    ("images", "scratch"): "architecture classifier drop ema input_scaling keep",
    ("qa", "fine-tune"): "",
    ("text", "fine-tune"): "",
    ("text", "features"): "accumulation_steps batch_size epochs learning_rate patience trainable_blocks "
    "warmup_proportion weight_decay",
}


def steps_of(task, mode, gated=False):
    build_pipeline(task, mode, gated, steps := Steps())
    return steps.resources


@pytest.mark.parametrize(("task", "mode"), UNUSED)
def test_with_every_setting_given_exactly_those_of_the_absent_steps_are_unused(task, mode):
    names = (CommonSettings.model_fields | task_named(task).settings.model_fields).keys()
    given = Settings.model_construct(**dict.fromkeys(names - {*Settings.names_with(Trait.RUNNER)}, 1))
    assert unused_settings(given, steps_of(task, mode, gated=True)) == UNUSED[task, mode].split()


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_compile_warns_even_of_a_default_that_was_typed_and_still_writes(tmp_path):
    result = invoke("compile", "--out", tmp_path / "p.yaml", "--mode", "scratch", "--drop", "fc", "--ema")
    assert result.stderr.startswith("Warning: no step of --mode scratch uses --drop, --ema. Leave them out")
    assert (result.exit_code, result.stdout) == (0, f"Wrote {tmp_path}/p.yaml\n")


def test_the_warning_of_a_run_stays_out_of_its_json(photos, tmp_path):
    cloud = ("--on", "kubeflow", "--endpoint", "http://127.0.0.1:9", "--bucket", "gs://abc", "--image", "i:1")
    flags = ("--mode", "features", "--epochs", 50, "--dry-run", "--json")
    result = invoke("run", photos, "--out", tmp_path, *cloud, *flags)
    assert "no step of --mode features uses --epochs. Leave it out" in result.stderr
    assert json.loads(result.stdout)["parameters"]["epochs"] == 50
