"""Finds what a file's offsets count, from how well each reading fits all its spans."""

import bisect
import collections
import functools
import itertools
import re
import typing
from collections.abc import Callable, Sequence
from typing import NamedTuple

from regraft.errors import RegraftError
from regraft.escaping import printable
from regraft.tasks.entities.data.documents import Span, cuts_word
from regraft.tasks.entities.data.forms.base import Entry
from regraft.tasks.entities.settings import EntitySettings, OffsetUnit

# Careless marking explains this share of spans that miss their words, and no more.
_MOST_MISFITS = 0.25
_FEWEST_MISFITS = 3
# For each unit, the characters that do not count as 1, and what they count as.
_WIDTHS: dict[str, tuple[re.Pattern[str], Callable[[str], int]]] = {
    "utf-16": (re.compile(r"[\U00010000-\U0010ffff]"), lambda character: 2),
    "bytes": (re.compile(r"[^\x00-\x7f]"), lambda character: len(character.encode())),
    "lf": (re.compile(r"\r(?=\n)"), lambda character: 0),
}


@functools.lru_cache(maxsize=len(_WIDTHS) + 1)
def _positions(text: str, unit: str) -> Sequence[int]:
    """Returns the offset, in some unit, of each character and of the text's end."""
    if unit not in _WIDTHS or not _WIDTHS[unit][0].search(text):
        return range(len(text) + 1)
    pattern, width_of = _WIDTHS[unit]
    widths = [1] * len(text)
    for found in pattern.finditer(text):
        widths[found.start()] = width_of(found[0])
    return list(itertools.accumulate(widths, initial=0))


class Offsets(NamedTuple):
    """One way to read a file's offsets."""

    unit: str = "characters"
    is_inclusive: bool = False

    def span_in(self, text: str, given: Span) -> Span | None:
        """Returns a span with Python's offsets, or None if it does not lie in the text."""
        positions = _positions(text, self.unit)
        last = given.end + self.is_inclusive
        if not 0 <= given.start <= last <= positions[-1]:
            return None
        end = bisect.bisect_left(positions, last)
        return given._replace(start=min(bisect.bisect_right(positions, given.start) - 1, end), end=end)

    def describe(self) -> str:
        parts = [f"offsets in {self.unit}"] * (self.unit != "characters") + [
            "inclusive ends"
        ] * self.is_inclusive
        return "".join(f"; {part}" for part in parts)


def holds(text: str, span: Span, stated: str | None) -> bool:
    """Tells whether a span has the words that the file states for it. Label Studio escapes line breaks."""
    if stated is None or span.in_parts:
        return True
    return text[span.start : span.end].split() in (stated.split(), stated.replace("\\n", " ").split())


def _fits(text: str, span: Span | None, stated: str | None) -> bool:
    if not span or not holds(text, span, stated):
        return False
    part = text[span.start : span.end]
    is_whole = not (cuts_word(text, span.start) or cuts_word(text, span.end))
    return bool(part) and part == part.strip() and (is_whole or stated is not None)


class Tally:
    """Counts the spans that do not fit, under each reading that the user leaves open."""

    def __init__(self, options: EntitySettings) -> None:
        units = [options.offsets] if options.offsets else typing.get_args(OffsetUnit)
        ends = (False, True) if options.inclusive_ends is None else (options.inclusive_ends,)
        self._readings = [Offsets(unit, is_inclusive) for is_inclusive in ends for unit in units]
        self._is_told = bool(options.offsets)
        self._spans = 0
        self._misfits = collections.Counter[Offsets]()
        self._examples = dict[Offsets, str]()
        self._hashes = dict.fromkeys(self._readings, 0)  # equal for readings that give the same spans

    def add(self, entry: Entry) -> None:
        for given, stated in entry.marked() if entry.has_offsets and not entry.problem else ():
            self._spans += 1
            for reading in self._readings:
                span = reading.span_in(entry.text, given)
                self._hashes[reading] = hash((self._hashes[reading], span))
                if not _fits(entry.text, span, stated):
                    self._misfits[reading] += 1
                    self._examples.setdefault(reading, entry.text[given.start : given.end][:40])

    def choose(self, name: str) -> Offsets:
        """Returns the reading that fits best. Raises if none fits, or if two units fit alike and differ."""
        best = min(self._readings, key=self._misfits.__getitem__)
        misfits = self._misfits[best]
        if not self._is_told and misfits >= _FEWEST_MISFITS and misfits > _MOST_MISFITS * self._spans:
            raise RegraftError(
                f"{misfits:,} of the {self._spans:,} spans in {name} do not lie on their words, like "
                f'"{printable(self._examples[best])}", whatever their offsets count.\n'
                "Check that the texts are those that were marked. If the spans are right as they are, give "
                f"--offsets {best.unit}."
            )
        for other in self._readings:
            # Where words have no spaces between them, every reading fits, and bytes would tie with any.
            is_rival = other.is_inclusive == best.is_inclusive and other.unit != "bytes"
            if is_rival and self._misfits[other] == misfits and self._hashes[other] != self._hashes[best]:
                raise RegraftError(
                    f"The offsets in {name} fit both as {best.unit} and as {other.unit}, with different "
                    f"spans.\nGive --offsets {best.unit} or --offsets {other.unit}. JavaScript and Java "
                    "count in utf-16."
                )
        return best
