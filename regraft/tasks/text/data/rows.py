"""Reads the rows and the texts of a listed source."""

import heapq
import itertools
import operator
from collections.abc import Iterator

from regraft import storage
from regraft.data import label_sets, splits
from regraft.data.listing import ListedFile, Listing
from regraft.data.rows import Row
from regraft.data.tables import Table, labels
from regraft.data.tables.header import cell
from regraft.errors import RegraftError
from regraft.parallel import ordered_map
from regraft.spool import Spool
from regraft.storage.text import decode
from regraft.tasks.text import value
from regraft.tasks.text.data import columns, formats
from regraft.tasks.text.data.formats.base import Asked
from regraft.tasks.text.settings import TextSettings
from regraft.tasks.text.value import Text

MAX_FILE_BYTES = 16 << 20
# As `Source.reader`, where each file is one text.
FILES = "files"


def read(listing: Listing, index: int, labelled: bool = True) -> Iterator[tuple[Row, Text]]:
    """Yields each row of a listed source with its text. An unusable one has a `problem`."""
    source = listing.sources[index]
    options = TextSettings(**source.layout or {})
    base = source.base()
    files = Spool(file for file in listing.files if file.source == index and not file.line)
    if source.reader != FILES:
        for file in files:
            asked = Asked(file, base, file.location(base), options, labelled and not source.unlabelled)
            yield from of_table(formats.read(source.reader, asked), asked, not (index or file.split))
        return

    def read_file(file: ListedFile) -> tuple[Row, Text]:
        # Names from separate sources could clash, so those of a held-out one get its split as a prefix.
        name = f"{file.split}/{file.name}" if index and file.split else file.name
        row = Row("", name, file.label, split=file.split, problem=file.problem, group=file.group)
        return _with_file(row, file.location(base), options)

    yield from (
        ordered_map(read_file, files, storage.CONNECTIONS)
        if storage.is_remote(base)
        else map(read_file, files)
    )


def of_table(table: Table, asked: Asked, has_own_splits: bool) -> Iterator[tuple[Row, Text]]:
    """Yields a table's rows in the order of its lines, with those that could not be read."""
    file = asked.file
    options = asked.options
    parsed, is_pair, _ = columns.find(table, asked.name, options, asked.labelled)
    are_addresses = columns.holds_addresses(parsed, asked.name, options)
    # Two sources may each have a data.csv.
    is_prefixed = file.split and file.split != splits.in_file_name(file.name)
    name = f"{file.split}/{file.name}" if is_prefixed else file.name

    def entries() -> Iterator[tuple[int, list[str] | str]]:
        return heapq.merge(parsed.rows, table.odd, key=operator.itemgetter(0))

    is_one_line = any(one[0] == other[0] for one, other in itertools.pairwise(entries()))  # as JSON may be
    unit = "row" if is_one_line else table.unit

    def numbered() -> Iterator[tuple[int, list[str] | str]]:
        return enumerate((entry for _, entry in entries()), start=1) if is_one_line else entries()

    def named_split(line: int, cells: list[str]) -> str:
        return parsed.split_in(cells, f"{asked.name}, {unit} {line}")

    final = dict[str, str]()
    if has_own_splits and asked.labelled and parsed.split >= 0:
        named = list({named_split(line, cells) for line, cells in numbered() if isinstance(cells, list)})
        final = dict(zip(named, splits.held_out_only(named), strict=True))
    for line, cells in numbered():
        row = Row("", f"{name}:{line}", "", split=file.split, where=f"{name}, {unit} {line}")
        if isinstance(cells, str):
            yield row.but(problem=cells), ""
            continue
        row = row.but(kept=parsed.kept_of(cells))
        if asked.labelled:
            row = row.but(
                label=labels.label_of(parsed, cells),
                problem=labels.problem_of(parsed, cells),
                split=final[named_split(line, cells)] if final else file.split,
                group=parsed.group_of(cells),
                ids=parsed.ids_of(cells),
            )
        elif parsed.end and parsed.header and any(cells[parsed.end :]):
            row = row.but(problem=labels.problem_of(parsed, cells))
        parts = [cell(cells, index) for index in parsed.inputs]
        if not are_addresses:
            yield _with_text(row, parts, is_pair)
        elif address := address_in(parts[0], options):
            yield _with_file(row, address, options)
        else:
            yield row.but(problem=row.problem or "has no address like gs://my-bucket/1.txt"), ""


def address_in(text: str, options: TextSettings) -> str:
    """Returns the file that a cell in a column of addresses names, or "" if it names none."""
    return text if storage.is_bucket(text) or (options.text_addresses and storage.is_web(text)) else ""


def _with_file(row: Row, path: str, options: TextSettings) -> tuple[Row, Text]:
    try:
        decoded = decode(storage.read_bytes(path, MAX_FILE_BYTES), "it", options.encoding)
    except storage.StorageError:
        raise
    except (RegraftError, OSError) as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        return row.but(problem=row.problem or f"cannot be read: {cause}"), ""
    if decoded.is_guess:
        guess = (
            "Files that are not in Unicode had their encoding guessed: {}. If it is wrong, give --encoding."
        )
        row = row.but(warning=guess)
    return _with_text(row, [decoded.text], is_pair=False)


def _with_text(row: Row, parts: list[str], is_pair: bool) -> tuple[Row, Text]:
    text = value.of_parts([part.replace(label_sets.SEVERAL, " ") for part in parts], is_pair)
    problem = value.problem_of(text)
    return row.but(problem=row.problem or problem) if problem else row, text
