"""regraft evaluate: a saved model on any labelled data, all of it."""

import tempfile

from regraft import outputs, storage
from regraft.errors import RegraftError
from regraft.evaluation.evaluate import Metrics, evaluate
from regraft.evaluation.report import write_report
from regraft.evaluation.results import REPORT, gather
from regraft.model_card import ModelCard
from regraft.records.splitting import UNSPLIT
from regraft.settings import EvaluateOptions, PreprocessOptions
from regraft.task import Evaluation, model_folder, name_of_task, task_named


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
