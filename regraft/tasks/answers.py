"""Predicts inputs one by one, so that a bad one costs only its own row, and decides what is answered."""

import collections
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from regraft import progress
from regraft.data.row_counts import refuse_difference
from regraft.errors import BadInputError, RegraftError
from regraft.model_card import ModelCard
from regraft.objectives.formatters import Formatter, ModelOutput
from regraft.parallel import ordered_map
from regraft.storage import frames
from regraft.tasks import task_named
from regraft.tasks.base import Model
from regraft.tasks.inputs import Input
from regraft.tasks.settings import SOURCE_FLAGS, PredictionSettings

_ROWS_WORTH_A_BAR = 200


def predict_each(
    model: Model, inputs: Iterable[Input], expected: int, explain: bool = False
) -> Iterator[tuple[Input, ModelOutput | None]]:
    """Yields every input in order, without its value, and with its prediction or else a `problem`."""
    waiting = collections.deque[Input]()
    given = collections.deque[Any]()

    def prepared(item: Input) -> tuple[Input, Any]:
        try:
            return item, None if item.problem else model.prepare(item.value)
        except BadInputError as error:
            return replace(item, problem=str(error)), None

    def usable() -> Iterator[Any]:
        for item, ready in ordered_map(prepared, inputs):
            waiting.append(replace(item, value=None))
            if item.problem:
                progress.advance(rejected=1)
            else:
                given.append(item.value if explain else None)
                yield ready

    for inferred in model.infer(usable(), expected):
        while waiting[0].problem:
            yield waiting.popleft(), None
        value = given.popleft()
        if explain:
            inferred = inferred._replace(prediction=_explained(model, value, inferred.prediction))
        yield waiting.popleft(), inferred
    yield from ((item, None) for item in waiting)


def _explained(model: Model, value: Any, prediction: Any) -> Any:
    return replace(prediction, explanation=model.explain(value, prediction))


def formatter_for(card: ModelCard, threshold: float | None = None, top_k: int | None = None) -> Formatter:
    """Returns what words a model's predictions, under the user's --threshold and --top-k."""
    return task_named(card.task).objective_for(card).formatter(card, threshold, top_k)


def in_python(model: Model, inputs: Any, explain: bool, options: dict[str, Any]) -> Any:
    """Does the work of `Model.predict`."""
    from regraft.display import show_progress

    if explain:
        task_named(model.card.task).refuse_to_explain()
    if frames.is_frame(inputs):
        frames.refuse_unless_one_table(inputs)
        settings = PredictionSettings.among((*SOURCE_FLAGS, "threshold", "top_k"), options)
        # The caller has the frame, and needs no word of the file that stands for it.
        with (
            show_progress(quiet=len(inputs) < _ROWS_WORTH_A_BAR, notes=False),
            progress.meter("Predicting", len(inputs)),
        ):
            return _of_frame(model, inputs, explain, settings)
    if options:
        raise RegraftError(f"predict takes {next(iter(options))} only with a data frame. Leave it out.")
    values = model.listed(inputs)
    predictions = model.predict_list(values)
    if not explain:
        return predictions
    return [_explained(model, *pair) for pair in zip(values, predictions, strict=True)]


def _of_frame(model: Model, frame: Any, explain: bool, settings: PredictionSettings) -> Any:
    """Reads a frame as regraft predict reads a table."""
    task = task_named(model.card.task)
    formatter = formatter_for(model.card, settings.threshold, settings.top_k)
    options = model.card.reading_with(settings.only(task.settings))
    rows = list[dict[str, Any]]()
    if len(frame):
        with tempfile.TemporaryDirectory() as folder:
            frames.write(frame, path := f"{folder}/{frames.NAME}")
            chunks = task.inputs.chunks(task.inputs.list_inputs([path], options), "")
            inputs = (item for chunk in chunks for item in task.inputs.read(chunk))
            for item, output in predict_each(model, inputs, len(frame), explain):
                rows.append(_row(formatter, output) if output else {"reason": str(item.problem)})
    refuse_difference("The frame", len(frame), len(rows), "predicting")
    columns = dict.fromkeys(
        [*formatter.field_names(), *(name for row in rows for name in row if name != "reason")]
    )
    return frames.like(frame, [*columns, "reason"], rows)


def _row(formatter: Formatter, output: ModelOutput) -> dict[str, Any]:
    besides = {"unfamiliarity": output.unfamiliarity, "explanation": output.explanation}
    given = {name: value for name, value in besides.items() if value is not None}
    return formatter.fields(output.prediction) | output.caveats() | given
