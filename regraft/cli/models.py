"""evaluate, predict and extract."""

import json
import os
from typing import Annotated, Any

import typer

from regraft.cli.flags import flags_for, given
from regraft.cli.noise import library_noise_hidden
from regraft.settings import DATA_FORMS, EvaluateOptions, ExtractOptions
from regraft.text import printable


@flags_for(EvaluateOptions)
def evaluate(
    model: Annotated[str, typer.Argument(help="A model folder.")],
    data: Annotated[str, typer.Argument(help=DATA_FORMS)],
    out: Annotated[str, typer.Option(metavar="DIR", help="Folder for the scores and the report.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the metrics as JSON.")] = False,
    **flags: Any,
) -> None:
    """Score a trained model on all of DATA."""
    options = EvaluateOptions(**given(flags))
    with library_noise_hidden():
        from regraft.evaluation.standalone import REPORT, evaluate_on

        evaluation = evaluate_on(model, data, out, options)
    if as_json:
        print(json.dumps(evaluation.metrics))
    else:
        print(printable(f"Scored: {evaluation.summary}\nReport: {os.path.join(out, REPORT)}"))


def predict(
    model: Annotated[str, typer.Argument(help="A model folder.")],
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT...", help="Image files, or folders of them.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object for each image.")] = False,
) -> None:
    """Label images with a trained model."""
    from regraft.images.sources.files import expand_inputs
    from regraft.task import load

    files = expand_inputs(inputs)
    with library_noise_hidden():
        predictions = load(model).predict(files)
    for file, prediction in zip(files, predictions, strict=True):
        if as_json:
            print(
                json.dumps({"input": file, "label": prediction.label, "probability": prediction.probability})
            )
        else:
            print(printable(f"{file}\t{prediction.label}\t{prediction.probability:.3f}"))


@flags_for(ExtractOptions)
def extract(
    data: Annotated[str, typer.Argument(help=f"{DATA_FORMS} Labels are optional.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="Folder for the features.")],
    **flags: Any,
) -> None:
    """Write a frozen backbone's features, as TFRecords and for NumPy."""
    options = ExtractOptions(**given(flags))
    with library_noise_hidden():
        from regraft.images.feature_export import ARRAYS, export_features

        features = export_features(data, out, options)
    count = sum(split.records for split in features.splits.values())
    print(printable(f"Wrote the features of {count:,} images to {os.path.join(out, ARRAYS)}"))
