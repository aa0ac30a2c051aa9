"""The regraft command. It prints, and holds no logic."""

import importlib.metadata
import sys
import textwrap
from collections.abc import Callable
from typing import Annotated

import typer

from regraft.cli import (
    backbones,
    check,
    checkpoints,
    compare,
    inference,
    predict,
    records,
    registry,
    run,
    schedules,
)
from regraft.cli.command import Command
from regraft.errors import RegraftError, describe
from regraft.escaping import printable
from regraft.parallel import limit_thread_pools
from regraft.settings import aliases
from regraft.steps._context import reduce_gc_overhead

app = typer.Typer(
    help="Turn labelled images or texts and a pretrained checkpoint into a fine-tuned, evaluated model.",
    epilog="Example: regraft run photos --out runs/photos",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _add_commands(group: typer.Typer, prefix: str, commands: dict[Callable[..., None], str]) -> None:
    """Registers commands. Each comes with an example, whose first word is its name."""
    for command, example in commands.items():
        # An explicit short_help is wrapped in the list of commands, and not truncated.
        summary = str(command.__doc__).splitlines()[0]
        epilog = f"Example: {prefix} {example}"
        group.command(example.split()[0], cls=Command, short_help=summary, epilog=epilog)(command)


def _add_group(name: str, summary: str, commands: dict[Callable[..., None], str]) -> None:
    example = f"Example: regraft {name} {next(iter(commands.values()))}"
    group = typer.Typer(
        help=summary, short_help=summary, epilog=example, no_args_is_help=True, rich_markup_mode=None
    )
    _add_commands(group, f"regraft {name}", commands)
    app.add_typer(group, name=name)


_add_commands(
    app,
    "regraft",
    {
        run.demo: "demo --out runs/demo",
        run.run: "run photos --out runs/photos --preset fast",
        check.check: "check photos.csv --model facebook/dinov2-small",
        inference.evaluate: "evaluate runs/photos/model holdout.csv --out scores",
        inference.calibrate: "calibrate runs/photos/model last-week.csv --out calibrated",
        compare.compare: "compare runs/photos runs/photos-fast --out comparison",
        predict.predict: "predict runs/photos/model new-photos --out predictions",
        inference.export: "export runs/photos/model --format onnx --out exported --data holdout.csv",
        inference.serve: "serve runs/photos/model --port 8080",
        records.preprocess: "preprocess photos --out records --records-per-shard 1000",
        records.count: "count records --expect photos.csv --by-label",
        records.show: 'show "records/train-*" --out sheet.png',
        backbones.backbones: "backbones --json",
        checkpoints.strip: "strip inception_v3.ckpt --out backbone",
        inference.extract: "extract photos --model facebook/dinov2-small --out features",
        run.compile: "compile --out pipeline.yaml --config settings.yaml --epochs 5",
    },
)
_add_group(
    "models",
    "List, verify or prune a registry's versions, or choose the current one.",
    {
        registry.list_models: "list models/photos",
        registry.verify: "verify models/photos",
        registry.promote: 'promote models/photos 4 --reason "the class was dropped on purpose"',
        registry.rollback: "rollback models/photos",
        registry.prune: "prune models/photos --keep-last 3",
    },
)
_add_group(
    "schedule",
    "Retrain or predict on a schedule, on Vertex AI or Kubeflow.",
    {
        schedules.apply: 'apply weekly --config photos.yaml --cron "0 3 * * MON" --notify you@example.com',
        schedules.predict: 'predict nightly gs://b/models gs://b/new --config cloud.yaml --cron "0 2 * * *"',
        schedules.list_schedules: "list --config photos.yaml",
        schedules.pause: "pause weekly --config photos.yaml",
        schedules.resume: "resume weekly --config photos.yaml",
        schedules.delete: "delete weekly --config photos.yaml",
    },
)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"regraft {importlib.metadata.version('regraft')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main() -> None:
    reduce_gc_overhead()
    limit_thread_pools()
    # A label that the terminal's encoding lacks must not end the command.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        arguments = sys.argv[1:]
        if arguments[:1] in (["run"], ["compile"]):
            arguments = aliases.translate(arguments)
        # Building every command's flags would take longer than counting a data set does.
        if requested := [command for command in app.registered_commands if command.name in arguments[:1]]:
            app.registered_commands = requested
            app.registered_groups = []
        app(arguments)
    except (RegraftError, OSError) as error:
        print("error:", textwrap.indent(printable(describe(error)), " " * 7).lstrip(), file=sys.stderr)
        sys.exit(1)
