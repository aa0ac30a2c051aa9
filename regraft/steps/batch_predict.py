"""The batch_predict step."""

from typing import Any

from regraft import progress, storage
from regraft.errors import RegraftError
from regraft.inference.batch import output
from regraft.inference.load import find_model
from regraft.steps._artifacts import Artifact, data_in, location, refuse_without_data, write_metadata
from regraft.steps._context import forget_failure, read_settings, step
from regraft.storage import outputs
from regraft.tasks.settings import PredictionSettings


@step
def run(
    data: str,
    predictions: Artifact,
    report: Artifact,
    metrics: Artifact,
    model: str,
    trained: Artifact,
    results: str,
    work: str,
    dated: bool,
    dataset: Artifact = None,
    **settings: Any,
) -> None:
    from regraft.inference.batch.run import folder_for, predict_batch

    forget_failure()
    options = read_settings(PredictionSettings, **settings)
    data = refuse_without_data(data_in(dataset, data))
    if bool(model) == bool(trained):
        raise RegraftError("batch_predict needs one model. Give it either `model` or `trained`.")
    if results := results and folder_for(storage.resolve(results), dated):
        outputs.refuse_outputs_inside([storage.resolve(data)], results)
        output.refuse_unfit_folder(results)
    trained_model = find_model(model or location(trained), options)
    folder, summary, drift = predict_batch(trained_model, [data], location(predictions), options, work)
    storage.copy(f"{folder}/{output.REPORT}", location(report))
    if results:
        output.copy(folder, results)
    for name in ("rows", "predicted", "rejected", "abstained"):
        metrics.log_metric(name, getattr(summary, name))
    write_metadata(metrics)
    about = {"kind": "predictions", "task": trained_model.card.task, "model_version": trained_model.version}
    predictions.metadata.update(about | metrics.metadata)
    for line in output.summary_lines(summary, drift):
        progress.note(line)
