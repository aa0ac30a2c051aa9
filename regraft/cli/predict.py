"""regraft predict."""

import json
import re
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from regraft import progress
from regraft.cli.console import suppress_library_logs
from regraft.cli.flags import Config, explicit, flags_for, prediction_settings_from
from regraft.cli.inference import ModelArgument
from regraft.errors import Problems
from regraft.escaping import printable
from regraft.settings.base import Trait, flag_of
from regraft.settings.cloud import Cloud
from regraft.tasks import refuse_other_task, task_named
from regraft.tasks.settings import PredictionSettings

FLAGS = (*PredictionSettings.flags(), *Cloud.model_fields)
_NEED_OUT = (*PredictionSettings.names_with(Trait.BATCH), "max_rejected", "on", "beam")


@flags_for(PredictionSettings, Cloud, only=FLAGS)
def predict(
    model: ModelArgument,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="INPUT...",
            help="Images, texts, or files of texts or questions. With --out, any DATA that run takes.",
        ),
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Write predictions.csv, a report on drift and more here."),
    ] = None,
    question: Annotated[str | None, typer.Option(help="One question, in place of a file.")] = None,
    context: Annotated[str | None, typer.Option(help="The passage to answer it from.")] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a JSON object for each input; with --out, one summary.")
    ] = False,
    config: Config = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="In a cloud: follow the run, and fetch the results.")
    ] = False,
    **flags: Any,
) -> None:
    """Give a trained model's labels, entities or answers for new inputs."""
    if (question is None) != (context is None) or bool(inputs) == (question is not None):
        raise typer.BadParameter("give INPUT, or else both --question and --context")
    if out is None:
        if idle := [flag_of(name) for name in explicit(flags) if name in (*_NEED_OUT, *Cloud.model_fields)]:
            raise typer.BadParameter(f"{', '.join(idle)} has no use without --out DIR")
        given: Sequence[Any] = inputs or [{"question": question, "context": context}]
        _print_rows(model, given, PredictionSettings(**explicit(flags)), as_json)
    elif not inputs:
        raise typer.BadParameter("--out needs INPUT. Leave it out for one --question")
    else:
        settings = prediction_settings_from(config, flags | {"model": model, "data": inputs[0], "out": out})
        if settings.on != "local" and len(inputs) > 1:
            raise typer.BadParameter(f"--on {settings.on} takes one INPUT, such as a folder or a list")
        _write_folder(settings, inputs, wait, as_json)


def _print_rows(name: str, arguments: Sequence[Any], settings: PredictionSettings, as_json: bool) -> None:
    from regraft.data import kept_columns
    from regraft.inference.load import find_model
    from regraft.tasks import answers

    problems = Problems()
    items = []
    with suppress_library_logs():
        model = find_model(name, settings)
        refuse_other_task(settings.task, model.card.task, name)
        task = task_named(model.card.task)
        if settings.explain:
            task.refuse_to_explain()
        formatter = answers.formatter_for(model.card, settings.threshold, settings.top_k)
        options = model.card.reading_with(settings.only(task.settings))
        for argument in arguments:
            with problems.collect():
                items += task.inputs.from_argument(argument, options)
        if not items:
            problems.raise_any()
        results = answers.predict_each(task.load(model.folder, settings), items, len(items), settings.explain)
        for item, (given, inferred) in zip(items, results, strict=True):
            if not inferred:
                problems.messages.append(f"{given.name}: {given.problem}.")
                continue
            key, shown = formatter.identify(item.value, inferred.prediction)
            if as_json:
                fields = {key: shown} | formatter.fields(inferred.prediction) | inferred.caveats()
                print(json.dumps(kept_columns.beside(fields, given.kept)))
            else:
                because = f"\tbecause of {inferred.explanation}" if inferred.explanation else ""
                print(printable(_line(shown, formatter.printed(inferred.prediction)) + because))
            if inferred.truncated:
                progress.note(f"Warning: {given.name} was cut short, as it is too long. Raise --max-tokens.")
    sys.stdout.flush()
    problems.raise_any()


def _line(given: object, pairs: list[tuple[str, float]]) -> str:
    """The input, and each answer with its confidence."""
    name = re.sub(r"[\t\n]", " ", str(given))
    return "\t".join([name, *(f"{' '.join(text.split())}\t{value:.3f}" for text, value in pairs)])


def _write_folder(settings: PredictionSettings, paths: Sequence[str], wait: bool, as_json: bool) -> None:
    from regraft.display import show_progress
    from regraft.evaluation.drift import Drift
    from regraft.inference.batch import output
    from regraft.runners import prediction

    try:
        if settings.on == "local":
            with suppress_library_logs(), show_progress():
                folder, url, finished = prediction.here(settings, paths)
        else:
            folder, url, finished = prediction.elsewhere(settings, wait)
    except KeyboardInterrupt:
        in_cloud = "Stopped watching. If the run was submitted, it goes on: cancel it on its page."
        here = "Stopped. Run the same command again to go on from here."
        print(here if settings.on in ("local", "docker") else in_cloud, file=sys.stderr)
        raise typer.Exit(130) from None
    if not finished:
        text = f"Follow it at {url}\nThe results will be in {folder}"
        print(json.dumps({"out": folder, "url": url}) if as_json else printable(text))
        return
    summary = output.BatchSummary.read(folder)
    drift = Drift.read(folder)
    lines = output.summary_lines(summary, drift)
    lines += [f"Predictions: {folder}/{output.PREDICTIONS}", f"Report: {folder}/{output.REPORT}"]
    lines += [f"Explanations: {folder}/{output.EXPLANATIONS_PAGE}"] * settings.explain
    fields = (
        {"out": folder}
        | summary.model_dump()
        | drift.model_dump(include={"drifted", "verdict", "reasons", "slices"})
    )
    print(json.dumps(fields) if as_json else printable("\n".join(lines)), flush=True)
    output.refuse_results(folder, settings.fail_on_drift, settings.max_rejected)
