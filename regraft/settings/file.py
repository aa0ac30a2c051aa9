"""Reads the YAML file given to --config."""

import functools
import json
from typing import Any

import yaml

from regraft import progress, storage
from regraft.errors import RegraftError
from regraft.settings import CommonSettings, aliases
from regraft.settings.base import Options, Trait

_MAX_BYTES = 1 << 20
# The deepest section is cloud.steps.<step>.tolerations[i].
_MAX_DEPTH = 4
# How much aliases may add to a file, in values and characters.
_MAX_ALIASED = 100_000
# The names in these sections are the user's own, so a hyphen in one stays a hyphen.
_NAMED_BY_USER = ("labels", "node_selector", "volumes")
_YAML_NULLS = ("", "~", "null", "Null", "NULL")


def read_settings_file(path: str, group: type[Options] = CommonSettings) -> dict[str, Any]:
    """Returns the file's settings as text: `group` converts each by its declared type.

    YAML's own guesses would turn a folder named 007 into 7 and one named no into False.
    """
    document = _compose(path)
    if document is None:
        return {}
    if not isinstance(document, yaml.MappingNode):
        raise RegraftError(f'{path} is not a list of settings. Write one per line, like "epochs: 5".')
    values: dict[str, Any] = {}
    for key, value in document.value:
        where = f"{path}, line {key.start_mark.line + 1}"
        name = aliases.setting_for(_text(key, path))
        if name in group.names_with(Trait.REPEATED) and isinstance(value, yaml.SequenceNode):
            value = yaml.ScalarNode("", ",".join(_text(item, path) for item in value.value))
        if name == "cloud" and name not in values:
            values[name] = _section(value, path) or {}
            continue
        if not isinstance(value, yaml.ScalarNode):
            raise RegraftError(f"{where}: {name} holds a list or a section. Give it a single value.")
        if name in values:
            raise RegraftError(f"{where}: {name} is set twice. Remove one.")
        if name not in aliases.IGNORED and (value.style or value.value not in _YAML_NULLS):
            values[name] = value.value
    if (version := values.pop("format_version", "1")) != "1":
        raise RegraftError(f"{path} has format version {version}, from a later Regraft. Upgrade Regraft.")
    return values


def _text(node: Any, path: str) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise RegraftError(
            f"{path}, line {node.start_mark.line + 1} has a list or a section in place of a name or a value. "
            "If it is text, put it in quotes."
        )
    return str(node.value)


def _section(node: Any, path: str, depth: int = 0, names_are_settings: bool = True) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return node.value if node.style or node.value not in _YAML_NULLS else None
    where = f"{path}, line {node.start_mark.line + 1}"
    if depth > _MAX_DEPTH or (depth == 0 and isinstance(node, yaml.SequenceNode)):
        raise RegraftError(f'{where}: cloud holds settings like "region: us-central1", one on each line.')
    if isinstance(node, yaml.SequenceNode):
        return [_section(item, path, depth + 1) for item in node.value]
    values = {}
    for key, value in node.value:
        name = _text(key, path).replace("-", "_") if names_are_settings else _text(key, path)
        if name in values:
            raise RegraftError(f"{where}: {name} is set twice in this section. Remove one.")
        values[name] = _section(value, path, depth + 1, name not in _NAMED_BY_USER)
    return {name: value for name, value in values.items() if value is not None}


def _compose(path: str) -> Any:
    resolved = storage.resolve(path)
    if not (entry := storage.stat(resolved)):
        raise RegraftError(f"The settings file {path} was not found. Check the path given to --config.")
    if entry.size > _MAX_BYTES:
        raise RegraftError(f"{path} is over 1 MB, too large for settings. Check the path given to --config.")
    try:
        text = _decode(storage.read_bytes(resolved), path)
        document = yaml.compose(text, Loader=yaml.BaseLoader)
    except (yaml.YAMLError, UnicodeError, RecursionError) as error:
        position = getattr(error, "problem_mark", None)
        where = f"{path}, line {position.line + 1}" if position else path
        cause = getattr(error, "problem", None) or "it is not text"
        raise RegraftError(f'{where} is not valid YAML: {cause}. Write settings like "epochs: 5".') from None
    _refuse_expansion(document, 2 * len(text) + _MAX_ALIASED, path)
    return document


@functools.cache  # a command reads its settings file several times, and warns once
def _decode(data: bytes, path: str) -> str:
    """Returns the file's text. Released files may have cp1252, UTF-32 and tabs, which PyYAML refuses."""
    try:
        text = data.decode(json.detect_encoding(data))  # YAML's rule is the same
    except UnicodeError:
        text = data.decode("cp1252")
        sample = next((word for word in text.split() if not word.isascii()), "")
        progress.note(
            f"Warning: {path} is not in Unicode, so its encoding was guessed: cp1252, which gives "
            f'"{sample[:60]}". If that is wrong, save the file as UTF-8.'
        )
    # Text copied from a web page can have a no-break space after the colon.
    return text.rstrip("\x00\x1a").expandtabs(2).replace(":\xa0", ": ")


def _refuse_expansion(document: Any, room: int, path: str) -> None:
    """Raises if the levels that are read would take more than `room` with every alias written out."""
    level = [document] if document else []
    for _ in range(_MAX_DEPTH + 3):
        below = []
        for node in level:
            if (room := room - len(node.value)) < 0:
                raise RegraftError(
                    f"{path} repeats too much through aliases (*name). Write the settings out without them."
                )
            if isinstance(node, yaml.MappingNode):
                below += [part for pair in node.value for part in pair]
            elif isinstance(node, yaml.SequenceNode):
                below += node.value
        level = below
