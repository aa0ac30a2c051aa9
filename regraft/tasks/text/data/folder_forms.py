"""Tells which of a folder's files hold many texts each, and in which form."""

import functools
import re

from regraft.data import label_names
from regraft.data.listing import ListedFile
from regraft.data.sources.folders import choose_tables, is_side_file, with_chosen_splits
from regraft.data.sources.paths import DataPath
from regraft.data.splits import in_file_name
from regraft.tasks.text.data import folders, formats
from regraft.tasks.text.data.formats import file_sets, lines, rasa
from regraft.tasks.text.data.formats.base import Start
from regraft.tasks.text.data.headers import is_prose
from regraft.tasks.text.settings import TextSettings

# A folder with more is one of documents, unless --data-format says otherwise.
_MOST_LINE_FILES = 300
_FEWEST_LINES = 5


def chosen_files(
    data: DataPath[TextSettings], folder: str, names: list[str]
) -> tuple[str, list[ListedFile], list[str]]:
    """Returns a folder's form if its names tell it, the files that hold many texts each, and warnings."""
    told = data.options.data_format
    plain = [name for name in names if not is_side_file(name)]
    is_small = len(plain) <= _MOST_LINE_FILES
    tables = folders.tables_in(names)
    may_pair = told == "parallel" or (is_small and not (told or tables))
    if may_pair and (files := file_sets.parallel(plain)):
        return "parallel", *with_chosen_splits(data, files)
    if told == "class-files":
        return told, *with_chosen_splits(data, file_sets.by_class(plain))
    if not tables and (told or is_small) and told != "parallel":
        is_rasa = functools.partial(_is_rasa, folder)
        if intents := list(filter(is_rasa, plain)):
            return "rasa", *with_chosen_splits(data, [ListedFile(n, split=in_file_name(n)) for n in intents])
        has_documents = folders.has_classes(plain) and not told
        tables = [] if has_documents else file_sets.named_for_splits(plain) or (plain if told else [])
        if not (tables or has_documents or data.ignores_labels):
            tables = [name for name in plain if _has_own_labels(formats.start_of(f"{folder}/{name}"))]
        files = file_sets.by_class([name for name in plain if not label_names.is_names_file(name)])
        if not (tables or data.ignores_labels or data.unlabelled) and _are_classes(folder, files):
            return "class-files", *with_chosen_splits(data, files)
    chosen, warnings = choose_tables(data, folder, tables) if tables else ({}, [])
    return "", [ListedFile(name, split=split) for name, split in chosen.items()], warnings


def _is_rasa(folder: str, name: str) -> bool:
    return name.endswith((".yml", ".yaml")) and rasa.matches(formats.start_of(f"{folder}/{name}"))


def _has_own_labels(start: Start) -> bool:
    """Tells a file of labelled lines, whose name is then no class."""
    if len(start.lines) < _FEWEST_LINES:
        return False
    has_columns = 2 * sum("\t" in line for line in start.lines) > len(start.lines)
    is_told = formats.told_by(start) != formats.TABLE
    return has_columns or is_told or bool(lines.separator_before_labels(start.lines))


def _are_classes(folder: str, files: list[ListedFile]) -> bool:
    """Tells files of lines from documents, which have numbers for names, or paragraphs, or few lines."""
    labels = {file.label for file in files}
    if len(labels) < 2 or any(not label or "/" in label or re.search(r"\d$", label) for label in labels):
        return False
    starts = (formats.start_of(f"{folder}/{file.name}") for file in files)
    return all(
        len(start.lines) >= max(_FEWEST_LINES, 0.9 * len(start.text.strip().splitlines()))
        and sum(map(is_prose, start.lines)) > len(start.lines) / 2
        and not re.match(r"\s*[<{]", start.text)
        for start in starts
    )
