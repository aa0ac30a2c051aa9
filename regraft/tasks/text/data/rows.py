"""Reads the rows and the texts of a listed source."""

from collections.abc import Iterator

from regraft import storage
from regraft.data import label_sets, splits
from regraft.data.listing import ListedFile, Listing, Source
from regraft.data.rows import Row
from regraft.data.tables import labels
from regraft.data.tables.header import cell
from regraft.data.tables.table import LINE_END, clean
from regraft.errors import RegraftError
from regraft.parallel import ordered_map
from regraft.storage.text import decode
from regraft.tasks.text.data import columns
from regraft.tasks.text.settings import TextSettings

MAX_FILE_BYTES = 16 << 20
# The values of `Source.reader`.
TABLES = "tables"
FILES = "files"


def read(listing: Listing, index: int, labelled: bool = True) -> Iterator[tuple[Row, str]]:
    """Yields each row of a listed source with its text. An unusable one has a `problem`."""
    source = listing.sources[index]
    options = TextSettings(**source.layout or {})
    base = source.base()
    files = [file for file in listing.files if file.source == index and not file.line]
    if source.reader == TABLES:
        for file in files:
            yield from of_table(source, file, options, labelled, has_own_splits=not (index or file.split))
        return

    def read_file(file: ListedFile) -> tuple[Row, str]:
        # Names from separate sources could clash, so those of a held-out one get its split as a prefix.
        name = f"{file.split}/{file.name}" if index and file.split else file.name
        row = Row("", name, file.label, split=file.split, problem=file.problem, group=file.group)
        return _with_file(row, file.location(base), options)

    yield from (
        ordered_map(read_file, files, storage.CONNECTIONS)
        if storage.is_remote(base)
        else map(read_file, files)
    )


def of_table(
    source: Source, file: ListedFile, options: TextSettings, labelled: bool, has_own_splits: bool
) -> Iterator[tuple[Row, str]]:
    path = file.location(source.base())
    table = columns.read_table(path, path, options)
    parsed = columns.find(table, path, options, labelled)
    unit = "row" if table.about == "Parquet" else "line"
    lines = [line for line, _ in parsed.rows]
    if len(set(lines)) < len(lines):  # JSON on one line
        lines = list(range(1, len(lines) + 1))
        unit = "row"
    row_splits = [file.split] * len(lines)
    if has_own_splits and labelled:
        row_splits = splits.held_out_only(
            [parsed.split_in(cells, f"{path}, {unit} {n}") for n, cells in parsed.rows]
        )
    # Two sources may each have a data.csv.
    name = (
        f"{file.split}/{file.name}"
        if file.split and file.split != splits.in_file_name(file.name)
        else file.name
    )
    are_addresses = columns.holds_addresses(parsed, path, options)
    for line, split, (_, cells) in zip(lines, row_splits, parsed.rows, strict=True):
        where = f"{name}, {unit} {line}"
        text = cell(cells, parsed.input)
        label, problem = (
            (labels.label_of(parsed, cells), labels.problem_of(parsed, cells)) if labelled else ("", "")
        )
        if not labelled and parsed.end and parsed.header and any(cells[parsed.end :]):
            problem = labels.problem_of(parsed, cells)
        row = Row(
            "",
            f"{name}:{line}",
            label,
            0,
            split,
            "",
            problem,
            parsed.group_of(cells),
            where,
            ids=parsed.ids_of(cells),
        )
        if not are_addresses:
            yield _with_text(row, text)
        elif address := address_in(text, options):
            yield _with_file(row, address, options)
        else:
            yield row.but(problem=row.problem or "has no address like gs://my-bucket/1.txt"), ""


def address_in(text: str, options: TextSettings) -> str:
    """Returns the file that a cell in a column of addresses names, or "" if it names none."""
    return text if storage.is_bucket(text) or (options.text_addresses and storage.is_web(text)) else ""


def _with_file(row: Row, path: str, options: TextSettings) -> tuple[Row, str]:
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
    return _with_text(row, decoded.text)


def _with_text(row: Row, text: str) -> tuple[Row, str]:
    text = tidied(text.replace(label_sets.SEVERAL, " "))
    return row if text else row.but(problem=row.problem or "has no text"), text


def tidied(text: str) -> str:
    """Returns a text as every step takes it, whichever system saved it."""
    return LINE_END.sub("\n", clean(text)).encode(errors="replace").decode()
