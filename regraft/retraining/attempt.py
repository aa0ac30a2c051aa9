"""The check_changes step: is there anything to train on, and is it all there?"""

from regraft import fingerprints, progress
from regraft.errors import RegraftError
from regraft.records.manifest import Manifest
from regraft.registry import Registry
from regraft.registry.entries import Entry, History, Inputs


def inputs_of(manifest: Manifest, checkpoint: str, settings: str) -> Inputs:
    """`settings` has a line like epochs=3 for each. Runners spell a whole number as 3 or as 3.0."""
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
    if not (last := registry.history().latest):
        progress.note("The registry is empty, so this is its first model")
        return True
    if last.task != manifest.task:
        raise RegraftError(
            f'{registry.name} holds models for the task "{last.task}". Use another --registry.'
        )
    if manifest.rows < (1 - max_shrink) * last.rows - 1e-9:
        raise RegraftError(
            f"The data has {manifest.rows:,} rows, {1 - manifest.rows / last.rows:.1%} fewer than the "
            f"{last.rows:,} of version {last.number}, as if an upload were unfinished. Nothing was trained.\n"
            "Restore the rest. If it was removed on purpose, run once with --max-shrink 1."
        )
    inputs = inputs_of(manifest, checkpoint, settings)
    if differing := [name for name, value in inputs if value != getattr(last.inputs, name)]:
        progress.note(f"Changed since version {last.number}: {', '.join(differing)}")
        return True

    def unchanged(history: History) -> Entry:
        added = history.added[last.number]
        reason = (
            f"The data, checkpoint, settings and code are those of version {last.number}, which was "
            f"{added.outcome} on {added.when()}. Nothing was trained."
        )
        return Entry(
            outcome="unchanged", reasons=[reason, history.standing()], by=run, current=history.number
        )

    registry.record(unchanged)
    return False
