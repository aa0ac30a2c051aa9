"""The models commands: list, verify, promote, rollback and prune."""

import dataclasses
import json
import sys
import textwrap
from typing import Annotated, Any

import typer

from regraft.cli.flags import Config, cloud_from, flags_for
from regraft.errors import RegraftError, join_first, plural
from regraft.escaping import printable
from regraft.settings.cloud import Cloud
from regraft.tasks import vertex_metrics
from regraft.tasks.settings import RunOptions

Address = Annotated[str, typer.Argument(metavar="REGISTRY", help="As given to regraft run --registry.")]
Reason = Annotated[str, typer.Option(help="Why, for the log.")]
Tracker = Annotated[
    str,
    typer.Option(
        "--mlflow", metavar="URI", help="Where to move the alias. Default: as in the registry's runs."
    ),
]
_location_flags = flags_for(Cloud, only=("project", "region", "bucket", "endpoint", "image"))
_LAST_ENTRIES = 10


def _open(address: str, config: str | None, flags: dict[str, Any]) -> Any:
    from regraft import registry

    return registry.existing(address, cloud_from(config, flags), vertex_metrics=vertex_metrics)


@_location_flags
def list_models(
    address: Address,
    config: Config = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the versions and the whole log as JSON.")
    ] = False,
    **flags: Any,
) -> None:
    """Show the versions, which of them is current, and how the last runs ended."""
    from regraft.registry.integrity import is_pruned

    registry = _open(address, config, flags)
    history = registry.history()
    for warning in registry.warnings(history) + registry.alarm(history.refusals_in_a_row):
        print(printable(warning), file=sys.stderr)
    if as_json:
        versions = [
            entry.version.model_dump(exclude={"format_version", "id"})
            | entry.model_dump(include={"time", "outcome"})
            | {"folder": registry.folder_of(number), "pruned": is_pruned(registry.folder_of(number))}
            for number, entry in history.added.items()
        ]
        log = [
            entry.model_dump(exclude={"format_version", "checksums"})
            | {"version": entry.version and entry.version.number}
            for entry in history.entries
        ]
        print(json.dumps({"current": history.number, "versions": versions, "log": log}))
        return
    lines = ["Versions (* is current):" if history.versions else "There are no versions."]
    for number, entry in history.added.items():
        star = "*" if number == history.number else " "
        summary = entry.version.summary.partition(";")[0] + " (pruned)" * is_pruned(
            registry.folder_of(number)
        )
        lines.append(f"{star} {number:3}  {entry.when()}  {entry.outcome:8}  {summary}")
        if entry.version.origin.paths:
            lines.append(f"       data: {entry.version.origin}")
        if entry.version.changed:
            lines.append(f"       changed since {entry.version.previous}: {', '.join(entry.version.changed)}")
    if history.entries:
        lines += ["", "Latest in the log:"]
    for entry in history.entries[-_LAST_ENTRIES:]:
        version = f"version {entry.version.number}" if entry.version else ""
        author = f"by {entry.by}" if entry.outcome in ("overridden", "rolled back") else ""
        lines.append(f"  {entry.when()}  {entry.outcome} {version}{author}".rstrip())
        lines += [textwrap.indent(reason, " " * 6) for reason in entry.reasons]
    print(printable("\n".join(lines)))


@_location_flags
def verify(
    address: Address,
    config: Config = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print what was found as JSON.")] = False,
    **flags: Any,
) -> None:
    """Check every file against its checksum, and name each repair."""
    from regraft.registry.verify import verify

    registry = _open(address, config, flags)
    result = verify(registry)
    lines = [f"{item.file} {item.problem}.\n  Repair: {item.repair}" for item in result.damaged]
    for numbers, note in (
        (result.without_model, "Versions whose model was removed"),
        (result.without_checksums, "Versions without checksums, whose files could only be opened"),
    ):
        lines += [f"{note}: {join_first(map(str, numbers), 20)}."] if numbers else []
    if not result.damaged:
        lines.append(f"Nothing is damaged in {plural(result.versions, 'version')} or the log.")
    print(json.dumps(dataclasses.asdict(result)) if as_json else printable("\n".join(lines)), flush=True)
    if result.damaged:
        raise RegraftError(f"{registry.name} has {plural(len(result.damaged), 'damaged or missing file')}.")


@_location_flags
def promote(
    address: Address,
    version: Annotated[int, typer.Argument(help="Its number in regraft models list.")],
    reason: Reason = "",
    mlflow: Tracker = "",
    config: Config = None,
    **flags: Any,
) -> None:
    """Make a version current, whatever the gate said. This is recorded."""
    from regraft import tracking
    from regraft.registry import overrides

    uri = RunOptions(mlflow=mlflow or None).mlflow or ""
    print(
        overrides.promote(registry := _open(address, config, flags), version, reason).reasons[0], flush=True
    )
    tracking.follow(registry, uri)


@_location_flags
def rollback(
    address: Address, reason: Reason = "", mlflow: Tracker = "", config: Config = None, **flags: Any
) -> None:
    """Go back to the version that was current before. This is recorded."""
    from regraft import tracking
    from regraft.registry import overrides

    uri = RunOptions(mlflow=mlflow or None).mlflow or ""
    print(overrides.roll_back(registry := _open(address, config, flags), reason).reasons[0], flush=True)
    tracking.follow(registry, uri)


@_location_flags
def prune(
    address: Address,
    keep_last: Annotated[int, typer.Option(min=1, metavar="N", help="How many of the latest versions stay.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False,
    config: Config = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print what was done as JSON.")] = False,
    **flags: Any,
) -> None:
    """Remove the models of all versions but the current, the best and the last few."""
    from regraft.registry import pruning

    result = pruning.prune(_open(address, config, flags), keep_last, dry_run)
    if as_json:
        print(json.dumps(result._asdict()))
        return
    kept = ", ".join(f"{number} ({', '.join(reasons)})" for number, reasons in result.kept.items())
    removed = f"the models of {plural(len(result.pruned), 'version')}, {result.freed_bytes / 1e6:,.0f} MB"
    numbers = join_first(map(str, result.pruned), 20)
    print(
        f"{'Would remove' if dry_run else 'Removed'} {removed}: {numbers}"
        if numbers
        else "Nothing to remove."
    )
    print(f"Kept: {kept or 'none'}. The log and all reports stay.")
