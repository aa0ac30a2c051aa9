"""Kubeflow's recurring runs."""

import contextlib
from typing import Any

import kfp_server_api

from regraft.errors import RegraftError
from regraft.runners import cron
from regraft.runners.compile import PipelineSpec
from regraft.runners.kubeflow_client import Connection
from regraft.runners.service import SCHEDULE_PREFIX, Schedule, Scheduler, half_replaced
from regraft.settings.cloud import Cloud


class KubeflowScheduler(Scheduler):
    def __init__(self, cloud: Cloud) -> None:
        self._connection = Connection(cloud)
        self._cloud = self._connection.cloud
        self._client = self._connection.client
        self._place = self._cloud.namespace or str(self._cloud.endpoint)

    def _fetch(self) -> list[Any]:
        listed: list[Any] = []
        token = ""
        with self._connection.translate_errors():
            while True:
                page = self._client.list_recurring_runs(token, 100, namespace=self._cloud.namespace)
                listed += page.recurring_runs or []
                token = page.next_page_token
                if not token:
                    return sorted(listed, key=lambda stored: (stored.created_at, stored.recurring_run_id))

    def _describe(self, stored: Any) -> Schedule:
        trigger = stored.trigger and stored.trigger.cron_schedule
        expression = trigger.cron.partition(" ")[2] if trigger else ""
        time = ""
        if _is_active(stored):
            with contextlib.suppress(RegraftError):  # one that was made by hand may have any trigger
                time = f"{cron.next_runs(expression, 'UTC')[0]:%Y-%m-%d %H:%M} UTC"
        name = stored.display_name.removeprefix(SCHEDULE_PREFIX)
        return Schedule(name, expression, "active" if _is_active(stored) else "paused", time)

    def _set_active(self, stored: Any, active: bool) -> None:
        change = self._client.enable_recurring_run if active else self._client.disable_recurring_run
        with self._connection.translate_errors():
            change(stored.recurring_run_id)

    def delete(self, name: str) -> None:
        matching = self._find(name)
        self._refuse_to_end_a_run(name, matching)
        self._delete(matching)

    def _refuse_to_end_a_run(self, name: str, schedules: list[Any]) -> None:
        """Before 2.16, a recurring run cannot be deleted without the runs that it has started."""
        if not (schedules and self._cloud.is_older_than(2, 16)):
            return
        with self._connection.translate_errors():
            page = self._client.list_runs("", 100, "created_at desc", schedules[-1].experiment_id)
        ids = {stored.recurring_run_id for stored in schedules}
        if any(
            run.recurring_run_id in ids and run.state in ("PENDING", "RUNNING") for run in page.runs or []
        ):
            raise RegraftError(
                f"A run of {name} is going, and this Kubeflow would end it with its schedule.\n"
                "Try again when it has finished. Until then, regraft schedule pause starts no more."
            )

    def _delete(self, schedules: list[Any]) -> None:
        for stored in schedules:
            with self._connection.translate_errors():
                try:
                    # kfp.Client has no way to ask that the runs be kept.
                    self._client._recurring_run_api.recurring_run_service_delete_recurring_run(
                        stored.recurring_run_id, propagation_policy="ORPHAN"
                    )
                except kfp_server_api.ApiException as error:
                    if error.status != 404:
                        raise

    def replace(self, name: str, pipeline: PipelineSpec, root: str) -> tuple[bool, bool]:
        self._refuse_to_end_a_run(name, earlier := self._list(name))
        paused = not all(map(_is_active, earlier))
        # The new one first, so that a failure leaves one or two, and never none.
        with self._connection.run_arguments(pipeline, SCHEDULE_PREFIX + name, root) as arguments:
            self._client.create_recurring_run(
                **arguments,
                cron_expression=cron.with_seconds(str(self._cloud.cron)),
                max_concurrency=1,
                no_catchup=True,
                enabled=not paused,
            )
        try:
            # Listed again, so that of two applied at once the later remains. Times are in whole seconds.
            replaced = {stored.recurring_run_id for stored in earlier}
            rivals = [stored for stored in self._list(name) if stored.recurring_run_id not in replaced]
            self._delete(earlier + rivals[:-1])
        except RegraftError as error:
            raise half_replaced(error) from None
        return bool(earlier), paused


def _is_active(stored: Any) -> bool:
    return bool(stored.mode == "ENABLE" or stored.status == "ENABLED")
