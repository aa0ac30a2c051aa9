"""regraft compare."""

import json
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

import regraft
from regraft.cli.console import suppress_library_logs
from regraft.cli.flags import explicit, flags_for
from regraft.escaping import printable
from regraft.tasks.settings import CompareOptions

if TYPE_CHECKING:
    from regraft.comparison.scoring import RunComparison
    from regraft.evaluation.verdict import ClassComparison

_MAX_CLASSES = 20


@flags_for(CompareOptions)
def compare(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN RUN...", help="Runs' folders or models. Each is compared with the first."
        ),
    ],
    data: Annotated[
        str | None, typer.Option(help="Data in any form, in place of the runs' own. Models need it.")
    ] = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Folder for a page and the JSON.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the comparison as JSON.")] = False,
    **flags: Any,
) -> None:
    """Compare runs or models on the same examples, in all and for each class."""
    if len(runs) < 2:
        raise typer.BadParameter("give two or more runs, like: regraft compare runs/a runs/b")
    from regraft.comparison import scoring

    with suppress_library_logs():
        result = regraft.compare(runs, data=data, out=out, **explicit(flags))
    if as_json:
        print(json.dumps(result.model_dump()))
        return
    page = f"Page: {os.path.join(out, scoring.PAGE)}" if out else "For a page, add --out DIR."
    print(printable("\n".join([*_lines(result), "", page])))


def _lines(result: "RunComparison") -> Iterator[str]:
    split = "" if result.split == "all" else f"{result.split} "
    yield f"By {result.measure}, on the same {result.examples:,} {split}examples, with 95% intervals:"
    yield from _table(
        [(run.name, str(run.score), run.cost.describe() if run.cost else "") for run in result.runs]
    )
    yield from result.notes
    first, *others = result.runs
    for run in others:
        yield ""
        if not (pair := run.comparison):
            yield f"{run.name} and {first.name} have no class in common in this data."
            continue
        yield f"{run.name} against {first.name}: {pair.finding()}, {pair.difference.as_gain()}."
        yield f"The smallest difference that this data could have shown is {pair.smallest_loss:.1f} points."
        yield from _parts(pair.classes, ("class", "classes"), run.name, first.name)
        if pair.slices:
            yield from _parts(pair.slices, ("slice", "slices"), run.name, first.name)
    yield ""
    if not result.settings:
        yield "No settings differ."
        return
    yield "Settings that differ:"
    rows = [(name, *("-" if v is None else str(v) for v in row)) for name, row in result.settings.items()]
    yield from _table([("", *(run.name for run in result.runs)), *rows])


def _parts(parts: list["ClassComparison"], nouns: tuple[str, str], new: str, old: str) -> Iterator[str]:
    def cells(row: "ClassComparison") -> tuple[str, ...]:
        start = row.label, f"{row.examples:,}", f"{row.new.value:.1f}"
        if not (row.current and (gain := row.difference)):
            return *start, "-", "-"
        change = f"{gain.value:+.1f} ({gain.low:+.1f} to {gain.high:+.1f})"
        return *start, f"{row.current.value:.1f}", f"{change}, a significant fall" if row.fell else change

    rows = parts
    hidden = len(parts) - _MAX_CLASSES
    if hidden > 0:  # they are in order, so these are the largest falls and gains
        rows = rows[: _MAX_CLASSES // 2] + rows[-_MAX_CLASSES // 2 :]
    yield from _table([(nouns[0], "examples", new, old, "difference"), *map(cells, rows)])
    if hidden > 0:
        yield f"  The page and --json also have the {hidden:,} {nouns[1]} that changed less."


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield f"  {'  '.join(map(str.ljust, row, widths))}".rstrip()
