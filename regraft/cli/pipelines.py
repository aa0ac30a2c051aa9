"""run, demo and compile."""

import dataclasses
import json
import os
import shlex
import sys
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from regraft import storage
from regraft.cli.flags import flags_for, given
from regraft.progress import duration
from regraft.settings import DATA_FORMS, Mode, Settings
from regraft.settings_file import read_settings_file
from regraft.text import printable

Config = Annotated[
    str | None, typer.Option(metavar="FILE", help="A YAML file of settings. Flags override it.")
]


def settings_from(config: str | None, flags: dict[str, Any]) -> Settings:
    stored: dict[str, Any] = read_settings_file(config) if config else {}
    # The two ways to size shards exclude each other, so either flag overrides both.
    if flags.get("shards") or flags.get("records_per_shard"):
        stored = {
            name: value for name, value in stored.items() if name not in ("shards", "records_per_shard")
        }
    return Settings(**stored | given(flags))


@flags_for(Settings)
def run(
    data: Annotated[str | None, typer.Argument(help=DATA_FORMS)] = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Folder for the results.")] = None,
    config: Config = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the metrics and paths as JSON.")] = False,
    **flags: Any,
) -> None:
    """Train and evaluate a model: the whole pipeline, on this machine.

    Training settings that are left out are chosen for the model and the device, and printed.
    """
    settings = settings_from(config, flags | {"data": data, "out": out})
    if not settings.data or not settings.out:
        raise typer.BadParameter("give DATA and --out, like: regraft run photos --out runs/photos")
    _run(settings, as_json, "INPUT")


def demo(
    out: Annotated[str, typer.Option(metavar="DIR", help="Folder for the results.")] = "runs/demo",
) -> None:
    """Run the pipeline on built-in images of digits."""
    print("Preparing the digits and a small pretrained backbone", file=sys.stderr)
    from regraft.runners.demo import prepare_demo

    settings = prepare_demo(out)
    _run(settings, False, _shown(Path(settings.data, "7", "0007.png")))


def _run(settings: Settings, as_json: bool, sample: str) -> None:
    from regraft.runners import local

    began = time.monotonic()
    try:
        result = local.run(settings)
    except KeyboardInterrupt:
        print("Stopped. Run the same command again to go on from here.", file=sys.stderr)
        raise typer.Exit(130) from None
    if as_json:
        print(json.dumps(dataclasses.asdict(result), default=str))
        return
    program = "regraft" if os.path.dirname(sys.argv[0]) in os.get_exec_path() else _shown(Path(sys.argv[0]))
    print(f"\nFinished in {duration(time.monotonic() - began)}")
    print(printable(f"Test {result.metrics['summary']}"))
    for name, path in (("Model", result.model), ("Report", result.report), ("Log", result.log)):
        print(f"{name + ':':8}{_shown(path)}")
    print(f"Try it: {program} predict {_shown(result.model)} {sample}")


def _shown(path: Path | str) -> str:
    """A path that can be pasted into a shell."""
    if isinstance(path, str):
        return printable(shlex.quote(path))
    path = path.absolute()
    return printable(
        shlex.quote(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))
    )


def compile(
    out: Annotated[str, typer.Option(metavar="FILE", help="The YAML file to write.")],
    config: Config = None,
    mode: Annotated[Mode | None, typer.Option(help="Which graph. Default: fine-tune.")] = None,
    task: Annotated[Literal["images", "qa"] | None, typer.Option(help="Default: told from the data.")] = None,
) -> None:
    """Write the pipeline as KFP YAML, with the settings as its defaults."""
    from regraft.runners.compiling import compile_pipeline

    compile_pipeline(settings_from(config, {"mode": mode, "task": task}), storage.resolve(out))
    print(printable(f"Wrote {out}"))
