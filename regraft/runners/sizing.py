"""Estimates what a run needs, and holds that against its machines, for regraft check and --dry-run."""

import contextlib
import math
import os
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from regraft import progress, storage
from regraft.checkpoints import locate
from regraft.data.listing import Listing
from regraft.errors import RegraftError, describe
from regraft.parallel import cores
from regraft.runners.plans import plan_for
from regraft.runners.preflight import PLATFORMS
from regraft.settings import vertex_machines
from regraft.settings.steps import STEPS, Step
from regraft.storage import outputs
from regraft.tasks import task_named
from regraft.tasks.base import Need, Resources
from regraft.tasks.settings import Settings

_VERTEX_DISK_GB = 100
# For a Kubeflow step that names none.
_ASSUMED_CORES = 4
_MAX_DOWNLOAD_BYTES = 512 << 20


@dataclass(frozen=True)
class _Capacity:
    cores: int
    gpus: int
    memory_gb: float | None  # None where it is not known
    disk_gb: float | None


@dataclass(frozen=True)
class StepEstimate:
    step: str
    memory_gb: float
    disk_gb: float
    seconds: int


@dataclass(frozen=True)
class RunEstimate:
    about: str
    steps: list[StepEstimate]
    problems: list[str]  # each names a machine that is too small

    def as_json(self) -> list[dict[str, Any]]:
        return list(map(asdict, self.steps))

    def lines(self) -> list[str]:
        rows = [
            f"  {s.step:18}{s.memory_gb:>7,.1f} GB{s.disk_gb:>9,.1f} GB{progress.duration(s.seconds):>14}"
            for s in self.steps
        ]
        return [f"Rough needs, {self.about}:", f"  {'':18}{'memory':>10}{'disk':>12}{'time':>14}", *rows]


def estimate(
    listing: Listing, settings: Settings, counted: tuple[int, int] | None = None
) -> RunEstimate | None:
    """Returns None for a task that has no estimates. `counted` is the examples and their bytes, if known."""
    task = task_named(listing.task)
    in_cloud = settings.on in PLATFORMS
    out = storage.resolve(settings.out or ".")
    if not (resources := task.resources):
        return None
    size = resources.size_of(listing)
    size = replace(size, rows=counted[0], bytes=counted[1]) if counted else size
    in_bucket = in_cloud or (storage.is_bucket(out) and not outputs.has_room_for(out, 2 * size.bytes))
    needs = resources.needs(size, settings.with_defaults_of(task.name).only(task.settings), in_bucket)
    work, network = _network(resources, settings)
    steps = []
    problems = []
    for step, need in needs.items():
        capacity = _cloud_capacity(settings, step) if in_cloud else _own_capacity(out)
        memory = need.memory / 1e9
        disk = need.disk / 1e9
        seconds = _seconds(need, capacity) * (work if STEPS[step].runs_network else 1)
        steps.append(
            StepEstimate(step, round(memory, 1), round(disk, 1), round(seconds + STEPS[step].fixed_seconds))
        )
        if capacity.memory_gb and memory > capacity.memory_gb:
            remedy = f"Raise it under cloud.steps.{step}." if in_cloud else "Use a larger one, or less data."
            problems.append(
                f"{step} needs about {memory:,.1f} GB of memory, and its machine has "
                f"{capacity.memory_gb:,.1f} GB. {remedy}"
            )
        if in_cloud and capacity.disk_gb and disk > capacity.disk_gb:
            problems.append(
                f"{step} needs about {disk:,.0f} GB of disk, and its machine has {capacity.disk_gb:,.0f} GB. "
                f"Raise cloud.steps.{step}.disk_gb, or give the data as smaller shards or loose files."
            )
    # Outputs that stay on this machine add up. What a step streams is gone when it ends.
    disks = [need.disk / 1e9 for need in needs.values()]
    free = _own_capacity(out).disk_gb or 0
    total = max(disks) if in_bucket else sum(disks)
    if not in_cloud and total > free:
        problems.append(
            f"The run needs about {total:,.1f} GB of disk, and {outputs.local_dir(out)} has {free:,.1f} GB "
            "free. Free some space, or name an --out in a bucket or on a larger disk."
        )
    about = f"for {'about ' if not counted and size.largest_shard else ''}{size.rows:,} examples in "
    about += f"{size.bytes / 1e9:,.1f} GB" if size.bytes >= 1e9 else f"{math.ceil(size.bytes / 1e6)} MB"
    about += f" and {network}"
    if settings.time_limit:
        about += ", without --time-limit"
    elif "fine_tune" in needs and "mode" in (settings.with_defaults_of(task.name).search or ""):
        about += ", if fine-tuning runs to its end"
    if settings.beam:
        on_beam = " and ".join(step for step in needs if STEPS[step].on_beam)
        about += f"; --beam's workers share the time of {on_beam}"
    return RunEstimate(about, steps, problems)


def _network(resources: Resources, settings: Settings) -> tuple[float, str]:
    """Returns the work of the run's network over the default's, and what it is."""
    # A model that cannot be read is reported by the check of the model.
    with contextlib.suppress(RegraftError, OSError):
        model = settings.model
        if model and settings.mode != "scratch" and (locate.is_on_hub(model) or locate.is_on_disk(model)):
            return resources.relative_work(*locate.outline(model)), model
    return 1, "a network the size of the default"


def estimate_unread(settings: Settings) -> tuple[RunEstimate | None, str]:
    """Lists the data, and returns an estimate or else why there is none."""
    try:
        file = storage.stat(path) if storage.is_remote(path := storage.resolve(settings.data)) else None
        if file and file.size > _MAX_DOWNLOAD_BYTES:
            return None, f"that would take downloading {settings.data}. regraft check does so."
        listing = plan_for(settings).listing()
    except (RegraftError, OSError) as error:
        if settings.on not in PLATFORMS:
            raise
        # The steps may have keys or volumes that this machine lacks.
        return None, f"the data cannot be listed from here. {describe(error)}"
    return estimate(listing, settings), f"there is none for {task_named(listing.task).title}."


def _seconds(need: Need, capacity: _Capacity) -> float:
    if capacity.gpus and need.gpu_seconds:
        return need.seconds + need.gpu_seconds / capacity.gpus
    return need.seconds + need.core_seconds / capacity.cores


def _own_capacity(out: str) -> _Capacity:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):  # a container's limit, unless that is "max"
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    gpus = len(list(Path("/dev").glob("nvidia[0-9]*"))) if shutil.which("nvidia-smi") else 0
    return _Capacity(cores(), gpus, memory / 1e9, outputs.free_space(out) / 1e9)


def _cloud_capacity(settings: Settings, step: Step) -> _Capacity:
    machine = settings.cloud.machine(step, settings.on, bool(settings.beam))
    cpus, memory = vertex_machines.size_of(machine.machine_type or "")
    disk = (machine.disk_gb or _VERTEX_DISK_GB) if settings.on == "vertex" else None
    gpus = (machine.gpus or 0) if STEPS[step].runs_network else 0
    cpus = machine.cpus or cpus or _ASSUMED_CORES
    return _Capacity(cpus * machine.workers, gpus * machine.workers, machine.memory_gb or memory, disk)
