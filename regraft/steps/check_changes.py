"""The check_changes step: decides whether there is anything new to train on, and whether it is all there."""

from regraft import progress
from regraft.data import label_map
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import UNSPLIT, can_fold
from regraft.errors import DamagedError, RegraftError, join_first
from regraft.records.manifest import Manifest
from regraft.registry import Registry, integrity, named
from regraft.registry.entries import Entry, Inputs, Version
from regraft.registry.history import History
from regraft.settings.data import STANDING_SETTINGS
from regraft.steps._artifacts import Artifact, location
from regraft.steps._context import step
from regraft.storage import fingerprints
from regraft.tasks import vertex_metrics
from regraft.tasks.settings import Settings


@step
def run(records: Artifact, registry: str, base: str, settings: str, max_shrink: float, run: str) -> bool:
    return check_changes(
        location(records), named(registry, vertex_metrics=vertex_metrics), base, settings, max_shrink, run
    )


def refuse_missing_run_id(run: str) -> None:
    if "{{" in run:
        raise RegraftError(
            "This runner gives a run no id, so runs cannot be told apart. Upgrade Kubeflow Pipelines to 2.5."
        )


def inputs_of(manifest: Manifest, checkpoint: str, settings: str) -> Inputs:
    """Returns what a version is made from.

    `settings` has a line like epochs=3 for each. Runners write a whole number as 3 or as 3.0.
    """
    pairs = (line.partition("=") for line in settings.split("\n") if line)
    values = {name: value.removesuffix(".0") for name, _, value in pairs}
    values |= {name: value for name, value in manifest.reading.settings.items() if name in STANDING_SETTINGS}
    # It changes the gate's verdict, also where the data has the new names already.
    if new_names := manifest.reading.label_map:
        values["label_map"] = ", ".join(label_map.line(*pair) for pair in new_names.items())
    return Inputs(
        data=manifest.fingerprint,
        checkpoint=checkpoint,
        settings=values,
        code=fingerprints.of_code(),
    )


def check_changes(
    records: str, registry: Registry, checkpoint: str, settings: str, max_shrink: float, run: str
) -> bool:
    """Returns whether to train. If not, the run's outcome is recorded."""
    refuse_missing_run_id(run)
    manifest = Manifest.read(records)
    _refuse_unscored(manifest, records)
    registry.prepare()
    history = registry.proved(registry.history())
    for warning in registry.warnings(history):
        progress.note(warning)
    if not (last := history.latest):
        progress.note("The registry is empty, so this is its first model")
        return True
    if last.task != manifest.task:
        raise RegraftError(
            f'{registry.name} holds models for the task "{last.task}". Use another --registry.'
        )
    if manifest.fingerprint != last.inputs.data:
        _refuse_missing_rows(manifest.rows - manifest.duplicates, history, last, max_shrink)
    if changed := inputs_of(manifest, checkpoint, settings).changes_since(last.inputs, Settings):
        progress.note(f"Changed since version {last.number}: {', '.join(changed)}")
        return True
    if reason := _unfinished(registry, history, last):
        progress.note(reason)
        return True

    def unchanged(history: History) -> Entry:
        added = history.added[last.number]
        reason = (
            f"The usable data, checkpoint, settings and code are those of version {last.number}, which was "
            f"{added.outcome} on {added.when()}. Nothing was trained."
        )
        warnings = _unused_file_warnings(manifest, last) + registry.warnings(history)
        reasons = [reason, *warnings, *registry.alarm(history.refusals_in_a_row), history.describe_current()]
        return Entry(outcome="unchanged", reasons=reasons, by=run, current=history.number)

    previous = history.entries[-1]
    if not (run and previous.by == run and previous.outcome == "unchanged"):  # from an earlier attempt
        registry.record(unchanged)
    return False


def _refuse_unscored(manifest: Manifest, records: str) -> None:
    if manifest.reading.classes and manifest.cross_validated and not manifest.tested_apart:
        keys = ExampleIndex.read(records).group_keys(UNSPLIT) or ()
        if not can_fold(keys) or len(manifest.split(UNSPLIT).per_label) < 2:
            raise RegraftError(
                "A registry promotes a model by its score, and there are too few labels for one.\n"
                "Run without --registry first, and label the rows of to_label.csv."
            )


def _unfinished(registry: Registry, history: History, last: Version) -> str:
    """Returns why the last version must be made again, if it must. Fails where that would not help."""
    try:
        registry.sound_model(history, last.number)
    except DamagedError as error:
        return str(error)
    if history.number and history.number != last.number:
        try:
            registry.sound_model(history, history.number)
        except DamagedError as error:
            raise DamagedError(
                f"{error}\nIt is the current one, and there is nothing new to train on. "
                f"For the repair: {registry.command('verify')}"
            ) from None
    entry = history.added[last.number]
    if damage := integrity.results_damage(registry.folder_of(last.number), entry.checksums):
        return f"Version {last.number} has missing or damaged files: {join_first(damage)}"
    return f"Version {last.number} has not been judged yet" if entry.outcome == "stopped" else ""


def _refuse_missing_rows(rows: int, history: History, last: Version, max_shrink: float) -> None:
    """Compares with the largest standing version, so that small losses cannot add up."""

    def too_few(rows: int, earlier: Version) -> bool:
        return rows < (1 - max_shrink) * earlier.rows - 1e-9

    # Not with a refused version, whose data may be the very thing that was wrong.
    largest, *later = [history.versions[number] for number in history.standing] or [last]
    for version in later:
        # A version with too few was let through by a person, so the count starts again from it.
        if version.rows >= largest.rows or too_few(version.rows, largest):
            largest = version
    if too_few(rows, largest):
        raise RegraftError(
            f"The data has {rows:,} rows, {1 - rows / largest.rows:.1%} fewer than the {largest.rows:,} of "
            f"version {largest.number}, as if an upload were unfinished. Nothing was trained.\n"
            "Restore the rest. If it was removed on purpose, run once with --max-shrink 1."
        )


def _unused_file_warnings(manifest: Manifest, last: Version) -> list[str]:
    """Warns of new files that never reach the model, which would otherwise look like no change."""
    increases = {"rejected": manifest.rejected - last.rejected, "ignored": manifest.ignored - last.ignored}
    return [
        f"Warning: the number of {kind} files has risen by {count:,}. Look at the data with: regraft check"
        for kind, count in increases.items()
        if count > 0
    ]
