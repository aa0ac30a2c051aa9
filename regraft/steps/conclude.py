"""The conclude step, which follows the others however they ended: every run leaves one outcome."""

import contextlib

from regraft import registry as registries
from regraft import storage
from regraft.data.example_index import ExampleIndex
from regraft.errors import RegraftError, describe
from regraft.evaluation import run_outputs
from regraft.evaluation.verdict import Verdict
from regraft.registry import Registry
from regraft.registry.entries import Entry, History, Version, now
from regraft.steps._context import recorded_failure, step
from regraft.steps.report import with_verdict
from regraft.storage import outputs

_NO_CAUSE = "A step ended without giving a cause. It may have been killed for lack of memory; see the logs."


@step
def run(registry: str, run: str, results: str) -> None:
    conclude(registry, run, results)


def conclude(address: str, run: str, out: str) -> Verdict:
    """Copies the results from the registry to `out`, if that is given. A stopped run is an error."""
    cause = recorded_failure()
    try:
        verdict = _outcome(registries.named(address), run, cause)
    except (RegraftError, OSError) as error:
        reasons = dict.fromkeys(filter(None, (cause, describe(error))))
        verdict = Verdict(outcome="stopped", reasons=[*reasons], time=now())
    if out:
        _publish(verdict, out)
    if verdict.outcome == "stopped":
        raise RegraftError("\n".join(verdict.reasons))
    return verdict


def _outcome(registry: Registry, run: str, cause: str) -> Verdict:
    if "{{" in run:
        raise RegraftError(
            "This runner gives a run no id, so runs cannot be told apart. Upgrade Kubeflow Pipelines."
        )
    if not registry.exists():
        registry.prepare()
    history = registry.history()

    def stopped(history: History) -> Entry:
        reasons = [cause or _NO_CAUSE, history.describe_current()]
        return Entry(outcome="stopped", reasons=reasons, by=run, current=history.number)

    recorded = (entry for entry in reversed(history.entries) if entry.by == run)
    entry = next(recorded, None) or registry.record(stopped)
    if entry.version:
        verdict = Verdict.read(registry.folder_of(entry.version.number))
        if not cause:
            return verdict
        before = f"Before that, version {verdict.version} was {verdict.outcome}. {history.describe_current()}"
        return verdict.model_copy(update={"outcome": "stopped", "reasons": [cause, before]})
    fields = entry.model_dump(include={"outcome", "reasons", "time", "current"})
    if latest := history.latest:
        fields |= {"version": latest.number, "folder": registry.folder_of(latest.number)}
    return Verdict.model_validate(fields)


def _publish(verdict: Verdict, out: str) -> None:
    page = b""
    with contextlib.suppress(FileNotFoundError):  # a run may have been killed before its report
        page = storage.read_bytes(f"{verdict.folder}/{run_outputs.REPORT}") if verdict.folder else b""
    files = {run_outputs.REPORT: with_verdict(page, verdict), Verdict.FILE: verdict.to_bytes()}
    if verdict.outcome == "stopped" or not storage.is_file(f"{verdict.folder}/{run_outputs.METRICS}"):
        for name, data in files.items():
            outputs.add_file(out, name, data)
        return
    stored = {entry.name for entry in storage.walk(verdict.folder) if entry.name[0] != "."}
    with run_outputs.replacing(out) as staging:
        run_outputs.copy(verdict.folder, stored - {ExampleIndex.FILE, Version.FILE, *files}, staging)
        for name, data in files.items():
            storage.write_bytes(f"{staging}/{name}", data)
