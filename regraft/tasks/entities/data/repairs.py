"""The rules for spans that a model cannot give as they are."""

import bisect
from collections.abc import Iterable

from regraft.tasks.entities.data.documents import Span, trimmed, widened

# A span as it was given, and what was done about it.
Repair = tuple[Span, str]


def tidied(text: str, spans: Iterable[Span]) -> tuple[list[Span], list[Repair]]:
    """Returns the spans that a model is scored on: each once, and without whitespace at its ends."""
    kept = set[Span]()
    repairs = list[Repair]()
    for given in spans:
        span = Span(*trimmed(text, given.start, given.end), given.label, given.in_parts)
        if span.start == span.end:
            repairs.append((given, "dropped: it holds no text"))
        elif span in kept:
            repairs.append((given, "dropped: it is given twice"))
        else:
            kept.add(span)
            repairs += [(given, "trimmed: it has whitespace at an end")] * (span != given)
    return sorted(kept), repairs


def targets(text: str, spans: Iterable[Span]) -> tuple[list[Span], list[Repair]]:
    """Returns the spans that a model is trained on: whole words, in one part. Of overlaps, the longest."""
    kept = list[Span]()
    repairs = list[Repair]()
    for given in sorted(spans, key=lambda span: (span.start - span.end, span)):
        span = Span(*widened(text, given.start, given.end), given.label)
        place = bisect.bisect(kept, span)
        if given.in_parts:
            repairs.append((given, "not trained on: it has several parts"))
        elif any(map(span.overlaps, kept[max(place - 1, 0) : place + 1])):
            repairs.append((given, "not trained on: it overlaps another"))
        else:
            kept.insert(place, span)
            repairs += [(given, "widened for training: it cuts a word")] * (span != given)
    return kept, repairs
