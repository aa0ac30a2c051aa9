"""Makes a flag of each setting, so that the two cannot drift apart."""

import inspect
import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

import typer

from regraft.options import Options
from regraft.settings import PATTERN_SETTINGS

Command = TypeVar("Command", bound=Callable[..., None])


def flags_for(*groups: type[Options]) -> Callable[[Command], Command]:
    """Adds the flags to a command that takes **flags, for each setting that has a description.

    Those that the user leaves out arrive as None.
    """

    def decorate(command: Command) -> Command:
        own = {n: p for n, p in inspect.signature(command).parameters.items() if p.kind != p.VAR_KEYWORD}
        fields = {name: field for group in groups for name, field in group.model_fields.items()}
        added = [
            _flag(name, field) for name, field in fields.items() if name not in own and field.description
        ]
        command.__signature__ = inspect.Signature([*own.values(), *added])  # type: ignore[attr-defined]
        return command

    return decorate


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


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
