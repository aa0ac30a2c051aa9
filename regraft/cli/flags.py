"""Makes a flag of each setting, so that the two cannot drift apart."""

import inspect
import typing
from collections.abc import Callable, Collection
from typing import Annotated, Any, Literal, TypeVar

import typer

from regraft.settings import PATTERN_SETTINGS, Settings
from regraft.settings.base import Options
from regraft.settings.cloud import Cloud

Command = TypeVar("Command", bound=Callable[..., None])
Config = Annotated[
    str | None, typer.Option(metavar="FILE", help="A YAML file of settings. Flags override it.")
]


def flags_for(*groups: type[Options], only: Collection[str] = ()) -> Callable[[Command], Command]:
    """Adds the flags to a command that takes **flags, for each setting that has a description.

    Those that the user leaves out arrive as None.
    """

    def decorate(command: Command) -> Command:
        own = {n: p for n, p in inspect.signature(command).parameters.items() if p.kind != p.VAR_KEYWORD}
        fields = {
            name: field
            for group in groups
            for name, field in group.model_fields.items()
            if name in only or not only
        }
        added = [
            _flag(name, field) for name, field in fields.items() if name not in own and field.description
        ]
        command.__signature__ = inspect.Signature([*own.values(), *added])  # type: ignore[attr-defined]
        return command

    return decorate


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def settings_from(config: str | None, flags: dict[str, Any]) -> Settings:
    stored = _stored(config)
    # The two ways to size shards exclude each other, so either flag overrides both.
    if flags.get("shards") or flags.get("records_per_shard"):
        stored = {
            name: value for name, value in stored.items() if name not in ("shards", "records_per_shard")
        }
    flags = given(flags)
    if cloud := {name: flags.pop(name) for name in Cloud.model_fields if name in flags}:
        flags["cloud"] = (stored["cloud"] if isinstance(stored.get("cloud"), dict) else {}) | cloud
    return Settings(**stored | flags)


def cloud_from(config: str | None, flags: dict[str, Any]) -> Cloud:
    stored = _stored(config).get("cloud")
    return Cloud(**(stored if isinstance(stored, dict) else {}) | given(flags))


def _stored(config: str | None) -> dict[str, Any]:
    from regraft.settings.file import read_settings_file

    return read_settings_file(config) if config else {}


def _flag(name: str, field: Any) -> inspect.Parameter:
    kind = field.annotation
    while typing.get_origin(kind) not in (None, Literal):  # through Optional and Annotated
        kind = typing.get_args(kind)[0]
    default = "" if field.default is None or kind is bool else f" Default: {field.default}."
    option = typer.Option(help=field.description + default, show_default=False)
    if name in PATTERN_SETTINGS:
        kind, option = (
            list[str],
            typer.Option(metavar="PATTERN", help=f"{field.description} Can be repeated."),
        )
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )
