"""regraft schedule."""

import dataclasses
import json
from typing import Annotated, Any

import typer

from regraft.cli.flags import Config, cloud_from, flags_for, settings_from
from regraft.escaping import printable
from regraft.settings import Settings
from regraft.settings.cloud import Cloud

Name = Annotated[str, typer.Argument(help="The schedule's name, like weekly.")]
_location_flags = flags_for(Cloud, only=("project", "region", "endpoint"))


@flags_for(Settings, Cloud, only=(Settings.model_fields.keys() | Cloud.model_fields.keys()) - {"on"})
def apply(
    name: Name,
    config: Config = None,
    cron: Annotated[str | None, typer.Option(help='When, like "0 3 * * MON".')] = None,
    time_zone: Annotated[str | None, typer.Option(help="Like Europe/Paris. Default: UTC.")] = None,
    notify: Annotated[str | None, typer.Option(help='E-mail addresses, with commas; or "none".')] = None,
    **flags: Any,
) -> None:
    """Create a schedule, or replace the one of this name. It takes the settings of regraft run."""
    settings = settings_from(config, flags | {"cron": cron, "time_zone": time_zone, "notify": notify})
    from regraft.runners import schedules

    applied = schedules.apply(name, settings)
    state = " It is paused, as it was. Once resumed, its" if applied.paused else " Its"
    print(f"{'Replaced' if applied.replaced else 'Created'} the schedule {name}.{state} next runs are:")
    for time in applied.times:
        print(f"  {time:%a %Y-%m-%d %H:%M} {settings.cloud.time_zone}")
    print(printable(f"Each leaves its verdict and report in {applied.results}"))


def _schedules(config: str | None, flags: dict[str, Any]) -> Any:
    cloud = cloud_from(config, flags)
    from regraft.runners.vertex_schedules import Schedules

    return Schedules(cloud)


@_location_flags
def list_schedules(
    config: Config = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print them as JSON.")] = False,
    **flags: Any,
) -> None:
    """Show each schedule, its state and its next run."""
    schedules = _schedules(config, flags).list_all()
    lines = [f"{s.name:20} {s.state:10} {s.cron:36} {s.next_run}".rstrip() for s in schedules]
    table = printable("\n".join(lines) or "There are no schedules.")
    print(json.dumps(list(map(dataclasses.asdict, schedules))) if as_json else table)


@_location_flags
def pause(name: Name, config: Config = None, **flags: Any) -> None:
    """Start no more runs until it is resumed."""
    _schedules(config, flags).pause(name)
    print(f"Paused {name}. A run that has started goes on.")


@_location_flags
def resume(name: Name, config: Config = None, **flags: Any) -> None:
    """Start runs again, without making up for those missed."""
    _schedules(config, flags).resume(name)
    print(f"Resumed {name}.")


@_location_flags
def delete(name: Name, config: Config = None, **flags: Any) -> None:
    """Remove a schedule. Its registry and results stay."""
    _schedules(config, flags).delete(name)
    print(f"Deleted {name}. A run that has started goes on.")
