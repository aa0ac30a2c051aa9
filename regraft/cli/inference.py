"""regraft evaluate, calibrate, export, extract and serve."""

import json
import os
from typing import Annotated, Any

import typer

import regraft
from regraft.cli.console import suppress_library_logs
from regraft.cli.flags import explicit, flags_for
from regraft.escaping import printable
from regraft.settings.data import DATA_FORMS
from regraft.settings.inference import ServingOptions
from regraft.tasks.settings import (
    LOADING_FLAGS,
    CalibrateOptions,
    EvaluateOptions,
    ExportOptions,
    ExtractOptions,
    TaskSettings,
)

ModelArgument = Annotated[
    str,
    typer.Argument(help="A model folder, a registry, or a trained checkpoint of Transformers for texts."),
]


@flags_for(EvaluateOptions)
def evaluate(
    model: ModelArgument,
    data: Annotated[str, typer.Argument(help=DATA_FORMS)],
    out: Annotated[str, typer.Option(metavar="DIR", help="Folder for the scores and the report.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the metrics as JSON.")] = False,
    **flags: Any,
) -> None:
    """Score a trained model on all of DATA."""
    from regraft.evaluation.metrics import headline
    from regraft.evaluation.run_outputs import REPORT

    with suppress_library_logs():
        evaluation = regraft.evaluate(model, data, out, **explicit(flags))
    if as_json:
        print(json.dumps(evaluation.metrics))
    else:
        scored = headline(evaluation.metrics | {"summary": evaluation.summary}, "Scored:")
        print(printable(f"{scored}\nReport: {os.path.join(out, REPORT)}"))


@flags_for(CalibrateOptions)
def calibrate(
    model: ModelArgument,
    data: Annotated[str, typer.Argument(help="Recent labelled data, in any form that run takes.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="Folder for the new model.")],
    **flags: Any,
) -> None:
    """Fit a classifier's confidence and its rule for abstaining again, without training."""
    options = CalibrateOptions(**explicit(flags))
    with suppress_library_logs():
        from regraft.steps import calibrate as step

        step.calibrate(model, data, out, options)
    print(printable(f"Model: {out}"))


@flags_for(ExportOptions)
def export(
    model: ModelArgument,
    out: Annotated[str, typer.Option(metavar="DIR", help="Folder for the file and its description.")],
    data: Annotated[
        str | None, typer.Option(help="Labelled data on which to check and score the export.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print export.json.")] = False,
    **flags: Any,
) -> None:
    """Write a model as ONNX or LiteRT, and check it in that runtime."""
    with suppress_library_logs():
        exported = regraft.export(model, out, data, **explicit(flags))
    print(json.dumps(exported.model_dump()) if as_json else printable("\n".join(exported.lines(out))))


@flags_for(ExtractOptions)
def extract(
    data: Annotated[str, typer.Argument(help=f"{DATA_FORMS} Labels are optional.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="Folder for the features.")],
    **flags: Any,
) -> None:
    """Write a frozen backbone's features, as TFRecords and for NumPy."""
    options = ExtractOptions(**explicit(flags))
    with suppress_library_logs():
        from regraft.steps.extract import ARRAYS, export_features

        features = export_features(data, out, options)
    count = sum(split.records for split in features.splits.values())
    print(printable(f"Wrote the features of {count:,} {features.noun}s to {os.path.join(out, ARRAYS)}"))


@flags_for(ServingOptions, TaskSettings, only=[*ServingOptions.model_fields, *LOADING_FLAGS])
def serve(
    model: Annotated[
        str, typer.Argument(envvar="AIP_STORAGE_URI", help="A model, as for predict, or an ONNX export.")
    ],
    port: Annotated[
        int,
        typer.Option(
            envvar="AIP_HTTP_PORT", min=0, max=65535, help="The port to listen on. 0 takes any free one."
        ),
    ] = 8080,
    host: Annotated[
        str, typer.Option(help="0.0.0.0 lets in other machines. There is no sign-in.")
    ] = "127.0.0.1",
    max_request_mb: Annotated[int, typer.Option(min=1, help="Larger requests are refused.")] = 16,
    **flags: Any,
) -> None:
    """Answer HTTP requests as Vertex AI and KServe expect: POST /predict, GET /metadata."""
    from regraft.inference import server

    given = explicit(flags)
    serving = ServingOptions(
        **{name: given.pop(name) for name in ServingOptions.model_fields if name in given}
    )
    options = TaskSettings(**given)
    server.serve(model, host, port, options, max_request_mb << 20, serving, suppress_library_logs)
