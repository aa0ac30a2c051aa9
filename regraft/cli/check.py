"""The check command."""

import dataclasses
import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from regraft.cli.console import show_progress, suppress_library_logs
from regraft.cli.flags import Config, flags_for, settings_from
from regraft.errors import RegraftError
from regraft.escaping import printable
from regraft.settings.data import DATA_FORMS
from regraft.tasks.settings import RECORD_FLAGS, TaskSettings

if TYPE_CHECKING:
    from regraft.data.accounting import Account
    from regraft.steps.check_inputs import CheckReport


@flags_for(
    TaskSettings,
    only=[
        *RECORD_FLAGS,
        *TaskSettings.read_by("strip_head"),
        "model",
        "mode",
        "target_precision",
        "class_precision",
    ],
)
def check(
    data: Annotated[str | None, typer.Argument(help=DATA_FORMS)] = None,
    config: Config = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    **flags: Any,
) -> None:
    """Read all the data, and show its classes, its splits and every problem. Trains nothing."""
    from regraft.steps.check_inputs import check_data_and_model

    settings = settings_from(config, flags | {"data": data})
    if not settings.data:
        raise typer.BadParameter("give DATA, like: regraft check photos")
    with suppress_library_logs() if settings.model else show_progress(notes=False):
        report = check_data_and_model(settings)
    if report.listing and (config or settings.mode != "fine-tune"):  # no flag of check is otherwise unused
        from regraft.runners.unused_settings import warnings_before_compiling

        unused = warnings_before_compiling(settings, report.listing.task)
        report = dataclasses.replace(report, warnings=report.warnings + unused)
    needs = None
    if report.listing and report.account:
        from regraft.runners import sizing

        size = sum(totals.size for totals in report.account.totals.values())
        with suppress_library_logs():
            needs = sizing.estimate(report.listing, settings, (report.account.written, size))
        report = dataclasses.replace(report, problems=report.problems + (needs.problems if needs else []))
    if as_json:
        print(json.dumps(_as_json(report) | {"needs": needs and needs.as_json()}), flush=True)
    else:
        print(printable("\n".join(_lines(report, needs.lines() if needs else []))), flush=True)
    if report.problems:
        raise RegraftError("\n".join(report.problems))


def _as_json(report: "CheckReport") -> dict[str, Any]:
    account = report.account
    counts = account and {
        "rows": account.rows,
        "written": account.written,
        "labels": account.labels,
        "multi_label": account.multi_label,
        "splits": {
            name: {"records": len(rows), "per_label": account.per_label(name)}
            for name, rows in account.splits.items()
        },
        "duplicates": [{"file": copy, "identical_to": kept} for copy, kept in account.copies()],
        "notes": account.notes,
        "rejected": [item.model_dump() for item in account.rejections],
    }
    return (counts or {}) | {
        "warnings": report.warnings,
        "model": report.model or None,
        "problems": report.problems,
    }


def _lines(report: "CheckReport", needs: list[str]) -> list[str]:
    from regraft.records.manifest import format_ignored

    lines = [f"{s.location}: {s.about}" for s in (report.listing.sources if report.listing else [])]
    if report.model:
        lines.append(f"Model: {report.model}")
    if (account := report.account) and report.listing:
        lines += [account.accounting() + format_ignored(report.listing.ignored), "", *_table(account)]
        lines += ["", *account.notes] if account.notes else []
        for title, items in (
            ("Rejected", [item.line() for item in account.rejections]),
            ("Duplicates", [f"{copy} is identical to {kept}" for copy, kept in account.copies()]),
        ):
            lines += ["", f"{title}:", *(f"  {item}" for item in items)] if items else []
    lines += ["", *needs] if needs else []
    if report.warnings:
        lines += ["", "Warnings:", *(f"  {warning}" for warning in report.warnings)]
    return lines if report.problems else [*lines, "", "Nothing here would stop a run."]


def _table(account: "Account") -> list[str]:
    counts = {name: account.per_label(name) for name in account.splits}
    rows = [(label, [split.get(label, 0) for split in counts.values()]) for label in account.labels if label]
    rows.append(("in total", [len(members) for members in account.splits.values()]))
    # The label comes last, where its width cannot push the numbers out of line.
    return [
        "".join(f"{name:>12}" for name in counts),
        *("".join(f"{number:>12,}" for number in numbers) + f"  {label}" for label, numbers in rows),
    ]
