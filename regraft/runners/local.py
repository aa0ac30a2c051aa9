"""Runs the pipeline on this machine, each step in its own process, through kfp."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regraft import outputs, progress, storage
from regraft.errors import RegraftError
from regraft.evaluation.evaluate import copy_results
from regraft.progress import Event
from regraft.records.writing import LISTS
from regraft.runners import driver
from regraft.runners.compiling import compile_pipeline
from regraft.runners.display import display
from regraft.settings import Settings

# What a run of either task may leave in its folder, checked before it starts.
_RESULTS = (
    *("metrics.json", "report.html", "predictions.csv", "predictions.json", "nbest_predictions.json"),
    *("null_odds.json", *LISTS, "model/model.json", "model/model.keras", "model/model.safetensors"),
    "model/saved_model/saved_model.pb",
)


@dataclass(frozen=True)
class Result:
    metrics: dict[str, Any]
    model: Path | str  # text for a gs:// address
    report: Path | str
    records: Path
    log: Path


def run(settings: Settings, quiet: bool = False) -> Result:
    """Runs the whole pipeline. Raises RegraftError with the cause if a step fails."""
    settings = _prepared(settings)
    out = settings.out
    work = Path(outputs.local_side(out), "work")
    work.mkdir(parents=True, exist_ok=True)
    with storage.locked(str(work / ".regraft-lock"), settings.out):
        with display(quiet) as show:
            compile_pipeline(
                settings.model_copy(update={"out": str(work.parent)}), str(work / driver.PIPELINE_FILE)
            )
            _execute(work, show)
        paths = json.loads((work / driver.OUTPUTS_FILE).read_bytes())
        with outputs.staged(settings.out, "metrics.json", also=["model/model.json"]) as staging:
            shutil.copytree(paths["model"], f"{staging}/model", ignore=shutil.ignore_patterns(".regraft-*"))
            shutil.copyfile(paths["report"], f"{staging}/report.html")
            copy_results(paths["records"], paths["evaluation"], staging)
    metrics = json.loads(storage.read_bytes(f"{out}/metrics.json"))
    model, report = (
        f"{out}/{name}" if storage.is_remote(out) else Path(out, name) for name in ("model", "report.html")
    )
    return Result(metrics, model, report, Path(paths["records"]), work / "run.log")


def _prepared(settings: Settings) -> Settings:
    """Refuses what only the runner can know to be wrong, and makes the output path absolute."""
    if not settings.data or not settings.out:
        raise RegraftError(
            "A run needs data and an output folder, like: regraft run photos --out runs/photos"
        )
    out = storage.resolve(settings.out)
    for name, value in (settings.parameters() | {"out": out}).items():
        if isinstance(value, str) and "{{" in value:
            raise RegraftError(f'{name} is {value}, and kfp reads "{{{{" as a placeholder. Rename it.')
    folders = filter(None, (settings.data, settings.validation_data, settings.test_data))
    outputs.refuse_outputs_inside(map(storage.resolve, folders), out)
    outputs.refuse_to_overwrite(out, _RESULTS)
    outputs.refuse_to_replace_another_kind(out, ["metrics.json", "model/model.json"])
    outputs.refuse_unwritable(out)
    work = Path(outputs.local_side(out), "work")
    if work.exists() and not (work / ".regraft-lock").exists() and (work.is_file() or any(work.iterdir())):
        raise RegraftError(
            f"{work} exists, and Regraft did not write it. Name another folder for the output."
        )
    return settings.model_copy(update={"out": out})


def _execute(work: Path, show: Callable[[Event], None]) -> None:
    events_path, log_path = work / "events.jsonl", work / "run.log"
    events_path.write_bytes(b"")
    environment = os.environ | {
        progress.EVENTS_VARIABLE: str(events_path),
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
        "NO_GCE_CHECK": "true",  # a local run has no business with a metadata server
    }
    command = [sys.executable, "-P", "-m", driver.__name__, str(work)]
    seen: list[Event] = []
    with (
        log_path.open("ab") as log,
        events_path.open("rb") as events,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment, start_new_session=True
        ) as process,
    ):
        try:
            unread, running = b"", True
            while running:
                time.sleep(0.1)
                running = process.poll() is None
                *lines, unread = (unread + events.read()).split(b"\n")
                for event in map(Event.model_validate_json, lines):
                    show(event)
                    seen += [event] if event.kind in ("started", "finished", "failed") else []
        finally:
            # kfp leaves a step running when it is stopped, so the whole process group goes.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise RegraftError(f"{_cause(seen)}\nThe full log is {log_path}")


def _cause(seen: list[Event]) -> str:
    if seen and seen[-1].kind == "failed":
        return seen[-1].text
    if seen and seen[-1].kind == "started":
        return (
            f"The step {seen[-1].text} was killed, most likely for lack of memory.\n"
            "Run again to go on, if need be with a smaller --batch-size or --image-size."
        )
    return "kfp's local runner failed between steps."
