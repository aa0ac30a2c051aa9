"""Renders HTML, with users' text escaped, and with pictures and charts embedded."""

import base64
import hashlib
import importlib.resources
import io
import itertools
import re
from collections.abc import Iterable, Sized
from typing import Any

from regraft import progress
from regraft.evaluation.leaderboard import Leaderboard
from regraft.model_card import ModelCard
from regraft.storage.documents import shipped_name

# A table with a row for each class is cut to its first rows, past so many classes.
MAX_CLASS_ROWS = 1000
FIRST_CLASS_ROWS = 100


def _shortened(rows: Iterable[Any]) -> list[Any]:
    rows = list(rows)
    return rows if len(rows) <= MAX_CLASS_ROWS else rows[:FIRST_CLASS_ROWS]


def _note_if_shortened(rows: Sized) -> str:
    note = f"The table shows the first {FIRST_CLASS_ROWS} of {len(rows):,} classes."
    return note if len(rows) > MAX_CLASS_ROWS else ""


def _without_folders(message: object) -> str:
    """Shortens the local paths in a message, as a page is passed around."""
    return re.sub(
        r"(?<![\w:/.~-])/[^\s/]+(/[^\s/]+)+", lambda path: f"…/{shipped_name(path[0])}", str(message)
    )


def render(package: str, template: str, **values: Any) -> str:
    """Renders a template that lies beside a package's modules. It may extend this package's."""
    import jinja2  # here, so that the server starts without it

    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name, "") for name in (package, __package__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = "{:,}".format
    environment.filters["percent"] = lambda value: "n/a" if value is None else f"{value:.1%}"
    environment.filters |= {"shortened": _shortened, "note_if_shortened": _note_if_shortened}
    environment.filters |= {"without_folders": _without_folders, "duration": progress.duration}
    # A page's policy lets this one script run, and no other.
    script = importlib.resources.files("regraft.evaluation").joinpath("review.js").read_text("utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals |= {"script": script, "script_hash": script_hash}
    return environment.get_template(template).render(values)


def data_uri(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def training_curves(card: ModelCard) -> str:
    """Returns the loss and the validation score by epoch, as a data URI."""
    # It takes a second to import, and a frozen model has no curves.
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(9.6, 3), layout="constrained")
    loss, measure = figure.subplots(1, 2)
    epochs = [epoch.epoch for epoch in card.history]
    train_loss = {epoch.epoch: epoch.train_loss for epoch in card.history if epoch.epoch}
    loss.plot(list(train_loss), list(train_loss.values()), "o-", color="#b45309", label="training")
    loss.plot(epochs, [e.validation.loss for e in card.history], "o-", color="#1d4ed8", label="validation")
    loss.set(title="Loss", ylim=(0, None))
    measure.plot(epochs, [e.validation.value for e in card.history], "o-", color="#1d4ed8")
    measure.set(title=f"Validation {card.measure}")
    for axes in (loss, measure):
        axes.axvline(card.best_epoch, color="#15803d", linestyle=":", label="kept")
        axes.set(xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
    loss.legend(frameon=False)
    return _as_png(figure)


def score_against_time(board: Leaderboard, measure: str) -> str:
    """Returns each candidate's score, at the time by which it was made, as a data URI."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure(figsize=(9.6, 3), layout="constrained")
    axes = figure.subplots()
    times = list(itertools.accumulate(one.seconds for one in board.candidates))
    # Those that were scored on the same examples share a colour.
    for scored_on in dict.fromkeys(one.scored_on for one in board.candidates):
        points = [
            (t, one.score)
            for t, one in zip(times, board.candidates, strict=True)
            if one.scored_on == scored_on
        ]
        axes.plot(*zip(*points, strict=True), "o", label=f"on {scored_on}")
    for number, (time, one) in enumerate(zip(times, board.candidates, strict=True), start=1):
        axes.annotate(
            str(number), (time, one.score), (7, 5 if number % 2 else -12), textcoords="offset points"
        )
        if one.chosen:
            axes.plot(
                time, one.score or 0, "o", markersize=13, fillstyle="none", color="#15803d", label="chosen"
            )
    axes.margins(y=0.2)
    axes.set(xlabel="seconds spent on candidates", ylabel=measure, xlim=(0, 1.05 * times[-1] + 1e-3))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside upper center", ncols=3)
    return _as_png(figure)


def _as_png(figure: Any) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150, metadata={"Software": None})
    return data_uri(buffer.getvalue(), "image/png")
