"""Reads CoNLL's form: a word and its tags on each line, and a blank line after each sentence."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from regraft.data.tables.table import clean
from regraft.data.tables.text_file import MAX_ROW_CHARACTERS, TextFile
from regraft.errors import RegraftError, join_first
from regraft.tasks.entities.data import tags
from regraft.tasks.entities.data.forms.base import Asked, Entry

_NEW_DOCUMENT = "-DOCSTART-"
_SAMPLED_LINES = 20_000
_NEARLY_ALL = 0.9
_PHRASES = {"NP", "VP"}
_MOST_BARE_TYPES = 100

Line = tuple[int, list[str]]


def _cells(line: str) -> list[str]:
    line = line.strip(" \r\n")
    cells = (
        [cell.strip(" ") for cell in line.split("\t")]
        if "\t" in line
        else list(filter(None, line.split(" ")))
    )
    return list(reversed(list(itertools.dropwhile(lambda cell: not cell, reversed(cells)))))


def _sample(lines: Iterable[str]) -> list[list[str]]:
    rows = map(_cells, itertools.islice(lines, _SAMPLED_LINES))
    return [cells for cells in rows if cells and not cells[0].startswith(("#", _NEW_DOCUMENT))]


def _columns_of_tags(rows: Sequence[list[str]]) -> list[int]:
    """Returns the columns that hold tags, apart from those of phrases."""

    def holds_tags(index: int) -> bool:
        values = [cells[index] for cells in rows if len(cells) > index]
        outside = values.count(tags.OUTSIDE)
        prefixed = sum(bool(tags.PREFIXED.fullmatch(value)) for value in values)
        is_bare = not prefixed and 2 * outside > len(rows) and len(set(values)) <= _MOST_BARE_TYPES
        are_tags = is_bare or outside + prefixed > _NEARLY_ALL * len(rows)
        return are_tags and not set(tags.types_in(set(values))) >= _PHRASES

    columns = list(filter(holds_tags, range(1, max(map(len, rows), default=0))))
    used = [n for n in columns if any(cells[n] != tags.OUTSIDE for cells in rows if len(cells) > n)]
    return used or columns[-1:]


def matches(start: str) -> bool:
    lines = start.splitlines()
    rows = _sample(lines)
    single = sum(" " not in cells[0] for cells in rows)
    has_sentences = not all(map(clean, start.strip().splitlines())) or "\tB-" in start or " B-" in start
    return has_sentences and single > _NEARLY_ALL * len(rows) and bool(_columns_of_tags(rows))


def _tag_column(rows: Sequence[list[str]], asked: Asked) -> int:
    columns = _columns_of_tags(rows)
    options = asked.options.as_trained(["tag_column"], [str(index + 1) for index in columns])
    if named := options.tag_column:
        if not (named.isdecimal() and 2 <= int(named) <= max(map(len, rows), default=2)):
            raise RegraftError(f"{asked.name} has no column {named} of tags. Give its number, from 2.")
        return int(named) - 1
    if len(columns) == 1 or (columns and not asked.labelled):
        return columns[0]
    choices = join_first(str(index + 1) for index in columns)
    finding = f"tags in the columns {choices}" if columns else "no column of tags like B-PER and O"
    raise RegraftError(f"{asked.name} has {finding}. Give the number of the right one to --tag-column.")


def read(asked: Asked) -> Iterator[Entry]:
    """Yields sentences, or whole documents where several -DOCSTART- lines tell them apart."""
    file = TextFile(asked.path, asked.name, asked.options.encoding)
    rows = _sample(file.lines())
    tag = _tag_column(rows, asked)
    is_numbered = tag > 1 and sum(cells[0].isdecimal() for cells in rows) > _NEARLY_ALL * len(rows)
    is_bare = not any(tags.PREFIXED.fullmatch(cells[tag]) for cells in rows if len(cells) > tag)

    def is_word(cells: list[str]) -> bool:
        value = cells[tag] if len(cells) > tag else ""
        return value == tags.OUTSIDE or bool(tags.PREFIXED.fullmatch(value) or (is_bare and value))

    def sentence(lines: list[Line]) -> Entry:
        odd = ((number, file.problem_in("".join(cells))) for number, cells in lines)
        problems = [f"line {number} {problem}" for number, problem in odd if problem]
        problems += [f"line {n} has no tag" for n, cells in lines if asked.labelled and not is_word(cells)]
        words = [cells[is_numbered and len(cells) > 1] for _, cells in lines]
        if problems:
            return Entry(lines[0][0], problem=problems[0])
        return Entry(lines[0][0], *tags.joined(words, (cells[tag] for _, cells in lines if asked.labelled)))

    def sentences() -> Iterator[tuple[int, Entry]]:
        document = 0
        words = list[Line]()
        for number, cells in enumerate(map(_cells, itertools.chain(file.lines(), [""])), start=1):
            is_marker = cells[:1] == [_NEW_DOCUMENT]
            if words and (is_marker or not any(map(clean, cells))):
                yield document, sentence(words)
                words = []
            document += is_marker
            is_comment = not words and cells and cells[0].startswith("#") and not _is_hashtag(cells, tag)
            if any(map(clean, cells)) and not (is_marker or is_comment):
                words.append((number, cells))
            if len(words) > MAX_ROW_CHARACTERS // 16:
                raise RegraftError(
                    f"{asked.name}, line {words[0][0]} begins a sentence of over a million words. "
                    "Put a blank line after each."
                )

    markers = itertools.islice((line for line in file.lines() if line.startswith(_NEW_DOCUMENT)), 2)
    if len(list(markers)) < 2:
        return (entry for _, entry in sentences())
    documents = itertools.groupby(sentences(), lambda pair: pair[0])
    return (_joined([entry for _, entry in parts]) for _, parts in documents)


def _is_hashtag(cells: list[str], tag: int) -> bool:
    return len(cells) > tag and (cells[tag] == tags.OUTSIDE or bool(tags.PREFIXED.fullmatch(cells[tag])))


def _joined(sentences: list[Entry]) -> Entry:
    """Returns a document with a sentence on each line."""
    starts = itertools.accumulate((len(sentence.text) + 1 for sentence in sentences), initial=0)
    return replace(
        sentences[0],
        text="\n".join(sentence.text for sentence in sentences),
        spans=[
            span._replace(start=span.start + start, end=span.end + start)
            for sentence, start in zip(sentences, starts, strict=False)
            for span in sentence.spans
        ],
        problem=next((sentence.problem for sentence in sentences if sentence.problem), ""),
    )
