"""Names for labels that are numbers: from the records themselves, or from a labels file."""

import collections
import json
import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from regraft import storage
from regraft.data import label_sets
from regraft.data.listing import Source
from regraft.data.rows import Row
from regraft.data.tables.table import clean
from regraft.errors import RegraftError
from regraft.escaping import printable
from regraft.storage.text import decode, encoding_of

_MAX_BYTES = 16 << 20
_FILE = re.compile(
    r"(labels?|classes|(class|label)[_-]?names|label[_-]?map|mapping)\.(txt|pbtxt|json)|.*[.-]labels\.txt",
    re.IGNORECASE,
)
_NUMBER_FIRST = re.compile(r"(?P<number>-?\d{1,18})(\s*[:,;]\s*|\s+)(?P<name>.+)")
_NUMBER_LAST = re.compile(r"(?P<name>.+?)(\s*[:,;]\s*|\s+)(?P<number>\d{1,18})")
_TFRECORDER = "transform_fn/assets/vocab_compute_and_apply_vocabulary_vocabulary"
_NUMBER = re.compile(r"(-?\d{1,18})(\.0*)?")


def is_names_file(name: str) -> bool:
    return bool(_FILE.fullmatch(name))


def files_beside(folder: str) -> list[str]:
    """Returns the relative names of the files that may name the labels."""
    names = [name for name in storage.names_in(folder) if is_names_file(name)]
    has_vocabulary = not names and not storage.is_web(folder) and storage.is_file(f"{folder}/{_TFRECORDER}")
    return [_TFRECORDER] if has_vocabulary else names


def file_beside(folder: str, label_key: str, data_files: Collection[str] = ()) -> str:
    """Returns the path of the folder's one labels file, or ""."""
    names = [name for name in files_beside(folder) if name not in data_files]
    # TFDS writes one for each feature that has names.
    names = [name for name in names if name[: -len(".labels.txt")] == label_key] or names
    if len(names) > 1:
        raise RegraftError(f"{folder} has several label files: {', '.join(names)}. Give --label-names.")
    return f"{folder}/{names[0]}" if names else ""


def with_names(source: Source, file: str, encoding: str | None = None) -> Source:
    """Returns the source with the label names that a file gives."""
    path = storage.resolve(file)
    if not storage.is_file(path):
        raise RegraftError(f"The labels file {file} was not found. Check the path given to --label-names.")
    data = storage.read_bytes(path, _MAX_BYTES)
    # `encoding` may be meant for a list alone, so a file that is in Unicode is read as that.
    decoded = decode(data, file, None if encoding_of(data).startswith("utf") else encoding)
    names, are_lines = _parse(decoded.text, file)
    if not names:
        raise RegraftError(f"The labels file {file} names no labels. Write lines like 0:cat in it.")
    from_zero = path.endswith((_TFRECORDER, ".labels.txt", "-labels.txt"))
    about = f"{source.about}; names from {storage.file_name(path)}"
    names = {str(int(n.partition(".")[0])): printable(clean(v)) for n, v in names.items() if clean(v)}
    update = {"names": names, "names_are_lines": are_lines and not from_zero, "about": about}
    warnings = [*source.warnings, *decoded.warnings(names.values())]
    return source.model_copy(update=update | {"warnings": warnings})


def _parse(text: str, display_name: str) -> tuple[dict[str, str], bool]:
    if re.match(r'\s*(\{|\[\s*")', text):
        return _parse_json(text, display_name)
    if items := re.findall(r"item\s*\{(.*?)\}", text, re.DOTALL):  # a label map
        pairs = [
            (re.search(r"\bid\s*:\s*(\d+)", i), re.search(r"""\bname\s*:\s*(['"])(.*?)\1""", i))
            for i in items
        ]
        return {number[1]: name[2] for number, name in pairs if number and name}, False
    lines = [line for line in map(clean, re.split(r"\r\n|\r|\n", text)) if line and not line.startswith("# ")]
    for form in (_NUMBER_FIRST, _NUMBER_LAST):
        matches = [form.fullmatch(line) for line in lines]
        if len(matches) > 2 and not matches[0] and form is _NUMBER_FIRST:
            del matches[0]  # a header
        names = {pair["number"]: pair["name"] for pair in matches if pair}
        # "Boeing 707" ends in a number too, so there they must count up from the start.
        counts = form is _NUMBER_FIRST or (
            len(set(names.values())) == len(names) and {*map(int, names)} <= {*range(len(names) + 1)}
        )
        if len(names) == len(matches) and counts:
            return names, False
    return {str(number): line for number, line in enumerate(lines)}, True


def _parse_json(text: str, display_name: str) -> tuple[dict[str, str], bool]:
    try:
        content = json.loads(text, parse_int=str)
    except (ValueError, RecursionError):
        content = None
    if isinstance(content, list):
        return {str(number): str(name) for number, name in enumerate(content)}, True
    if isinstance(content, dict) and all(isinstance(value, str) for value in content.values()):
        for names in (content, {number: name for name, number in content.items()}):
            if all(map(_NUMBER.fullmatch, names)):
                return names, False
    raise RegraftError(
        f'{display_name} does not name labels. Write it like {{"0": "cat"}}, or as lines like 0:cat'
    )


def apply_names(rows: list[Row], source: Source, other_labels: Iterable[str] = ()) -> list[Row]:
    """Replaces numeric labels by their names.

    Args:
        rows: The rows of one source.
        source: That source.
        other_labels: The labels of other sources with the same names, which help tell if they count from 0.

    Returns:
        The rows with their final labels.
    """
    if source.names:
        rows = _from_file(rows, source, other_labels)
    ids = collections.defaultdict(set)
    for row in rows:
        if row.source_id is not None:
            ids[row.label].add(row.source_id)
    # ImageNet has two classes called "crane", which must not become one.
    return [
        replace(row, label=f"{row.label} ({row.source_id})") if len(ids[row.label]) > 1 else row
        for row in rows
    ]


def _from_file(rows: list[Row], source: Source, other_labels: Iterable[str]) -> list[Row]:
    labels = label_sets.members(label_sets.union([*other_labels, *(row.label for row in rows)]))
    numbers = {label: int(match[1]) for label in labels if (match := _NUMBER.fullmatch(label))}
    lowest = min(numbers.values(), default=0)
    highest = max(numbers.values(), default=0)
    first = 1 if source.names_are_lines and lowest > 0 else 0
    if first and highest < len(source.names):
        if source.names.get("0", "").strip("_?").lower() not in ("", "background", "unused", "dummy"):
            raise RegraftError(
                f"The labels of {source.location} run from {lowest} to {highest}, "
                f"so its {len(source.names)} names could count from 0 or from 1.\n"
                "Put each number before its name, like 1:cat, and give that file to --label-names."
            )
        first = 0

    def renamed(row: Row) -> Row:
        if label_sets.is_set(row.label):
            each = [renamed(replace(row, label=label)) for label in label_sets.members(row.label)]
            unnamed = next((one for one in each if one.problem), row)
            return replace(unnamed, label=label_sets.of(one.label for one in each), source_id=None)
        if (number := numbers.get(row.label)) is None:
            return row
        if name := source.names.get(str(number - first)):
            return replace(row, label=name, source_id=number)
        return replace(row, digest="", problem=row.problem or f"its label {number} is not in the labels file")

    return list(map(renamed, rows))
