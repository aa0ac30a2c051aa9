"""Exports a run's model within --max-size-mb and --max-latency-ms, and scores that export too."""

import os
from dataclasses import replace

from regraft import progress
from regraft.errors import RegraftError
from regraft.evaluation.footprint import Footprint, none_fits
from regraft.evaluation.leaderboard import Leaderboard
from regraft.evaluation.metrics import Evaluation
from regraft.evaluation.run_outputs import EXPORT
from regraft.inference.export import measuring
from regraft.inference.export.run import Export
from regraft.inference.load import locate_model
from regraft.tasks.settings import ExportOptions, TaskSettings

# From the most exact to the smallest and quickest: `quantize`, and whether layers that int8 harms are spared.
_ATTEMPTS = ((None, True), ("int8", True), ("int8", False))
# What is asked of the next run, so that a clock's noise does not fail it again.
_MARGIN = 1.15


def with_export(
    result: Evaluation, model: str, records: str, split: str, out: str, options: TaskSettings
) -> Evaluation:
    """Writes the export in a subfolder of `out`, and returns the model's evaluation with its figures.

    The attempts go by size and latency alone, so the split that is scored chooses nothing.
    """
    limits = Footprint.allowed_by(options)
    winner = Leaderboard.beside(model).winner()
    trained = locate_model(model, options)
    os.makedirs(folder := f"{out}/{EXPORT}")
    is_too_large = bool(winner and winner.size_mb > 1.1 * limits.size_mb)
    for quantize, spares_layers in _ATTEMPTS[is_too_large:]:
        export = Export(trained, folder, ExportOptions.model_validate({"quantize": quantize}), records, split)
        export.convert(1e6 * limits.size_mb, spares_layers)
        footprint = measuring.of_file(export.path, export.outputs, export.samples())
        progress.note(f"In ONNX, {quantize or 'float'}: {footprint}")
        if footprint.share_of(limits) <= 1:
            break
    else:
        name = winner.candidate if winner else "the model"
        raise none_fits(options, name, footprint, Footprint(*(_MARGIN * figure for figure in footprint)))
    try:
        score = export.finish().score
    except RegraftError as error:
        cause = str(error).splitlines()[0]
        raise RegraftError(
            f"{cause}\nRaise --max-size-mb or --max-latency-ms, so that less is in int8."
        ) from None
    figures = footprint._asdict() | {"quantize": quantize, "score": None}
    summary = f"in ONNX{' with int8' * bool(quantize)}, {footprint}"
    if score and score.export is not None:
        figures["score"] = score.export / 100
        summary += f", and {score.measure} {score.export:.1f}%"
    return replace(result, metrics=result.metrics | {"onnx": figures}, summary=f"{result.summary}; {summary}")
