"""The evaluate step, and regraft evaluate."""

import tempfile

from regraft import progress, storage
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import TEST, UNSPLIT
from regraft.errors import RegraftError
from regraft.evaluation.intervals import reliability
from regraft.evaluation.metrics import Evaluation, Metrics
from regraft.evaluation.run_outputs import REPORT, gather
from regraft.inference.load import model_folder
from regraft.model_card import ModelCard
from regraft.records.manifest import Manifest
from regraft.settings import EvaluateOptions, PredictOptions, PreprocessOptions
from regraft.steps._context import Artifact, local_copy, location, step, write_metadata
from regraft.steps.report import write_report
from regraft.storage import outputs
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks import DEFAULT_TASK, detect_task, task_named


@step
def run(
    model: Artifact,
    records: Artifact,
    evaluation: Artifact,
    metrics: Artifact,
    confusion: Artifact,
    split: str,
    work: str,
    feature_cache_gb: float,
) -> None:
    cache = FeatureCache(work, feature_cache_gb)
    result = evaluate(local_copy(model), local_copy(records), location(evaluation), split, cache=cache)
    for name, value in result.headline().items():
        metrics.log_metric(name, value)
    if matrix := result.small_confusion():
        confusion.log_confusion_matrix(matrix.labels, matrix.counts)
    write_metadata(metrics)
    write_metadata(confusion)


def evaluate(
    model: str,
    records: str,
    out: str,
    split: str = TEST,
    options: PredictOptions | None = None,
    cache: FeatureCache = FeatureCache(),
) -> Evaluation:
    """Scores the model as it was saved, not as it stood in memory."""
    task = ModelCard.read(model).task
    if (other := Manifest.read(records).task) != task:
        raise RegraftError(f'The model is for the task "{task}", and the records for "{other}". Check both.')
    with outputs.staged(out, Metrics.FILE) as staging:
        result = task_named(task).evaluate(model, records, split, staging, options or PredictOptions(), cache)
        if per_example := result.per_example:
            per_example.write(staging)
            correct = [score == 100 for score in per_example.scores]
            result.metrics.update(reliability(per_example.confidence, correct))
        Metrics(task=task, split=split, summary=result.summary, **result.metrics).write(staging)
    if cache:
        cache.trim(set(ExampleIndex.read(records).digests()))
    if result.warning:
        progress.note(f"Warning: {result.warning}")
    if split != UNSPLIT:
        progress.note(f"{split.capitalize()} {result.summary}")
    return result


def evaluate_on(model: str, data: str, out: str, options: EvaluateOptions) -> Evaluation:
    """Scores a model on all of the data, and writes a report."""
    out = storage.resolve(out)
    folder = model_folder(model, options)
    task = task_named(name := ModelCard.read(folder).task)
    if storage.is_file(storage.resolve(data)) and detect_task(data) not in (name, DEFAULT_TASK):
        raise RegraftError(f"{data} is not the kind of data that {model} was trained on. Check both.")
    listing = task.list_data(data, "", "", options)
    outputs.refuse_outputs_inside(listing.locations(), out)
    unsplit = PreprocessOptions(
        split="none", max_rejected=options.max_rejected, keep_duplicates=options.keep_duplicates
    )
    with outputs.staged(out, Metrics.FILE) as staging, tempfile.TemporaryDirectory(dir=staging) as scratch:
        records, scores = f"{scratch}/records", f"{scratch}/scores"
        held_out = listing.held_out()
        task.preprocess(held_out, records, unsplit, for_training=False, rejects_dir=out, backbone=folder)
        evaluation = evaluate(folder, records, scores, UNSPLIT, options)
        write_report(folder, records, scores, f"{staging}/{REPORT}")
        gather("", records, scores, staging)
    return evaluation
