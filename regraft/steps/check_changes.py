"""The check_changes step: decides whether there is anything new to train on, and whether it is all there."""

from regraft import progress
from regraft.errors import RegraftError
from regraft.model_card import ModelCard
from regraft.records.manifest import Manifest
from regraft.registry import Registry, named
from regraft.registry.entries import Entry, History, Inputs, Version
from regraft.steps._context import Artifact, location, step
from regraft.storage import fingerprints


@step
def run(records: Artifact, registry: str, base: str, settings: str, max_shrink: float, run: str) -> bool:
    return check_changes(location(records), named(registry), base, settings, max_shrink, run)


def inputs_of(manifest: Manifest, checkpoint: str, settings: str) -> Inputs:
    """Returns what a version is made from.

    `settings` has a line like epochs=3 for each. Runners write a whole number as 3 or as 3.0.
    """
    pairs = (line.partition("=") for line in settings.splitlines())
    return Inputs(
        data=manifest.fingerprint,
        checkpoint=checkpoint,
        settings={name: value.removesuffix(".0") for name, _, value in pairs},
        code=fingerprints.of_code(),
    )


def check_changes(
    records: str, registry: Registry, checkpoint: str, settings: str, max_shrink: float, run: str
) -> bool:
    """Returns whether to train. If not, the run's outcome is recorded."""
    manifest = Manifest.read(records)
    registry.prepare()
    history = registry.history()
    if not (last := history.latest):
        progress.note("The registry is empty, so this is its first model")
        return True
    if last.task != manifest.task:
        raise RegraftError(
            f'{registry.name} holds models for the task "{last.task}". Use another --registry.'
        )
    if manifest.fingerprint != last.inputs.data:
        # Not against a refused version, whose data may be the very thing that was wrong.
        _refuse_missing_rows(manifest.rows - manifest.duplicates, history.current or last, max_shrink)
    inputs = inputs_of(manifest, checkpoint, settings)
    if changed := [name for name, value in inputs if value != getattr(last.inputs, name)]:
        progress.note(f"Changed since version {last.number}: {', '.join(changed)}")
        return True
    for number in {last.number, history.number or last.number}:
        if not ModelCard.is_in(f"{registry.folder_of(number)}/model"):
            progress.note(f"The model of version {number} is gone")
            return True

    def unchanged(history: History) -> Entry:
        added = history.added[last.number]
        reason = (
            f"The usable data, checkpoint, settings and code are those of version {last.number}, which was "
            f"{added.outcome} on {added.when()}. Nothing was trained."
        )
        reasons = [reason, *_unused_file_warnings(manifest, last), history.describe_current()]
        return Entry(outcome="unchanged", reasons=reasons, by=run, current=history.number)

    registry.record(unchanged)
    return False


def _refuse_missing_rows(rows: int, earlier: Version, max_shrink: float) -> None:
    if rows < (1 - max_shrink) * earlier.rows - 1e-9:
        raise RegraftError(
            f"The data has {rows:,} rows, {1 - rows / earlier.rows:.1%} fewer than the {earlier.rows:,} of "
            f"version {earlier.number}, as if an upload were unfinished. Nothing was trained.\n"
            "Restore the rest. If it was removed on purpose, run with --max-shrink 1."
        )


def _unused_file_warnings(manifest: Manifest, last: Version) -> list[str]:
    """Warns of new files that never reach the model, which would otherwise look like no change."""
    increases = {"rejected": manifest.rejected - last.rejected, "ignored": manifest.ignored - last.ignored}
    return [
        f"Warning: the number of {kind} files has risen by {count:,}. Look at the data with: regraft check"
        for kind, count in increases.items()
        if count > 0
    ]
