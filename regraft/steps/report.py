"""The report step: one page that needs no other file."""

import os
from dataclasses import dataclass, field
from typing import Self

from regraft import storage, tracking
from regraft.escaping import printable
from regraft.evaluation import html, run_outputs, slices
from regraft.evaluation.leaderboard import Leaderboard
from regraft.evaluation.metrics import Metrics
from regraft.evaluation.verdict import Verdict
from regraft.model_card import ModelCard
from regraft.records.manifest import Manifest
from regraft.registry import integrity
from regraft.registry.entries import Origin, Version
from regraft.steps._artifacts import Artifact, location
from regraft.steps._context import step
from regraft.storage.documents import shipped_name
from regraft.tasks import task_named

# Users' text is escaped, so it cannot pass for this.
_NOTICE_MARKER = b"<!-- notice -->"


@dataclass(frozen=True)
class RunContext:
    """What the report says of a run that its artifacts do not. They depend on the data's content alone."""

    origin: Origin = field(default_factory=Origin)
    name: str = ""  # the run's
    model: str = ""  # as regraft evaluate was given it
    version: Version | None = None

    @classmethod
    def of_version(cls, version: Version) -> Self:
        return cls(version.origin, version.run_name, version=version)

    def title(self) -> str:
        run = f"scored by {shipped_name(self.model)}" if self.model else self.name and f"run {self.name}"
        parts = (self.origin.name(), run, f"version {self.version.number}" if self.version else "")
        return ", ".join(filter(None, parts))


def run_name(results: str, run: str) -> str:
    """Returns the name of the run's output folder, or else its id."""
    return os.path.basename(results.rstrip("/")) or ("" if "{{" in run else run)


@step
def run(
    model: Artifact,
    records: Artifact,
    evaluation: Artifact,
    report: Artifact,
    findings: Artifact,
    verdict: Artifact,
    results: str,
    run: str = "",
    data: str = "",
    validation_data: str = "",
    test_data: str = "",
    origin: str = "",
    mlflow: str = "",
) -> None:
    folders = location(model), location(records), location(evaluation)
    context = RunContext(Origin.of(data, validation_data, test_data, origin), run_name(results, run))
    write_report(*folders, location(report), location(findings), location(verdict), context)
    if results:
        run_outputs.publish(*folders, location(report), location(findings), results)
    if mlflow:
        files = run_outputs.files(*folders, location(findings)) | {run_outputs.REPORT: location(report)}
        # Without the run's id, the page's own address tells one run from another.
        tracking.record_run(mlflow, run if run and "{{" not in run else report.uri, context.name, files)


def write_report(
    model: str,
    records: str,
    evaluation: str,
    path: str,
    findings: str = "",
    verdict: str = "",
    context: RunContext | None = None,
) -> None:
    """Writes the report. With a verdict, that is its version's page, which gains any findings it lacks."""
    if not verdict:
        storage.write_bytes(path, render(model, records, evaluation, findings, None, context or RunContext()))
        return
    decision = Verdict.read(verdict)
    if not findings or storage.is_file(f"{decision.folder}/{run_outputs.MISLABELLED}"):
        storage.copy(f"{decision.folder}/{run_outputs.REPORT}", path)
        return
    context = RunContext.of_version(Version.read(decision.folder))
    storage.write_bytes(path, render(model, records, evaluation, findings, decision, context))
    added = {run_outputs.MISLABELLED: f"{findings}/{run_outputs.MISLABELLED}"}
    integrity.amend(decision.folder, {run_outputs.REPORT: path, **added})


def render(
    model: str, records: str, evaluation: str, findings: str, verdict: Verdict | None, context: RunContext
) -> bytes:
    card = ModelCard.read(model)
    metrics = Metrics.read(evaluation)
    scored = (metrics.model_extra or {}).get("examples") != 0
    part = task_named(card.task).report
    board = Leaderboard.beside(model)
    objective = task_named(card.task).objective_for(metrics)
    measure = objective.measure_for(card)
    page = html.render(
        "regraft.evaluation",
        "report.html",
        title=context.title(),
        context=context,
        card=card,
        manifest=Manifest.read(records),
        metrics=metrics,
        verdict=verdict,
        scored=scored,
        measure=measure.name,
        slices=slices.listed((metrics.model_extra or {}).get("slices", {}), measure, objective.unit),
        curves=html.training_curves(card) if any(epoch.epoch for epoch in card.history) else None,
        board=board,
        board_plot=html.score_against_time(board, card.measure) if len(board.candidates) > 1 else None,
        section=part.section(evaluation, records, findings) if part and scored else "",
    )
    return printable(page).encode()


def with_notice(page: bytes, verdict: Verdict) -> bytes:
    """Puts the outcome of a run that has no page of its own above a version's page, if there is one."""
    values = {"verdict": verdict, "earlier": b"<h2>" in page, "title": ""}
    notice = printable(html.render("regraft.evaluation", "notice.html", **values)).encode()
    marked = _NOTICE_MARKER + notice.split(_NOTICE_MARKER)[1] + _NOTICE_MARKER
    return page.replace(_NOTICE_MARKER, marked) if page else notice


def without_notice(page: bytes) -> bytes:
    """Undoes `with_notice`. A page without a marker, which release 0.1 wrote, gives nothing."""
    parts = page.split(_NOTICE_MARKER)
    return parts[0] + _NOTICE_MARKER + parts[-1] if len(parts) > 1 else b""
