"""Writes a batch run's files from its outcomes, in one pass over them."""

import array
import collections
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from regraft import storage
from regraft.data import kept_columns
from regraft.data.kept_columns import Cells
from regraft.data.listing import Listing
from regraft.data.tables.table import HINT_COLUMN
from regraft.errors import RegraftError, join_first
from regraft.escaping import ZERO_WIDTH_SPACE, printable, write_csv
from regraft.evaluation import drift, html
from regraft.evaluation.explanation import Explanation
from regraft.evaluation.reference import DriftReference
from regraft.evaluation.worth_labelling import MAX_CANDIDATES
from regraft.inference.batch import output, parts, selection
from regraft.inference.batch.parts import Outcome
from regraft.inference.batch.selection import Highest, Picked
from regraft.objectives.formatters import Formatter, Reply
from regraft.spool import Spool
from regraft.tasks.inputs import Input
from regraft.tasks.loading import Task

_SHOWN_UNFAMILIAR = 15
_SHOWN_EXPLANATIONS = 200


@dataclass
class Totals:
    """What is kept of the outcomes: eight bytes for each, four for each slice, and a few of them whole."""

    candidates: Highest
    unfamiliar: Highest = field(
        default_factory=lambda: Highest(_SHOWN_UNFAMILIAR, lambda o: o.unfamiliarity or 0)
    )
    confidence: array.array = field(default_factory=lambda: array.array("f"))
    unfamiliarity: array.array = field(default_factory=lambda: array.array("f"))
    per_label: collections.Counter[str] = field(default_factory=collections.Counter)
    rejected: Spool[tuple[tuple[str, str, str], Cells]] = field(default_factory=Spool)
    # By column and by value: the positions of its inputs in those arrays.
    slices: dict[str, dict[str, array.array]] = field(default_factory=dict)
    explanations: Spool[str] = field(default_factory=Spool)  # as JSON
    explained: list[Picked] = field(default_factory=list)  # the first of those
    abstained: int = 0
    truncated: int = 0

    def drift(self, baseline: DriftReference | None, labels: list[str]) -> drift.Drift:
        counts = [self.per_label[label] for label in labels]
        scores = np.asarray(self.unfamiliarity), np.asarray(self.confidence)
        whole = drift.detect(baseline, *scores, counts, labels)
        return drift.with_slices(whole, baseline, *scores, self.slices) if baseline else whole


def write_predictions(
    task: Task, listing: Listing, outcomes: Iterable[Picked], formatter: Formatter, folder: str
) -> Totals:
    """Writes predictions.csv and rejected.csv."""
    totals = Totals(Highest(MAX_CANDIDATES, selection.priority))
    totals.slices = {name: {} for name in listing.reading.names("slice_by") if name in listing.kept}

    def rows() -> Iterator[tuple[Sequence[object], Cells]]:
        for picked in outcomes:
            if (row := picked.outcome).problem:
                totals.rejected.append(((row.name, row.problem, row.where), row.kept))
                continue
            reply = Reply(row.answer, row.confidence, row.ranked)
            totals.abstained += formatter.abstains(row.answer, row.confidence)
            for column, values in totals.slices.items():
                positions = values.setdefault((row.kept or {}).get(column, ""), array.array("I"))
                positions.append(len(totals.confidence))
                kept_columns.refuse_many_slices(column, values)
            totals.confidence.append(row.confidence)
            totals.per_label.update(formatter.counted(reply))
            totals.candidates.offer(picked)
            if row.unfamiliarity is not None:
                totals.unfamiliarity.append(row.unfamiliarity)
                totals.unfamiliar.offer(picked)
            if row.explanation:
                identity = {"input": row.name, "where": row.where}
                totals.explanations.append(
                    json.dumps(kept_columns.beside(identity | row.explanation, row.kept))
                )
                totals.explained += [picked] * (len(totals.explained) < _SHOWN_EXPLANATIONS)
            totals.truncated += row.truncated
            caveats = [str(row.truncated).lower()] * task.truncates
            cells = formatter.cells(reply, _rounded(row.unfamiliarity))
            yield (row.name, *cells, row.where, *caveats), row.kept

    with storage.open_write(f"{folder}/{output.PREDICTIONS}") as file:
        header = "input", *formatter.columns(), "where", *["truncated"] * task.truncates
        write_csv(file, *kept_columns.table(header, rows(), listing.kept))
    with storage.open_write(f"{folder}/{output.REJECTED}") as file:
        write_csv(file, *kept_columns.table(("input", "reason", "where"), totals.rejected, listing.kept))
    return totals


def _rounded(value: float | None) -> float | str:
    return "" if value is None else round(value, 4)


def read_again(task: Task, picks: Sequence[Picked]) -> Iterator[tuple[int, Input]]:
    """Yields some inputs with their values, each after its index in `picks`. A chunk is read only once."""
    wanted: dict[str, dict[int, list[int]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    for index, picked in enumerate(picks):
        wanted[picked.chunk][picked.position].append(index)
    for chunk, positions in wanted.items():
        for position, item in enumerate(task.inputs.read(parts.load_chunk(chunk), set(positions))):
            for index in positions.get(position, ()):
                if item.digest == picks[index].outcome.digest:  # or it has changed, as in a folder in use
                    yield index, item


def write_to_label(
    columns: Sequence[str], kept: Sequence[str], cells: Iterable[tuple[Sequence[str], Outcome]], folder: str
) -> None:
    """Those after the task's `columns` have names that no reader takes for a label, an id or a split."""
    header = (
        *columns,
        HINT_COLUMN,
        "confidence",
        "unfamiliarity",
        "reason",
        "source",
    )

    def hints(row: Outcome) -> tuple[object, ...]:
        return (
            row.answer,
            round(row.confidence, 4),
            _rounded(row.unfamiliarity),
            selection.reason(row),
            row.name,
        )

    rows = (((*input_cells, *hints(row)), row.kept) for input_cells, row in cells)
    with storage.open_write(f"{folder}/{output.TO_LABEL}") as file:
        write_csv(file, *kept_columns.table(header, rows, kept), guard=ZERO_WIDTH_SPACE)


def write_explanations(task: Task, totals: Totals, title: str, folder: str) -> None:
    """Writes them all as data, and the first as a page."""
    with storage.open_write(f"{folder}/{output.EXPLANATIONS}") as file:
        file.writelines(f"{line}\n".encode() for line in totals.explanations)
    shown = []
    for index, item in read_again(task, totals.explained):
        explanation = Explanation.model_validate(totals.explained[index].outcome.explanation)
        picture = task.inputs.preview(replace(item, explanation=explanation)).picture
        shown.append(
            (item.name if picture else item.where, explanation.model_copy(update={"picture": picture}))
        )
    page = html.render(
        "regraft.evaluation", "explanations.html", title=title, shown=shown, total=len(totals.explanations)
    )
    storage.write_bytes(f"{folder}/{output.EXPLANATIONS_PAGE}", printable(page).encode())


def nothing_was_read(totals: Totals, data: Sequence[str]) -> RegraftError:
    examples = "".join(f"\n  {name}: {problem}" for (name, problem, _), _ in totals.rejected[:5])
    return RegraftError(
        f"No input in {join_first(data, 3)} could be read ({len(totals.rejected):,} rejected).{examples}\n"
        "Check the paths, and that this is the kind of data that the model takes."
    )
