"""regraft show: a contact sheet of records with their labels."""

import collections
import functools
import io
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from matplotlib import font_manager, ft2font
from PIL import ExifTags, Image, ImageDraw, ImageFont, ImageOps

from regraft import storage
from regraft.data import label_names, label_sets
from regraft.data.listing import Listing, Source
from regraft.data.rows import Row
from regraft.errors import RegraftError, join_first
from regraft.tasks.images import decoding
from regraft.tasks.images.data.readers import file_rows, reader_of
from regraft.tasks.images.data.sources import list_images
from regraft.tasks.images.settings import ImageSettings

_SOFTWARE = ExifTags.Base.Software
_SIDE = 180
_CAPTION = 40
_GAP = 8
# The classes come from this many examples, spread over the files.
_MAX_SCANNED = 20_000
# Of more files than this, an even sample is taken.
_MAX_FILES = 100_000


def draw_sheet(paths: Sequence[str], out: str, count: int, options: ImageSettings) -> tuple[int, int]:
    """Draws up to `count` images, taking the classes in turn. Returns the numbers of images and classes."""
    file_format = Image.registered_extensions().get(f".{out.rpartition('.')[2].lower()}")
    if file_format not in ("PNG", "JPEG", "WEBP"):
        raise RegraftError(f"{out} is not named like a picture. Give --out a name like sheet.png.")
    listings = [list_images(path, options=options, unlabelled=True) for path in paths]
    if storage.is_file(out) and not _is_sheet(out):
        raise RegraftError(f"{out} exists, and is not a sheet that Regraft drew. Give --out another name.")
    by_label = collections.defaultdict(list)
    for listing in listings:
        for row in _rows(listing):
            by_label[row.label].append((row, listing.sources[0]))
    turns = itertools.zip_longest(*(by_label[label] for label in sorted(by_label)))
    interleaved = filter(None, itertools.chain(*turns))
    chosen = sorted(itertools.islice(interleaved, count), key=lambda pair: pair[0].label)
    if not chosen:
        raise RegraftError(f"{join_first(paths)} holds nothing to draw.")
    columns = min(len(chosen), max(6, math.ceil(math.sqrt(len(chosen) * 1.5))))
    width = _SIDE + _GAP
    height = _SIDE + _CAPTION + _GAP
    lines = math.ceil(len(chosen) / columns)
    sheet = Image.new("RGB", (columns * width + _GAP, lines * height + _GAP), "white")
    slots = {(row.path, row.offset): slot for slot, (row, _) in enumerate(chosen)}
    for key, data in _images(chosen):
        line, column = divmod(slots[key], columns)
        sheet.paste(_tile(chosen[slots[key]][0], data), (_GAP + column * width, _GAP + line * height))
    exif = Image.Exif()
    exif[_SOFTWARE] = "regraft show"
    with storage.open_write(out) as file:
        sheet.save(file, file_format, exif=exif, quality=90)
    return len(chosen), len({row.label for row, _ in chosen})


def _is_sheet(path: str) -> bool:
    try:
        return decoding.decode(decoding.read_file(path)).getexif().get(_SOFTWARE) == "regraft show"
    except decoding.UnreadableImageError:
        return False


def _rows(listing: Listing) -> list[Row]:
    """Returns some examples of each file, with their positions in it as `offset`. Reads no images."""
    (source,) = listing.sources
    rows = []
    per_file = math.ceil(_MAX_SCANNED / len(listing.files))
    files = itertools.islice(file_rows(listing, 0), 0, None, math.ceil(len(listing.files) / _MAX_FILES))
    for file in {row.path: row for row in files if not row.problem}.values():
        examples = reader_of(source).read([file], source.layout, positions=())
        for n, (row, _) in enumerate(itertools.islice(examples, per_file)):
            name = row.name or f"record {n + 1}"
            label = row.label or "(no label)"
            rows.append(replace(row, path=file.path, name=name, label=label, offset=n))
    named = label_names.apply_names(rows, source)
    return [replace(row, label=label_sets.shown(row.label) or "(no label)") for row in named]


def _images(chosen: list[tuple[Row, Source]]) -> Iterator[tuple[tuple[str, int], bytes]]:
    """Yields each chosen example's path and position, and its image. Reads each file once."""
    positions = collections.defaultdict(set)
    for row, _ in chosen:
        positions[row.path].add(row.offset)
    for path, source in {row.path: source for row, source in chosen}.items():
        examples = reader_of(source).read([Row(path, "", "", 0)], source.layout, positions[path])
        for position, (_, image) in enumerate(itertools.islice(examples, max(positions[path]) + 1)):
            if position in positions[path]:
                yield (path, position), image


def _tile(row: Row, data: bytes) -> Image.Image:
    tile = Image.new("RGB", (_SIDE, _SIDE + _CAPTION), "white")
    draw = ImageDraw.Draw(tile)
    draw.rectangle((0, 0, _SIDE - 1, _SIDE - 1), fill="#e5e7eb")
    try:
        picture = Image.open(io.BytesIO(decoding.normalise(data).data)).convert("RGB")
        # A sliver is widened first, as it would round to no pixels at all.
        picture = picture.resize([max(side, max(picture.size) // 100) for side in picture.size])
        picture = ImageOps.contain(picture, (_SIDE, _SIDE))
        tile.paste(picture, ((_SIDE - picture.width) // 2, (_SIDE - picture.height) // 2))
    except decoding.UnreadableImageError:
        _draw_text(draw, "cannot be read", _SIDE // 2, 14, "#b91c1c")
    show_id = row.source_id is not None and str(row.source_id) not in row.label
    _draw_text(draw, f"{row.label}  ({row.source_id})" if show_id else row.label, _SIDE + 3, 15, "#111827")
    _draw_text(draw, row.name.rpartition("/")[2], _SIDE + 23, 11, "#5b6472")
    return tile


@functools.cache
def _font_for(text: str) -> str | None:
    """Returns the first installed font that has every character, trying Matplotlib's own first."""
    installed = sorted(font.fname for font in font_manager.fontManager.ttflist)
    for path in (font_manager.findfont("DejaVu Sans"), *installed):
        font = ft2font.FT2Font(path)
        if "LastResort" not in path and all(font.get_char_index(ord(letter)) for letter in text):
            return path
    return None


def _draw_text(draw: ImageDraw.ImageDraw, text: str, top: int, size: int, colour: str) -> None:
    text = " ".join(text.split())[:80]
    if not (path := _font_for(text)):  # escapes tell labels apart, which empty boxes would not
        text = text.encode("ascii", "backslashreplace").decode()
        path = _font_for("")
    font = ImageFont.truetype(str(path), size)
    while draw.textlength(text, font) > _SIDE:
        text = text[:-2] + "…"
    draw.text((0, top), text, colour, font)
