"""The regraft command. It prints, and holds no logic."""

import importlib.metadata
import sys
import textwrap
from typing import Annotated

import typer

from regraft import aliases
from regraft.cli import checking, checkpoints, models, pipelines, records, serving
from regraft.errors import RegraftError, describe
from regraft.text import printable

app = typer.Typer(
    help="Turn labelled images or questions and a pretrained checkpoint into a fine-tuned, evaluated model.",
    epilog="Example: regraft run photos --out runs/photos",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

for _command, _example in (
    (pipelines.demo, "regraft demo --out runs/demo"),
    (pipelines.run, "regraft run photos --out runs/photos --preset fast"),
    (checking.check, "regraft check photos.csv --model facebook/dinov2-small"),
    (models.evaluate, "regraft evaluate runs/photos/model holdout.csv --out scores"),
    (models.predict, "regraft predict runs/photos/model new.jpg"),
    (serving.serve, "regraft serve runs/photos/model --port 8080"),
    (records.preprocess, "regraft preprocess photos --out records --records-per-shard 1000"),
    (records.count, "regraft count records --expect photos.csv --by-label"),
    (records.show, 'regraft show "records/train-*" --out sheet.png'),
    (checkpoints.strip, "regraft strip inception_v3.ckpt --out backbone"),
    (models.extract, "regraft extract photos --model facebook/dinov2-small --out features"),
    (pipelines.compile, "regraft compile --out pipeline.yaml --config settings.yaml"),
):
    app.command(epilog=f"Example: {_example}")(_command)


def _print_version(asked: bool) -> None:
    if asked:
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
    # A label that the terminal's encoding lacks must not end the command.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        arguments = sys.argv[1:]
        if arguments[:1] == ["run"]:
            arguments = aliases.translated(arguments)
        app(arguments)
    except (RegraftError, OSError) as error:
        print("error:", textwrap.indent(printable(describe(error)), " " * 7).lstrip(), file=sys.stderr)
        sys.exit(1)
