"""Lists and reads the questions that a path names: one file, or a folder of Parquet shards."""

import itertools
import os
import re
from collections.abc import Iterator

from regraft import storage
from regraft.data import parquet
from regraft.data.listing import ListedFile, Listing, Source
from regraft.data.splits import TEST, VALIDATION, held_out_only, in_file_name
from regraft.errors import Problems, RegraftError, join_first
from regraft.settings import SourceOptions
from regraft.tasks.qa.data import forms, squad
from regraft.tasks.qa.data.squad import QuestionSet

_MAX_LOOKED_AT = 2000
_FILE = re.compile(r"(?i)\.(jsonl?|[ct]sv|xlsx)(\.gz)?$")
_OTHER_DATA = re.compile(r"(?i)\.(jpe?g|jfif|png|webp|gif|bmp|tiff?|avif|hei[cf]|tar|tfrecords?)\b")
READING = {"trained", "encoding", "separator", "sheet"}


def are_questions(path: str) -> bool:
    """Returns whether a file or a folder plainly holds questions."""
    if storage.is_file(path):
        return forms.has_questions(path)
    names, others = [], 0
    try:
        for entry in itertools.islice(storage.walk(path) if storage.is_folder(path) else (), _MAX_LOOKED_AT):
            names.append(entry.name)
            if (others := others + bool(_OTHER_DATA.search(entry.name))) > 1:  # one may be a README's picture
                return False
    except RegraftError:  # listing the data will say why
        return False
    candidates = parquet.shards_among(names)[:1] or ([] if others else _plain_files(names)[:5])
    return any(forms.has_questions(f"{path}/{name}") for name in candidates)


def _plain_files(names: list[str]) -> list[str]:
    return [name for name in names if _FILE.search(name) and not re.search(r"(^|/)\.", name)]


def shards_in(path: str, name: str) -> tuple[dict[str, storage.FileInfo], dict[str, str], list[str]]:
    """Returns a folder's files by name, the split of each shard that is to be read, and any warnings."""
    if not storage.is_folder(path):
        raise RegraftError(f"The questions {name} were not found. Check the path.")
    entries = {entry.name: entry for entry in storage.walk(path)}
    if not (shards := parquet.shards_among(entries)):
        files = sorted(_plain_files(list(entries)), key=lambda file: in_file_name(file) != "train")
        raise RegraftError(
            f"{name} holds no Parquet files, and questions in any other form are named file by file"
            f"{f' ({join_first(files)})' * bool(files)}.\n"
            "Give the training file as DATA, and any others to --validation-data and --test-data."
        )
    return entries, *parquet.splits_of(path, shards, name)


def list_questions(data: str, validation_data: str, test_data: str, options: SourceOptions) -> Listing:
    """Lists the files, and counts their questions without parsing them."""
    given = {split: name for split, name in ((VALIDATION, validation_data), (TEST, test_data)) if name}
    sources: list[Source] = []
    files: list[ListedFile] = []
    problems = Problems()
    for split, name in ({"": data} | given).items():
        with problems.collect():
            path = storage.resolve(name)
            if entry := storage.stat(path):
                about = storage.file_name(path), "", split, entry.size, entry.version, len(sources)
                listed = [ListedFile(*about, path=path if storage.is_web(path) else "")]
                folder, paths, warnings = os.path.dirname(path), [path], list[str]()
            else:
                entries, named, warnings = shards_in(path, name)
                chosen = _only(split, named, name) if split else _usable(named, given, path, warnings)
                listed = [
                    ListedFile(shard, "", own, entries[shard].size, entries[shard].version, len(sources))
                    for shard, own in chosen.items()
                ]
                folder, paths = path, [f"{path}/{shard}" for shard in chosen]
            opened = [forms.read(file, file, options) for file in paths]
            source = Source(
                location=path,
                folder=folder,
                about=opened[0].about,
                layout={"encoding": None} | options.model_dump(include=READING, exclude_none=True),
                warnings=warnings,
                rows=sum(1 for contents in opened for _ in contents.records),
                shards=None if entry else len(paths),
            )
            sources.append(source)
            files += listed
    problems.raise_any()
    return Listing(task="qa", sources=sources, files=files, ignored=0)


def _only(split: str, named: dict[str, str], name: str) -> dict[str, str]:
    """Chooses the shards of a folder that was given as one split."""
    if len(present := set(named.values())) > 1 and split not in present:
        raise RegraftError(
            f"{name} holds the splits {join_first(sorted(present))}, and none called {split}. Name one file."
        )
    return {shard: split for shard, own in named.items() if own == split or len(present) == 1}


def _usable(named: dict[str, str], given: dict[str, str], path: str, warnings: list[str]) -> dict[str, str]:
    """Leaves out the splits that are given apart or have no answers, and adds a warning for each."""
    present = sorted(set(named.values()))
    reasons = {s: f"--{s}-data takes its place" for s in present if s in given and len(present) > 1}
    rest = [split for split in present if split not in reasons]
    hidden = [
        split
        for split in rest
        if len(rest) > 1 and not any(_has_answers(f"{path}/{n}") for n, own in named.items() if own == split)
    ]
    if hidden != rest:
        reasons |= dict.fromkeys(hidden, "it has no answers. To answer it, give its files to predict")
    if len(reasons) == len(present):
        raise RegraftError(f"{path} has no train split. Name the file to train on.")
    warnings += [f"The {split} split of {path} was left out, since {why}." for split, why in reasons.items()]
    kept = {shard: split for shard, split in named.items() if split not in reasons}
    return dict(zip(kept, held_out_only(list(kept.values())), strict=True))


def _has_answers(path: str) -> bool:
    """Some hidden test sets have a placeholder for each answer, so only one in its passage counts."""
    rows = (record.fields for record in forms.read(path, path, SourceOptions()).records)
    questions = (squad.parse_question(row, row.get("context"), "") for row in rows)
    return any(answer.text.strip() in q.context for q in questions for answer in q.answers or ())


def count(source: Source) -> int:
    """Returns the number of questions that a source had when it was listed. Older listings do not say."""
    if source.rows is not None:
        return source.rows
    return sum(1 for _ in forms.read(source.location, source.location, _options(source)).records)


def _options(source: Source) -> SourceOptions:
    return SourceOptions(**source.layout or {})


def read_source(listing: Listing, index: int) -> Iterator[tuple[str, QuestionSet]]:
    """Yields the questions of one listed source, for each split that it has. "" is what is left to split."""
    source = listing.sources[index]
    files = [file for file in listing.files if file.source == index]
    options = _options(source)
    for split in dict.fromkeys(file.split for file in files):
        shards = {
            file.location(source.folder): in_file_name(file.name) for file in files if file.split == split
        }
        yield (
            split,
            squad.read_set(shards if source.shards else {source.location: ""}, source.location, options),
        )


def read_path(name: str, options: SourceOptions) -> QuestionSet:
    """Reads all the questions of a file or a folder, with or without answers."""
    if storage.is_file(path := storage.resolve(name)):
        return squad.read_set({path: ""}, name, options)
    _, named, warnings = shards_in(path, name)
    found = squad.read_set({f"{path}/{shard}": split for shard, split in named.items()}, name, options)
    return QuestionSet(found.questions, warnings + found.warnings)
