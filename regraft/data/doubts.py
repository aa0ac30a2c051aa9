"""Signs that data is misread. Each stops the work, unless --allow names its kind."""

from collections.abc import Iterable

from regraft.errors import RegraftError
from regraft.escaping import printable
from regraft.settings.data import DoubtKind, RecordOptions
from regraft.storage.documents import Value

# These matter only to data that a model is to learn from.
ABOUT_TRAINING = (
    DoubtKind.JOINED_LABELS,
    DoubtKind.ODD_CLASSES,
    DoubtKind.SIMILAR_LABELS,
    DoubtKind.UNKNOWN_NAMES,
    DoubtKind.UNKNOWN_TOKENS,
    DoubtKind.UNUSED_CORRECTIONS,
    DoubtKind.UNUSED_SPLITS,
)


class Doubt(Value):
    kind: DoubtKind
    text: str  # the finding and its remedy


def of_kind(kind: DoubtKind, *texts: str) -> list[Doubt]:
    """Returns a doubt for each text that is not empty."""
    return [Doubt(kind=kind, text=printable(text)) for text in texts if text]


def refuse(doubts: Iterable[Doubt], options: RecordOptions) -> None:
    """Raises with all the doubts that are not allowed."""
    messages = [
        f"{doubt.text}\nTo go on all the same, give --allow {doubt.kind}."
        for doubt in doubts
        if not options.allows(doubt.kind)
    ]
    if messages:
        raise RegraftError("\n".join(dict.fromkeys(messages)))


def allowed(doubts: Iterable[Doubt], options: RecordOptions) -> list[str]:
    """Returns a warning for each doubt that is allowed."""
    return [doubt.text for doubt in doubts if options.allows(doubt.kind)]
