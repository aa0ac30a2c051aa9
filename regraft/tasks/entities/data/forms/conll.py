"""Reads CoNLL's form: a word and its tags on each line, and a blank line after each sentence."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from regraft.data.tables.header import cell
from regraft.data.tables.table import clean, key
from regraft.data.tables.text_file import TextFile
from regraft.errors import RegraftError
from regraft.tasks.entities.data import tags
from regraft.tasks.entities.data.forms import conll_columns
from regraft.tasks.entities.data.forms.base import Asked, Entry
from regraft.tasks.entities.data.forms.conll_columns import NEW_DOCUMENT, Columns, cells_of

_MOST_WORDS = 1_000_000
_TAG_HEADERS = ("tag", "tags", "label", "labels", "ner", "nertag", "nertags", "entity")

Line = tuple[int, list[str]]


def read(asked: Asked) -> Iterator[Entry]:
    """Yields sentences, or whole documents where several -DOCSTART- lines tell them apart."""
    file = TextFile(asked.path, asked.name, asked.options.encoding)
    columns = conll_columns.find(file.lines(), asked)
    asked.warnings.extend(file.decoded.warnings())

    def sentence(lines: list[Line]) -> Entry:
        for number, cells in lines:
            lacks_tag = asked.labelled and not columns.has_tag(cells)
            if problem := file.problem_in("".join(cells)) or "has no tag" * lacks_tag:
                return Entry(lines[0][0], problem=f"line {number} {problem}")
        words = [cell(cells, columns.word).removeprefix(columns.language) for _, cells in lines]
        return Entry(
            lines[0][0], *tags.joined(words, (cells[columns.tag] for _, cells in lines if asked.labelled))
        )

    sentences = _sentences(file, columns)
    markers = itertools.islice((line for line in file.lines() if line.startswith(NEW_DOCUMENT)), 2)
    if len(list(markers)) < 2:
        return (sentence(lines) for _, lines in sentences)
    documents = itertools.groupby(sentences, lambda pair: pair[0])
    return (_joined([sentence(lines) for _, lines in parts]) for _, parts in documents)


def _sentences(file: TextFile, columns: Columns) -> Iterator[tuple[int, list[Line]]]:
    """Yields each sentence's lines, after the number of its document."""
    document = 0
    words = list[Line]()
    for number, cells in enumerate(map(cells_of, itertools.chain(file.lines(), [""])), start=1):
        is_marker = cells[:1] == [NEW_DOCUMENT]
        is_header = number == 1 and key(cell(cells, columns.tag)) in _TAG_HEADERS
        if is_marker or is_header or not any(map(clean, cells)):
            yield from [(document, words)] if words else []
            words = []
            document += is_marker
        elif words or not columns.is_comment(cells):
            words.append((number, cells))
        if len(words) > _MOST_WORDS:
            raise RegraftError(
                f"{file.name}, line {words[0][0]} begins a sentence of over {_MOST_WORDS:,} words. "
                "Put a blank line after each."
            )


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
