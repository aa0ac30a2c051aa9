"""The check_inputs step and regraft check: both find what can be known wrong before any work is done."""

import contextlib
import tempfile
import uuid
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from regraft import clock, progress, storage, tracking
from regraft import registry as registries
from regraft.checkpoints import locate, strip
from regraft.data import doubts, refusals
from regraft.data.accounting import Account
from regraft.data.listing import Listing
from regraft.errors import Problems, RegraftError, plural
from regraft.evaluation.run_outputs import forget_verdict
from regraft.inference.export.formats import FORMATS
from regraft.model_card import Lineage, ModelCard
from regraft.registry import addresses
from regraft.registry.entries import now
from regraft.steps._artifacts import Artifact, data_in, refuse_without_data
from regraft.steps._context import forget_failure, read_settings, step
from regraft.steps._generations import save_listing
from regraft.storage import fingerprints, outputs, urls
from regraft.tasks import detect_task, list_data, task_named, vertex_metrics
from regraft.tasks.loading import Task
from regraft.tasks.settings import Settings, TaskSettings


class CheckedInputs(NamedTuple):
    """The component's outputs. A compiled pipeline fails unless it gets exactly these."""

    listing: str
    checkpoint: str
    checkpoint_fingerprint: str
    image_size: int
    code: str
    base: str  # stands for the checkpoint in a registry
    began: str
    settings: str = ""


@dataclass(frozen=True)
class CheckedModel:
    reference: str
    fingerprint: str
    image_size: int
    description: str
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class CheckReport:
    listing: Listing | None
    account: Account | None
    model: str  # its description; empty unless one was named and is usable
    problems: list[str]  # each would stop a run
    warnings: list[str]  # the account's, and those about the model and the settings


@step
def run(
    task: str,
    data: str,
    model: str,
    work: str,
    registry: str,
    results: str,
    recorded: str,
    mlflow: str = "",
    dataset: Artifact = None,
    validation_dataset: Artifact = None,
    test_dataset: Artifact = None,
    **settings: Any,
) -> CheckedInputs:
    forget_failure()
    forget_verdict(results)
    data = refuse_without_data(data_in(dataset, data, is_for_later_steps=True))
    for name, artifact in (("validation_data", validation_dataset), ("test_data", test_dataset)):
        settings[name] = data_in(artifact, settings.get(name, ""), name, is_for_later_steps=True)
    options = read_settings(TaskSettings, **settings)
    if mlflow:
        tracking.refuse_if_not_installed()
    with clock.of_step(work, options.seconds, is_first=True, owed=tracking.USUAL_SECONDS * bool(mlflow)):
        checked = check_inputs(task, data, model, work, options, registry)
    lines = (line if "=" in line else f"{line}={settings[line]}" for line in recorded.split("\n") if line)
    return checked._replace(settings="\n".join(line.replace("\n", "\\n") for line in lines))


def check_inputs(
    task: str, data: str, model: str, work: str, options: TaskSettings, registry: str = ""
) -> CheckedInputs:
    """Resolves the data and the model to values that change whenever their content does."""
    chosen = task_named(task)
    work = storage.resolve(work)
    began = now()
    problems = Problems()
    listing = None
    with problems.collect():
        listing = list_data(task, data, _as_last_trained(options, task, registry))
        outputs.refuse_outputs_inside(listing.locations(), work)
        chosen.refuse_unfit(listing, options)
    with problems.collect(), tempfile.TemporaryDirectory() as backbone:
        model, base = _warm_start(model, registry)
        checked = _check_model(chosen, model, options, backbone)
    if options.has_limits:
        with problems.collect():
            FORMATS["onnx"].refuse_if_not_installed()
    if options.measure:
        with problems.collect():
            chosen.measure(options.measure, listing)
    problems.raise_any()
    assert listing
    progress.note(f"{plural(len(listing.files), 'file')}; {checked.description}")
    for warning in checked.warnings:
        progress.note(f"Warning: {warning}")
    reference = checked.reference
    listing = listing.with_versions()
    return CheckedInputs(
        listing=save_listing(listing, work) if registry and storage.is_bucket(work) else listing.save(work),
        # strip_head must fetch it too, and has only its parameters unless a runner passes the secrets on.
        checkpoint=reference if reference in urls.inherited() else urls.whole(reference),
        checkpoint_fingerprint=checked.fingerprint,
        image_size=checked.image_size,
        code=_cache_salt(work),
        base=base or checked.fingerprint or model,
        began=began,
    )


def _as_last_trained(options: TaskSettings, task: str, address: str) -> TaskSettings:
    """Has the data read as that of the registry's current model was, wherever the user does not say."""
    card = current_card(address, task)
    return options.model_copy(update={"trained": card.reading()}) if card else options


def current_card(address: str, task: str) -> ModelCard | None:
    """Returns that of a registry's current model, if there is one for this task."""
    # A registry that is new or damaged is another step's concern.
    with contextlib.suppress(RegraftError, OSError):
        if address:
            registry = registries.named(address, vertex_metrics=vertex_metrics)
            card = ModelCard.read(f"{registry.folder_of(registry.current_version().number)}/model")
            return card if card.task == task else None
    return None


def _warm_start(model: str, address: str) -> tuple[str, str]:
    """If the model is the run's own registry, returns its current model and that lineage's checkpoint."""
    if not address:
        return model, ""
    (registry := registries.named(address, vertex_metrics=vertex_metrics)).prepare()
    if not addresses.are_same(model, address):
        return model, ""
    current = registry.current_version()
    return f"{registry.folder_of(current.number)}/model", current.inputs.checkpoint


def _cache_salt(work: str) -> str:
    """Vertex AI's cache never expires, and would offer the outputs of a run whose folder has been deleted."""
    if not storage.is_remote(work):
        return fingerprints.of_code()
    if not storage.is_file(token_file := f"{work}/cache-token"):
        storage.write_bytes(token_file, uuid.uuid4().hex.encode())
    return fingerprints.of_values(fingerprints.of_code(), storage.read_bytes(token_file).decode())


def _check_model(task: Task, model: str, options: TaskSettings, backbone: str) -> CheckedModel:
    """Checks a model by a trial run of strip_head into `backbone`, which finds whatever that step could."""
    if options.mode == "scratch":
        summary = task.backbone.check("", model, options.only(task.settings))
        return CheckedModel(model, "", summary.image_size, f"{model} from scratch, {summary.description}")
    inspection = strip.inspect(model, options, task.own_head, task.backbone.check_config)
    strip.write(inspection, backbone, options)
    summary = task.backbone.check(backbone, model, options.only(task.settings))
    source = inspection.checkpoint
    description = f"{model} {summary.description}"
    if source.files and ModelCard.is_in(folder := locate.folder_of(source)):
        Lineage.of_model(folder)  # without it, the new model's scores would count examples that it knows
    warnings = tuple(inspection.warnings)
    return CheckedModel(source.reference, source.fingerprint, summary.image_size, description, warnings)


def check_data_and_model(settings: Settings) -> CheckReport:
    """Reads all the data, and finds every problem with it and the model. Nothing is written or trained."""
    task = task_named(name := settings.task or detect_task(settings.data, settings))
    listing = None
    account = None
    model = None
    problems = Problems()
    others = Problems()
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as backbone:
        if settings.model:
            with others.collect():
                model = _check_model(task, settings.model, settings, backbone)
        with problems.collect():
            listing = list_data(name, settings.data, settings)
            account = _account_for(task, listing, scratch, settings, backbone if model else "")
            with problems.collect():
                refusals.refuse_too_many_rejections(account, settings.max_rejected, "")
            with problems.collect():
                doubts.refuse(account.doubts, settings)
            if account.written:
                task.objective_for(account).refuse_untrainable(account, settings)
                if settings.target_precision or settings.class_precision:
                    from regraft.classification.precision_target import refuse_too_few_rows

                    refuse_too_few_rows(account, settings, has_head=settings.mode != "scratch")
    warnings = [*doubts.allowed(account.doubts, settings), *account.warnings] if account else []
    warnings += model.warnings if model else ()
    with others.collect():
        settings.refuse_unsuited(name)
    description = model.description if model else ""
    return CheckReport(listing, account, description, problems.messages + others.messages, warnings)


def _account_for(task: Task, listing: Listing, scratch: str, settings: Settings, backbone: str) -> Account:
    """Reads all the data, with the vocabulary that a run would use if the task needs one."""
    has_head = settings.mode != "scratch"
    settings = settings.model_copy(update={"search": settings.with_defaults_of(task.name).search})
    if backbone or not task.needs_backbone:
        return task.account_for(listing, scratch, settings, backbone, has_head)
    from regraft.tokens.encoders import download_vocabulary

    if not (settings.model or settings.vocab_file or settings.bert_config_file):
        with contextlib.suppress(RegraftError, OSError):
            backbone = download_vocabulary(task.defaults["fine-tune"]["model"])
    account = task.account_for(listing, scratch, settings, backbone, has_head)
    if backbone:
        return account
    unchecked = (
        "Not checked: unknown tokens, and what is cut short or fits in no window. "
        "That needs a model's vocabulary, so name a usable one with --model."
    )
    return replace(account, warnings=[*account.warnings, unchecked])
