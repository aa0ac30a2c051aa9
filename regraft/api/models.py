"""regraft.evaluate, compare and export."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regraft import storage
from regraft.comparison import scoring
from regraft.comparison.scoring import RunComparison
from regraft.display import show_progress
from regraft.errors import RegraftError
from regraft.evaluation import notebook, run_outputs
from regraft.inference.export.description import ExportCard
from regraft.steps.evaluate import evaluate_on
from regraft.steps.export_model import export_with_data
from regraft.storage import frames
from regraft.storage.frames import Data
from regraft.tasks.settings import CompareOptions, EvaluateOptions, ExportOptions, Settings

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Scores:
    """A model's scores on some data. A path in a bucket is a string."""

    summary: str
    metrics: dict[str, Any]  # as in metrics.json
    report: Path | str  # the predictions lie beside it

    def _repr_html_(self) -> str | None:
        return notebook.of_run(self.metrics | {"summary": self.summary}, None, None, str(self.report))


def evaluate(
    model: PathLike, data: Data, out: PathLike | None = None, quiet: bool = False, **flags: Any
) -> Scores:
    """Scores a trained model on all of some labelled data, but for what it was trained on.

    Args:
        model: A model folder, a run's output, a registry, or a trained checkpoint.
        data: A path or a data frame.
        out: The folder for the scores and the report. By default, one that lasts until the process ends.
        quiet: Whether to hide the progress display.
        flags: Those of regraft evaluate, with underscores.

    Returns:
        The scores.
    """
    options = EvaluateOptions.among(EvaluateOptions.flags(), flags)
    folder = frames.temporary_folder() if out is None else _text(out)
    with show_progress(quiet):
        evaluation = evaluate_on(_text(model), _text(data), folder, options)
    report = os.path.join(folder, run_outputs.REPORT)
    return Scores(
        evaluation.summary,
        evaluation.metrics,
        report if storage.is_remote(report) else Path(storage.resolve(report)),
    )


def compare(
    *runs: PathLike | Sequence[PathLike],
    data: Data | None = None,
    out: PathLike | None = None,
    quiet: bool = False,
    **flags: Any,
) -> RunComparison:
    """Compares runs or models on the same examples, each with the first.

    Args:
        runs: Two or more runs' folders or models, or one list of them.
        data: A path or a data frame, in place of the runs' own data. Models need it.
        out: A folder for the page and the JSON.
        quiet: Whether to hide the progress display.
        flags: Those of regraft compare, with underscores.

    Returns:
        Each one's score, and its paired difference from the first.
    """
    options = CompareOptions.among(CompareOptions.flags(), flags)
    names = [_text(run) for given in runs for run in (given if isinstance(given, list | tuple) else [given])]
    if len(names) < 2:
        raise RegraftError('Give two or more runs, like: regraft.compare("runs/a", "runs/b")')
    with show_progress(quiet):
        return scoring.compare(names, _text(data), _text(out), options)


def export(
    model: PathLike, out: PathLike, data: Data | None = None, quiet: bool = False, **flags: Any
) -> ExportCard:
    """Writes a model as ONNX or LiteRT, and checks it in that runtime.

    Args:
        model: As for `evaluate`.
        out: The folder for the file and its description.
        data: A path or a data frame, on which to check and score the export.
        quiet: Whether to hide the progress display.
        flags: Those of regraft export, with underscores, like `format` and `quantize`.

    Returns:
        What export.json holds.
    """
    options = ExportOptions.among(ExportOptions.flags(), flags)
    with show_progress(quiet):
        return export_with_data(_text(model), _text(data), _text(out), options)


def _text(place: object) -> str:
    """Returns a path, a URL or a frame as the steps take it, and None as ""."""
    return "" if place is None else Settings(data=place).data
