"""Chooses among the tables in a folder, by the splits that their names give."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from regraft import storage
from regraft.data import parquet, splits
from regraft.data.listing import ListedFile
from regraft.data.sources.paths import DataPath, SettingsT, SourceListing, unpack
from regraft.errors import RegraftError, join_first

_TABLE = re.compile(r"(?i)\.(jsonl?|ndjson|[ct]sv|xlsx)(\.gz)?$")
_SIDE_FILE = re.compile(r"(?i)(^|/)(\.|__MACOSX/|(readme|licen[cs]e|copying|notice)(\.\w+)?$)")


def is_side_file(name: str) -> bool:
    return bool(_SIDE_FILE.search(name))


def content_folder(folder: str) -> str:
    """Steps into the one folder that most archives wrap their content in."""
    children = [child for child in os.scandir(folder) if not is_side_file(child.name)]
    children = [child for child in children if child.name != "__MACOSX"]
    return content_folder(children[0].path) if len(children) == 1 and children[0].is_dir() else folder


def list_file_or_folder(
    data: DataPath[SettingsT],
    of_file: Callable[[DataPath[SettingsT], ListedFile], SourceListing],
    of_folder: Callable[[DataPath[SettingsT], str], SourceListing],
) -> SourceListing:
    """Lists a path with one of two readers. An archive is read as the folder that it holds."""
    if data.is_archive:
        top = unpack(data.path)
        return of_folder(data, content_folder(top)).in_archive(data.path, top)
    if data.is_folder:
        return of_folder(data, data.path)
    if not (entry := storage.stat(data.path)):
        raise RegraftError(f"The data {data.display_name} was not found. Check the path.")
    name = storage.file_name(data.path)
    return of_file(data, ListedFile(name, "", data.split, entry.size, entry.version, path=data.path))


def tables_among(names: Sequence[str]) -> list[str]:
    """Returns a folder's Parquet shards, or else its other tables with the training ones first."""
    tables = (name for name in names if _TABLE.search(name) and not is_side_file(name))
    near = (name for name in tables if name.count("/") < 2 and not name.startswith("~"))
    return parquet.shards_among(names) or sorted(near, key=lambda n: splits.in_file_name(n) != splits.TRAIN)


def choose_tables(
    data: DataPath, folder: str, names: Sequence[str], has_answers: Callable[[str], bool] = bool
) -> tuple[dict[str, str], list[str]]:
    """Returns the split of each table that is to be read, and warnings of those that are not.

    Args:
        data: The path that was given.
        folder: Where the tables lie, which for an archive is its unpacked copy.
        names: From `tables_among`.
        has_answers: Tells whether a table can be learnt from or scored.
    """
    if data.ignores_labels:
        return dict.fromkeys(names, ""), []
    named, warnings = _named_splits(folder, names, data.display_name)
    present = sorted(set(named.values()))
    if len(present) == 1:
        return dict.fromkeys(named, data.split), warnings
    if data.split:
        if data.split not in present:
            raise RegraftError(
                f"{data.display_name} holds the splits {join_first(present)}, and none called {data.split}. "
                "Name one file."
            )
        return {name: split for name, split in named.items() if split == data.split}, warnings
    reasons = {split: f"--{split}-data takes its place" for split in present if split in data.given}
    rest = [split for split in present if split not in reasons]
    if not rest:
        raise RegraftError(f"{data.path} has no train split. Name the file to train on.")
    hidden = [split for split in rest if not any(map(has_answers, _of_split(named, split)))]
    if hidden != rest:
        reasons |= dict.fromkeys(hidden, "it has no answers. To answer it, give its files to predict")
    warnings += [
        f"The {split} split of {data.path} was left out, since {why}." for split, why in reasons.items()
    ]
    kept = {name: split for name, split in named.items() if split not in reasons}
    return dict(zip(kept, splits.held_out_only(list(kept.values())), strict=True)), warnings


def with_chosen_splits(data: DataPath, files: Sequence[ListedFile]) -> tuple[list[ListedFile], list[str]]:
    """Chooses among the splits that some files are named for, as among tables. The others are train."""
    stand_ins = sorted({file.split or splits.TRAIN for file in files})
    chosen, warnings = choose_tables(data, "", stand_ins)
    kept = (file for file in files if (file.split or splits.TRAIN) in chosen)
    return [replace(file, split=chosen[file.split or splits.TRAIN]) for file in kept], warnings


def _of_split(named: dict[str, str], wanted: str) -> Iterable[str]:
    return (name for name, split in named.items() if split == wanted)


def _named_splits(folder: str, names: Sequence[str], display_name: str) -> tuple[dict[str, str], list[str]]:
    if parquet.shards_among(names):
        return parquet.splits_of(folder, names, display_name)
    if named := {name: split for name in names if (split := splits.in_file_name(name))}:
        others = join_first(name for name in names if name not in named)
        return named, [
            f"Only tables that are named for a split were read, and not: {others}."
        ] if others else []
    if len(names) > 1:
        raise RegraftError(f"{display_name} holds several tables: {join_first(names)}. Name one of them.")
    return {names[0]: ""}, []
