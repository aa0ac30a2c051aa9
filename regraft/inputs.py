"""The check_inputs step: finds whatever can be known wrong before any work is done."""

import tempfile
from dataclasses import dataclass

from regraft import fingerprints, outputs, progress, storage
from regraft.checkpoints import strip
from regraft.errors import Problems
from regraft.listing import Listing
from regraft.settings import CheckpointOptions, TrainingOptions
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
) -> CheckedInputs:
    """Resolves the data and the model to values that change whenever their content does."""
    work = storage.resolve(work)
    problems = Problems()
    with problems.collect():
        listing = task.list_data(data, validation_data, test_data)
        outputs.refuse_outputs_inside(listing.roots, work)
        task.check_data(listing)
    with problems.collect(), tempfile.TemporaryDirectory() as scratch:
        reference, fingerprint = model, ""
        if not from_scratch:
            # A trial of the real thing, which finds all that the later step could.
            stripping = stripping or CheckpointOptions()
            inspection = strip.inspect(model, stripping)
            strip.write(inspection, scratch, stripping)
            reference, fingerprint = inspection.checkpoint.reference, inspection.checkpoint.fingerprint
        size = task.check_model("" if from_scratch else scratch, model, options)
    problems.raise_any()
    progress.note(f"{len(listing.files):,} files; {model} at {size} px")
    return CheckedInputs(listing.save(work), reference, fingerprint, size, fingerprints.of_code())


def find_listing(data: str, task: str) -> Listing:
    """Reads a listing that check_inputs stored, or lists plain data now."""
    path = storage.resolve(data)
    return Listing.read(path) if Listing.is_in(path) else task_named(task).list_data(data, "", "")
