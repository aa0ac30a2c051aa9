"""The check command."""

import json
from typing import Annotated, Any

import typer

from regraft.cli.console import suppress_library_logs
from regraft.cli.flags import Config, flags_for, settings_from
from regraft.errors import RegraftError
from regraft.settings.data import DATA_FORMS
from regraft.tasks.settings import CHECK_FLAGS, TaskSettings


@flags_for(TaskSettings, only=CHECK_FLAGS)
def check(
    data: Annotated[str | None, typer.Argument(help=DATA_FORMS)] = None,
    config: Config = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    **flags: Any,
) -> None:
    """Read all the data, and show its classes, its splits and every problem. Trains nothing."""
    from regraft.api import checking

    settings = settings_from(config, flags | {"data": data})
    if not settings.data:
        raise typer.BadParameter("give DATA, like: regraft check photos")
    with suppress_library_logs():
        result = checking.check(settings)
    print(json.dumps(result.as_json()) if as_json else result, flush=True)
    if result.problems:
        raise RegraftError("\n".join(result.problems))
