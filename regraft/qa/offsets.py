"""Checks that an answer lies where its offset says, and finds it where that is unambiguous."""

import re
import unicodedata

from regraft.qa.squad import Answer

_NEARBY = 20
_MAX_MATCHES = 1000


class UnplacedError(Exception):
    """The text completes "the answer ..."."""


def placed(answer: Answer, context: str) -> Answer:
    """The answer as the passage spells it, without blanks at its ends."""
    text = answer.text.strip()
    stated = answer.start + len(answer.text) - len(answer.text.lstrip()) if answer.start >= 0 else -1
    if stated >= 0 and context.startswith(text, stated):
        return Answer(text, stated)
    forms = dict.fromkeys(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))
    loose = "|".join(r"\s+".join(map(re.escape, form.split())) for form in (text, *forms))
    matches = [found.span() for found in re.finditer(loose, context, re.IGNORECASE)]
    if not matches:
        raise UnplacedError("is not in the passage")
    candidates = [matches]
    if stated >= 0 and len(matches) <= _MAX_MATCHES:
        explained = [span for span in matches if stated in _as_others_count(context[: span[0]])]
        candidates = [explained, [span for span in matches if abs(span[0] - stated) <= _NEARBY], matches]
    spans = next(filter(None, candidates))
    if len(spans) > 1:
        raise UnplacedError(f"is not at {answer.start}, and occurs {len(matches):,} times")
    return Answer(context[spans[0][0] : spans[0][1]], spans[0][0])


def _as_others_count(before: str) -> set[int]:
    """In characters, in a browser's UTF-16 units or in bytes; with CR LF as one or as two."""
    unix = before.replace("\r\n", "\n")
    return {
        length
        for text in (before, unix, unix.replace("\n", "\r\n"))
        for length in (len(text), len(text.encode("utf-16-le")) // 2, len(text.encode()))
    }
