"""Tells texts from other data by their content. In doubt it says no: a list of images may have captions."""

import contextlib
import itertools
import json
import os
import re
import zlib
from collections.abc import Sequence

from regraft import storage
from regraft.data import parquet
from regraft.data.tables import Table, arrow, json_lines, prose
from regraft.data.tables.header import cell
from regraft.data.tables.table import key
from regraft.errors import RegraftError
from regraft.settings import SourceOptions
from regraft.storage import archives
from regraft.storage.text import skim
from regraft.tasks.text.data import columns, folders, listing

_SNIFF_BYTES, _SAMPLE_ROWS, _LOOKED_AT = 1 << 17, 200, 3000
_IMAGE = re.compile(r"(?i)^\S.{0,300}\.(jpe?g|jpe|jfif|png|webp|gif|bmp|tiff?|avif|hei[cf]|jp2)(\?\S*)?$")
_OTHER_DATA = re.compile(r"(?i)\.(tar|tfrecords?)\b|-\d{5}-of-\d{5}$")
_IMAGE_HEADER = re.compile(r"image|img|photo|picture")
_ADDRESS = re.compile(r"(?i)(gs|s3|https?)://\S+")
_SHARD_OR_PACKED = re.compile(r"(?i)\.(zip|tar|tgz|tar\.\w+)$")


def are_texts(path: str) -> bool:
    """Returns whether a file, a folder or a local archive plainly holds texts."""
    with contextlib.suppress(RegraftError, OSError):  # reading it will say what is wrong
        if not storage.is_file(path):
            return storage.is_folder(path) and _folder_has_texts(path)
        if not _SHARD_OR_PACKED.search(path):
            return _table_has_texts(path)
        if not storage.is_remote(path) and archives.is_archive(path):
            names = [member.name for member in itertools.islice(archives.stream(path, path), _SAMPLE_ROWS)]
            return not _has_other_data(names) and _folder_has_texts(archives.unpack(path))
    return False


def _has_other_data(names: Sequence[str]) -> bool:
    """One picture may be a README's."""
    return sum(bool(_IMAGE.search(name)) for name in names) > 1 or any(map(_OTHER_DATA.search, names))


def _folder_has_texts(folder: str) -> bool:
    names = [entry.name for entry in itertools.islice(storage.walk(folder), _LOOKED_AT)]
    if _has_other_data(names):
        return False
    if found := listing.tables_among(names):
        return any(_table_has_texts(f"{folder}/{name}") for name in found[:3])
    texts = [name for name in names if "/" in name and folders.is_text_file(name)]
    starts = [skim(storage.read_part(f"{folder}/{name}", 0, 1000)) for name in texts[:: len(texts) // 5 + 1]]
    # Annotations of images are numbers.
    wordy = sum(bool(re.search(r"[^\W\d]{2}", start)) and "\0" not in start for start in starts)
    return 2 * len(texts) > len(names) and 2 * wordy > len(starts)


def _table_has_texts(path: str) -> bool:
    if not (table := _first_rows(path)):
        return False
    header, sample = table.header or [], [cells for _, cells in table.rows[:_SAMPLE_ROWS]]
    names, wordy = list(map(key, header)), columns.prose_columns(header, sample)
    is_named = bool(set(names) & set(columns.TEXT_HEADERS))
    if not (wordy or (is_named and "text" in names)) or any(map(_IMAGE_HEADER.match, names)):
        return False
    width = max(map(len, sample), default=0)
    for values in ([text for cells in sample if (text := cell(cells, n))] for n in range(width)):
        is_address = (_ADDRESS.fullmatch(text) and not columns.TEXT_FILE.fullmatch(text) for text in values)
        if 4 * sum(bool(_IMAGE.search(text)) for text in values) > len(sample):
            return False
        if not is_named and 2 * sum(map(bool, is_address)) > len(sample):
            return False
    others = {text for cells in sample for n, text in enumerate(cells) if n not in wordy}
    has_ids = 2 * len(others) > len(sample)
    return not (has_ids and _names_images(os.path.dirname(path), others, is_named))


def _names_images(folder: str, cells: set[str], has_text_header: bool) -> bool:
    """Tells whether some cells may be the ids of images that lie beside their table."""
    if not storage.is_folder(folder):
        return False
    names = (entry.name for entry in itertools.islice(storage.walk(folder), _LOOKED_AT))
    stems = {os.path.splitext(os.path.basename(name))[0] for name in names if _IMAGE.search(name)}
    matches = len(stems & {os.path.basename(text) for text in cells})
    return matches >= min(10, max(len(stems), 2)) or (len(stems) > _LOOKED_AT / 2 and not has_text_header)


def _first_rows(path: str) -> Table | None:
    options = SourceOptions()
    if parquet.is_parquet(path):
        with parquet.opened(path, path, in_part=True) as file:
            has_bytes = any(arrow.is_bytes(leaf.type) for field in file.schema for leaf in field.flatten())
            return None if has_bytes else arrow.read(file, path, named=True, limit=_SAMPLE_ROWS)
    data = storage.read_part(path, 0, _SNIFF_BYTES)
    if data.startswith(b"PK\x03\x04"):
        return columns.read_table(path, path, options) if path.lower().endswith((".xlsx", ".xlsm")) else None
    is_cut = len(data) == _SNIFF_BYTES
    if data.startswith(b"\x1f\x8b"):
        with contextlib.suppress(zlib.error):
            data = zlib.decompressobj(31).decompress(data, _SNIFF_BYTES)
        is_cut = len(data) == _SNIFF_BYTES
    if "\0" in (start := skim(data)).rstrip("\0"):
        return None
    if json_lines.is_json(start):
        return json_lines.read(_whole_objects(start) if is_cut else start, path)
    return columns.with_header(prose.read_leniently(start, columns.HEADER_CELL), options)


def _whole_objects(start: str) -> str:
    """Returns the objects that the start of a JSON file holds whole, even if another wraps them."""
    wrapper = re.match(r'\s*\{\s*"[^"]*"\s*:\s*(?=\[\s*\{)', start)
    found = list[str]()
    with contextlib.suppress(RegraftError):
        for _, value in json_lines.objects(start, "", json.JSONDecoder(strict=False)):
            found.append(json.dumps(value))
    return _whole_objects(start[wrapper.end() :]) if wrapper and not found else f"[{','.join(found)}]"
