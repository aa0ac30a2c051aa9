"""Makes a flag of each setting, so that the two cannot drift apart."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any, TypeVar

import typer

from regraft.settings.base import Options, Trait
from regraft.settings.cloud import Cloud
from regraft.tasks.settings import PredictionSettings, Settings

Command = TypeVar("Command", bound=Callable[..., None])
Config = Annotated[
    str | None, typer.Option(metavar="FILE", help="A YAML file of settings. Flags override it.")
]


def flags_for(*groups: type[Options], only: Collection[str] = ()) -> Callable[[Command], Command]:
    """Adds the flags to a command that takes **flags, for each setting that has a description.

    `only` names them, in place of each group's `flags`. Those that the user leaves out arrive as None.
    """

    def decorate(command: Command) -> Command:
        declared = {n: p for n, p in inspect.signature(command).parameters.items() if p.kind != p.VAR_KEYWORD}
        added = [
            _flag(group, name)
            for group in groups
            for name, field in group.model_fields.items()
            if field.description and name not in declared and name in (only or group.flags())
        ]
        command.__signature__ = inspect.Signature([*declared.values(), *added])  # type: ignore[attr-defined]
        return command

    return decorate


def explicit(flags: dict[str, Any]) -> dict[str, Any]:
    """Returns the flags that the user gave."""
    return {name: value for name, value in flags.items() if value is not None}


def settings_from(config: str | None, flags: dict[str, Any]) -> Settings:
    values = _read_config(config)
    # The two ways to size shards exclude each other, so either flag overrides both.
    if flags.get("shards") or flags.get("records_per_shard"):
        values.pop("shards", None)
        values.pop("records_per_shard", None)
    flags = explicit(flags)
    if cloud := {name: flags.pop(name) for name in Cloud.model_fields if name in flags}:
        flags["cloud"] = (values["cloud"] if isinstance(values.get("cloud"), dict) else {}) | cloud
    return Settings(**values | flags)


def prediction_settings_from(config: str | None, flags: dict[str, Any]) -> PredictionSettings:
    """Takes only `on` and `cloud` from a settings file, whose other keys are about training."""
    given = explicit(flags)
    cloud = cloud_from(config, {name: given.pop(name) for name in Cloud.model_fields if name in given})
    given.setdefault("on", platform_from(config) or "local")
    return PredictionSettings(**given, cloud=cloud)


def cloud_from(config: str | None, flags: dict[str, Any]) -> Cloud:
    values = _read_config(config).get("cloud")
    return Cloud(**(values if isinstance(values, dict) else {}) | explicit(flags))


def platform_from(config: str | None) -> str:
    return str(_read_config(config).get("on", ""))


def _read_config(config: str | None) -> dict[str, Any]:
    from regraft.settings.file import read_settings_file

    return read_settings_file(config, Settings) if config else {}


@functools.cache
def _headings(group: type[Options]) -> dict[str, str]:
    """Returns each setting's heading in --help: that of the class that declares it last."""
    bases = (base for base in reversed(group.__mro__) if issubclass(base, Options))
    return {name: base.HEADING for base in bases for name in inspect.get_annotations(base)}


def _flag(group: type[Options], name: str) -> inspect.Parameter:
    field = group.model_fields[name]
    kind: Any = group.value_type(name)
    text = str(field.description)
    metavar = None
    if Trait.REPEATED in field.metadata:
        kind = list[str]
        text = f"{text} Can be repeated."
        metavar = "TEXT"
    elif field.default not in (None, "") and kind is not bool:
        text += f" Default: {field.default}."
    heading = Options.HEADING if Trait.COMMON in field.metadata else _headings(group)[name]
    option = typer.Option(help=text, metavar=metavar, show_default=False, rich_help_panel=heading)
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
