"""The strip command."""

import collections
import json
import os
from typing import TYPE_CHECKING, Annotated, Any

import typer

from regraft import storage
from regraft.cli.console import suppress_library_logs
from regraft.cli.flags import explicit, flags_for
from regraft.escaping import printable
from regraft.settings import CheckpointOptions

if TYPE_CHECKING:
    from regraft.checkpoints.strip import Inspection

_MAX_HEAD_ROWS = 60


@flags_for(CheckpointOptions)
def strip(
    checkpoint: Annotated[
        str, typer.Argument(help="A file, prefix, folder or archive; or a Hugging Face or Keras name.")
    ],
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Folder for the backbone.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would go, and write nothing.")
    ] = False,
    **flags: Any,
) -> None:
    """Write a checkpoint without its heads and its optimizer's state."""
    from regraft.checkpoints import strip as stripping

    if not out and not dry_run:
        raise typer.BadParameter("give --out DIR, or --dry-run")
    options = CheckpointOptions(**explicit(flags))
    written = None
    with suppress_library_logs():
        inspection = stripping.inspect(checkpoint, options)
        inspection.print_warnings()
        if out and not dry_run:
            backbone = stripping.write(inspection, storage.resolve(out), options)
            written = storage.resolve(os.path.join(out, backbone.checkpoint))
    plan = inspection.plan
    if as_json:
        dropped = [tensor.name for tensor, _ in plan.dropped]
        about = {"architecture": plan.architecture, "classes": plan.classes, "averaged": plan.averaged}
        print(json.dumps({"checkpoint": written, "dropped": dropped, "kept": len(plan.kept), **about}))
        return
    lines = [*_table(inspection), f"Wrote {written}" if written else "Nothing was written."]
    if written and written.endswith(".h5"):
        lines.append("It holds weights alone, as the source did. For a .keras model, give --architecture.")
    print(printable("\n".join(lines)))


def _table(inspection: "Inspection") -> list[str]:
    plan = inspection.plan
    heads = plan.heads[:_MAX_HEAD_ROWS]
    rows = [(reason, tensor.label or tensor.name, str(list(tensor.shape))) for tensor, reason in heads]
    # The rest can run to thousands, so each kind gets one row.
    rest = collections.defaultdict(list)
    for tensor, reason in plan.dropped:
        if (tensor, reason) not in heads:
            rest[reason].append(tensor.name)
    for reason, (first, *others) in rest.items():
        rows.append((reason, first, f"and {len(others):,} more" if others else ""))
    widths = [max((len(row[column]) for row in rows), default=0) for column in (0, 1)]
    averaged = f", {plan.averaged:,} of them from averaged (EMA) weights" if plan.averaged else ""
    return [
        f"Checkpoint:   {inspection.checkpoint.path}",
        f"Architecture: {plan.architecture}" + (", already stripped" if inspection.stripped else ""),
        f"Classes:      {f'{plan.classes:,}' if plan.classes else 'no classifier found'}",
        f"Kept:         {len(plan.kept):,} tensors{averaged}",
        f"Dropped:      {len(plan.dropped):,} tensors",
        *(f"  {reason:{widths[0]}}  {name:{widths[1]}}  {shape}".rstrip() for reason, name, shape in rows),
    ]
