"""Manual promotion and rollback."""

import getpass
from typing import Any

from regraft.errors import RegraftError, join_first
from regraft.escaping import printable
from regraft.model_card import ModelCard
from regraft.registry.entries import Entry, History
from regraft.registry.folder import Registry


def promote(registry: Registry, number: int, reason: str = "") -> Entry:
    """Makes a version current, whatever the gate decided, and logs who did so."""

    def decide(history: History) -> Entry:
        if number not in history.versions:
            known = join_first(map(str, reversed(history.versions)), 10) or "none"
            raise RegraftError(f"{registry.name} has no version {number}. It has: {known}.")
        if number == history.number:
            raise RegraftError(f"Version {number} is current already.")
        outcome = history.added[number].outcome
        message = f"Version {number}, which the gate {outcome}, was made current by hand."
        return _entry(registry, "overridden", number, message, reason)

    return registry.record(decide)


def roll_back(registry: Registry, reason: str = "") -> Entry:
    """Makes the previously current version current again, and logs who did so."""

    def decide(history: History) -> Entry:
        if len(history.rollback_stack) < 2:
            raise RegraftError(
                f"{registry.name} has no earlier current model to go back to.\n"
                "To choose any version: regraft models promote REGISTRY VERSION"
            )
        previous, current = history.rollback_stack[-2:]
        message = f"Version {previous} is current again, in place of {current}."
        return _entry(registry, "rolled back", previous, message, reason)

    return registry.record(decide)


def _entry(registry: Registry, outcome: Any, number: int, *reasons: str) -> Entry:
    ModelCard.read(f"{registry.folder_of(number)}/model")  # its files may have been cleared away
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = "unknown"
    texts = [printable(text) for text in reasons if text]
    return Entry(outcome=outcome, reasons=texts, by=user, current=number)
