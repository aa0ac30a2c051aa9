"""The user's own columns, which pass from the data to every table that has a row for each input."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from regraft.data.listing import Listing
from regraft.data.split_columns import NONE
from regraft.data.tables.table import key
from regraft.errors import RegraftError, join_first
from regraft.settings import TableOptions
from regraft.settings.base import Options, flag_of
from regraft.settings.data import KEPT_COLUMN_SETTINGS
from regraft.settings.reading import names_in

MAX_SLICES = 200
_ID = re.compile(r"(?i:(^|[\W_])(u|uu|gu)?id)$|[a-z]I[Dd]$")

Cells = Mapping[str, str] | None  # of one row, by their columns


def _named(options: TableOptions) -> dict[str, str]:
    """Returns the setting that names each column."""
    return {
        name: one for one in KEPT_COLUMN_SETTINGS for name in names_in(getattr(options, one)) if name != NONE
    }


def chosen(
    sample: Mapping[str, Sequence[str]], options: TableOptions, used: Collection[str] = ()
) -> dict[str, str]:
    """Returns the data's own spelling of each column to keep, by the name that the results give it.

    Args:
        sample: Some cells of each column.
        options: With the reading of any model, whose columns are kept wherever the data has them.
        used: The columns of the input, which are no ids.
    """
    options = options.as_trained(KEPT_COLUMN_SETTINGS)
    spelt = {key(name): name for name in sample}
    kept = {
        name: own for name in _named(options) if (own := name if name in sample else spelt.get(key(name)))
    }
    if options.id_column == NONE or options.id_column in kept:
        return kept
    ids = (
        name for name, cells in sample.items() if _ID.search(name) and 1 < len(cells) == len({*cells} - {""})
    )
    plain = next((name for name in ids if name not in used), "")
    return {plain: plain} | kept if plain and plain not in kept.values() else kept


def cells_in(fields: Mapping[str, str], kept: Mapping[str, str]) -> dict[str, str] | None:
    """Takes a row's cells, and what `chosen` returned."""
    return {name: fields.get(own, "") for name, own in kept.items()} or None


def refuse_missing(listing: Listing, options: Options) -> None:
    """Raises if a source lacks a column that a flag names."""
    for name, setting in _named(options.only(TableOptions)).items():
        for source in (source for source in listing.sources if name not in source.kept):
            columns = join_first(source.reading.columns, 20)
            remedy = (
                f"Give one of: {columns}" if columns else "Give a table that has it, or leave the flag out"
            )
            raise RegraftError(f'{source.location} has no column "{name}" for {flag_of(setting)}. {remedy}.')


def refuse_many_slices(column: str, values: Collection[str]) -> None:
    if len(values) > MAX_SLICES:
        raise RegraftError(
            f'The column "{column}" has over {MAX_SLICES} values, which is the limit for --slice-by. '
            "Give a coarser column, or give this one to --keep-columns."
        )


def table(
    header: Sequence[str], rows: Iterable[tuple[Sequence[object], Cells]], names: Sequence[str]
) -> tuple[list[str], Iterator[list[object]]]:
    """Returns a table's header and rows with the kept columns last."""
    longer = ([*own, *((cells or {}).get(name, "") for name in names)] for own, cells in rows)
    return [*header, *_free(names, header)], longer


def beside(fields: dict[str, Any], cells: Cells) -> dict[str, Any]:
    """Returns a JSON object with the kept cells last."""
    return fields | dict(zip(_free(cells, fields), cells.values(), strict=True)) if cells else fields


def _free(names: Iterable[str], taken: Iterable[str]) -> list[str]:
    """Puts a prefix before each name that the results have already."""
    keys = set(map(key, taken))
    return [f"data_{name}" if key(name) in keys else name for name in names]
