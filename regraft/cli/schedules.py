"""regraft schedule."""

import dataclasses
import json
from typing import Annotated, Any, Literal

import typer

from regraft.cli.flags import (
    Config,
    cloud_from,
    flags_for,
    platform_from,
    prediction_settings_from,
    settings_from,
)
from regraft.cli.predict import FLAGS as PREDICT_FLAGS
from regraft.escaping import printable
from regraft.settings.cloud import Cloud
from regraft.tasks.settings import PredictionSettings, Settings

Name = Annotated[str, typer.Argument(help="The schedule's name, like weekly.")]
On = Annotated[
    Literal["vertex", "kubeflow"] | None,
    typer.Option(
        help="The service that holds the schedule. Default: kubeflow if --config says so, else vertex."
    ),
]
Cron = Annotated[str | None, typer.Option(help='When, like "0 3 * * MON".')]
TimeZone = Annotated[str | None, typer.Option(help="On Vertex AI: like Europe/Paris. Default: UTC.")]
Notify = Annotated[str | None, typer.Option(help='On Vertex AI: e-mail addresses, with commas; or "none".')]
_location_flags = flags_for(Cloud, only=("project", "region", "endpoint", "namespace"))


@flags_for(Settings, Cloud)
def apply(
    name: Name,
    config: Config = None,
    on: On = None,
    cron: Cron = None,
    time_zone: TimeZone = None,
    notify: Notify = None,
    **flags: Any,
) -> None:
    """Create a schedule, or replace the one of this name. It takes the settings of regraft run."""
    settings = settings_from(
        config, flags | {"on": on, "cron": cron, "time_zone": time_zone, "notify": notify}
    )
    _apply(name, settings, "its verdict and report in")


@flags_for(PredictionSettings, Cloud, only=[name for name in PREDICT_FLAGS if name != "dated"])
def predict(
    name: Name,
    model: Annotated[str, typer.Argument(help="A registry, whose current model each run takes; or a model.")],
    data: Annotated[str, typer.Argument(help="Any data that regraft predict takes, in a bucket.")],
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="A folder in a bucket, for the results.")
    ] = None,
    config: Config = None,
    on: On = None,
    cron: Cron = None,
    time_zone: TimeZone = None,
    notify: Notify = None,
    **flags: Any,
) -> None:
    """Create or replace a schedule of batch predictions. It takes the settings of regraft predict."""
    timing = {"on": on, "cron": cron, "time_zone": time_zone, "notify": notify}
    paths = {"model": model, "data": data, "out": out, "dated": True}
    _apply(
        name, prediction_settings_from(config, flags | timing | paths), "its results in a dated folder under"
    )


def _apply(name: str, settings: Settings, leaves: str) -> None:
    from regraft.runners import schedules

    applied = schedules.apply(name, settings)
    state = " It is paused, as it was. Once resumed, its" if applied.paused else " Its"
    print(f"{'Replaced' if applied.replaced else 'Created'} the schedule {name}.{state} next runs are:")
    for time in applied.times:
        print(f"  {time:%a %Y-%m-%d %H:%M} {settings.cloud.time_zone}")
    print(printable(f"Each leaves {leaves} {applied.results}"))
    if settings.on == "kubeflow":
        print("Those times hold if the cluster keeps its default time zone, UTC.")
        watched = (
            "its page or the registry for a run that stopped" if settings.registry else "it for failed runs"
        )
        print(f"Kubeflow sends no e-mail, so watch {watched}.")


def _schedules(config: str | None, on: str | None, flags: dict[str, Any]) -> Any:
    cloud = cloud_from(config, flags)
    from regraft.runners.schedules import scheduler

    return scheduler(on or platform_from(config), cloud)


@_location_flags
def list_schedules(
    config: Config = None,
    on: On = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print them as JSON.")] = False,
    **flags: Any,
) -> None:
    """Show each schedule, its state and its next run."""
    schedules = _schedules(config, on, flags).list_all()
    lines = [f"{s.name:20} {s.state:10} {s.cron:36} {s.next_run}".rstrip() for s in schedules]
    table = printable("\n".join(lines) or "There are no schedules.")
    print(json.dumps(list(map(dataclasses.asdict, schedules))) if as_json else table)


@_location_flags
def pause(name: Name, config: Config = None, on: On = None, **flags: Any) -> None:
    """Start no more runs until it is resumed."""
    _schedules(config, on, flags).pause(name)
    print(f"Paused {name}. A run that has started goes on.")


@_location_flags
def resume(name: Name, config: Config = None, on: On = None, **flags: Any) -> None:
    """Start runs again. Vertex AI makes up for none that were missed, and Kubeflow for one."""
    _schedules(config, on, flags).resume(name)
    on_kubeflow = (on or platform_from(config)) == "kubeflow"
    print(f"Resumed {name}." + (" If it missed any runs, Kubeflow starts one now." if on_kubeflow else ""))


@_location_flags
def delete(name: Name, config: Config = None, on: On = None, **flags: Any) -> None:
    """Remove a schedule. Its registry and results stay."""
    _schedules(config, on, flags).delete(name)
    print(f"Deleted {name}. A run that has started goes on.")
