"""preprocess and count."""

import dataclasses
import json
from typing import Annotated, Any

import typer

from regraft import storage
from regraft.cli.flags import flags_for, given
from regraft.errors import RegraftError
from regraft.settings import PreprocessOptions
from regraft.text import printable


@flags_for(PreprocessOptions)
def preprocess(
    data: Annotated[str, typer.Argument(help="A folder with one subfolder of images per class.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="Folder for the shards and the manifest.")],
    **flags: Any,
) -> None:
    """Write images as sharded TFRecords, accounting for every file."""
    from regraft.images import task

    options = PreprocessOptions(**given(flags))
    manifest = task.preprocess(
        task.list_data(data, "", ""), storage.resolve(out), options, for_training=False
    )
    shards = sum(len(split.shards) for split in manifest.splits.values())
    print(printable(f"Wrote {manifest.written:,} records in {shards:,} shard{'s' * (shards > 1)} to {out}"))


def count(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files, folders or quoted globs.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the counts as JSON.")] = False,
    expect: Annotated[int | None, typer.Option(metavar="N", help="Fail unless the total is N.")] = None,
) -> None:
    """Count TFRecords, verifying every checksum."""
    from regraft.records import counting

    files = counting.count(paths)
    total = sum(file.records for file in files)
    if as_json:
        print(json.dumps({"records": total, "files": [dataclasses.asdict(file) for file in files]}))
    else:
        for file in files:
            print(f"{file.records:>11,}  {printable(file.path)}")
        print(f"{total:>11,}  in total")
    if expect not in (None, total):
        raise RegraftError(
            f"Expected {expect:,} records, but found {total:,}.\n"
            "If Regraft wrote them, manifest.json says how many rows were duplicates or rejected."
        )
