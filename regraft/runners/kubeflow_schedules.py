"""Kubeflow's recurring runs."""

import contextlib
from typing import Any

import kfp_server_api

from regraft.errors import RegraftError
from regraft.runners import cron
from regraft.runners.compile import PipelineSpec
from regraft.runners.kubeflow_client import Connection
from regraft.runners.service import SCHEDULE_PREFIX, Schedule, half_replaced, no_schedule
from regraft.settings.cloud import Cloud


class Schedules:
    def __init__(self, cloud: Cloud) -> None:
        self._connection = Connection(cloud)
        self._cloud, self._client = self._connection.cloud, self._connection.client

    def _list(self, name: str = "") -> list[Any]:
        """Lists Regraft's recurring runs, or those of one name, oldest first. Names are not unique."""
        listed: list[Any] = []
        token = ""
        with self._connection.translate_errors():
            while True:
                page = self._client.list_recurring_runs(token, 100, namespace=self._cloud.namespace)
                listed += page.recurring_runs or []
                if not (token := page.next_page_token):
                    break
        matching = [stored for stored in listed if stored.display_name.startswith(SCHEDULE_PREFIX)]
        if name:
            matching = [stored for stored in matching if stored.display_name == SCHEDULE_PREFIX + name]
        return sorted(matching, key=_age)

    def _find(self, name: str) -> list[Any]:
        if not name or not (stored := self._list(name)):
            raise no_schedule(name, self._cloud.namespace or str(self._cloud.endpoint), self)
        return stored

    def list_all(self) -> list[Schedule]:
        schedules = []
        for stored in self._list():
            trigger = stored.trigger and stored.trigger.cron_schedule
            expression, time = trigger.cron.partition(" ")[2] if trigger else "", ""
            if _is_active(stored):
                with contextlib.suppress(RegraftError):  # one that was made by hand may have any trigger
                    time = f"{cron.next_runs(expression, 'UTC')[0]:%Y-%m-%d %H:%M} UTC"
            name = stored.display_name.removeprefix(SCHEDULE_PREFIX)
            schedules.append(Schedule(name, expression, "active" if _is_active(stored) else "paused", time))
        return schedules

    def pause(self, name: str) -> None:
        for stored in self._find(name):
            with self._connection.translate_errors():
                self._client.disable_recurring_run(stored.recurring_run_id)

    def resume(self, name: str) -> None:
        newest = self._find(name)[-1]
        with self._connection.translate_errors():
            self._client.enable_recurring_run(newest.recurring_run_id)

    def delete(self, name: str) -> None:
        self._refuse_to_end_a_run(name, stored := self._find(name))
        self._delete(stored)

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


def _age(stored: Any) -> tuple[Any, str]:
    return stored.created_at, stored.recurring_run_id


def _is_active(stored: Any) -> bool:
    return bool(stored.mode == "ENABLE" or stored.status == "ENABLED")
