"""regraft evaluate: a saved model on any labelled data, all of it."""

import os
import shutil
import tempfile

from regraft import outputs, storage
from regraft.evaluation.evaluate import Metrics, evaluate
from regraft.evaluation.report import write_report
from regraft.model_card import ModelCard
from regraft.records.splitting import UNSPLIT
from regraft.records.writing import LISTS
from regraft.settings import EvaluateOptions, PreprocessOptions
from regraft.task import Evaluation, model_folder, task_named

REPORT = "report.html"


def evaluate_on(model: str, data: str, out: str, options: EvaluateOptions) -> Evaluation:
    out = storage.resolve(out)
    folder = model_folder(model)
    task = task_named(ModelCard.read(folder).task)
    listing = task.list_data(data, "", "", options)
    outputs.refuse_outputs_inside(listing.locations(), out)
    whole = PreprocessOptions(
        split="none", max_rejected=options.max_rejected, keep_duplicates=options.keep_duplicates
    )
    with outputs.staged(out, Metrics.FILE) as staging, tempfile.TemporaryDirectory(dir=staging) as scratch:
        records, scores = f"{scratch}/records", f"{scratch}/scores"
        task.preprocess(listing, records, whole, for_training=False, lists=out)
        evaluation = evaluate(folder, records, scores, UNSPLIT)
        write_report(folder, records, scores, f"{staging}/{REPORT}")
        for path in (
            *(f"{scores}/{name}" for name in outputs.written_in(scores)),
            *(f"{records}/{n}" for n in LISTS),
        ):
            shutil.copyfile(path, f"{staging}/{os.path.basename(path)}")
    return evaluation
