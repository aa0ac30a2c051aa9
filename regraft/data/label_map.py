"""--label-map: renames, merges and drops classes."""

from collections.abc import Iterable

import yaml

from regraft import storage
from regraft.data import label_sets
from regraft.data.reasons import Code, Reason
from regraft.data.rows import Row
from regraft.data.tables.labels import normalised
from regraft.errors import RegraftError
from regraft.settings.reading import LabelMap

_MAX_BYTES = 1 << 20
_FORM = "Write a line for each class that changes, like: old name: new name. To drop one: old name: null"


def read(name: str) -> LabelMap:
    """Reads the file as it is written, so that a class called no or 01 keeps its name."""
    if not storage.is_file(path := storage.resolve(name)):
        raise RegraftError(f"--label-map {name} was not found. Check the path.")
    try:
        root = yaml.compose(storage.read_bytes(path, _MAX_BYTES), yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise RegraftError(f"{name} is not valid YAML: {error}\n{_FORM}") from None
    if not isinstance(root, yaml.MappingNode):
        raise RegraftError(f"{name} maps no class. {_FORM}")
    lines: LabelMap = {}
    for old, new in root.value:
        where = f"{name}, line {old.start_mark.line + 1}"
        # "old:" may be a line that was left unfinished, and would drop a class.
        if not all(isinstance(node.value, str) and node.value.strip() for node in (old, new)):
            raise RegraftError(f"{where} does not give one name for another. {_FORM}")
        target = None if new.tag.endswith(":null") else normalised(new.value.strip())
        if lines.setdefault(normalised(old.value.strip()), target) != target:
            raise RegraftError(f'{where} maps "{old.value}" a second time. Remove one of the lines.')
    return lines


def combined(kept: LabelMap, given: LabelMap) -> LabelMap:
    """Adds a file's lines to the map that a model keeps, and follows each name to its last one."""
    in_use = set(given.values())
    steps = {old: new for old, new in kept.items() if old not in in_use} | given
    steps = {old: new for old, new in steps.items() if old != new}

    def last(name: str) -> str | None:
        current: str | None = name
        for _ in range(len(steps) + 1):
            if current not in steps:
                return current
            current = steps[current]
        raise RegraftError(
            f'--label-map leads in a circle from "{name}". Earlier models\' answers would be ambiguous, so '
            "give the classes names that none has had."
        )

    return {name: last(name) for name in sorted(steps)}


def classes(labels: Iterable[str], label_map: LabelMap) -> list[str]:
    """Returns what is left of some classes, by their new names."""
    return list(dict.fromkeys(filter(None, (label_map.get(label, label) for label in labels))))


def renamed(label: str, label_map: LabelMap) -> str:
    """Returns a label or a set of them by the new names. A single label that was dropped gives ""."""
    names = classes(label_sets.members(label), label_map)
    return label_sets.of(names) if label_sets.is_set(label) else "".join(names)


def applied(row: Row, label_map: LabelMap) -> Row:
    """Returns the row with its new label. One whose only class is dropped is set aside."""
    if (label := renamed(row.label, label_map)) == row.label:
        return row
    if not label:
        reason = Reason("is of a class that the label map drops", Code.SET_ASIDE)
        return row.but(problem=reason, former_label=row.label)
    return row.but(label=label, source_id=None, former_label=row.label)


def line(old: str, new: str | None) -> str:
    """Returns a line of the file."""
    return yaml.safe_dump({old: new}, allow_unicode=True, width=_MAX_BYTES).strip()
