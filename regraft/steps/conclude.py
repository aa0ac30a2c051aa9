"""The conclude step, which follows the others however they ended: every run leaves one outcome."""

import contextlib
import os

from regraft import registry as registries
from regraft import storage, tracking
from regraft.data.example_index import ExampleIndex
from regraft.errors import DamagedError, RegraftError, describe, join_first
from regraft.evaluation import run_outputs
from regraft.evaluation.verdict import Verdict
from regraft.model_card import REFUSED_MODEL
from regraft.registry import Registry, integrity
from regraft.registry.entries import Entry, Version, now
from regraft.registry.history import History
from regraft.steps._context import recorded_failure, step
from regraft.steps.check_changes import refuse_missing_run_id
from regraft.steps.report import run_name, with_notice, without_notice
from regraft.storage import long_lists, outputs
from regraft.tasks import vertex_metrics

_NO_CAUSE = "A step ended without giving a cause. It may have been killed for lack of memory; see the logs."


@step
def run(registry: str, run: str, results: str, fail_on_refusal: bool = False, mlflow: str = "") -> None:
    verdict = conclude(registry, run, results, mlflow)
    if fail_on_refusal:
        verdict.raise_if_refused()


def conclude(address: str, run: str, out: str, mlflow: str = "") -> Verdict:
    """Copies the results from the registry to `out`, if that is given. A stopped run is an error."""
    cause = recorded_failure()
    registry = None
    stored = None
    decided = list[str]()
    try:
        registry = registries.named(address, vertex_metrics=vertex_metrics)
        verdict = _outcome(registry, run, cause)
        history = registry.proved(registry.history())
        stored = history.added.get(verdict.version or 0)
        if out and stored and verdict.outcome != "stopped" and not _is_published(verdict, out):
            ending = f"Before that, the run ended as {verdict.outcome}, with version {verdict.version}."
            decided = [ending, *verdict.reasons]
            _publish(verdict, history, out, registry)
    except (RegraftError, OSError) as error:
        reasons = dict.fromkeys(filter(None, (cause, describe(error), *decided)))
        verdict = Verdict(outcome="stopped", reasons=[*reasons], time=now())
        stored = None
    if verdict.outcome == "stopped" and out:
        outputs.add_file(out, run_outputs.REPORT, _page(verdict, stored, out))
        outputs.add_file(out, Verdict.FILE, verdict.to_bytes())
    if registry:
        tracking.follow(registry, mlflow, run, run_name(out, run), verdict)
    if verdict.outcome == "stopped":
        raise RegraftError("\n".join(verdict.reasons))
    return verdict


def _outcome(registry: Registry, run: str, cause: str) -> Verdict:
    refuse_missing_run_id(run)
    if not registry.exists():
        registry.prepare()
    history = registry.proved(registry.history())

    def stopped(history: History) -> Entry:
        reasons = [cause or _NO_CAUSE, history.describe_current()]
        return Entry(outcome="stopped", reasons=reasons, by=run, current=history.number)

    recorded = (entry for entry in reversed(history.entries) if entry.by == run)
    entry = next(recorded, None) or registry.record(stopped)
    if entry.version:
        verdict = Verdict.read(registry.folder_of(entry.version.number))
        if not cause or verdict.outcome == "stopped":
            return verdict
        before = f"Before that, version {verdict.version} was {verdict.outcome}. {history.describe_current()}"
        return verdict.model_copy(update={"outcome": "stopped", "reasons": [cause, before]})
    fields = entry.model_dump(include={"outcome", "reasons", "time", "current"})
    if latest := history.latest:
        fields |= {"version": latest.number, "folder": registry.folder_of(latest.number)}
    return Verdict.model_validate(fields)


def _is_published(verdict: Verdict, out: str) -> bool:
    """In a cloud, the step may run twice: last in the graph, and again as its exit task."""
    with contextlib.suppress(FileNotFoundError):
        is_whole = storage.is_file(f"{out}/{run_outputs.METRICS}")  # which is written last
        return is_whole and storage.read_bytes(f"{out}/{Verdict.FILE}") == verdict.to_bytes()
    return False


def _publish(verdict: Verdict, history: History, out: str, registry: Registry) -> None:
    """Replaces the earlier results with a version's, and model/ with the registry's current model."""
    version = verdict.version or 0
    checksums = history.added[version].checksums
    names = (entry.name for entry in storage.walk(verdict.folder))
    sources = {name: f"{verdict.folder}/{name}" for name in names if name in checksums or name[0] != "."}

    def refuse_damage(number: int, damage: dict[str, str]) -> None:
        if damage:
            raise DamagedError(
                f"Version {number} is damaged, and was not copied to {out}: {join_first(damage)}.\n"
                f"For the repair: {registry.command('verify')}"
            )

    with run_outputs.replacing(out) as staging:
        run_outputs.copy(sources, staging)
        damage = integrity.model_damage(model := f"{staging}/model", checksums)
        refuse_damage(version, damage | integrity.results_damage(staging, checksums))
        if (current := history.number) != version:
            os.rename(model, f"{staging}/{REFUSED_MODEL}")
        if current and current != version:
            storage.copy_folder(f"{registry.folder_of(current)}/model", model)
            refuse_damage(current, integrity.model_damage(model, history.added[current].checksums))
        index = [name for name in sources if long_lists.is_shard_of(ExampleIndex.FILE, name)]
        for name in (*index, ExampleIndex.FILE, Version.FILE, integrity.Amendments.FILE):
            storage.remove(f"{staging}/{name}")
        if verdict.outcome == "unchanged":
            page = f"{staging}/{run_outputs.REPORT}"
            storage.write_bytes(page, with_notice(storage.read_bytes(page), verdict))
        verdict.write(staging)


def _page(verdict: Verdict, stored: Entry | None, out: str) -> bytes:
    """Returns a stopped run's page: its verdict, above the last version's report."""
    page = b""
    with contextlib.suppress(FileNotFoundError):
        if stored and run_outputs.REPORT not in integrity.results_damage(verdict.folder, stored.checksums):
            page = storage.read_bytes(f"{verdict.folder}/{run_outputs.REPORT}")
            if stored.time == verdict.time and stored.outcome == "stopped":  # it has this verdict already
                return page
        else:  # the one in `out` may now be the only sound copy
            page = without_notice(storage.read_bytes(f"{out}/{run_outputs.REPORT}"))
    return with_notice(page, verdict)
