"""The evaluate step."""

import tempfile

from regraft import progress, storage
from regraft.data.example_index import Examples
from regraft.data.splits import TEST, UNSPLIT
from regraft.errors import RegraftError
from regraft.evaluation.intervals import reliability
from regraft.evaluation.metrics import Evaluation, Metrics
from regraft.evaluation.run_outputs import REPORT, gather
from regraft.inference.load import model_folder
from regraft.model_card import ModelCard
from regraft.records.manifest import Manifest
from regraft.settings import EvaluateOptions, PredictOptions, PreprocessOptions
from regraft.steps.report import write_report
from regraft.storage import outputs
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks import name_of_task, task_named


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
        found = task_named(task).evaluate(model, records, split, staging, options or PredictOptions(), cache)
        if per_example := found.per_example:
            per_example.write(staging)
            found.metrics.update(
                reliability(per_example.confidence, [points == 100 for points in per_example.scores])
            )
        Metrics(task=task, split=split, summary=found.summary, **found.metrics).write(staging)
    if cache:
        cache.trim(set(Examples.read(records).digests()))
    if found.warning:
        progress.note(f"Warning: {found.warning}")
    if split != UNSPLIT:
        progress.note(f"{split.capitalize()} {found.summary}")
    return found


def evaluate_on(model: str, data: str, out: str, options: EvaluateOptions) -> Evaluation:
    out = storage.resolve(out)
    folder = model_folder(model, options)
    task = task_named(name := ModelCard.read(folder).task)
    if storage.is_file(storage.resolve(data)) and name_of_task(data) not in (name, "images"):
        raise RegraftError(f"{data} is not the kind of data that {model} was trained on. Check both.")
    listing = task.list_data(data, "", "", options)
    outputs.refuse_outputs_inside(listing.locations(), out)
    whole = PreprocessOptions(
        split="none", max_rejected=options.max_rejected, keep_duplicates=options.keep_duplicates
    )
    with outputs.staged(out, Metrics.FILE) as staging, tempfile.TemporaryDirectory(dir=staging) as scratch:
        records, scores = f"{scratch}/records", f"{scratch}/scores"
        task.preprocess(listing.held_out(), records, whole, for_training=False, lists=out, backbone=folder)
        evaluation = evaluate(folder, records, scores, UNSPLIT, options)
        write_report(folder, records, scores, f"{staging}/{REPORT}")
        gather("", records, scores, staging)
    return evaluation
