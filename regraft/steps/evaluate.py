"""The evaluate step, and regraft evaluate."""

import itertools
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from regraft import progress, storage
from regraft.data import doubts
from regraft.data.example_index import ExampleIndex
from regraft.data.listing import Listing
from regraft.data.row_counts import refuse_difference
from regraft.data.splits import FOLDS, TEST, TRAIN, UNSPLIT, VALIDATION
from regraft.errors import RegraftError, join_first
from regraft.evaluation import paired, run_outputs, slices
from regraft.evaluation.leaderboard import Leaderboard
from regraft.evaluation.measures import Measure
from regraft.evaluation.metrics import Evaluation, Metrics, RecordsAddress, Scorer, left_out, subject_of
from regraft.inference.load import model_folder
from regraft.model_card import Lineage, ModelCard
from regraft.objectives.base import Objective
from regraft.objectives.class_scores import ClassificationScores
from regraft.objectives.folds import Folds
from regraft.records.manifest import UNLABELLED_SPLIT, Manifest
from regraft.registry.entries import Origin
from regraft.steps._artifacts import Artifact, local_copy, location, work_beside, write_metadata
from regraft.steps._context import read_settings, step
from regraft.steps.report import RunContext, write_report
from regraft.storage import outputs
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks import DEFAULT_TASK, detect_task, refuse_other_task, task_named
from regraft.tasks.base import Model
from regraft.tasks.settings import EvaluateOptions, TaskSettings
from regraft.tasks.unseen import unseen_rows


@step
def run(
    model: Artifact,
    records: Artifact,
    evaluation: Artifact,
    metrics: Artifact,
    confusion: Artifact,
    split: str,
    work: str,
    feature_cache_gb: float,
    **settings: Any,
) -> None:
    cache = FeatureCache(work_beside(records, work), feature_cache_gb)
    address = next(filter(storage.is_bucket, (location(records), records.uri)), "")
    folders = local_copy(model), location(records), location(evaluation)
    result = evaluate(*folders, split, read_settings(TaskSettings, **settings), cache, address)
    for name, value in result.headline().items():
        metrics.log_metric(name, value)
    if matrix := result.small_confusion():
        confusion.log_confusion_matrix(matrix.labels, matrix.counts)
    write_metadata(metrics)
    write_metadata(confusion)


def evaluate(
    model: str,
    records: str,
    out: str,
    split: str = TEST,
    options: TaskSettings | None = None,
    cache: FeatureCache = FeatureCache(),
    records_address: str = "",
) -> Evaluation:
    """Scores the model as it was saved, not as it stood in memory.

    The scores leave out what the model or an ancestor was trained or validated on. Those of the train or
    the validation split, which are asked for on purpose, cover every example. A head that was
    cross-validated on these records has no test split, and is scored on all of them by its folds.

    Args:
        model: A local model folder.
        records: A folder of records, here or in a bucket.
        out: The folder to write.
        split: The split to score.
        options: Overrides for the model's settings.
        cache: Frozen features.
        records_address: Where the records lie in a bucket, for regraft compare to find them.
    """
    task = (card := ModelCard.read(model)).task
    refuse_other_records(task, manifest := Manifest.read(records))
    examples = ExampleIndex.read(records)
    is_own_data = card.made_from.data_fingerprint == manifest.fingerprint
    has_no_test = split == TEST and is_own_data and not manifest.tested_apart
    by_folds = has_no_test and Folds.is_in(model)
    if has_no_test and not card.history and manifest.reading.classes:
        return _without_score(
            model, records, out, cache, options, f"{2 * FOLDS} labelled examples of two classes or more"
        )
    scored = UNSPLIT if by_folds else split
    count = sum(1 for _ in examples.digests(scored))
    refuse_difference(f"The {scored} split", manifest.split(scored).examples, count, "indexing")
    fair = _fair_rows(records, manifest) if by_folds else range(count)
    if not fair:
        return _without_score(
            model, records, out, cache, options, "labels for more of the rows of to_label.csv"
        )
    unseen = sorted(set(unseen_rows(model, records, scored, by_folds)).intersection(fair))
    objective = task_named(task).objective_for(manifest)
    measure = objective.measure_for(card)
    with outputs.staged(out, Metrics.FILE) as staging:
        loaded = task_named(task).load(model, options or TaskSettings())
        if by_folds:
            loaded.use_folds()
        scorer = loaded.evaluate(records, scored, staging, cache)

        def score(rows: Sequence[int]) -> Evaluation:
            return objective.with_confidence(scorer(rows), card)

        whole = score(range(count))
        if whole.rows:
            marks = objective.to_marks(whole.rows, measure.name)
            marks.model_copy(update={"subject": subject_of(model, records)}).write(staging)
        result = _account_for_seen(whole if len(fair) == count else score(fair), score, unseen, task, split)
        if hard := count - len(fair):
            result = replace(
                result, summary=f"{result.summary}; left out {hard:,} that were not drawn at random"
            )
        result = _against_baseline(result, measure)
        result = _with_method(result, manifest, split, by_folds)
        if result.rows and manifest.slice_by:
            counted = unseen if len(result.rows) < count else range(count)
            cells = examples.slices(scored, manifest.slice_by)
            result = _with_slices(
                result, {name: [own[n] for n in counted] for name, own in cells.items()}, objective, measure
            )
        if split == TEST:
            _refuse_wrong_guess(result, card)
        if result.write_gallery:
            result.write_gallery(staging)
        if is_own_data and split == TEST:
            _write_for_run(loaded, model, records, cache, staging)
        result = _within_limits(result, model, records, scored, staging, options)
        if records_address:
            RecordsAddress(address=records_address).write(staging)
        _document(result, task, scored).write(staging)
    if cache:
        cache.trim(itertools.chain(examples.digests(), examples.digests(UNLABELLED_SPLIT)))
    if whole.warning:
        progress.note(f"Warning: {whole.warning}")
    if split != UNSPLIT:
        progress.note(f"{split.capitalize()} {result.summary}")
    return result


def _fair_rows(records: str, manifest: Manifest) -> Sequence[int]:
    """Returns the positions, among all the examples, of those that were not chosen for being hard."""
    hard = set[str]()
    if UNLABELLED_SPLIT in manifest.splits:
        from regraft.steps import _to_label

        hard = _to_label.chosen_on_merit(records)
    return [row for row, digest in enumerate(ExampleIndex.read(records).digests()) if digest not in hard]


def _without_score(
    model: str, records: str, out: str, cache: FeatureCache, options: TaskSettings | None, needed: str
) -> Evaluation:
    """Writes the results of a model that was made from its classes' names, and too few labels to score it."""
    card = ModelCard.read(model)
    scores = dict.fromkeys([*ClassificationScores.model_fields, "method"])
    result = Evaluation(
        scores | {"examples": 0, "labels": card.labels}, f"score unknown, as that takes {needed}"
    )
    with outputs.staged(out, Metrics.FILE) as staging:
        _write_for_run(task_named(card.task).load(model, TaskSettings()), model, records, cache, staging)
        result = _within_limits(result, model, "", "", staging, options)
        _document(result, card.task, TEST).write(staging)
    return result


def _within_limits(
    result: Evaluation, model: str, records: str, split: str, out: str, options: TaskSettings | None
) -> Evaluation:
    if not (options and options.has_limits):
        return result
    from regraft.steps._export_within_limits import with_export

    return with_export(result, model, records, split, out, options)


def _write_for_run(loaded: Model, model: str, records: str, cache: FeatureCache, folder: str) -> None:
    """Writes what only a run's own evaluation has: the leaderboard, and what to label next."""
    if (board := Leaderboard.beside(model)).candidates:
        board.write_table(folder)
    if UNLABELLED_SPLIT in Manifest.read(records).splits:
        from regraft.classification.model import Classifier
        from regraft.steps import _to_label

        assert isinstance(loaded, Classifier)
        _to_label.write(loaded, records, cache, folder)


def refuse_other_records(task: str, manifest: Manifest) -> None:
    if manifest.task != task:
        raise RegraftError(
            f'The model is for the task "{task}", and the records for "{manifest.task}". Check both.'
        )


def _document(result: Evaluation, task: str, split: str) -> Metrics:
    return Metrics(
        format_version=result.format_version, task=task, split=split, summary=result.summary, **result.metrics
    )


def _account_for_seen(whole: Evaluation, score: Scorer, rows: list[int], task: str, split: str) -> Evaluation:
    """Leaves out all but the unseen `rows`, and adds `trained_on` and, outside a run, `unseen`."""
    total = whole.metrics["examples"]
    seen = total - len(rows)
    unseen = None if not rows else score(rows) if seen else whole
    fields: dict[str, Any] = {"trained_on": seen}
    if split != TEST:
        fields["unseen"] = unseen and _document(unseen, task, split).model_dump()
    if not seen or split in (TRAIN, VALIDATION):
        return replace(whole, metrics=whole.metrics | fields)
    unseen = unseen or Evaluation(
        dict.fromkeys(whole.metrics) | {"examples": 0}, "score unknown", format_version=whole.format_version
    )
    return replace(
        unseen, metrics=unseen.metrics | fields, summary=f"{unseen.summary}; {left_out(seen, total)}"
    )


def _with_method(result: Evaluation, manifest: Manifest, split: str, by_folds: bool) -> Evaluation:
    """Adds how the score was come by, and what was done about twins and groups."""
    fields: dict[str, Any] = {"twins": manifest.leaks.model_dump()}
    if split == TEST:
        fields["method"] = "cross-validation" if by_folds else "test-split"
    method = [f"by {FOLDS}-fold cross-validation, then fitted on all"] if by_folds else []
    summary = "; ".join([result.summary, *method, *manifest.leaks.notes()])
    return replace(result, metrics=result.metrics | fields, summary=summary)


def _with_slices(
    result: Evaluation, cells: dict[str, list[str]], objective: Objective, measure: Measure
) -> Evaluation:
    assert result.rows
    measures = list(dict.fromkeys([objective.measure(), measure]))
    scores = slices.scores(result.rows, cells, measures, objective.unit)
    worse = join_first(one.name for one in slices.listed(scores, measure, objective.unit) if one.worse)
    summary = result.summary + (worse and f"; significantly worse on {worse}")
    return replace(result, metrics=result.metrics | {"slices": scores}, summary=summary)


def _against_baseline(result: Evaluation, measure: Measure) -> Evaluation:
    """Adds `no_better_than_baseline`, a sentence, unless the score's whole interval lies above that."""
    if not result.rows:
        return result
    score, baseline, baseline_points = paired.against_baseline(measure, result.rows)
    if score.low > baseline_points + 1e-9:
        return result
    sentence = (
        f"This model is not shown to be better than {baseline}: its {measure.name} is {score}, "
        f"against {baseline_points:.1f}."
    )
    return replace(result, metrics=result.metrics | {"no_better_than_baseline": sentence})


def _refuse_wrong_guess(result: Evaluation, card: ModelCard) -> None:
    """Raises if nothing was learnt from a column that was only guessed to hold the labels."""
    reading = card.made_from.reading
    if reading.label_is_guess and (sentence := result.metrics.get("no_better_than_baseline")):
        column = reading.settings.get("label_column")
        guess = f'The column "{column}"' if column else "The column that was read"
        raise RegraftError(
            f"{sentence}\n{guess} was only a guess at the labels. Name them with --label-column, one of: "
            f"{join_first(reading.columns, 20)}."
        )


def evaluate_on(model: str, data: str, out: str, options: EvaluateOptions) -> Evaluation:
    """Scores a model on all of the data, and writes a report."""
    out = storage.resolve(out)
    folder = model_folder(model, options)
    listing = list_for_scoring(folder, model, data, options)
    outputs.refuse_outputs_inside(listing.locations(), out)
    with outputs.staged(out, Metrics.FILE) as staging, tempfile.TemporaryDirectory(dir=staging) as scratch:
        records = f"{scratch}/records"
        scores = f"{scratch}/scores"
        write_unsplit(listing, folder, records, options, rejects_dir=out)
        evaluation = evaluate(folder, records, scores, UNSPLIT, options)
        context = RunContext(Origin.of(data), model=model)
        write_report(folder, records, scores, f"{staging}/{run_outputs.REPORT}", context=context)
        run_outputs.copy(run_outputs.files("", records, scores), staging)
    return evaluation


def list_for_scoring(folder: str, model: str, data: str, options: EvaluateOptions) -> Listing:
    """Lists data for the task of the model in `folder`. Messages call it `model`."""
    name = (card := ModelCard.read(folder)).task
    Lineage.of_model(folder)  # so that its loss stops the command before the data is read
    refuse_other_task(options.task, name, model)
    if not options.task and detect_task(data, options) not in (name, DEFAULT_TASK):
        raise RegraftError(
            f"{data} is not the kind of data that {model} was trained on. Check both.\n"
            f"If it is data for {task_named(name).title} all the same, give --task {name}."
        )
    if card.labels and options.multi_label is None:
        options = options.model_copy(update={"multi_label": card.multi_label})
    return task_named(name).list_data(data, "", "", card.reading_with(options))


def allowed_in_scoring(card: ModelCard, options: EvaluateOptions) -> list[str]:
    """Returns the doubts that the user allows, or did in training, and those that cannot spoil a score."""
    in_training = card.made_from.settings.get("preprocess", {}).get("allow")
    return [*filter(None, (options.allow, in_training)), *doubts.ABOUT_TRAINING]


def write_unsplit(listing: Listing, model: str, out: str, options: EvaluateOptions, rejects_dir: str) -> None:
    """Writes records of all the data as one split, for the model in the folder `model`."""
    unsplit = TaskSettings(
        split="none", max_rejected=options.max_rejected, keep_duplicates=options.keep_duplicates
    ).allowing(*allowed_in_scoring(ModelCard.read(model), options))
    task_named(listing.task).preprocess(
        listing.held_out(), out, unsplit, for_training=False, rejects_dir=rejects_dir, backbone=model
    )
