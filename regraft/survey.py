"""regraft check: what the data holds and every problem with it. Nothing is written or trained."""

import tempfile
from dataclasses import dataclass

from regraft import inputs
from regraft.errors import Problems
from regraft.listing import Listing
from regraft.records import accounting
from regraft.records.accounting import Account
from regraft.settings import Settings
from regraft.task import list_data, name_of_task, task_named


@dataclass(frozen=True)
class Survey:
    listing: Listing | None
    account: Account | None
    model: str  # in words; empty unless one was named and is usable
    problems: list[str]  # each would stop a run


def survey(settings: Settings) -> Survey:
    task = task_named(name := settings.task or name_of_task(settings.data))
    listing, account, model = None, None, ""
    problems = Problems()
    with problems.collect(), tempfile.TemporaryDirectory() as scratch:
        listing = list_data(name, settings.data, settings)
        account = task.account_for(listing, scratch, settings)
        with problems.collect():
            accounting.refuse_too_many_rejections(account, settings.max_rejected, "")
        if account.written:
            task.check_account(account, settings)
    if settings.model:
        with problems.collect():
            model = inputs.check_model(
                task, settings.model, settings, settings, settings, settings.mode
            ).about
    return Survey(listing, account, model, problems.messages)
