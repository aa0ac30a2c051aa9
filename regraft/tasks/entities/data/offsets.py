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
# A reading is taken over the usual one if it mends this share of the spans that it moves.
_LEAST_MENDED = 0.25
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
        """Returns a span with Python's offsets, or None unless both lie between the text's characters."""
        positions = _positions(text, self.unit)
        last = given.end + self.is_inclusive
        if not 0 <= given.start <= last <= positions[-1]:
            return None
        end = bisect.bisect_left(positions, last)
        start = bisect.bisect_right(positions, given.start) - 1
        is_exact = (positions[start], positions[end]) == (given.start, last)
        return given._replace(start=min(start, end), end=end) if is_exact else None

    def flags(self) -> str:
        return f"--offsets {self.unit} --{'no-' * (not self.is_inclusive)}inclusive-ends"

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
        self._moved = collections.Counter[Offsets]()  # from where the first reading has them
        self._hashes = dict.fromkeys(self._readings, 0)  # equal for readings that give the same spans
        self._is_unspaced = False

    def add(self, entry: Entry) -> None:
        for given, stated in entry.marked() if entry.has_offsets and not entry.problem else ():
            self._spans += 1
            spans = [reading.span_in(entry.text, given) for reading in self._readings]
            for reading, span in zip(self._readings, spans, strict=True):
                self._hashes[reading] = hash((self._hashes[reading], span))
                self._moved[reading] += span != spans[0]
                if not _fits(entry.text, span, stated):
                    self._misfits[reading] += 1
                    self._examples.setdefault(reading, entry.text[given.start : given.end][:40])
                elif (
                    span and entry.text[span.end - 1 : span.end + 1].isalpha() and span.end < len(entry.text)
                ):
                    self._is_unspaced = True

    def choose(self, name: str) -> Offsets:
        """Returns the reading that fits best. Raises if none fits, or if another might be as right."""
        best = min(self._readings, key=self._misfits.__getitem__)
        misfits = self._misfits[best]
        if not self._is_told and misfits >= _FEWEST_MISFITS and misfits > _MOST_MISFITS * self._spans:
            raise RegraftError(
                f"{misfits:,} of the {self._spans:,} spans in {name} do not lie on their words, like "
                f'"{printable(self._examples[best])}", whatever their offsets count.\n'
                "Check that the texts are those that were marked. If the spans are right as they are, give "
                f"{best.flags()}."
            )
        if rival := next((other for other in self._readings if self._rivals(other, best)), None):
            raise RegraftError(
                f"The offsets in {name} can be read in two ways, which give different spans.\n"
                f"Give {best.flags()}, or {rival.flags()}. JavaScript and Java count in utf-16."
            )
        return best

    def _rivals(self, other: Offsets, best: Offsets) -> bool:
        lead = self._misfits[other] - self._misfits[best]
        if other == self._readings[0]:
            return lead < _LEAST_MENDED * self._moved[best]
        # Between spaces, an inclusive end fits as well only by taking in a full stop.
        is_open = other.is_inclusive == best.is_inclusive or self._is_unspaced
        return is_open and not lead and self._hashes[other] != self._hashes[best]
