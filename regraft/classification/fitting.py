"""The fit_classifier step: fits a head on features, and writes it with its backbone as a model folder."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from regraft import progress
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.classification import (
    few_labels,
    head_candidates,
    head_evidence,
    precision_target,
    small_data,
    timing,
)
from regraft.classification.evidence import Evidence, Strangers
from regraft.classification.features import Features, FeatureSample, backbone_of, read_sample
from regraft.classification.heads import ladder
from regraft.classification.heads.blending import NGRAM_TRIAL, Trial
from regraft.classification.heads.cross_validation import cross_validate
from regraft.classification.heads.head import Head
from regraft.classification.heads.head_search import ENOUGH_EXAMPLES, Choice, logits_of
from regraft.classification.heads.problem import Problem
from regraft.classification.heads.room import HeadRoom
from regraft.classification.judging import HeldOut
from regraft.classification.limits import MAX_FITTED_EXAMPLES
from regraft.classification.precision_target import Targets
from regraft.classification.timing import Extracted
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import FOLDS, TRAIN, VALIDATION, can_fold
from regraft.errors import RegraftError, join_first
from regraft.evaluation.leaderboard import Candidate, Leaderboard
from regraft.evaluation.measures import Measure
from regraft.evaluation.reference import MAX_VALIDATION_VECTORS, Observations, Reference, reference_size
from regraft.evaluation.scope import Scope, most_scope_weights
from regraft.model_card import Abstention, Epoch, Lineage, ModelCard, Score
from regraft.objectives import objective_for
from regraft.objectives.calibration import validation_limit
from regraft.objectives.folds import Folds
from regraft.records.manifest import NONE_VALIDATION, UNLABELLED_SPLIT
from regraft.settings import ClassifierOptions
from regraft.storage import outputs

_NO_SCORE = Score(value=0, loss=0)


class StartOptions(ClassifierOptions):
    """For a head that fine-tuning starts from, which may yet show a precision that the head cannot."""


class InnerOptions(StartOptions):
    """For a head that fine_tune fits to train with, which is no candidate."""


class FinalOptions(ClassifierOptions):
    """For a head that takes the place of a trained network, whose epochs its card still shows."""

    history: list[Epoch]
    training: dict[str, dict[str, Any]]  # its settings, by step
    board: Leaderboard = Leaderboard()  # how it did, or why it was passed over


class _Data(NamedTuple):
    folder: str
    features: Features
    examples: ExampleIndex
    inherited: Lineage
    joined: list[int]
    classifier: str
    measure: Measure
    extracted: Extracted


class _Fitted(NamedTuple):
    choice: Choice  # with _NO_SCORE, if there were too few labels for one
    seen: Observations
    rules: list[Abstention]
    folds: Folds | None
    candidates: list[Candidate]
    validation: HeldOut | None = None


class Assembled(NamedTuple):
    """A task's network with a fitted head."""

    network: dict[str, Any]  # its description, for the card
    last_block: int
    write: Callable[[ModelCard, Scope | None, str], None]  # the last is the folder


# Takes the backbone, the features, the head, whether that reads only n-grams, and the lower blocks to join.
Assembler = Callable[[str, Features, Head, bool, list[int]], Assembled]


def fit(
    features_folder: str, backbone: str, out: str, options: ClassifierOptions, assemble: Assembler
) -> ModelCard:
    """Fits a head on features, and writes it with its backbone as a model folder.

    Args:
        features_folder: The output of extract_features.
        backbone: The output of strip_head from which the features came.
        out: The folder to write.
        options: The kind of classifier, class weights, measure and seed.
        assemble: Puts a head on the task's network.

    Returns:
        The model's card.
    """
    features = Features.read(features_folder)
    room = head_room(features_folder, features, options)
    has_room = room.blends or (room.holds_ngrams() and _may_drop_backbone(options))
    if not (options.tries_ngrams() and has_room):
        features = features.model_copy(update={"ngrams": features.ngrams * features.ngrams_only})
    backbone = backbone_of(features_folder, backbone)
    stripped = StrippedCheckpoint.read(backbone)
    made_from = features.made_from
    stripped_alike = stripped.settings().items() <= made_from.settings.items()
    if stripped.fingerprint != made_from.checkpoint_fingerprint or not stripped_alike:
        raise RegraftError(
            f"These features came from {made_from.checkpoint}, not from this backbone.\n"
            "Give extract_features and fit_classifier the same one, stripped in the same way."
        )
    classifier = options.classifier or "svm"
    # The network joins them even for a head that reads only the last, so that cached vectors serve it.
    joined = features.joined_blocks if classifier == "auto" or isinstance(options, InnerOptions) else []
    examples = ExampleIndex.read(features_folder)
    inherited = Lineage.inherited(backbone)
    is_start = isinstance(options, StartOptions) and small_data.may_fine_tune(features, options)
    is_final = features.cross_validated and not is_start
    measure = objective_for(features).measure(options.measure, options.class_weights)
    extracted = Extracted.beside(features_folder)
    kinds = "" if features.ngrams_only else classifier
    data = _Data(features_folder, features, examples, inherited, joined, kinds, measure, extracted)
    choice, seen, rules, folds, candidates, held_out = (_on_every_example if is_final else _on_splits)(
        data, options
    )

    ngrams_only = choice.trial == NGRAM_TRIAL
    assembled = assemble(backbone, features, choice.head, ngrams_only, joined)
    reads = _blocks_read(choice, [*joined, assembled.last_block])
    tried = options.board if isinstance(options, FinalOptions) else extracted.board
    board = (
        Leaderboard(candidates=candidates) if isinstance(options, InnerOptions) else tried.plus(candidates)
    )
    is_scored = choice.score != _NO_SCORE
    progress.note(_describe(choice, reads if joined else "", measure.name, is_final))
    chosen: dict[str, object] = {
        "classifier": classifier,
        "c": choice.trial.c,
        "class_weights": options.class_weights,
    }
    if classifier == "auto":
        chosen |= {"head": choice.trial.kind.name, "head_reads": "n-grams" if ngrams_only else reads}
    if choice.trial.ngram_share:
        chosen["ngram_share"] = choice.trial.ngram_share
    history, training = (options.history, options.training) if isinstance(options, FinalOptions) else ([], {})
    settings = made_from.settings | training | {"fit_classifier": chosen}
    made_from = made_from.model_copy(update={"seed": options.seed, "settings": settings})
    card = ModelCard.create(
        task=features.task,
        labels=features.labels,
        network=assembled.network,
        made_from=made_from.with_versions(),
        history=history or [Epoch(epoch=0, steps=0, train_loss=None, validation=choice.score)] * is_scored,
        best_epoch=0,
        measure=measure.name,
        **objective_for(features).card_fields(rules, seen.thresholds),
        scoped=bool(seen.scope),
    )
    with outputs.staged(out, ModelCard.FILE) as staging:
        assembled.write(card, seen.scope, staging)
        examples.lineage_after(inherited, features.pool if is_final else "").write(staging)
        Reference.write(seen, staging)
        if folds:
            folds.write(staging)
        if held_out and isinstance(options, StartOptions):
            held_out.write(staging)
        board.write(staging)
        card.write(staging)
    return card


def head_room(folder: str, features: Features, options: ClassifierOptions) -> HeadRoom:
    """Returns what the limits leave for a head, beside any scope."""
    has_scope = Targets.of(options, features) and objective_for(features).has_scope
    extracted = Extracted.beside(folder)
    return extracted.room.less(most_scope_weights(len(features.labels), extracted.width) if has_scope else 0)


def _affordable(folder: str, options: ClassifierOptions) -> float:
    """Returns how many examples there is time to fit heads on."""
    seconds = options.seconds - timing.to_finish(Extracted.beside(folder).build_seconds, False)
    return seconds / timing.SECONDS_PER_FITTED_EXAMPLE


def read_problems(
    folder: str, features: Features, joined: list[int], options: ClassifierOptions
) -> tuple[dict[str, FeatureSample], tuple[Problem, Problem]]:
    """Reads as much of the train and validation splits as there is time and room for."""
    most = min(MAX_FITTED_EXAMPLES, max(_affordable(folder, options), timing.FEWEST_FITTED))
    limits = {TRAIN: int(most), VALIDATION: validation_limit(len(features.labels))}
    samples = {name: read_sample(folder, features, name, n, bool(joined)) for name, n in limits.items()}
    train, validation = (_problem(sample, folder, features, joined, options) for sample in samples.values())
    return samples, (train, validation)


def _on_splits(data: _Data, options: ClassifierOptions) -> _Fitted:
    """Fits a head on the train split, and calibrates it on the validation split."""
    features = data.features
    samples, (train, validation) = read_problems(data.folder, features, data.joined, options)
    for name, sample in samples.items():
        if len(sample.labels) < (total := features.split(name).records):
            progress.note(
                f"The head uses a sample of {len(sample.labels):,} of the {total:,} {name} {features.noun}s"
            )
    if len(np.unique(train.labels, axis=0)) < 2:
        raise RegraftError("The train split holds only one class. Add examples of at least one more.")
    if features.made_from.reading.classes and data.classifier == "auto":
        train = few_labels.with_guides(train, data.folder, features)
    # A fold whose examples lack their n-grams would misjudge any head that reads them.
    is_foldable = len(train.labels) <= features.most_with_ngrams()
    use_folds = is_foldable and _affordable(data.folder, options) > 4 * len(train.labels)
    groups = _groups(data, samples)
    climbed = ladder.climb(
        data.classifier, train, validation, groups, data.measure, _may_drop_backbone(options), use_folds
    )
    choice = climbed.choice
    candidates = head_candidates.on_splits(data.extracted, climbed, len(validation.labels))
    rules: list[Abstention] = []
    scope = None
    if targets := Targets.of(options, features):
        numbers = [
            precision_target.group_numbers(data.examples, split, sample.positions, data.inherited)
            for split, sample in samples.items()
        ]
        # Without their groups, training examples cannot be held out from one another.
        folded = numbers[0] if is_foldable and data.examples.group_keys(TRAIN) is not None else None
        held_apart = folded, numbers[1], targets.by_class, _strangers(data, choice, options)
        evidence = head_evidence.of_head(choice, train, validation, features.labels, *held_apart)
        rules = _meet_target(
            evidence, targets, isinstance(options, StartOptions) and not features.ngrams_only
        )
        scope = evidence.scope if rules else None
    held_out = HeldOut(logits_of(choice.head, validation), validation.labels)
    if choice.trial == NGRAM_TRIAL:
        train, validation = train.sketched(), validation.sketched()
    seen = _observe(train, validation, held_out.logits, rules).scoped(scope, held_out.logits)
    return _Fitted(choice, seen, rules, None, candidates, held_out)


def _strangers(data: _Data, choice: Choice, options: ClassifierOptions) -> Strangers | None:
    features = data.features
    if NONE_VALIDATION not in features.splits:
        return None
    limit = validation_limit(len(features.labels))
    sample = read_sample(data.folder, features, NONE_VALIDATION, limit, bool(data.joined))
    problem = _problem(sample, data.folder, features, data.joined, options)
    seen = head_evidence.as_seen(problem, choice).vectors[:]
    return Strangers(logits_of(choice.head, problem), seen, precision_target.share_of_strangers(features))


def _on_every_example(data: _Data, options: ClassifierOptions) -> _Fitted:
    """Cross-validates a head, and fits it on all the splits."""
    features = data.features
    sample = read_sample(data.folder, features, features.pool, MAX_FITTED_EXAMPLES, bool(data.joined))
    pool = _problem(sample, data.folder, features, data.joined, options)
    pool = few_labels.with_guides(pool, data.folder, features) if data.classifier == "auto" else pool
    began = time.monotonic()
    inseparable = small_data.inseparable(data.examples, features.pool)
    if pool.guided and not (can_fold(inseparable.tolist()) and len(np.unique(pool.labels)) > 1):
        return _from_names(data, pool)
    result = cross_validate(data.classifier, pool, inseparable, data.measure, _may_drop_backbone(options))
    candidates = head_candidates.on_folds(data.extracted, result, time.monotonic() - began)
    groups = precision_target.group_numbers(data.examples, features.pool, sample.positions, data.inherited)
    folded = small_data.Folded(result, pool, features.labels, groups, Targets.of(options, features))
    evidence = folded.evidence()
    rules = _meet_target(evidence, folded.targets, False) if evidence and folded.targets else []
    seen = folded.observe(rules, evidence.scope if evidence else None)
    if UNLABELLED_SPLIT in features.splits and pool.guided and not (rules or result.choice.head.ngrams):
        seen = few_labels.observe(pool, result.choice.head)
    folds = folded.stored(list(data.examples.digests(features.pool)))
    return _Fitted(result.choice, seen, rules, folds, candidates)


def _from_names(data: _Data, pool: Problem) -> _Fitted:
    began = time.monotonic()
    kind, head = few_labels.unscored_head(pool)
    candidate = head_candidates.unscored(data.extracted, head, time.monotonic() - began)
    choice = Choice(Trial(kind, False, kind.grid[0]), head, _NO_SCORE)
    return _Fitted(choice, few_labels.observe(pool, head), [], None, [candidate])


def _may_drop_backbone(options: ClassifierOptions) -> bool:
    return options.searches("model", "mode")


def _problem(
    sample: FeatureSample, folder: str, features: Features, joined: list[int], options: ClassifierOptions
) -> Problem:
    return Problem(
        sample.vectors,
        sample.labels,
        classes=len(features.labels),
        block_width=sample.vectors.shape[1] // (len(joined) + 1),
        balanced=options.class_weights,
        seed=options.seed,
        objective=objective_for(features),
        ngrams=sample.ngrams,
        room=head_room(folder, features, options),
    )


def _meet_target(evidence: Evidence, targets: Targets, is_start: bool) -> list[Abstention]:
    """Returns the head's thresholds. A start that is short of the target has those of its highest one."""
    target = targets.overall
    if rules := evidence.rules(target):
        progress.note(evidence.describe(rules))
        return rules
    if not (is_start and evidence.validation_could_show(target)):
        raise evidence.refusal(target)
    progress.note(f"The head alone cannot show a precision of {targets.highest:g}, so fine-tuning must")
    highest = evidence.highest(target)
    return evidence.rules(highest) if highest else []


def _observe(
    train: Problem, validation: Problem, logits: np.ndarray, rules: list[Abstention]
) -> Observations:
    features = (
        train.vectors[: reference_size(train.classes)][:, -train.block_width :],
        validation.vectors[:MAX_VALIDATION_VECTORS][:, -train.block_width :],
    )
    return train.objective.observe(features, logits, validation.labels, rules)


def _groups(data: _Data, samples: dict[str, FeatureSample]) -> list[str] | None:
    """Returns a key for each sampled example, if cross-validation may need them and can be trusted.

    It cannot where the backbone was trained on most of them.
    """
    if len(samples[VALIDATION].labels) >= ENOUGH_EXAMPLES:
        return None
    known = precision_target.group_numbers(data.examples, TRAIN, samples[TRAIN].positions, data.inherited) < 0
    groups = []
    for split, sample in samples.items():
        if known.mean() > 0.5 or (keys := data.examples.group_keys(split)) is None:
            return None
        wanted = set(sample.positions)
        groups += [key for position, key in enumerate(keys) if position in wanted]
    return groups


def _blocks_read(choice: Choice, numbers: list[int]) -> str:
    return (
        f"blocks {join_first(map(str, numbers), len(numbers))}" if choice.trial.joined else "the last block"
    )


def _describe(choice: Choice, blocks: str, measure: str, is_final: bool) -> str:
    trial = choice.trial
    reads = f" on {blocks}," if blocks else ""
    folds = f"; cross-validated {choice.cross_validated.value:.4f}" if choice.cross_validated else ""
    blend = f", and n-grams for {trial.ngram_share:.0%}" if trial.ngram_share else ""
    head = f"{trial.kind.name}{reads} with C = {trial.c:g}{blend}"
    if choice.score == _NO_SCORE:
        return f"{head}: there are too few labels to choose or to score it"
    if is_final:
        return f"{head}: chosen by {FOLDS}-fold cross-validation, and fitted on every example"
    return f"{head}: validation {measure} {choice.score.value:.4f}{folds}"
