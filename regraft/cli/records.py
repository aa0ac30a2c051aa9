"""The preprocess, count and show commands."""

import json
import re
from typing import Annotated, Any

import typer

from regraft import storage
from regraft.cli.console import suppress_library_logs
from regraft.cli.flags import explicit, flags_for
from regraft.errors import RegraftError, plural
from regraft.escaping import printable
from regraft.settings.data import DATA_FORMS
from regraft.settings.model import BertFileOptions
from regraft.tasks import naming_other_task, refuse_other_task, task_named
from regraft.tasks.images.settings import ImageSettings
from regraft.tasks.settings import RECORD_FLAGS, SOURCE_FLAGS, TaskSettings

Paths = Annotated[list[str], typer.Argument(metavar="PATH...", help="Files, folders or quoted globs.")]


@flags_for(TaskSettings, only=[*RECORD_FLAGS, *BertFileOptions.model_fields, "model"])
def preprocess(
    data: Annotated[str, typer.Argument(help=DATA_FORMS)],
    out: Annotated[str, typer.Option(metavar="DIR", help="Folder for the shards and the manifest.")],
    **flags: Any,
) -> None:
    """Write labelled data as sharded TFRecords, accounting for every row."""
    from regraft.display import show_progress
    from regraft.steps.preprocess import preprocess_data

    options = TaskSettings(**explicit(flags))
    with suppress_library_logs() if options.model else show_progress():
        manifest = preprocess_data(data, out, options)
    records = sum(split.records for split in manifest.splits.values())
    shards = plural(len(manifest.shards()), "shard")
    print(printable(f"Wrote {records:,} records in {shards} to {out}"))


@flags_for(TaskSettings, only=SOURCE_FLAGS)
def count(
    paths: Paths,
    as_json: Annotated[bool, typer.Option("--json", help="Print the counts as JSON.")] = False,
    expect: Annotated[
        list[str] | None,
        typer.Option(
            metavar="N|LIST",
            help="A number of rows, or the list that the records came from. Fails on a difference that "
            "duplicates and rejects do not explain. Can be repeated for several lists.",
        ),
    ] = None,
    by_label: Annotated[bool, typer.Option("--by-label", help="Count each class too.")] = False,
    **flags: Any,
) -> None:
    """Count TFRecords, verifying every checksum."""
    from regraft.records import count as counting

    options = TaskSettings(**explicit(flags))
    labelling = None
    if by_label:
        from regraft.tasks.images.data.count import LabelReader

        refuse_other_task(options.task, "images", "--by-label")
        labelling = LabelReader(paths, options.only(ImageSettings))
    files = counting.count(paths, labelling)
    total = sum(file.records for file in files)
    labels = labelling.totals(files) if labelling else {}
    if as_json:
        counts = {"records": total, "files": [{"path": file.path, "records": file.records} for file in files]}
        print(json.dumps(counts | ({"labels": labels} if by_label else {})))
    else:
        for name, number in (*((file.path, file.records) for file in files), ("in total", total)):
            print(f"{number:>11,}  {printable(name)}")
        if by_label:
            print("".join(f"\n{number:>11,}  {label}" for label, number in labels.items()))
    if expect:
        explained = _reconcile(total, counting.manifest_of(files), expect, options)
        typer.echo(f"As expected: {explained}", err=as_json)


def _reconcile(total: int, manifest: Any, expect: list[str], options: TaskSettings) -> str:
    """Explains how the total matches --expect, or fails if it does not."""
    if not all(re.fullmatch(r"\d[\d,_]*", text) for text in expect):
        from regraft.tasks.images.data.count import reconcile

        task = manifest.task if manifest else options.task or "images"
        refuse_other_task(options.task, task, "the folder of records")
        if task != "images":
            return _reconcile_rows(task, manifest, expect, options)
        from regraft.display import show_progress

        with show_progress(), naming_other_task(task, *expect):
            return reconcile(total, manifest, expect, options.only(ImageSettings))
    number = sum(int(re.sub("[,_]", "", text)) for text in expect)
    if number == total:
        return f"{total:,} records"
    if manifest and number == manifest.rows:
        return manifest.accounting()
    hint = "Give --expect the list that they came from, to see whether duplicates and rejects explain it."
    if manifest:
        hint = f"Their manifest says: {manifest.accounting()}."
    raise RegraftError(f"Expected {number:,} records, but found {total:,}.\n{hint}")


def _reconcile_rows(task: str, manifest: Any, expect: list[str], options: TaskSettings) -> str:
    """An example may take several records, so only a manifest tells how many rows they came from."""
    if not manifest:
        raise RegraftError(
            f"In {task_named(task).title} a row may take several records, so --expect needs their manifest.\n"
            "Name the whole folder that preprocess wrote, or give --expect a number."
        )
    rows = sum(task_named(task).list_data(name, "", "", options).rows() for name in expect)
    if rows != manifest.rows:
        raise RegraftError(
            f"Expected {rows:,} rows, but the records are of other data: {manifest.accounting()}.\n"
            "Run preprocess again. If they came from several files, give --expect for each."
        )
    return manifest.accounting()


@flags_for(TaskSettings, only=SOURCE_FLAGS)
def show(
    paths: Paths,
    out: Annotated[str, typer.Option(metavar="FILE", help="The picture to write.")] = "sheet.png",
    images: Annotated[int, typer.Option(min=1, max=1000, help="How many to draw.")] = 40,
    **flags: Any,
) -> None:
    """Draw a labelled contact sheet of TFRecords, or of any other form of DATA."""
    from regraft.tasks.images.data.contact_sheet import draw_sheet

    options = TaskSettings(**explicit(flags))
    refuse_other_task(options.task, "images", "regraft show")
    with naming_other_task("images", *paths):
        drawn, classes = draw_sheet(paths, storage.resolve(out), images, options.only(ImageSettings))
    print(printable(f"Drew {drawn:,} images of {classes:,} classes in {out}"))
