"""Lists a folder in which each file is a text, and each subfolder a class."""

import collections
import re
from collections.abc import Sequence

from regraft import storage
from regraft.data import label_sets, splits
from regraft.data.listing import ListedFile
from regraft.data.reasons import NO_CLASS_FOLDER
from regraft.data.sources.folders import is_side_file, tables_among
from regraft.data.tables.labels import normalised
from regraft.data.unlabelled import is_placeholder
from regraft.errors import join_first

_TEXT_FILE = re.compile(r"(?i)(^|/)([^/]+\.(txt|text|md|eml)|[^/.]+)$")


def is_text_file(name: str) -> bool:
    return bool(_TEXT_FILE.search(name)) and not is_side_file(name)


def has_classes(names: Sequence[str]) -> bool:
    """Tells whether a folder is one of documents in subfolders."""
    return sum("/" in name and is_text_file(name) for name in names) > 2


def tables_in(names: Sequence[str]) -> list[str]:
    """Returns the tables that a folder stands for, or none if it is one of documents."""
    return [] if has_classes(names) else tables_among(names)


def labelled(
    entries: Sequence[storage.FileInfo], multi_label: bool, keep_unlabelled: bool = False
) -> tuple[list[ListedFile], list[str]]:
    """Returns the texts with their labels and splits, and warnings of those that were left out."""
    texts = [entry for entry in entries if is_text_file(entry.name)]
    tops = {entry.name.partition("/")[0] for entry in texts if "/" in entry.name}
    by_split = all(map(splits.in_file_name, tops)) and any(entry.name.count("/") > 1 for entry in texts)
    files = []
    left_out = collections.Counter[str]()
    for entry in texts:
        *above, _ = entry.name.split("/")
        split = splits.in_file_name(above.pop(0)) if by_split and above else ""
        label = normalised(above[0]) if above else ""
        if is_placeholder(label) and not keep_unlabelled:
            left_out[entry.name.rpartition("/")[0]] += 1
            continue
        problem = "" if label else NO_CLASS_FOLDER
        label = label_sets.of([label]) if multi_label else label
        files.append(ListedFile(entry.name, label, split, entry.size, entry.version, problem=problem))
    # Lists of addresses or words often lie beside the class folders.
    loose = collections.Counter(file.name.rpartition("/")[0] for file in files if file.problem)
    files = [file for file in files if not file.problem or loose[file.name.rpartition("/")[0]] > 10]
    left_out.update({folder or ".": count for folder, count in loose.items() if count <= 10})
    counts = join_first(f"{folder} ({count:,})" for folder, count in sorted(left_out.items()))
    return files, [f"Files that are in no class were left out: {counts}."] if counts else []
