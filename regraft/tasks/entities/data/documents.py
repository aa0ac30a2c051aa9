"""A text with its spans, and where its words begin and end."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from regraft.settings.reading import LabelMap

# Thai, Lao, Myanmar, Khmer, Japanese and Chinese put no spaces between words, and Korean none before endings.
_UNSPACED = re.compile(
    r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u9fff\uac00-\ud7af\uf900-\ufaff\uff66-\uff9f"
    r"\U00020000-\U0003ffff]"
)


class Span(NamedTuple):
    """Offsets are Python's. One `in_parts` has gaps, so no span that a model gives is equal to it."""

    start: int
    end: int
    label: str
    in_parts: bool = False

    def overlaps(self, other: "Span") -> bool:
        return self.start < other.end and other.start < self.end


class Document(NamedTuple):
    name: str
    text: str
    spans: Sequence[Span] = ()


@functools.cache
def _kind(character: str) -> str:
    """Returns "M" for an accent or another mark, "W" for any other part of a word, and otherwise ""."""
    category = unicodedata.category(character)[0]
    if category == "M":
        return category
    return "W" if category in "LN" and not _UNSPACED.match(character) else ""


def cuts_word(text: str, position: int) -> bool:
    """Tells whether an offset lies inside a run of letters and digits, or before an accent."""
    if not 0 < position < len(text):
        return False
    after = _kind(text[position])
    if after != "W":
        return bool(after)
    position -= 1
    while position and _kind(text[position]) == "M":
        position -= 1
    return _kind(text[position]) == "W"


def widened(text: str, start: int, end: int) -> tuple[int, int]:
    """Moves both offsets outwards to the edges of their words."""
    while cuts_word(text, start):
        start -= 1
    while cuts_word(text, end):
        end += 1
    return start, end


def trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    """Moves both offsets inwards past any whitespace."""
    part = text[start:end].lstrip()
    return end - len(part), end - len(part) + len(part.rstrip())


def encodable(text: str) -> str:
    """Replaces lone surrogates, which JSON can spell and no tokenizer takes. No offset moves."""
    return text.encode(errors="replace").decode()


def renamed(spans: Iterable[Span], label_map: LabelMap) -> list[Span]:
    """Returns the spans whose types the map does not drop, by their new names."""
    return [span._replace(label=label) for span in spans if (label := label_map.get(span.label, span.label))]
