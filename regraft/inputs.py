"""The check_inputs step: finds whatever can be known wrong before any work is done."""

import tempfile
from dataclasses import dataclass

from regraft import fingerprints, outputs, progress, storage
from regraft.checkpoints import strip
from regraft.errors import Problems
from regraft.listing import Listing
from regraft.settings import CheckpointOptions, SourceOptions, TrainingOptions
from regraft.task import Task, task_named


@dataclass(frozen=True)
class CheckedInputs:
    listing: str
    checkpoint: str
    checkpoint_fingerprint: str
    image_size: int
    code: str


def check_inputs(
    task: Task,
    data: str,
    model: str,
    work: str,
    options: TrainingOptions,
    from_scratch: bool = False,
    validation_data: str = "",
    test_data: str = "",
    stripping: CheckpointOptions | None = None,
    reading: SourceOptions | None = None,
) -> CheckedInputs:
    """Resolves the data and the model to values that change whenever their content does."""
    work = storage.resolve(work)
    problems = Problems()
    with problems.collect():
        listing = task.list_data(data, validation_data, test_data, reading or SourceOptions())
        outputs.refuse_outputs_inside(listing.locations(), work)
        task.check_data(listing)
    with problems.collect():
        checked = check_model(task, model, options, stripping or CheckpointOptions(), from_scratch)
    problems.raise_any()
    progress.note(f"{len(listing.files):,} files; {checked.about}")
    saved = listing.with_versions().save(work)
    return CheckedInputs(saved, checked.reference, checked.fingerprint, checked.size, fingerprints.of_code())


@dataclass(frozen=True)
class CheckedModel:
    reference: str
    fingerprint: str
    size: int
    about: str


def check_model(
    task: Task, model: str, options: TrainingOptions, stripping: CheckpointOptions, from_scratch: bool
) -> CheckedModel:
    if from_scratch:
        size = task.check_model("", model, options)
        return CheckedModel(model, "", size, f"{model} from scratch, at {size} px")
    with tempfile.TemporaryDirectory() as scratch:
        # A trial of the real thing, which finds all that the later step could.
        inspection = strip.inspect(model, stripping)
        strip.write(inspection, scratch, stripping)
        size = task.check_model(scratch, model, options)
    found = inspection.checkpoint
    return CheckedModel(found.reference, found.fingerprint, size, f"{model} at {size} px")


def find_listing(data: str, task: str) -> Listing:
    """Reads a listing that check_inputs stored, or lists plain data now."""
    path = storage.resolve(data)
    return (
        Listing.read(path)
        if Listing.is_in(path)
        else task_named(task).list_data(data, "", "", SourceOptions())
    )
