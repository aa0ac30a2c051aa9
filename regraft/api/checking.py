"""regraft.check, and what it finds."""

from dataclasses import dataclass, replace
from typing import Any

from regraft.display import show_progress
from regraft.escaping import printable
from regraft.library_logs import import_tensorflow
from regraft.records.manifest import format_ignored
from regraft.runners import sizing
from regraft.steps.check_inputs import CheckReport, check_data_and_model
from regraft.storage.frames import Data
from regraft.tasks.settings import CHECK_FLAGS, Settings

_SOUND = "Nothing here would stop a run."
_SHOWN_REJECTIONS = 10


@dataclass(frozen=True, repr=False)
class CheckResult:
    """What a run would meet. Printed, it is what regraft check shows."""

    _report: CheckReport
    _needs: sizing.RunEstimate | None

    @property
    def problems(self) -> list[str]:
        """Each would stop a run."""
        return self._report.problems

    @property
    def warnings(self) -> list[str]:
        return self._report.warnings

    @property
    def labels(self) -> list[str]:
        return self._report.account.labels if self._report.account else []

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """The examples of each label, by split."""
        account = self._report.account
        return {name: account.per_label(name) for name in account.splits} if account else {}

    def as_json(self) -> dict[str, Any]:
        """Returns what regraft check --json prints, with every rejected row and duplicate."""
        account = self._report.account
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
            "warnings": self.warnings,
            "model": self._report.model or None,
            "problems": self.problems,
            "needs": self._needs and self._needs.as_json(),
        }

    def __repr__(self) -> str:
        report = self._report
        lines = [f"{s.location}: {s.about}" for s in (report.listing.sources if report.listing else [])]
        if report.model:
            lines.append(f"Model: {report.model}")
        if (account := report.account) and report.listing:
            lines += [account.accounting() + format_ignored(report.listing.ignored), ""]
            # The label comes last, where its width cannot push the numbers out of line.
            for label, *cells in self._table():
                lines.append(f"{''.join(f'{cell:>12}' for cell in cells)}  {label}".rstrip())
            lines += ["", *account.notes] if account.notes else []
            for title, items in (
                ("Rejected", [item.line() for item in account.rejections]),
                ("Duplicates", [f"{copy} is identical to {kept}" for copy, kept in account.copies()]),
            ):
                lines += ["", f"{title}:", *(f"  {item}" for item in items)] if items else []
        lines += ["", *self._needs.lines()] if self._needs else []
        if report.warnings:
            lines += ["", "Warnings:", *(f"  {warning}" for warning in report.warnings)]
        return printable("\n".join(lines if report.problems else [*lines, "", _SOUND]))

    def _table(self) -> list[list[str]]:
        if not (account := self._report.account):
            return []
        counts = self.counts
        rows = [(label, [split.get(label, 0) for split in counts.values()]) for label in self.labels if label]
        rows.append(("in total", [len(members) for members in account.splits.values()]))
        return [["", *counts], *([label, *(f"{number:,}" for number in numbers)] for label, numbers in rows)]

    def _repr_html_(self) -> str:
        from regraft.evaluation import notebook

        lines = [*self.problems] or [_SOUND]
        if (account := self._report.account) and self._report.listing:
            lines += [*(source.about for source in self._report.listing.sources), account.accounting()]
            lines += [item.line() for item in account.rejections[:_SHOWN_REJECTIONS]]
        return notebook.render([*lines, *(f"Warning: {text}" for text in self.warnings)], self._table())


def check(data: Settings | Data, quiet: bool = False, **flags: Any) -> CheckResult:
    """Reads all the data, and finds its classes, its splits and every problem. It trains nothing.

    Args:
        data: A path or a data frame, or a run's settings.
        quiet: Whether to hide the progress display.
        flags: Those of regraft check, with underscores.

    Returns:
        The findings. What would stop a run is in its `problems`, and is not raised.
    """
    settings = Settings.of(data, flags)
    if settings.model:
        import_tensorflow()
    with show_progress(quiet, notes=False):
        report = check_data_and_model(settings)
        # No flag of regraft check is otherwise unused.
        if report.listing and (
            settings.mode != "fine-tune" or settings.model_fields_set - {*CHECK_FLAGS, "data", "cloud"}
        ):
            from regraft.runners.unused_settings import warnings_before_compiling

            report = replace(
                report, warnings=report.warnings + warnings_before_compiling(settings, report.listing.task)
            )
        needs = None
        if report.listing and report.account:
            size = sum(totals.size for totals in report.account.totals.values())
            needs = sizing.estimate(report.listing, settings, (report.account.written, size))
    return CheckResult(replace(report, problems=report.problems + (needs.problems if needs else [])), needs)
