"""Examples without labels. A held-out split of them, such as a competition's test set, is left out."""

import collections
import re
from collections.abc import Iterable

from regraft.data.reasons import Code, code_of
from regraft.data.rows import Row
from regraft.data.splits import TEST, VALIDATION
from regraft.errors import RegraftError, plural

# The one class of examples that are accepted without labels. With --classes, it becomes their split.
UNLABELLED = "unlabelled"
INSTEAD = "A run holds out some of the training data in its place."


class NoLabelsError(RegraftError):
    """A whole source has no labels, which only the training data must have."""


def is_placeholder(label: str) -> bool:
    """Tells whether a label or a folder's name only says that there is none."""
    return bool(re.fullmatch(r"(?i)unsup(ervised)?|unlabell?ed", label))


def lacks_label(problem: str) -> bool:
    return code_of(problem) == Code.NO_LABEL


def accepted(row: Row) -> Row:
    """Makes a row usable that lacks only its label, unless it is held out."""
    is_bare = lacks_label(row.problem) and row.split not in (VALIDATION, TEST)
    return row.but(label=UNLABELLED, problem="", source_id=None) if is_bare else row


def splits_without_labels(rows: Iterable[tuple[str, str]]) -> dict[str, int]:
    """Counts the rows of each held-out split that has no label, given each row's split and problem."""
    counts = collections.Counter[str]()
    labelled = set()
    for split, problem in rows:
        counts[split] += 1
        if not lacks_label(problem):
            labelled.add(split)
    return {
        split: counts[split] for split in (VALIDATION, TEST) if labelled and split in counts.keys() - labelled
    }


def warning(split: str, count: int) -> str:
    return f"The {split} split has no labels, so it was left out ({plural(count, 'example')}). {INSTEAD}"


def named_error(display_name: str, split: str, cause: object = "") -> RegraftError:
    """Returns the error for held-out data that the user named, which is never left out."""
    remedy = f"{display_name} has no labels like the training data's. Add them, or leave out --{split}-data."
    return RegraftError(f"{cause}\n{remedy}".strip())


def source_warning(display_name: str) -> str:
    return f"{display_name} has no labels, so it was left out. {INSTEAD}"
