"""The export_model step, and regraft export."""

import tempfile
from typing import Any

from regraft import progress, storage
from regraft.data.splits import UNSPLIT
from regraft.inference.export.description import ExportCard
from regraft.inference.export.formats import FORMATS
from regraft.inference.load import FoundModel, find_model
from regraft.records.manifest import Manifest
from regraft.steps import _metadata
from regraft.steps._artifacts import Artifact, location, write_metadata
from regraft.steps._context import read_settings, step
from regraft.steps.evaluate import list_for_scoring, refuse_other_records, write_unsplit
from regraft.storage import outputs
from regraft.tasks import refuse_other_task
from regraft.tasks.settings import ExportOptions


@step
def run(
    model: Artifact, exported: Artifact, metrics: Artifact, records: Artifact, split: str, **settings: Any
) -> None:
    options = read_settings(ExportOptions, **settings)
    out = location(exported)
    trained = _find(location(model), out, options)
    if records:
        refuse_other_records(trained.card.task, Manifest.read(location(records)))
    card = _export(trained, out, options, location(records), split)
    figures = {"size_bytes": card.size_bytes, "latency_ms": card.latency_ms}
    if card.score and card.score.export is not None:
        figures[card.score.measure] = card.score.export
    for name, value in figures.items():
        metrics.log_metric(name, float(value))
    write_metadata(metrics)
    about = {"kind": "export", "framework": card.format, "quantize": card.quantize or "none"}
    exported.metadata.update(about | _metadata.of_labels(card.task, card.labels) | figures)
    for line in card.lines(out):
        progress.note(line)


def export_with_data(model: str, data: str, out: str, options: ExportOptions) -> ExportCard:
    """Exports a model. With `data`, the export is checked and scored on all of it."""
    out = storage.resolve(out)
    trained = _find(model, out, options)
    with tempfile.TemporaryDirectory() as records:
        if data:
            listing = list_for_scoring(trained.folder, model, data, options)
            outputs.refuse_outputs_inside(listing.locations(), out)
            write_unsplit(listing, trained.folder, records, options, rejects_dir=out)
        return _export(trained, out, options, records if data else "", UNSPLIT)


def _find(model: str, out: str, options: ExportOptions) -> FoundModel:
    """Finds the model, after whatever else can be known wrong at once."""
    FORMATS[options.format].refuse_if_not_installed()
    outputs.refuse_to_overwrite(out, [ExportCard.FILE, FORMATS[options.format].file])
    outputs.refuse_to_replace_another_kind(out, [ExportCard.FILE])
    trained = find_model(model, options)
    refuse_other_task(options.task, trained.card.task, model)
    return trained


def _export(trained: FoundModel, out: str, options: ExportOptions, records: str, split: str) -> ExportCard:
    from regraft.inference.export.run import Export

    with outputs.staged(out, ExportCard.FILE) as staging:
        export = Export(trained, staging, options, records, split)
        export.convert()
        return export.finish()
