"""Runs a batch prediction from start to end."""

import contextlib
import datetime
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from regraft import progress, storage
from regraft.data import dask_cluster
from regraft.data.listing import Listing
from regraft.data.row_counts import refuse_difference
from regraft.errors import plural
from regraft.evaluation.drift import Drift
from regraft.evaluation.reference import DriftReference
from regraft.inference.batch import output, parts, report, results, selection
from regraft.inference.batch.output import BatchSummary
from regraft.inference.batch.selection import Picked
from regraft.inference.load import FoundModel
from regraft.settings import TableOptions
from regraft.storage import cache, fingerprints, outputs
from regraft.tasks import naming_other_task, refuse_other_task, task_named
from regraft.tasks.answers import formatter_for
from regraft.tasks.loading import Task
from regraft.tasks.settings import LOADING_FLAGS, PredictionSettings

_RESUME = ".regraft-resume"
_SHOWN_TO_LABEL = 10
# Before a shard is read, only its size tells how many images it holds. That decides whether to compile.
_BYTES_PER_ROW = 100_000


class BatchResult(NamedTuple):
    folder: str
    summary: BatchSummary
    drift: Drift


def folder_for(out: str, dated: bool) -> str:
    return f"{out}/{datetime.datetime.now(datetime.UTC):%Y-%m-%dT%H%M%SZ}" if dated else out


def list_inputs(model: FoundModel, paths: Sequence[str], settings: PredictionSettings) -> Listing:
    refuse_other_task(settings.task, model.card.task, model.name)
    if settings.explain:
        task_named(model.card.task).refuse_to_explain()
    with naming_other_task(model.card.task, *paths[:1]):
        task = task_named(model.card.task)
        options = model.card.reading_with(settings.only(task.settings))
        listing = task.inputs.list_inputs(paths, options)
    slice_by = options.only(TableOptions).as_trained(["slice_by"]).slice_by or ""
    return listing.with_reading(settings=listing.reading.settings | {"slice_by": slice_by})


def predict_batch(
    model: FoundModel, paths: Sequence[str], out: str, settings: PredictionSettings, work: str = ""
) -> BatchResult:
    """Predicts every input, and replaces the output in `out`.

    Args:
        model: The model, as `find_model` gives it.
        paths: The data.
        out: The folder to write, or with `dated` its parent.
        settings: How to read, and what to answer.
        work: A folder for what a killed run resumes from. By default, a hidden one in `out`.
    """
    out = storage.resolve(out)
    task = task_named(model.card.task)
    if settings.fail_on_drift:
        output.refuse_without_reference(model.folder)
    listing = list_inputs(model, paths, settings)
    outputs.refuse_outputs_inside(listing.locations(), out)
    for source in listing.sources[:5]:
        progress.note(f"Reading {source.location} as {source.about}")
        for warning in source.warnings:
            progress.note(f"Warning: {warning}")
    formatter = formatter_for(model.card, settings.threshold, settings.top_k)
    top_k = formatter.ranks
    options = settings.model_dump(include=set(LOADING_FLAGS))
    key = fingerprints.of_values(
        model.fingerprint(), fingerprints.of_code(), top_k, settings.explain, options, listing.locations()
    )
    with (
        _resume_folder(key[:16], out, work, settings.dated) as resume,
        output.replacing(folder := folder_for(out, settings.dated)) as staging,
    ):
        chunks = _predict(model, listing.with_versions(), resume, top_k, settings)
        outcomes = itertools.starmap(Picked, parts.gather(chunks))
        totals = results.write_predictions(task, listing, outcomes, formatter, staging)
        rows = len(totals.confidence) + len(totals.rejected)
        if all(source.rows is not None for source in listing.sources):  # a shard's are counted as it is read
            refuse_difference("The inputs", listing.rows(), rows, "predicting")
        if not totals.confidence:
            storage.remove_folder(resume)
            raise results.nothing_was_read(totals, paths)
        if totals.truncated:
            progress.note(f"Warning: {totals.truncated:,} of the inputs were too long, and were cut short.")
        every_class = bool(model.card.made_from.reading.classes)
        worth_labelling = selection.to_label(totals.candidates.best_first(), settings.to_label, every_class)
        unfamiliar, to_label = _write_picks(task, listing, totals, worth_labelling, staging)
        if settings.explain:
            results.write_explanations(task, totals, f"Why {model.name} answered as it did", staging)
        summary = BatchSummary(
            task=model.card.task,
            model=model.name,
            model_version=model.version,
            data=[settings.origin] if settings.origin else list(map(storage.resolve, paths)),
            time=datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds"),
            rows=rows,
            predicted=len(totals.confidence),
            rejected=len(totals.rejected),
            ignored=listing.ignored,
            abstained=totals.abstained,
            threshold=formatter.threshold,
            to_label_sha256=fingerprints.of_file(f"{staging}/{output.TO_LABEL}"),
        )
        baseline = DriftReference.read(model.folder) if totals.unfamiliarity else None
        (drift := totals.drift(baseline, formatter.classes)).write(staging)
        page = report.render(summary, totals, drift, baseline, formatter.classes, unfamiliar, to_label)
        storage.write_bytes(f"{staging}/{output.REPORT}", page)
        summary.write(staging)
    return BatchResult(folder, summary, drift)


@contextlib.contextmanager
def _resume_folder(key: str, out: str, work: str, dated: bool) -> Iterator[str]:
    """Yields the folder for the workers' parts, and removes it if the run succeeds."""
    root = f"{storage.resolve(work)}/predictions" if work else f"{out}/{_RESUME}"
    # Other runs may be at work beside a dated one, or in `work`. The same run twice takes turns.
    with storage.locked(f"{cache.path_for('locks-1', root, key)}.lock", root, wait=True):
        storage.make_private(root)  # its chunks hold whole URLs
        yield f"{root}/{key}"
        storage.remove_folder(f"{root}/{key}" if work or dated else root)


def _predict(
    model: FoundModel, listing: Listing, folder: str, top_k: int, settings: PredictionSettings
) -> list[str]:
    """Predicts whatever an earlier run has not left in `folder`. Returns the chunks' paths."""
    from regraft.data.beam import check_workers, is_shared
    from regraft.inference.batch import workers

    task = task_named(listing.task)
    flags = settings.beam
    address = model.folder
    # What lies in this machine's cache is on no disk that the workers share.
    is_unpacked = dask_cluster.is_named_in(flags) and any(source.archive for source in listing.sources)
    upload = is_shared(flags, folder) or is_unpacked
    check_workers(flags, folder, listing.samples(upload) if not is_unpacked else ())
    if flags:
        for name in model.files():
            storage.copy(f"{model.folder}/{name}", f"{(address := f'{folder}/model')}/{name}")
    numbered = enumerate(task.inputs.chunks(listing, f"{folder}/inputs" if upload else ""))
    chunks = storage.map_files(lambda pair: parts.save_chunk(folder, *pair), numbered, folder)
    kept = storage.map_files(lambda chunk: (parts.reusable(chunk), parts.total(chunk)), chunks, folder)
    left = [chunk for chunk, (done, total) in zip(chunks, kept, strict=True) if done != total]
    if done := sum(done for done, _ in kept):
        progress.note(f"Resuming after {plural(done, 'input')}")
    total = listing.rows() if all(source.rows is not None for source in listing.sources) else 0
    expected = total - done if total else listing.size() // _BYTES_PER_ROW
    work = workers.Work(
        listing.task, address, settings.only(task.settings), top_k, expected, settings.explain
    )
    if left:
        with progress.meter("Predicting", total, done, announce=True):
            workers.predict_chunks(left, work, flags)
    return chunks


def _write_picks(
    task: Task, listing: Listing, totals: results.Totals, to_label: list[Picked], folder: str
) -> tuple[report.Shown, report.Shown]:
    """Writes to_label.csv. Returns the most unfamiliar inputs and the first to label, for the report."""
    reader = task.inputs
    unfamiliar = totals.unfamiliar.best_first()
    picks = [*unfamiliar, *to_label]
    previews = {}
    cells = {}
    for index, item in results.read_again(task, picks):
        if index < len(unfamiliar) + _SHOWN_TO_LABEL:
            previews[index] = reader.preview(item), picks[index].outcome
        if index >= len(unfamiliar):
            cells[index] = reader.to_label(item, folder), picks[index].outcome
    results.write_to_label(
        reader.label_columns(listing.reading), listing.kept, (cells[index] for index in sorted(cells)), folder
    )
    return (
        [previews[index] for index in sorted(previews) if index < len(unfamiliar)],
        [previews[index] for index in sorted(previews) if index >= len(unfamiliar)],
    )
