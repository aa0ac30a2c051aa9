"""Finds the column or key that gives each row's split, and the one that gives its group, in any source."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from regraft.data import splits
from regraft.data.tables.one_hot import flag
from regraft.data.tables.table import key
from regraft.errors import RegraftError, join_first
from regraft.settings import TableOptions

NONE = "none"
# As `key` spells them, in order of preference.
SPLIT_NAMES = (
    "dataitemresourcelabelsaiplatformgoogleapiscommluse",
    "mluse",
    "split",
    "subset",
    "partition",
    "set",
)
GROUP_NAMES = ("group", "groupid")
# Columns of true and false, with the split of each.
_FLAGS = {
    **{f"is{word}": (splits.TEST, splits.TRAIN) for word in ("test", "testing", "testset", "holdout")},
    **{f"is{word}": (splits.VALIDATION, splits.TRAIN) for word in ("valid", "val", "validation", "dev")},
    **{f"is{word}": (splits.TRAIN, splits.TEST) for word in ("train", "training", "trainset")},
}
_UNASSIGNED = ("", "unassigned")
# What several examples may be of, the widest first. Alone, most of these words name other columns too.
_SUBJECTS = (
    "patient",
    "subject",
    "participant",
    "person",
    "speaker",
    "video",
    "study",
    "slide",
    "specimen",
    "lesion",
)
_IDS = (
    *(f"{word}{suffix}" for word in _SUBJECTS for suffix in ("id", "uid", "no", "number")),
    *("patient", "patientname", "videoname"),
)
_NO_ID = ("na", "nan", "null", "none", "unknown")


def _word(name: str) -> str:
    """Normalises a name, without the scope that the keys of records have, as in image/patient_id."""
    return key(name) if key(name) in SPLIT_NAMES else key(name.rpartition("/")[2])


def _first(usual: Sequence[str], names: Collection[str]) -> str:
    return next((name for word in usual for name in names if _word(name) == word), "")


def may_matter(name: str, options: TableOptions) -> bool:
    """Tells whether a column could be chosen for the split or the group."""
    named = (key(given) for given in (options.split_column, options.group_column) if given)
    return key(name) in named or _word(name) in (*SPLIT_NAMES, *_FLAGS, *GROUP_NAMES, *_IDS)


def is_flag(name: str) -> bool:
    return _word(name) in _FLAGS


def holds_splits(values: Collection[str]) -> bool:
    return sum(bool(splits.named(v)) or v.lower() in _UNASSIGNED for v in values) > 0.6 * len(values)


def flag_among(names: Collection[str], subject: str) -> str:
    """Returns the column like is_test, or "". Raises if several name different splits."""
    flags = {_FLAGS[_word(name)][0]: name for name in names if is_flag(name)}
    if len(flags) > 1:
        raise RegraftError(
            f"{subject} gives its splits in several columns: {join_first(flags.values())}.\n"
            'Put them into one column "split", or name one with --split-column.'
        )
    return _first(list(_FLAGS), names)


def recognised_id(names: Collection[str]) -> str:
    """Returns the column that names a patient, a lesion, a video or the like, or ""."""
    return _first(_IDS, names)


def _named(role: str, given: str, names: Collection[str], subject: str) -> str:
    if given == NONE and given not in names:
        return ""
    if found := given if given in names else next((name for name in names if key(name) == key(given)), ""):
        return found
    choices = join_first([*names, NONE], 20)
    raise RegraftError(f'{subject} has no column or key "{given}". Give --{role}-column one of: {choices}.')


def split_among(sample: Mapping[str, Sequence[str]], options: TableOptions, subject: str) -> str:
    """Returns the key that gives the split, or "". `sample` has some values of each key."""
    if options.split_column:
        return _named("split", options.split_column, sample, subject)
    worded = [name for name, values in sample.items() if holds_splits(values)]
    return _first(SPLIT_NAMES, worded) or flag_among(sample, subject)


def group_among(names: Collection[str], options: TableOptions, subject: str) -> str:
    """Returns the key that gives the group, or ""."""
    if options.group_column:
        return _named("group", options.group_column, names, subject)
    return _first(GROUP_NAMES, names) or recognised_id(names)


def warnings(group: str, options: TableOptions) -> list[str]:
    """Says so if rows are grouped by an id that the user did not name."""
    if options.group_column or _word(group) not in _IDS:
        return []
    remedy = "If they are not alike, give --group-column none."
    return [f'Rows with the same "{group}" are kept in one split. {remedy}']


def group_of(column: str, value: str) -> str:
    """Returns the group that a cell gives. Patients whose id is NA are not one patient."""
    return "" if key(value) in _NO_ID and _word(column) in _IDS else value


def split_of(column: str, value: str) -> str | None:
    """Returns the split that a cell gives: "" if it has none, and None if the word is unknown."""
    if key(value) in _UNASSIGNED:
        return ""
    if is_flag(column) and (is_set := flag(value)) is not None:
        return _FLAGS[_word(column)][not is_set]
    return splits.named(key(value)) or None


def split_in(column: str, value: str, where: str) -> str:
    """Returns the split that a cell gives, and raises if its word for that is unknown."""
    if (split := split_of(column, value)) is None:
        raise RegraftError(
            f'{where}: the split "{value}" is none of train, validation, test and unassigned.\n'
            "Change it, or pass --split-column none."
        )
    return split


def by_key(rows: Iterable[Mapping[str, str]]) -> dict[str, list[str]]:
    """Returns the values that each key has in some rows."""
    values = dict[str, list[str]]()
    for row in rows:
        for name, value in row.items():
            values.setdefault(name, []).append(value)
    return values
