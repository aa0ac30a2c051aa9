"""Writes the settings into the components' signatures and docstrings. `make components` runs it.

kfp ships a component's source text, so its parameters must stand in the file. Those above the marker are
written by hand, and take the place of a setting of the same name.
"""

import ast
import json
import re
import textwrap
import typing
from pathlib import Path
from typing import Literal

from regraft.settings.base import Options
from regraft.settings.steps import Step
from regraft.tasks.settings import ExportOptions, PredictionSettings

_MARKER = "    # From the settings, by `make components`:\n"
_WIDTH = 110
_ARGUMENTS = re.compile(r"(?<=    Args:\n)(        .*\n)+")
_ARGUMENT = re.compile(r"        (\w+): .*\n(?:            .*\n)*")


def generated(step: Step, source: str) -> str:
    """Returns a component's source with the parameters of the settings that name its step."""
    groups = {name: group for group in (ExportOptions, PredictionSettings) for name in group.read_by(step)}
    head, marker, rest = source.partition(_MARKER)
    if not marker:
        if groups:
            raise TypeError(f"The step {step} takes no settings, but {next(iter(groups))} names it.")
        return source
    tail = rest[("\n" + rest).index("\n)") :]
    function = ast.parse(head + tail).body[-1]
    assert isinstance(function, ast.FunctionDef)
    by_hand = {argument.arg for argument in function.args.args}
    # In the alphabet's order, so that a new setting moves no other.
    added = sorted((name, group) for name, group in groups.items() if name not in by_hand)

    def documented(section: re.Match[str]) -> str:
        kept = (entry[0] for entry in _ARGUMENT.finditer(section[0]) if entry[1] in by_hand)
        return "".join([*kept, *(_description(*pair) for pair in added)])

    parameters = "".join(_parameter(*pair) for pair in added)
    return head + marker + parameters + _ARGUMENTS.sub(documented, tail, count=1)


def _parameter(name: str, group: type[Options]) -> str:
    unset = group.unset_value(name)
    kind = group.value_type(name)
    if unset == "" or typing.get_origin(kind) is Literal:
        kind = str
    default = kind(group.model_fields[name].default if unset is None else unset)
    return f"    {name}: {kind.__name__} = {json.dumps(default) if kind is str else default},\n"


def _description(name: str, group: type[Options]) -> str:
    text = str(group.model_fields[name].description)
    kind = group.value_type(name)
    unset = group.unset_value(name)
    if typing.get_origin(kind) is Literal:
        text += f" One of: {', '.join(typing.get_args(kind))}."
    elif unset == "" and kind is not str:
        text += ' Give "True" or "False".' if kind is bool else " Give it as text."
    elif unset:
        text += f" {unset} leaves it unset."
    indents = {"initial_indent": " " * 8, "subsequent_indent": " " * 12}
    return textwrap.fill(f"{name}: {text}", _WIDTH, break_on_hyphens=False, **indents) + "\n"  # type: ignore[arg-type]


def stale() -> dict[Path, str]:
    """Returns the new source of each component that differs from its file."""
    paths = {step: Path(__file__).with_name(f"{step}.py") for step in typing.get_args(Step)}
    sources = {path: generated(step, path.read_text()) for step, path in paths.items()}
    return {path: source for path, source in sources.items() if source != path.read_text()}


if __name__ == "__main__":
    for path, source in stale().items():
        path.write_text(source)
        print(f"Wrote {path}")
