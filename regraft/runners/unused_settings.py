"""Finds the settings that were given, but that no step of a pipeline reads."""

from collections.abc import Collection

from regraft import components
from regraft.errors import RegraftError, join_first
from regraft.pipelines._resources import Steps
from regraft.pipelines.training import build_pipeline
from regraft.settings.base import flag_of
from regraft.tasks.settings import Settings

# check_inputs takes other steps' settings only to refuse bad values early. With these it picks the size too.
_SIZE_SETTINGS = {"preset", "image_size"}


def unused_settings(settings: Settings, steps: Collection[str]) -> list[str]:
    """Returns the names of the given settings that only components other than `steps` take."""
    read: set[str] = set()
    unread: set[str] = set()
    for name in set(components.__all__) - {"check_inputs", "batch_predict", "export_model"}:
        (read if name in steps else unread).update(getattr(components, name).component_spec.inputs)
    given = {name for name in settings.model_fields_set if getattr(settings, name) is not None}
    return sorted(given & unread - read - _SIZE_SETTINGS)


def warnings_before_compiling(settings: Settings, task: str) -> list[str]:
    """Returns what a run would warn of, for regraft check. Settings that it would refuse come first."""
    try:
        settings.refuse_unsuited(task)
    except RegraftError:
        return []
    build_pipeline(task, settings.mode, bool(settings.registry), steps := Steps())
    warning = warning_for(settings, steps.resources)
    return [warning.removeprefix("Warning: ")] if warning else []


def warning_for(settings: Settings, steps: Collection[str]) -> str:
    """Returns a warning that names the unused settings, or "" if there are none."""
    if not (names := unused_settings(settings, steps)):
        return ""
    flags = join_first(map(flag_of, names), len(names))
    pronoun = "it" if len(names) == 1 else "them"
    return f"Warning: no step of --mode {settings.mode} uses {flags}. Leave {pronoun} out, or change --mode."
