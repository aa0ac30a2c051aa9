"""Scores several models on the same examples, and compares each with the first."""

import tempfile
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from regraft import progress, storage
from regraft.comparison.runs import Run, open_run
from regraft.data import kept_columns, label_map
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import TEST, UNSPLIT, VALIDATION
from regraft.errors import RegraftError, join_first
from regraft.escaping import printable
from regraft.evaluation import html, notebook, paired
from regraft.evaluation.leaderboard import Cost, Leaderboard
from regraft.evaluation.rows import ScoredRows
from regraft.evaluation.verdict import Comparison, Estimate
from regraft.records.manifest import Manifest
from regraft.settings.reading import names_in
from regraft.steps.evaluate import allowed_in_scoring, list_for_scoring, write_unsplit
from regraft.storage import outputs
from regraft.storage.documents import Document, Value
from regraft.tasks import task_named
from regraft.tasks.settings import CompareOptions, TaskSettings
from regraft.tasks.unseen import unseen_rows

PAGE = "comparison.html"
_SPLIT_SETTINGS = ("split", "split_seed", "keep_duplicates", "max_rejected")


class RunScore(Value):
    name: str
    score: Estimate
    comparison: Comparison | None  # with the first run, which it calls `current`
    cost: Cost | None = None  # as the run measured it; its seconds are those of all its candidates


class RunComparison(Document):
    FILE: ClassVar[str] = "comparison.json"
    HOLDS: ClassVar[str] = "a comparison"

    measure: str
    split: str
    examples: int
    trained_on: int  # left out
    validated_on: int  # counted
    notes: list[str]
    runs: list[RunScore]
    settings: dict[str, list[Any]]  # those that differ, with each run's value

    def page(self) -> str:
        title = " and ".join(run.name for run in self.runs)
        return printable(html.render("regraft.evaluation", "compare.html", title=title, result=self))

    def _repr_html_(self) -> str:
        rows = (
            (
                run.name,
                run.score,
                f"{pair.finding()}, {pair.difference.as_gain()}" if (pair := run.comparison) else "",
            )
            for run in self.runs
        )
        return notebook.render(table=[("", self.measure, "Against the first"), *rows], page=self.page())


def compare(names: Sequence[str], data: str, out: str, options: CompareOptions) -> RunComparison:
    """Compares runs or models on `data`, or else on their own records. Writes a page if `out` is given."""
    if out := out and storage.resolve(out):
        outputs.refuse_to_overwrite(out, (RunComparison.FILE, PAGE))
        outputs.refuse_to_replace_another_kind(out, ())
    runs = [open_run(name, options) for name in names]
    if len(tasks := {run.card.task for run in runs}) > 1:
        raise RegraftError(
            f"These models are for different tasks: {join_first(sorted(tasks))}. Compare like with like."
        )
    objective, *other_kinds = {task_named(run.card.task).objective_for(run.card) for run in runs}
    if other_kinds:
        raise RegraftError(
            "Some of these models give one label, and some any number. "
            "Score each on the same data, with regraft evaluate --multi-label."
        )
    options = options.model_copy(update={"multi_label": None})  # the models decide
    measure = objective.measure(options.measure or runs[0].card.measure)
    split = options.on_split or (UNSPLIT if data or all(map(_has_no_test_split, runs)) else VALIDATION)
    with tempfile.TemporaryDirectory() as scratch:
        if data:
            folders = [_write_records(runs[0], data, split, f"{scratch}/records", out, options)]
        else:
            folders = list({run.card.made_from.data_fingerprint: run.records() for run in runs}.values())
        rows, examples, left_out, spared = _choose_examples(runs, folders, split)
        groups = [key for folder, chosen in rows.items() for key in _group_keys(folder, split, chosen)]
        slices = _slices(rows, split, options)
        new_names = Manifest.read(folders[-1]).reading.label_map
        scores = [_score(run, rows, split, scratch, options) for run in runs]
    labels = [label for label, _ in examples]
    first, *others = (
        paired.Candidate(n, label_map.classes(run.card.labels, new_names), (), scores[n])
        for n, run in enumerate(runs)
    )
    usable = np.ones(len(labels), bool)
    rules = measure, len(others), groups, slices
    pairs = [None, *(paired.compare(labels, usable, other, first, *rules) for other in others)]
    scored = {digest for _, digest in examples}
    validated = scored.intersection(digest for run in runs for digest in run.lineage.validation)
    validated_on = sum(digest in validated for _, digest in examples)
    notes = _notes(runs, len(examples), left_out, validated_on, bool(data))
    if spared:
        notes.append(f"Examples left out, as they are test examples of another run: {spared:,}.")
    result = RunComparison(
        measure=measure.name,
        split=split,
        examples=len(examples),
        trained_on=left_out,
        validated_on=validated_on,
        notes=notes,
        runs=[
            RunScore(
                name=run.name,
                score=paired.estimate(measure, run_scores.grouped(groups)),
                comparison=pair,
                cost=Leaderboard.beside(run.model).cost(),
            )
            for run, run_scores, pair in zip(runs, scores, pairs, strict=True)
        ],
        settings=_differing_settings(runs),
    )
    if out:
        with outputs.staged(out, RunComparison.FILE) as staging:
            storage.write_bytes(f"{staging}/{PAGE}", result.page().encode())
            result.write(staging)
    return result


def _has_no_test_split(run: Run) -> bool:
    return bool(run.lineage.head_only) and not Manifest.read(run.records()).tested_apart


def _write_records(run: Run, data: str, split: str, folder: str, out: str, options: CompareOptions) -> str:
    """Writes the data's records: unsplit, or split as the run split its own."""
    listing = list_for_scoring(run.model, run.name, data, options)
    if out:
        outputs.refuse_outputs_inside(listing.locations(), out)
    if split == UNSPLIT:
        write_unsplit(listing, run.model, folder, options, rejects_dir=out)
    else:
        used = run.card.made_from.settings.get("preprocess", {})
        splitting = TaskSettings(**{name: used[name] for name in _SPLIT_SETTINGS if name in used})
        splitting = splitting.allowing(*allowed_in_scoring(run.card, options))
        task_named(listing.task).preprocess(listing, folder, splitting, False, out, run.model)
    return folder


def _choose_examples(
    runs: Sequence[Run], folders: Sequence[str], split: str
) -> tuple[dict[str, list[int]], list[tuple[str, str]], int, int]:
    """Chooses the examples of a split that no model was trained on, each from the last folder that has it.

    Returns:
        Their positions in each folder; their labels and hashes in that order; how many were left out as
        trained on; and how many as another run's test examples, on which nothing may be chosen.
    """
    rows = {}
    examples = []
    left_out = 0
    spared = 0
    tests = (ExampleIndex.read(folder).digests(TEST) for folder in folders if split == VALIDATION)
    tested = set[str]().union(*tests)
    taken: set[str] = set()
    for folder in reversed(folders):
        listed = [one[:3] for one in ExampleIndex.read(folder).examples(split)]
        fresh = set.intersection(
            *({*unseen_rows(run.model, folder, split, by_folds=True, count_validated=True)} for run in runs)
        )
        new = [row for row, (_, _, digest) in enumerate(listed) if digest not in taken]
        unseen = [row for row in new if row in fresh]
        if usable := [row for row in unseen if listed[row][2] not in tested]:
            rows[folder] = usable
        examples += [listed[row][1:] for row in usable]
        left_out += len(new) - len(unseen)
        spared += len(unseen) - len(usable)
        taken.update(digest for _, _, digest in listed)
    if not (left_out or spared or examples):
        raise RegraftError(f"The data has no {split} examples. Give another --on-split.")
    if not examples:
        old = [run.name for run in runs if run.lineage.examples and not run.lineage.validation]
        why = f"{join_first(old)} did not record training and validation examples apart.\n" if old else ""
        raise RegraftError(
            f"All {left_out + spared:,} examples count as ones that a model was trained on"
            f"{', or is tested on' if spared else ''}. {why}"
            "Give --on-split test, or --data with new examples."
        )
    return rows, examples, left_out, spared


def _group_keys(folder: str, split: str, rows: list[int]) -> list[str]:
    examples = ExampleIndex.read(folder)
    keys = list(examples.group_keys(split) or examples.digests(split))
    return [keys[row] for row in rows]


def _slices(rows: dict[str, list[int]], split: str, options: CompareOptions) -> dict[str, list[str]]:
    """Returns the chosen examples' values in the columns of --slice-by, or else in the runs' own."""
    manifests = list(map(Manifest.read, rows))
    kept = set.intersection(*(set(manifest.kept) for manifest in manifests))
    columns = names_in(options.slice_by) or [name for name in manifests[0].slice_by if name in kept]
    if lacking := join_first(name for name in columns if name not in kept):
        raise RegraftError(
            f"The runs' records lack {lacking}. Give their data too: --data DATA --on-split {split}"
        )
    slices: dict[str, list[str]] = {column: [] for column in columns}
    for folder, positions in rows.items():
        for column, values in ExampleIndex.read(folder).slices(split, columns).items():
            slices[column] += [values[n] for n in positions]
            kept_columns.refuse_many_slices(column, set(slices[column]))
    return slices


def _score(
    run: Run, rows: dict[str, list[int]], split: str, scratch: str, options: CompareOptions
) -> ScoredRows:
    progress.note(f"Scoring {run.name}")
    model = task_named(run.card.task).load(run.model, options)
    model.use_folds()
    parts = []
    for folder, positions in rows.items():
        score = model.evaluate(folder, split, scratch, run.cache())
        if not (part := score(positions).rows):
            raise RegraftError("The data has no answers to compare the models by. Give data that has them.")
        parts.append(part)
    return parts[0].join(parts[1:])


def _notes(runs: Sequence[Run], examples: int, left_out: int, validated_on: int, own_data: bool) -> list[str]:
    notes = []
    if left_out:
        notes.append(f"Examples left out, as a model or an ancestor was trained on them: {left_out:,}.")
    if validated_on:
        share = "This data" if validated_on == examples else f"{validated_on:,} of these examples"
        last = "" if own_data else " Confirm your last choice with --on-split test."
        notes.append(f"{share} chose a model's head and epoch, which flatters its score a little.{last}")
    if folded := join_first(run.name for run in runs if run.lineage.head_only):
        notes.append(f"Where they were fitted on an example, these answer by cross-validation: {folded}.")
    if len({tuple(run.card.labels) for run in runs}) > 1:
        notes.append("The models know different classes. Each difference covers those that both know.")
    return notes


def _differing_settings(runs: Sequence[Run]) -> dict[str, list[Any]]:
    settings = [run.settings() for run in runs]
    values = {name: [other.get(name) for other in settings] for stated in settings for name in stated}
    return {name: row for name, row in values.items() if any(value != row[0] for value in row)}
