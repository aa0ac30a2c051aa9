"""The check_inputs step: finds whatever can be known wrong before any work is done."""

import tempfile
import uuid
from dataclasses import dataclass

from regraft import progress, storage
from regraft import registry as registries
from regraft.checkpoints import strip
from regraft.data import accounting
from regraft.data.accounting import Account
from regraft.data.listing import Listing
from regraft.errors import Problems
from regraft.registry import addresses
from regraft.registry.entries import now
from regraft.settings import (
    CheckpointOptions,
    Mode,
    Settings,
    SourceOptions,
    TrainingOptions,
    WindowOptions,
)
from regraft.storage import fingerprints, outputs
from regraft.tasks import list_data, name_of_task, task_named
from regraft.tasks.base import Task


@dataclass(frozen=True)
class CheckedInputs:
    listing: str
    checkpoint: str
    checkpoint_fingerprint: str
    image_size: int
    code: str
    base: str  # stands for the checkpoint in a registry
    began: str


def check_inputs(
    task: Task,
    data: str,
    model: str,
    work: str,
    options: TrainingOptions,
    mode: Mode = "fine-tune",
    validation_data: str = "",
    test_data: str = "",
    stripping: CheckpointOptions | None = None,
    reading: SourceOptions | None = None,
    windowing: WindowOptions | None = None,
    registry: str = "",
) -> CheckedInputs:
    """Resolves the data and the model to values that change whenever their content does."""
    work, began = storage.resolve(work), now()
    problems = Problems()
    with problems.collect():
        listing = task.list_data(data, validation_data, test_data, reading or SourceOptions())
        outputs.refuse_outputs_inside(listing.locations(), work)
        task.check_data(listing)
    with problems.collect():
        model, base = _warm_start(model, registry)
        checked = check_model(
            task, model, options, stripping or CheckpointOptions(), windowing or WindowOptions(), mode
        )
    problems.raise_any()
    progress.note(f"{len(listing.files):,} file{'s' * (len(listing.files) > 1)}; {checked.about}")
    saved = listing.with_versions().save(work)
    return CheckedInputs(
        saved,
        checked.reference,
        checked.fingerprint,
        checked.size,
        _code(work),
        base or checked.fingerprint or model,
        began,
    )


def _warm_start(model: str, address: str) -> tuple[str, str]:
    """If the model is the run's own registry: its current model, and the checkpoint that began that line."""
    if not address:
        return model, ""
    (own := registries.named(address)).prepare()
    if not addresses.are_same(model, address):
        return model, ""
    if not (current := own.history().current):
        return own.current_model(), ""  # which says that there is none
    return f"{own.folder_of(current.number)}/model", current.inputs.checkpoint


def _code(work: str) -> str:
    """Vertex AI's cache never expires, and would offer the outputs of a run whose folder has been deleted."""
    if not storage.is_remote(work):
        return fingerprints.of_code()
    if not storage.is_file(token := f"{work}/cache-token"):
        storage.write_bytes(token, uuid.uuid4().hex.encode())
    return fingerprints.of_values(fingerprints.of_code(), storage.read_bytes(token).decode())


@dataclass(frozen=True)
class CheckedModel:
    reference: str
    fingerprint: str
    size: int
    about: str


def check_model(
    task: Task,
    model: str,
    options: TrainingOptions,
    stripping: CheckpointOptions,
    windowing: WindowOptions,
    mode: Mode,
) -> CheckedModel:
    if mode == "scratch":
        fit = task.check_model("", model, mode, options, windowing)
        return CheckedModel(model, "", fit.image_size, f"{model} from scratch, {fit.about}")
    with tempfile.TemporaryDirectory() as scratch:
        # A trial of the real thing, which finds all that the later step could.
        inspection = strip.inspect(model, stripping, task.OWN_HEAD)
        strip.write(inspection, scratch, stripping)
        fit = task.check_model(scratch, model, mode, options, windowing)
    found = inspection.checkpoint
    return CheckedModel(found.reference, found.fingerprint, fit.image_size, f"{model} {fit.about}")


@dataclass(frozen=True)
class CheckReport:
    listing: Listing | None
    account: Account | None
    model: str  # in words; empty unless one was named and is usable
    problems: list[str]  # each would stop a run


def check_data_and_model(settings: Settings) -> CheckReport:
    task = task_named(name := settings.task or name_of_task(settings.data))
    listing, account, model = None, None, ""
    problems = Problems()
    with problems.collect(), tempfile.TemporaryDirectory() as scratch:
        listing = list_data(name, settings.data, settings)
        account = task.account_for(listing, scratch, settings)
        with problems.collect():
            accounting.refuse_too_many_rejections(account, settings.max_rejected, "")
        if account.written:
            task.check_account(account, settings)
    if settings.model:
        with problems.collect():
            model = check_model(task, settings.model, settings, settings, settings, settings.mode).about
    return CheckReport(listing, account, model, problems.messages)
