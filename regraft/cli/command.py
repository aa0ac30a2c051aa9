"""The class of every command: it takes secrets out of the arguments, and groups the options in --help."""

import re
from typing import Any

from typer.core import TyperCommand

from regraft.settings.base import Options
from regraft.storage import urls
from regraft.tasks import TASKS, task_named

# Any other headings follow.
_FIRST = ("Arguments", Options.HEADING, "Tasks", "Training", "Training on images", "Retraining")


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, list(map(_without_secrets, args)))

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {heading: [] for heading in _FIRST}
        for parameter in self.get_params(ctx):
            default = "Arguments" if parameter.param_type_name == "argument" else Options.HEADING
            if row := parameter.get_help_record(ctx):
                sections.setdefault(getattr(parameter, "rich_help_panel", None) or default, []).append(row)
            if parameter.name == "task":
                sections["Tasks"] = [(name, _describe_task(name)) for name in TASKS]
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)


def _without_secrets(argument: str) -> str:
    """Swaps a URL, alone or after a flag's "=", for its public name. A text that begins with one stays."""
    url = re.fullmatch(r"(--[\w-]+=)?(\w+://\S+)", argument)
    return (url[1] or "") + urls.remember(url[2]) if url else argument


def _describe_task(name: str) -> str:
    task = task_named(name)
    first, *others = ((mode, defaults["model"]) for mode, defaults in task.defaults.items())
    exceptions = "".join(f"; with --mode {mode}, {model}" for mode, model in others if model != first[1])
    return f"{task.title.capitalize()}. Default model: {first[1]}{exceptions}."
