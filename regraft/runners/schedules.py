"""Checks a schedule's settings, and creates or replaces it on Vertex AI or Kubeflow."""

import datetime
import re
from dataclasses import dataclass

from regraft import storage
from regraft.checkpoints import locate
from regraft.errors import Problems, RegraftError, join_first
from regraft.registry import addresses
from regraft.registry.folder import RegistryHeader
from regraft.runners import mirror, preflight, run, submission
from regraft.runners.compile import refuse_secrets
from regraft.runners.cron import next_runs
from regraft.runners.plans import plan_for
from regraft.runners.service import Scheduler
from regraft.settings.cloud import Cloud
from regraft.tasks.settings import Settings

_MAX_ADDRESSES = 3
_EMAIL = re.compile(r"[^@{}]+@[^@{}]+\.\w+")


@dataclass(frozen=True)
class AppliedSchedule:
    times: list[datetime.datetime]
    results: str
    replaced: bool
    paused: bool


def scheduler(platform: str, cloud: Cloud) -> Scheduler:
    if platform == "kubeflow":
        from regraft.runners import kubeflow_schedules

        return kubeflow_schedules.KubeflowScheduler(cloud)
    from regraft.runners import vertex

    return vertex.VertexScheduler(cloud)


def apply(name: str, settings: Settings) -> AppliedSchedule:
    """Schedules on Kubeflow if the settings say so. With any other platform, on Vertex AI."""
    platform = "kubeflow" if settings.on == "kubeflow" else "vertex"
    validated = settings.model_copy(update={"on": platform}).only(type(settings))
    # In that copy every setting would count as given, and so be named in the warning of unused ones.
    settings = type(settings).model_construct(set(settings.model_fields_set), **dict(validated))
    refuse_secrets(settings)
    problems = Problems()
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,39}", name):
        problems.messages.append(
            f'"{name}" cannot name a schedule. Use up to 40 of a-z, 0-9 and -, like weekly.'
        )
    settings = preflight.check(settings, problems)
    cloud = settings.cloud
    notify = []
    with problems.collect():
        _refuse_local_inputs(settings)
    with problems.collect():
        times = next_runs(cloud.cron or "", cloud.time_zone)
    if platform == "kubeflow":
        problems.messages += _what_kubeflow_lacks(cloud)
    else:
        with problems.collect():
            notify = _recipients(cloud.notify or "")
    with problems.collect():
        preflight.refuse_unreachable_store(cloud)
    problems.raise_any()
    run.refuse_misplaced(settings, submission.results_folder(settings, name))
    with submission.encrypted(cloud):
        with problems.collect():
            if not plan_for(settings).model_is_unseen():
                settings = settings.model_copy(update={"task": plan_for(settings).task()})
            _find_inputs(settings)
        prepared = submission.prepare(settings, problems, name, notify)
        mirror.upload(prepared.uploads)
    replaced, paused = scheduler(platform, cloud).replace(name, prepared.pipeline, prepared.root)
    return AppliedSchedule(times, prepared.folder, replaced, paused)


def _find_inputs(settings: Settings) -> None:
    """A wrong path would otherwise come to light only with the first run. This machine sees no volume."""
    on_volume = settings.cloud.is_on_volume if settings.on == "kubeflow" else lambda path: False
    if settings.task and not any(map(on_volume, [*settings.data_paths().values(), *settings.data_folders()])):
        plan_for(settings).listing()
    model = None if plan_for(settings).trained_model else settings.model  # staging finds that one
    if model and settings.mode != "scratch" and not (on_volume(model) or locate.is_on_hub(model)):
        locate.locate(addresses.qualified(model, settings.cloud) if addresses.is_vertex(model) else model)


def _what_kubeflow_lacks(cloud: Cloud) -> list[str]:
    lacks = []
    if cloud.time_zone != "UTC":
        lacks.append(
            "Kubeflow has no time zone for a schedule, but one for the whole cluster, by default UTC. "
            "Leave out --time-zone, and give --cron in the cluster's time."
        )
    if cloud.notify not in (None, "none"):
        lacks.append(
            "Kubeflow sends no e-mail. Leave out --notify, and have an alert of your own watch the runs."
        )
    return lacks


def _refuse_local_inputs(settings: Settings) -> None:
    plan_for(settings).refuse_unschedulable()
    paths = [*settings.data_paths().values(), *settings.data_folders(), settings.label_names]
    local = [path for path in paths if path and preflight.is_local(path, settings)]
    model = settings.model
    if (
        model
        and locate.is_on_disk(model)
        and preflight.is_local(model, settings)
        and RegistryHeader.is_in(storage.resolve(model))
    ):
        local.append(model)
    if local:
        raise RegraftError(
            f"A schedule cannot read {join_first(local)} on this machine: "
            "it would use today's copy for ever.\n"
            "Keep that in a bucket, or run regraft from this machine's crontab."
        )


def _recipients(notify: str) -> list[str]:
    emails = [] if notify == "none" else notify.replace(",", " ").split() or [""]
    if len(emails) > _MAX_ADDRESSES or not all(map(_EMAIL.fullmatch, emails)):
        raise RegraftError(
            f"Someone must hear of a failed run. Give --notify up to {_MAX_ADDRESSES} e-mail addresses, "
            'with commas, or "none" if an alert of your own watches.'
        )
    return emails
