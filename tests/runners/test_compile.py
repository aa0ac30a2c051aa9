import pytest
import yaml
from kfp import components

import regraft
from regraft.runners.compile import compile_pipeline
from regraft.tasks import TASKS, task_named

ALWAYS = {"check-inputs", "preprocess", "count-records", "evaluate", "report"}
FROZEN = {"strip-head", "extract-features", "audit-data", "fit-classifier"}


def compiled(tmp_path, **settings):
    compile_pipeline(regraft.Settings(**settings), str(tmp_path / "pipeline.yaml"))
    return yaml.safe_load((tmp_path / "pipeline.yaml").read_text())


@pytest.mark.parametrize(
    ("mode", "steps"),
    [("fine-tune", FROZEN | {"fine-tune"}), ("features", FROZEN), ("scratch", {"fine-tune"})],
)
def test_each_mode_has_its_steps_and_caches_only_what_follows_the_content(tmp_path, mode, steps):
    spec = compiled(tmp_path, mode=mode)
    tasks = spec["root"]["dag"]["tasks"]
    assert set(tasks) == ALWAYS | steps
    cached = {name for name, task in tasks.items() if task["cachingOptions"].get("enableCache")}
    assert set(tasks) - cached == {"check-inputs", "report"}
    assert all("code" in tasks[name]["inputs"]["parameters"] for name in cached)
    assert "pip install" not in str(spec["deploymentSpec"])


def test_the_command_writes_yaml_that_kfp_loads_with_the_files_settings_and_the_flags(cli, tmp_path):
    (tmp_path / "s.yaml").write_text("data: /photos\nlearning_rate: 1\nepochs: 20.0\n")
    assert (
        cli(
            "compile",
            "--out",
            tmp_path / "p.yml",
            "--config",
            tmp_path / "s.yaml",
            "--epochs",
            7,
            "--image_size=64",
        ).returncode
        == 0
    )
    loaded = components.load_component_from_file(str(tmp_path / "p.yml"))
    inputs = loaded.pipeline_spec.root.input_definitions.parameters
    assert [
        inputs[name].default_value.number_value for name in ("learning_rate", "epochs", "image_size")
    ] == [1, 7, 64]
    assert inputs["data"].default_value.string_value == "/photos"


def test_every_setting_reaches_a_step(tmp_path):
    specs = (
        compiled(tmp_path, task=name, mode=next(iter(task_named(name).defaults)), registry="models")
        for name in TASKS
    )
    used = {
        p.get("componentInputParameter", "").removeprefix("pipelinechannel--") or None
        for spec in specs
        for graph in (spec["root"], *spec["components"].values())
        for task in graph.get("dag", {}).get("tasks", {}).values()
        for name, p in task["inputs"].get("parameters", {}).items()
        if not name.startswith("pipelinechannel--")
    }
    used = {name for name in used if "-" not in (name or "")}
    assert used - {None, "work", "results"} == set(regraft.Settings.model_fields) - {
        "out",
        "mode",
        "task",
        "on",
        "cloud",
        "trained",
    }


def test_questions_go_through_the_same_components_and_refuse_image_settings(tmp_path):
    spec = compiled(tmp_path, task="qa", do_lower_case=False, null_score_diff_threshold=0)
    assert set(spec["root"]["dag"]["tasks"]) == ALWAYS | {"strip-head", "fine-tune"}
    defaults = {
        name: p.get("defaultValue") for name, p in spec["root"]["inputDefinitions"]["parameters"].items()
    }
    assert defaults["model"] == "google-bert/bert-base-uncased"
    assert defaults["do_lower_case"] == "False"
    assert defaults["null_score_diff_threshold"] == "0.0"
    with pytest.raises(
        regraft.RegraftError, match=r"no use for --image-size.*\n.*no --mode \w+. Give --mode fine-tune"
    ):
        compiled(tmp_path, task="qa", image_size=64, mode="features")


def test_a_registry_compares_only_the_settings_that_can_change_the_model(tmp_path):
    spec = compiled(tmp_path, task="qa", registry="models")
    graphs = [part["dag"]["tasks"] for part in spec["components"].values() if "dag" in part]
    (task,) = (graph["check-inputs"] for graph in graphs if "check-inputs" in graph)
    lines = task["inputs"]["parameters"]["recorded"]["runtimeValue"]["constant"].splitlines()
    names = {line.partition("=")[0] for line in lines}
    assert {"mode", "epochs", "split", "doc_stride", "min_score"} <= names
    assert not names & {"data", "model", "vocab_file", "registry", "max_rejected", "max_shrink", "beam"}
