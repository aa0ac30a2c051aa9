"""Gives rows their final names, labels and splits, which depend on the whole data set.

In shards these are seen only as the images are read. One worker then passes over all the rows.
"""

import collections
import itertools
import json
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from regraft import storage
from regraft.data import label_names, splits, unlabelled
from regraft.data.listing import MAX_ROWS, Source
from regraft.data.reasons import NO_LABEL
from regraft.data.row_counts import RowCountError, refuse_difference
from regraft.data.rows import Piece, Row, load_pieces
from regraft.errors import RegraftError, join_first
from regraft.spool import Spool, sorted_on_disk
from regraft.storage.documents import Document, Value
from regraft.tasks.images.data.readers import reader_of


@dataclass(frozen=True)
class ScannedChunk:
    number: int
    source: int
    pieces: list[Piece]
    rows_by_file: dict[str, int]  # as the reader counted them, where a file holds many
    doubled: list[str]  # some of the rows that were read more often than they were listed


# A source's index, some of its rows, and whether a list of repeated names lies beside them.
Unnamed = tuple[int, Piece, bool]


class _Relabelling(Value):
    before: tuple[str, int | None]  # a label, and its number in the user's data
    after: tuple[str, int | None]
    problem: str


class Naming(Document):
    FILE: ClassVar[str] = "naming.json"
    HOLDS: ClassVar[str] = "the rows that were read"

    sources: list[Source]  # with their rows counted
    splits: list[dict[str, str]]  # by source: what each split becomes, unless it is left out
    labels: list[list[_Relabelling]]  # by source

    def supplied(self) -> set[str]:
        """Returns the splits that the data names itself."""
        return {split for source_splits in self.splits for split in source_splits.values()} - {""}

    def rows(self, unnamed: Unnamed) -> Iterator[Row]:
        """Yields the rows of one piece."""
        index, piece, has_repeats = unnamed
        is_sharded = reader_of(self.sources[index]).SHARDED
        supplied = " ".join(sorted(self.supplied()))
        labels = {change.before: change for change in self.labels[index]}
        repeated = set(json.loads(storage.read_bytes(_repeats(piece))) if has_repeats else ())
        for row in load_pieces([piece]):
            if (split := self.splits[index].get(row.split)) is None:
                continue
            name = row.name
            if is_sharded and (not name or name in repeated):
                name = f"{name} ({row.where})" if name else row.where
            if (change := labels.get((row.label, row.source_id))) and change.problem:
                row = row.but(digest="", problem=row.problem or change.problem)
            if change:
                row = row.but(label=change.after[0], source_id=change.after[1])
            # Names from separate sources could clash, so those of a held-out one get its split as a prefix.
            yield row.but(name=f"{split}/{name}" if index else name, split=split, supplied=supplied)


def _repeats(piece: Piece) -> str:
    return f"{piece[0]}-{piece[1]}.repeats"


@dataclass
class _Seen:
    """What one source's rows hold."""

    kinds: collections.Counter[tuple[str, bool]] = field(default_factory=collections.Counter)
    labels: set[tuple[str, int | None, str]] = field(default_factory=set)  # with a number and a split
    names: Spool[tuple[str, int, str]] = field(default_factory=Spool)  # with a piece and a split


def settle(
    scanned: Iterable[ScannedChunk], sources: Sequence[Source], listed: Sequence[int], scratch: str
) -> Iterator[tuple[int, Any]]:
    """Holds the rows to the data's counts, and writes their `Naming`. Yields each `Unnamed`, numbered.

    Args:
        scanned: Every chunk, in any order.
        sources: The listing's sources.
        listed: The number of files in each.
        scratch: The folder to write in.
    """
    chunks = sorted(scanned, key=lambda chunk: chunk.number)
    totals = [
        _counted(source, files, [chunk for chunk in chunks if chunk.source == index])
        for index, (source, files) in enumerate(zip(sources, listed, strict=True))
    ]
    if sum(totals) > MAX_ROWS:
        raise RegraftError(f"The data has {sum(totals):,} rows, over the limit of {MAX_ROWS:,}. Use a part.")
    pieces = [(chunk.source, piece) for chunk in chunks for piece in chunk.pieces]
    seen = _survey(pieces, sources)
    kinds = {(split, NO_LABEL if bare else "") for survey in seen for split, bare in survey.kinds}
    dropped = unlabelled.splits_without_labels(kinds).keys()

    counted = []
    final_splits = []
    labels = []
    repeating = set[int]()
    for index, (source, survey) in enumerate(zip(sources, seen, strict=True)):
        left_out = collections.Counter(
            {split: n for (split, _), n in survey.kinds.items() if split in dropped}
        )
        if index and left_out:
            raise unlabelled.named_error(source.location, min(left_out))
        warnings = [*source.warnings, *(unlabelled.warning(*pair) for pair in left_out.items())]
        counted.append(
            source.model_copy(update={"rows": totals[index] - left_out.total(), "warnings": warnings})
        )
        kept = sorted({split for split, _ in survey.kinds} - dropped)
        # Splits that are named inside the files are beyond the listing's sight.
        becomes = splits.held_out_only(kept) if reader_of(source).SHARDED and not index else kept
        final_splits.append(dict(zip(kept, becomes, strict=True)))
        alike = (other for n, other in enumerate(seen) if sources[n].names == source.names)
        others = {label for other in alike for label, _, _ in other.labels}
        labels.append(_relabellings({row[:2] for row in survey.labels if row[2] in kept}, source, others))
        repeating.update(_save_repeats((row[:2] for row in survey.names if row[2] in kept), pieces))
    Naming(sources=counted, splits=final_splits, labels=labels).write(scratch)
    return ((number, (index, piece, number in repeating)) for number, (index, piece) in enumerate(pieces))


def _counted(source: Source, files: int, chunks: list[ScannedChunk]) -> int:
    """Returns the rows that were counted in a source's data, and raises unless those came out of Beam."""
    if reader_of(source).SHARDED:
        by_file = {name: rows for chunk in chunks for name, rows in chunk.rows_by_file.items()}
        refuse_difference(source.location, source.shards or files, len(by_file), "reading", "file")
        total = sum(by_file.values())
    else:
        total = files if source.rows is None else source.rows  # older listings have no count
    refuse_difference(source.location, total, sum(p[3] for chunk in chunks for p in chunk.pieces), "reading")
    if doubled := [name for chunk in chunks for name in chunk.doubled]:
        raise RowCountError(f"{source.location}: {join_first(doubled)} was read in place of another row.")
    return total


def _survey(pieces: list[tuple[int, Piece]], sources: Sequence[Source]) -> list[_Seen]:
    seen = [_Seen() for _ in sources]
    rows = load_pieces([piece for _, piece in pieces])
    for number, (index, piece) in enumerate(pieces):
        survey = seen[index]
        is_sharded = reader_of(sources[index]).SHARDED
        for row in itertools.islice(rows, piece[3]):
            survey.kinds[row.split, unlabelled.lacks_label(row.problem)] += 1
            survey.labels.add((row.label, row.source_id, row.split))
            if is_sharded and row.name:
                survey.names.append((row.name, number, row.split))
    return seen


def _relabellings(
    labels: set[tuple[str, int | None]], source: Source, others: set[str]
) -> list[_Relabelling]:
    before = [Row("", "", label, source_id=number) for label, number in labels]
    return [
        _Relabelling(before=(old.label, old.source_id), after=(new.label, new.source_id), problem=new.problem)
        for old, new in zip(before, label_names.apply_names(before, source, others), strict=True)
        if old != new
    ]


def _save_repeats(names: Iterable[tuple[str, int]], pieces: list[tuple[int, Piece]]) -> Iterator[int]:
    """Writes beside each piece those of its names that several rows have. Yields the pieces with any."""

    def repeats() -> Iterator[tuple[int, str]]:
        for (name, piece), (following, its_piece) in itertools.pairwise(sorted_on_disk(names)):
            if name == following:
                yield from {(piece, name), (its_piece, name)}

    for number, group in itertools.groupby(sorted_on_disk(repeats()), operator.itemgetter(0)):
        storage.write_bytes(_repeats(pieces[number][1]), json.dumps(list({n for _, n in group})).encode())
        yield number
