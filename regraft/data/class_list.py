"""--classes: the names of the classes, which let a model be made with few labels or none."""

import re

from regraft import storage
from regraft.data.tables.labels import normalised
from regraft.data.tables.table import clean
from regraft.data.unlabelled import is_placeholder
from regraft.errors import RegraftError, plural
from regraft.storage.text import decode

MAX_CLASSES = 1000
_MAX_BYTES = 1 << 20
_FORM = "Write a line for each class, like: refund: asks for their money back"


def read(name: str) -> dict[str, str]:
    """Returns each class's description, or "" if it has none."""
    if not storage.is_file(path := storage.resolve(name)):
        raise RegraftError(f"--classes {name} was not found. Check the path. {_FORM}")
    classes: dict[str, str] = {}
    lines = decode(storage.read_bytes(path, _MAX_BYTES), name).text.splitlines()
    for number, line in enumerate(map(clean, lines), start=1):
        if not line:
            continue
        label, *description = (part.strip() for part in re.split(r":(?:\s|$)", line, maxsplit=1))
        label = normalised(label)
        if not label or is_placeholder(label):
            raise RegraftError(f"{name}, line {number} names no class. {_FORM}")
        if label in classes:
            raise RegraftError(
                f'{name}, line {number} names "{label}" a second time. Remove one of the lines.'
            )
        classes[label] = "".join(description)
        if not says_something(in_words(label, classes[label])):
            raise RegraftError(
                f'{name}, line {number}: "{label}" does not say what the class is. Describe it, like '
                f"{label}: asks for their money back"
            )
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise RegraftError(
            f"{name} has {plural(len(classes), 'line')}, and needs from 2 to {MAX_CLASSES:,} classes. {_FORM}"
        )
    return dict(sorted(classes.items()))


def in_words(label: str, description: str = "") -> str:
    """Returns what an encoder is to read for a class. Both card_arrival and CardArrival are two words."""
    words = " ".join(re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", label).split())
    if not description:
        return words
    return f"{words}: {description}" if says_something(words) else description


def says_something(words: str) -> bool:
    """Tells a word from a mere code, like 7 or B2."""
    return bool(re.search(r"[^\W\d]{2}|[^\W\d\x00-\x7f]", words))
