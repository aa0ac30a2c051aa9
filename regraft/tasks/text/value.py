"""What a text classifier reads: one text, or a pair of them."""

from collections.abc import Sequence
from typing import NamedTuple

from regraft.data.tables.table import LINE_END, clean
from regraft.tokens.encoders import excerpt

# Between the parts of one document, such as its title and its body.
JOINER = "\n\n"


class TextPair(NamedTuple):
    text: str
    text_pair: str

    def __str__(self) -> str:
        return " | ".join(self)


Text = str | TextPair


def tidied(text: str) -> str:
    """Returns a text as every step takes it, whichever system saved it."""
    return LINE_END.sub("\n", clean(text)).encode(errors="replace").decode()


def of_parts(parts: Sequence[str], is_pair: bool) -> Text:
    """Tidies the cells of one example, and makes a pair or a document of them."""
    parts = list(map(tidied, parts))
    return TextPair(*parts) if is_pair else JOINER.join(filter(None, parts))


def parts_of(text: Text) -> Sequence[str]:
    return [text] if isinstance(text, str) else text


def from_json(value: str | Sequence[str]) -> Text:
    return value if isinstance(value, str) else TextPair(*value)


def problem_of(text: Text) -> str:
    if all(parts := parts_of(text)):
        return ""
    return "has only one text of its pair" if any(parts) else "has no text"


def size_of(text: Text) -> int:
    return sum(map(len, parts_of(text)))


def shown(text: Text) -> str:
    """Shortens an example for a report."""
    return JOINER.join(map(excerpt, parts_of(text)))
