"""Everything that a user can name, as facts like {"command run --no-ema: is a flag": True}.

Each choice, default and position is a fact of its own, so an addition changes none that was there.
"""

import inspect
import json
import tempfile
import typing
from pathlib import Path

import pydantic
import typer
from release_files import command, defaults_of
from spec_runner import compiled, read_spec

import regraft
from regraft.cli import app

# The option names of run_squad.py and of slim's training script. No two values in a file are alike, so the
# compiled pipeline shows where each went.
_ALIASES = {
    "qa": {
        "train_file": "/data/train.json",
        "predict_file": "/data/dev.json",
        "output_dir": "/data/out",
        "init_checkpoint": "/data/bert_model.ckpt",
        "train_batch_size": 12,
        "num_train_epochs": 7,
        "predict_batch_size": 13,
        "do_train": True,
        "do_predict": True,
        "version_2_with_negative": True,
        "use_tpu": False,
    },
    "images": {
        "dataset_dir": "/data/flowers",
        "train_dir": "/data/out",
        "checkpoint_path": "/data/inception_v3.ckpt",
        "checkpoint_exclude_scopes": "InceptionV3/Logits",
        "train_image_size": 299,
    },
}


def surface():
    facts = _command("command regraft", typer.main.get_command(app))
    facts |= _settings("setting ", regraft.Settings) | _aliases() | _python()
    for name in regraft.components.__all__:
        component = getattr(regraft.components, name)
        facts |= _interface(f"component {name}", component)
        for position, parameter in enumerate(inspect.signature(component.python_func).parameters):
            facts[f"component {name} {parameter}: position"] = position
    for gated in (False, True):
        pipelines = {
            mode: regraft.pipelines.image_classification(mode, gated)
            for mode in ("fine-tune", "features", "scratch")
        }
        for name, pipeline in (pipelines | {"qa": regraft.pipelines.question_answering(gated)}).items():
            facts |= _interface(f"pipeline {name}{' (gated)' * gated}", pipeline)
    return json.loads(json.dumps(facts))


def _about(subject, **facts):
    return {f"{subject}: {name.replace('_', ' ')}": value for name, value in facts.items()}


def _parts(annotation):
    yield annotation
    if typing.get_origin(annotation) is not typing.Literal:
        for argument in typing.get_args(annotation):
            yield from _parts(argument)


def _values(subject, annotation):
    facts = {}
    for part in _parts(annotation):
        if typing.get_origin(part) is typing.Literal:
            facts |= {f"{subject}: takes {choice!r}": True for choice in typing.get_args(part)}
        elif any(part is kind for kind in (str, int, float, bool)):
            facts[f"{subject}: takes any {part.__name__}"] = True
    return facts


def _command(subject, node):
    facts = _about(subject, exists=True)
    declared = inspect.signature(node.callback).parameters if node.callback else {}
    arguments = [parameter for parameter in node.params if parameter.param_type_name == "argument"]
    for parameter in node.params:
        if parameter in arguments:
            names, own = [f"argument-{arguments.index(parameter) + 1}"], {"count": parameter.nargs}
        else:
            names, own = parameter.opts, {"is_a_flag": parameter.is_flag, "repeats": parameter.multiple}
        for name in (f"{subject} {name}" for name in names):
            facts |= _about(name, default=parameter.default, required=parameter.required, **own)
            facts |= _values(name, declared[parameter.name].annotation)
        for name in parameter.secondary_opts:
            facts[f"{subject} {name}: turns off"] = parameter.opts[0]
    for name in node.context_settings.get("help_option_names", []):
        facts[f"{subject} {name}: shows help"] = True
    for name, child in getattr(node, "commands", {}).items():
        facts |= _command(f"{subject} {name}", child)
    return facts


def _settings(prefix, group):
    facts = {}
    for name, field in group.model_fields.items():
        default = field.get_default(call_default_factory=True)
        facts |= _about(prefix + name, required=field.is_required())
        facts |= _values(prefix + name, field.annotation)
        if not field.is_required() and not isinstance(default, pydantic.BaseModel):
            facts |= _about(prefix + name, default=default)
        for part in _parts(field.annotation):
            if inspect.isclass(part) and issubclass(part, pydantic.BaseModel):
                facts |= _settings(f"{prefix}{name}.", part)
    return facts


def _aliases():
    facts = {}
    for task, values in _ALIASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "settings.yaml").write_text(json.dumps(values | {"task": task}))
            command("compile", "--config", f"{scratch}/settings.yaml", "--out", f"{scratch}/pipeline.yaml")
            defaults = defaults_of(read_spec(f"{scratch}/pipeline.yaml"))
        for alias, value in values.items():
            facts[f"alias {alias}: accepted"] = True
            for name, default in defaults.items():
                if not isinstance(value, bool) and default in (value, f"{value}/work"):
                    facts[f"alias {alias}: sets {name}"] = default
    return facts


def _interface(subject, component):
    spec = compiled(component)
    facts = _about(subject, name=spec["pipelineInfo"]["name"])
    for side in ("input", "output"):
        definitions = spec["root"].get(f"{side}Definitions", {})
        for name, declared in (definitions.get("parameters", {}) | definitions.get("artifacts", {})).items():
            own = {"type": declared.get("parameterType") or declared["artifactType"]["schemaTitle"]}
            if side == "input":
                own |= {"default": declared.get("defaultValue"), "required": not declared.get("isOptional")}
            facts |= _about(f"{subject} {side}:{name}", **own)
    return facts


def _python():
    functions = {name: getattr(regraft, name) for name in ("run", "load", "feature_extractor", "Result")}
    for name in ("image_classification", "question_answering"):
        functions[f"pipelines.{name}"] = getattr(regraft.pipelines, name)
    facts = {f"python regraft.{name}: exported": True for name in regraft.__all__}
    facts["python regraft.RegraftError: is an exception"] = issubclass(regraft.RegraftError, Exception)
    for name, function in functions.items():
        for position, parameter in enumerate(inspect.signature(function).parameters.values()):
            if parameter.kind is parameter.VAR_KEYWORD:
                facts[f"python regraft.{name}: takes further keywords"] = True
                continue
            subject, required = (
                f"python regraft.{name} {parameter.name}",
                parameter.default is parameter.empty,
            )
            facts |= _about(subject, position=position, kind=parameter.kind.name, required=required)
            if not required:
                facts |= _about(subject, default=parameter.default)
    return facts
