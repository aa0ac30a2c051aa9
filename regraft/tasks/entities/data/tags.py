"""Reads a tag for each word as spans, in IO, IOB1, IOB2, IOBES, BILOU or BMES."""

import re
from collections.abc import Iterable, Sequence

from regraft.tasks.entities.data.documents import Span

OUTSIDE = "O"
_PREFIXED = re.compile(r"(?P<prefix>[BIESLUM]|[bi](?=-))(?:[-_](?P<type>.+))?")
_SUFFIXED = re.compile(r"(?P<type>.+)-(?P<prefix>[BIESLU])")
# The type in data whose tags are only B, I and O.
_UNTYPED = "ENTITY"


def parse(tag: str) -> tuple[str, str]:
    """Returns a tag's prefix and its type. Outside an entity, both are empty."""
    if tag == OUTSIDE:
        return "", ""
    found = _PREFIXED.fullmatch(tag) or _SUFFIXED.fullmatch(tag)
    return (found["prefix"].upper().replace("M", "I"), found["type"] or _UNTYPED) if found else ("I", tag)


def is_plain(tag: str) -> bool:
    """Tells whether a value can be nothing but a tag, unlike a bare type."""
    return parse(tag) != ("I", tag)


def spans_of(tags: Iterable[str]) -> list[Span]:
    """Returns spans that count words. As in conlleval, a tag that continues nothing begins an entity."""
    spans = list[Span]()
    open_type = ""
    for position, (prefix, label) in enumerate(map(parse, tags)):
        if label and label == open_type and prefix in "IEL":
            spans[-1] = spans[-1]._replace(end=position + 1)
        elif label:
            spans.append(Span(position, position + 1, label))
        open_type = label if prefix in "BI" else ""
    return spans


def joined(words: Sequence[str], tags: Iterable[str]) -> tuple[str, list[Span]]:
    """Returns the words with spaces between them, and their spans in that text."""
    starts = [0]
    for word in words:
        starts.append(starts[-1] + len(word) + 1)
    return " ".join(words), [Span(starts[s.start], starts[s.end] - 1, s.label) for s in spans_of(tags)]


def iob2(labels: Iterable[str]) -> list[str]:
    """Returns the tags of Regraft's own models: O, and then each type's B and I."""
    return [OUTSIDE, *(f"{prefix}-{label}" for label in labels for prefix in "BI")]


def types_in(tags: Iterable[str]) -> list[str]:
    return sorted({parse(tag)[1] for tag in tags} - {""})
