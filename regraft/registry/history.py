"""A registry's state, from replaying its log."""

import itertools
from collections.abc import Callable, Sequence

from regraft.registry.entries import Entry


class History:
    """The versions, and which of them is and was current.

    Attributes:
        added: The entry that added each version, by the version's number.
        versions: Each version, by its number.
        rollback_stack: The versions that have been current, in order, less those that were rolled back.
        standing: Those of them from the last manual promotion on. They bound a new model's loss.
        tried: How many versions have been added since the first of those, refused ones included.
        refusals_in_a_row: How many versions have been refused since the current one last changed.
        number: The current version's number, if there is one and it can be proved.
        current: The current version.
        latest: The version that was added last.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        length: int,
        damaged: Sequence[int] = (),
        lost: Sequence[int] = (),
        proved: bool = True,
    ) -> None:
        """Replays the entries.

        Args:
            entries: Those that could be read, in order.
            length: The last entry's number.
            damaged: The numbers of the entries that were read from their copies.
            lost: The numbers of those that have no sound copy either.
            proved: Whether the last entry is known, and with it the current version.
        """
        self.entries = entries
        self.length = length
        self.damaged = damaged
        self.proved = proved
        given_up = {number for entry in entries for number in entry.lost}
        self.lost = [number for number in lost if number not in given_up]
        self.added = {entry.version.number: entry for entry in entries if entry.version}
        self.versions = {number: entry.version for number, entry in self.added.items() if entry.version}
        stack: list[tuple[int, bool]] = []
        for entry in entries:
            if entry.outcome == "rolled back":
                del stack[-1:]
            if entry.current and not (stack and stack[-1][0] == entry.current):
                stack.append((entry.current, entry.outcome == "overridden"))
        self.rollback_stack = [number for number, _ in stack]
        start = max((index for index, (_, by_hand) in enumerate(stack) if by_hand), default=0)
        self.standing = [number for number in self.rollback_stack[start:] if number in self.versions]
        self.tried = sum(number >= min(self.standing, default=0) for number in self.versions)
        decided = (
            entry.outcome for entry in reversed(entries) if entry.outcome not in ("unchanged", "stopped")
        )
        self.refusals_in_a_row = len(list(itertools.takewhile("refused".__eq__, decided)))
        self.number = entries[-1].current if entries and proved else None
        self.current = self.versions.get(self.number or 0)
        self.latest = next((entry.version for entry in reversed(entries) if entry.version), None)

    def describe_current(self) -> str:
        """Returns a sentence that says which version is current."""
        return f"Version {self.number} stays current." if self.number else "There is no current model."

    def was_rolled_back(self, number: int) -> bool:
        return number not in self.rollback_stack and any(entry.current == number for entry in self.entries)

    def levels(self, measure: str) -> dict[int, float]:
        """Ranks the versions that the gate has scored by a measure, by adding up its paired differences.

        Scores from different weeks would not do, as the test data and the classes change.
        """
        levels: dict[int, float] = {}
        for number, entry in self.added.items():
            gains = {int(other): gain for other, gain in entry.gains.items()}
            reference = next(iter(gains), 0)  # the stored format puts the one that it was compared with first
            promoted = entry.outcome == "promoted"
            if entry.measure != measure or not (promoted or reference in levels):
                continue
            if reference not in levels:
                levels = {reference: 0}
            levels[number] = levels[reference] + gains.get(reference, 0)
            if promoted:  # a refused run's labels may be the very thing that was wrong
                levels |= {other: levels[number] - gain for other, gain in gains.items()}
        return levels

    def contenders(self, measure: str, usable: Callable[[int], bool]) -> list[int]:
        """Returns the earlier versions that may be the best by a measure, of those that are usable.

        So that a week's cost does not grow with the registry, those are only: the two that rank highest, the
        highest with the current classes, the one that has waited longest, and any without a rank.
        """
        levels = self.levels(measure)
        earlier = [number for number in reversed(self.standing) if number != self.number]
        ranked = sorted((number for number in earlier if number in levels), key=lambda n: -levels[n])
        labels = self.current.labels if self.current else []
        scored_by = {int(other): number for number, entry in self.added.items() for other in entry.gains}
        chosen = list(filter(usable, (number for number in earlier if number not in levels)))
        for candidates in (
            ranked,
            ranked,
            [number for number in ranked if self.versions[number].labels == labels],
            sorted(ranked, key=lambda number: scored_by.get(number, 0)),
        ):
            chosen += itertools.islice((n for n in candidates if n not in chosen and usable(n)), 1)
        return chosen
