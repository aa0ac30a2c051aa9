"""A component is a signature that agrees with the settings, a docstring, and one call into regraft.steps."""

import ast
import inspect
import subprocess
import sys

import pytest
from support.paths import ROOT
from support.spec_runner import compiled

import regraft
from regraft.settings.base import Trait, Unset
from regraft.settings.steps import Step
from regraft.steps._context import read_settings

FIELDS = regraft.Settings.model_fields
each_component = pytest.mark.parametrize("name", regraft.components.__all__)


def settings_of(name):
    """The parameters that are settings with a default of their own, and not only named like one."""
    parameters = inspect.signature(getattr(regraft.components, name).python_func).parameters
    from_the_task = {"data", "model", "task", "classifier"} | (
        {"split"} if name in ("evaluate", "export_model") else set()
    )
    return {
        key: parameter
        for key, parameter in parameters.items()
        if key in FIELDS.keys() - from_the_task and parameter.default is not parameter.empty
    }


def test_every_components_defaults_are_those_of_the_settings():
    for name in regraft.components.__all__:
        defaults = {key: parameter.default for key, parameter in settings_of(name).items()}
        assert read_settings(regraft.Settings, **defaults) == regraft.Settings(), name


def test_every_setting_is_in_a_components_signature():
    taken = {key for name in regraft.components.__all__ for key in settings_of(name)}
    assert FIELDS.keys() - taken - set(regraft.Settings.names_with(Trait.RUNNER)) == {
        "data",
        "model",
        "classifier",
    }


def test_a_number_that_stands_for_unset_is_never_a_valid_choice():
    numbers = {
        name: trait.value
        for name, field in FIELDS.items()
        for trait in field.metadata
        if isinstance(trait, Unset) and trait.value != ""
    }
    assert numbers["weight_decay"] == -1
    for name, value in numbers.items():
        with pytest.raises(regraft.RegraftError, match="greater than"):
            regraft.Settings(**{name: value})


@each_component
def test_every_input_and_output_is_described(name):
    spec = getattr(regraft.components, name).component_spec
    assert spec.description
    assert [
        key for key, item in (*spec.inputs.items(), *(spec.outputs or {}).items()) if not item.description
    ] == []


@each_component
def test_the_yaml_imports_only_the_step_and_makes_one_call(name):
    (executor,) = compiled(getattr(regraft.components, name))["deploymentSpec"]["executors"].values()
    tree = ast.parse(executor["container"]["command"][-1])
    imports = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    (ours,) = (line for line in imports if "regraft" in line)
    assert ours in (f"from regraft.steps import {name}", f"from regraft.steps import {name} as {name}_step")
    _docstring, inputs, _import, call = tree.body[-1].body
    assert ast.unparse(inputs) == "inputs = dict(locals())"
    assert ast.unparse(call).endswith("run(**inputs)")


def test_every_component_can_be_given_a_machine():
    assert sorted(Step.__args__) == regraft.components.__all__


def modules_after(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_importing_the_steps_loads_neither_tensorflow_nor_kfp():
    loaded = modules_after(f"from regraft.steps import {', '.join(regraft.components.__all__)}")
    assert "regraft.steps.fine_tune" in loaded
    assert not loaded & {"tensorflow", "kfp"}


def test_every_folder_of_source_is_a_package_and_so_is_found_when_installing():
    folders = {
        path.parent for top in ("regraft", "components", "pipelines") for path in (ROOT / top).rglob("*.py")
    }
    assert [folder for folder in folders if not (folder / "__init__.py").exists()] == []
