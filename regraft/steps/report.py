"""The report step: one page that needs no other file."""

import io

from regraft import storage
from regraft.escaping import printable
from regraft.evaluation import html, run_outputs
from regraft.evaluation.metrics import Metrics
from regraft.evaluation.verdict import Verdict
from regraft.model_card import ModelCard
from regraft.records.manifest import Manifest
from regraft.steps._context import Artifact, location, step
from regraft.tasks import task_named

# Users' text is escaped, so it cannot pass for this.
_NOTICE_MARKER = b"<!-- notice -->"


@step
def run(
    model: Artifact,
    records: Artifact,
    evaluation: Artifact,
    report: Artifact,
    findings: Artifact,
    verdict: Artifact,
    results: str,
) -> None:
    folders = location(model), location(records), location(evaluation)
    write_report(*folders, location(report), location(findings), location(verdict))
    if results:
        run_outputs.publish(*folders, location(report), location(findings), results)


def write_report(
    model: str, records: str, evaluation: str, path: str, findings: str = "", verdict: str = ""
) -> None:
    """Writes the report. With a verdict, it and the findings are also copied to their version's folder."""
    card, decision = ModelCard.read(model), Verdict.read(verdict) if verdict else None
    page = html.render(
        "regraft.evaluation",
        "report.html",
        card=card,
        manifest=Manifest.read(records),
        metrics=Metrics.read(evaluation),
        verdict=decision,
        curves=_curves(card) if any(epoch.epoch for epoch in card.history) else None,
        section=task_named(card.task).report_section(evaluation, records, findings),
    )
    storage.write_bytes(path, printable(page).encode())
    if decision:
        run_outputs.gather_report(path, findings, decision.folder)


def with_verdict(page: bytes, verdict: Verdict) -> bytes:
    """Puts the outcome of a run that trained nothing above the version's page, if there is one."""
    if page and verdict.outcome in ("promoted", "refused"):
        return page
    notice_page = html.render("regraft.evaluation", "notice.html", verdict=verdict, earlier=bool(page))
    notice = printable(notice_page).encode()
    return page.replace(_NOTICE_MARKER, notice.split(_NOTICE_MARKER)[1]) if page else notice


def _curves(card: ModelCard) -> str:
    # It takes a second to import, and a frozen model has no curves.
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(9.6, 3), layout="constrained")
    loss, measure = figure.subplots(1, 2)
    epochs = [epoch.epoch for epoch in card.history]
    train_loss = {epoch.epoch: epoch.train_loss for epoch in card.history if epoch.epoch}
    loss.plot(list(train_loss), list(train_loss.values()), "o-", color="#b45309", label="training")
    loss.plot(epochs, [e.validation.loss for e in card.history], "o-", color="#1d4ed8", label="validation")
    loss.set(title="Loss", ylim=(0, None))
    measure.plot(epochs, [e.validation.value for e in card.history], "o-", color="#1d4ed8")
    measure.set(title=f"Validation {card.measure}")
    for axes in (loss, measure):
        axes.axvline(card.best_epoch, color="#15803d", linestyle=":", label="kept")
        axes.set(xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
    loss.legend(frameon=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150, metadata={"Software": None})
    return html.data_uri(buffer.getvalue(), "image/png")
