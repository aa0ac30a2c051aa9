"""The fit_classifier step: fits a head on features, and writes it with its backbone as a model folder."""

import numpy as np
from scipy import special

from regraft import progress
from regraft.backbones.vision.base import Architecture, KernelShape
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import TRAIN, VALIDATION
from regraft.errors import RegraftError, join_first
from regraft.evaluation import abstention, measures
from regraft.evaluation.calibration import validation_limit
from regraft.evaluation.reference import MAX_VALIDATION_VECTORS, Observations, Reference, reference_size
from regraft.model_card import Epoch, Lineage, ModelCard
from regraft.settings import ClassifierOptions
from regraft.storage import outputs
from regraft.tasks.images.features.dataset import Features, Sample, read_sample
from regraft.tasks.images.features.head_search import ENOUGH_EXAMPLES, Choice, choose_head, logits_of
from regraft.tasks.images.features.problem import Problem
from regraft.tasks.images.limits import MAX_FITTED_IMAGES
from regraft.tasks.images.model import export
from regraft.tasks.images.model.network import Network


def fit_classifier(
    features_folder: str, backbone: str, out: str, options: ClassifierOptions, saved_model: bool = True
) -> ModelCard:
    """Fits a head on features, and writes it with its backbone as a model folder.

    Args:
        features_folder: The output of extract_features.
        backbone: The output of strip_head from which the features came.
        out: The folder to write.
        options: The kind of classifier, class weights, measure and seed.
        saved_model: Whether to export a SavedModel, which is slow, and of no use if fine-tuning follows.

    Returns:
        The model's card.
    """
    features = Features.read(features_folder)
    stripped, made_from = StrippedCheckpoint.read(backbone), features.made_from
    stripped_alike = stripped.settings().items() <= made_from.settings.items()
    if stripped.fingerprint != made_from.checkpoint_fingerprint or not stripped_alike:
        raise RegraftError(
            f"These features came from {made_from.checkpoint}, not from this backbone.\n"
            "Give extract_features and fit_classifier the same one, stripped in the same way."
        )
    classifier = options.classifier or "svm"
    # The network joins them even for a head that reads only the last, so that cached vectors serve it.
    joined = features.joined_blocks if classifier == "auto" else []
    limits = {TRAIN: MAX_FITTED_IMAGES, VALIDATION: validation_limit(len(features.labels))}
    samples = {
        name: read_sample(features_folder, features, name, n, bool(joined)) for name, n in limits.items()
    }
    for name, sample in samples.items():
        if len(sample.labels) < (total := features.split(name).records):
            progress.note(f"The head uses a sample of {len(sample.labels):,} of the {total:,} {name} images")
    train, validation = (_problem(sample, features, joined, options) for sample in samples.values())
    if len(np.unique(train.labels)) < 2:
        raise RegraftError("The train split holds only one class. Add examples of at least one more.")
    examples = ExampleIndex.read(features_folder)
    measure = measures.for_classifier(options.measure, options.class_weights)
    choice = choose_head(classifier, train, validation, _groups(examples, samples), measure)

    centres = choice.head.centres
    kernel = centres and KernelShape(inputs=len(centres.mean), centres=centres.directions.shape[1])
    architecture = features.architecture.model_copy(update={"joined_blocks": joined, "kernel": kernel})
    progress.note(_describe(choice, architecture, measure.name))
    network = Network.pretrained(architecture, backbone, len(features.labels))
    network.set_head(choice.head)
    chosen: dict[str, object] = {
        "classifier": classifier,
        "c": choice.trial.c,
        "class_weights": options.class_weights,
    }
    if classifier == "auto":
        chosen |= {"head": choice.trial.kind.name, "head_reads": _blocks_read(choice, architecture)}
    settings = made_from.settings | {"fit_classifier": chosen}
    made_from = made_from.model_copy(update={"seed": options.seed, "settings": settings})
    seen = _observe(choice, train, validation)
    threshold = abstention.for_model(seen, options.target_precision)
    card = ModelCard(
        format_version=ModelCard.version_for(architecture.model_dump(), threshold),
        task=features.task,
        labels=features.labels,
        network=architecture.model_dump(),
        made_from=made_from.with_versions(),
        history=[Epoch(epoch=0, steps=0, train_loss=None, validation=choice.score)],
        best_epoch=0,
        measure=measure.name,
        abstention=threshold,
    )
    with outputs.staged(out, ModelCard.FILE) as staging:
        export.write_network(network, features.labels, staging, saved_model)
        Lineage.inherited(backbone).add(examples.digests(TRAIN), examples.digests(VALIDATION)).write(staging)
        Reference.write(seen, len(features.labels), staging)
        card.write(staging)
    return card


def _problem(sample: Sample, features: Features, joined: list[int], options: ClassifierOptions) -> Problem:
    classes, width = len(features.labels), sample.vectors.shape[1] // (len(joined) + 1)
    return Problem(sample.vectors, sample.labels, classes, width, options.class_weights, options.seed)


def _observe(choice: Choice, train: Problem, validation: Problem) -> Observations:
    probabilities = special.softmax(logits_of(choice.head, validation).astype(np.float64), axis=1)
    return Observations(
        train.vectors[: reference_size(train.classes)][:, -train.block_width :],
        validation.vectors[:MAX_VALIDATION_VECTORS][:, -train.block_width :],
        probabilities.max(axis=1),
        probabilities.argmax(axis=1),
        validation.labels,
    )


def _groups(examples: ExampleIndex, samples: dict[str, Sample]) -> list[str] | None:
    """Returns a key for each sampled example, if cross-validation may need them."""
    groups = []
    for split, sample in samples.items():
        if len(samples[VALIDATION].labels) >= ENOUGH_EXAMPLES or (keys := examples.group_keys(split)) is None:
            return None
        wanted = set(sample.positions)
        groups += [key for position, key in enumerate(keys) if position in wanted]
    return groups


def _blocks_read(choice: Choice, architecture: Architecture) -> str:
    numbers = [*architecture.joined_blocks, architecture.blocks]
    return (
        f"blocks {join_first(map(str, numbers), len(numbers))}" if choice.trial.joined else "the last block"
    )


def _describe(choice: Choice, architecture: Architecture, measure: str) -> str:
    trial = choice.trial
    reads = f" on {_blocks_read(choice, architecture)}," if architecture.joined_blocks else ""
    folds = f"; cross-validated {choice.cross_validated.value:.4f}" if choice.cross_validated else ""
    return (
        f"{trial.kind.name}{reads} with C = {trial.c:g}: validation {measure} {choice.score.value:.4f}{folds}"
    )
