"""Reads data as `regraft check` does, and keeps the texts and questions that a run would write."""

import tempfile
from types import SimpleNamespace

from regraft.data import label_sets
from regraft.tasks import list_data, task_named
from regraft.tasks.qa.data.checks import CheckedQuestions
from regraft.tasks.settings import TaskSettings
from regraft.tasks.text.data import rows


def account_for(listing, options):
    with tempfile.TemporaryDirectory() as scratch:
        return task_named(listing.task).account_for(listing, scratch, options)


def read_texts(data, test_data="", **flags):
    """Returns the account, and each written text with its labels and split, in the data's order."""
    options = TaskSettings(**flags)
    listing = task_named("text").list_data(str(data), "", str(test_data), options)
    account = account_for(listing, options)
    texts = [text for source in range(len(listing.sources)) for _, text in rows.read(listing, source)]
    written = sorted((row for members in account.splits.values() for row in members), key=lambda r: r.number)
    return account, [(texts[row.number], label_sets.shown(row.label), row.split) for row in written]


def read_questions(data, **flags):
    """Returns the `account`, the `questions` with their answers aligned, and the `repairs`."""
    options = TaskSettings(**flags)
    listing = list_data("qa", str(data), options)
    checked = CheckedQuestions(listing)
    questions = [one for source in range(len(listing.sources)) for _, one in checked.rows_of(source)]
    return SimpleNamespace(
        account=account_for(listing, options), questions=questions, repairs=checked.repairs
    )
