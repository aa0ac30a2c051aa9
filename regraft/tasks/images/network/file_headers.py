"""Reads what a JPEG or a PNG says about its pixels, in TensorFlow's own operations, and as Pillow does."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

_MAX_PARTS = 100_000
_START_OF_SCAN = 0xDA
_END_OF_PNG = int.from_bytes(b"IEND")
_ORIENTATION_TAG = 0x0112
_SHORT = 3
_LONG = 4
# The patterns are RE2's, in which \C is any byte. A JPEG's segment is named by its marker, in decimal.
_FRAME = "(19[2-57-9]|20[1-35-7]):"
_XMP_ORIENTATION = r'^\C*?tiff:Orientation(?:="|>)([0-9])\C*'
_TEXT_HEADER = r"^(tEXt[^\0]*\0|zTXt[^\0]*\0\C|iTXt[^\0]*\0\C\C[^\0]*\0[^\0]*\0)"
_COMPRESSED_TEXT = r"(zTXt|iTXt[^\0]*\0\x01)\C*"


class Header(NamedTuple):
    """Each field is a scalar tensor."""

    width: tf.Tensor
    height: tf.Tensor
    exif: tf.Tensor
    xmp: tf.Tensor
    is_transparent: tf.Tensor
    has_frames: tf.Tensor
    problem: tf.Tensor  # why TensorFlow would decode other pixels than Pillow, or ""


def read_jpeg(data: tf.Tensor) -> Header:
    """Reads the segments that come before the pixels."""
    octets = _octets(data)

    def is_segment(at: tf.Tensor) -> tf.Tensor:
        marker = _number(octets, at, 2)
        return (marker >= 0xFFC0) & (marker < 0xFFFF)

    def following(at: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # Decoders pass over stray bytes between segments.
        step = tf.where(is_segment(at), 2 + _number(octets, at + 2, 2), 1)
        return at + step, tf.equal(_number(octets, at, 2), 0xFF00 + _START_OF_SCAN)

    starts = _walk(octets, 2, following)
    starts = tf.boolean_mask(starts, is_segment(starts))
    bodies = _cut(data, starts + 4, _number(octets, starts + 2, 2) - 2)
    parts = tf.strings.as_string(_number(octets, starts + 1, 1)) + ":" + bodies
    frame = _octets(_bodies(parts, _FRAME)[-1])
    problem = first_problem(
        (~_has(parts, f"{_START_OF_SCAN}:"), "it is a damaged JPEG"),
        (tf.not_equal(_number(frame, 0, 1), 8), "it is not a JPEG of 8 bits"),
        (_number(frame, 5, 1) > 3, "it is a JPEG in CMYK"),
    )
    return Header(
        width=_number(frame, 3, 2),
        height=_number(frame, 1, 2),
        exif=tf.strings.reduce_join(_bodies(parts, r"225:Exif\0\0")),
        xmp=_bodies(parts, r"225:http://ns.adobe.com/xap/1.0/\0")[-1],
        is_transparent=tf.constant(False),
        has_frames=_has(parts, r"226:MPF\0"),
        problem=problem,
    )


def read_png(data: tf.Tensor) -> Header:
    """Reads all the chunks, as EXIF may follow the pixels."""
    octets = _octets(data)

    def following(at: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return at + 12 + _number(octets, at, 4), tf.equal(_number(octets, at + 4, 4), _END_OF_PNG)

    starts = _walk(octets, 8, following)
    parts = _cut(data, starts + 4, 4 + _number(octets, starts, 4))
    depth = _number(octets, 24, 1)
    colour_type = _number(octets, 25, 1)
    has_alpha = colour_type >= 4
    has_key = _has(parts, "tRNS") & ~has_alpha
    # libpng passes over a faulty tRNS chunk, and at other depths Pillow matches its colour differently.
    key_length = tf.strings.length(_bodies(parts, "tRNS")[-1])
    fits_palette = 3 * key_length <= tf.strings.length(_bodies(parts, "PLTE")[-1])
    is_colour = tf.equal(depth, 8) & tf.equal(tf.cast(key_length, tf.int64), 2 + 2 * colour_type)
    order = tf.strings.reduce_join(tf.strings.substr(parts, 0, 4))
    is_misplaced = tf.strings.regex_full_match(order, r"\C*((IDAT|tRNS)\C*tRNS|tRNS\C*PLTE)\C*")
    is_plain_key = tf.where(tf.equal(colour_type, 3), fits_palette, is_colour) & ~is_misplaced
    problem = first_problem(
        (~_has(parts, "IEND"), "it is a damaged PNG"),
        (has_key & ~is_plain_key, "its transparent colour (tRNS) is faulty, or not of 8 bits"),
    )
    exif = _bodies(parts, r"(eXIf|tEXtexif\0)")[-1]
    return Header(
        width=_number(octets, 16, 4),
        height=_number(octets, 20, 4),
        exif=tf.where(tf.equal(exif, ""), _raw_profile(_text(parts, "Raw profile type exif")), exif),
        xmp=_text(parts, "XML:com.adobe.xmp"),
        is_transparent=has_alpha | has_key,
        has_frames=_has(parts, "acTL"),
        problem=problem,
    )


def orientation(header: Header) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the orientation from 1 to 8, by EXIF or else by XMP, and whether it could be read."""
    exif = tf.strings.regex_replace(header.exif, r"^(Exif\0\0)+", "", replace_global=False)
    octets = _octets(exif)
    is_little = tf.strings.regex_full_match(exif, r"II\C*")
    is_tiff = is_little | tf.strings.regex_full_match(exif, r"MM\C*")

    def number(at: tf.Tensor | int, size: int) -> tf.Tensor:
        return _number(octets, at, size, is_little)

    directory = number(4, 4)
    entries = directory + 2 + 12 * tf.range(number(directory, 2))
    is_whole = entries + 12 < tf.size(octets, tf.int64)
    entries = tf.boolean_mask(entries, is_whole & tf.equal(number(entries, 2), _ORIENTATION_TAG))
    is_tagged = is_tiff & (tf.size(entries) > 0)
    entry = tf.concat([entries, [0]], 0)[0]
    kind = number(entry + 2, 2)
    tagged = number(entry + 8, 4) * tf.cast(tf.equal(kind, _LONG), tf.int64)
    tagged += number(entry + 8, 2) * tf.cast(tf.equal(kind, _SHORT), tf.int64)
    is_usual = (kind >= _SHORT) & (kind <= _LONG) & tf.equal(number(entry + 4, 4), 1)
    is_readable = (is_usual | ~is_tagged) & (tf.equal(number(2, 2), 42) | ~is_tiff)

    # Beside broken EXIF, Pillow does not look at XMP either.
    is_in_xmp = tf.strings.regex_full_match(header.xmp, _XMP_ORIENTATION) & (is_tiff | tf.equal(exif, ""))
    digit = tf.where(is_in_xmp, tf.strings.regex_replace(header.xmp, _XMP_ORIENTATION, r"\1"), "1")
    value = tf.where(is_tagged, tagged, tf.strings.to_number(digit, tf.int64))
    return tf.where((value >= 1) & (value <= 8), value, 1), is_readable


def first_problem(*cases: tuple[tf.Tensor, tf.Tensor | str]) -> tf.Tensor:
    """Returns the text of the first case whose condition holds, or ""."""
    problem = tf.constant("")
    for condition, text in reversed(cases):
        problem = tf.where(condition, text, problem)
    return problem


def _octets(data: tf.Tensor) -> tf.Tensor:
    """Returns a string's bytes, and then a 0, which `_number` reads for whatever lies past the end."""
    return tf.io.decode_raw(data + b"\0", tf.uint8)


def _number(
    octets: tf.Tensor, at: tf.Tensor | int, size: int, is_little: tf.Tensor | None = None
) -> tf.Tensor:
    """Reads an unsigned integer of `size` bytes at each offset."""
    weights = tf.constant([256**n for n in reversed(range(size))], tf.int64)
    if is_little is not None:
        weights = tf.where(is_little, tf.reverse(weights, [0]), weights)
    places = tf.expand_dims(tf.cast(at, tf.int64), -1) + tuple(range(size))
    digits = tf.gather(octets, tf.minimum(places, tf.size(octets, tf.int64) - 1))
    return tf.reduce_sum(tf.cast(digits, tf.int64) * weights, -1)


def _walk(
    octets: tf.Tensor, first: int, following: Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
) -> tf.Tensor:
    """Returns the offsets of a file's parts. `following` gives the next one's, and whether to stop."""
    end = tf.size(octets, tf.int64) - 4
    *_, starts = tf.while_loop(
        lambda at, is_last, starts: (at < end) & ~is_last,
        lambda at, is_last, starts: (*following(at), starts.write(starts.size(), at)),
        (
            tf.constant(first, tf.int64),
            tf.constant(False),
            tf.TensorArray(tf.int64, 0, True, element_shape=()),
        ),
        maximum_iterations=_MAX_PARTS,
    )
    return starts.stack()


def _cut(data: tf.Tensor, starts: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    return tf.strings.substr(data, starts, tf.maximum(lengths, 0))


def _has(parts: tf.Tensor, start: str) -> tf.Tensor:
    return tf.reduce_any(tf.strings.regex_full_match(parts, rf"{start}\C*"))


def _matching(parts: tf.Tensor, start: str) -> tf.Tensor:
    """Returns the parts that begin with a pattern, after an empty one, so that there is always a last."""
    indices = tf.where(tf.strings.regex_full_match(parts, rf"{start}\C*"))
    return tf.concat([[""], tf.gather_nd(parts, indices)], 0)


def _bodies(parts: tf.Tensor, start: str) -> tf.Tensor:
    """Returns what follows the pattern in each of `_matching`'s parts."""
    return tf.strings.regex_replace(_matching(parts, start), f"^{start}", "", replace_global=False)


def _text(parts: tf.Tensor, keyword: str) -> tf.Tensor:
    """Returns a PNG's text of this name, or ""."""
    part = _matching(parts, rf"[tzi][ET]Xt{keyword}\0")[-1]
    body = tf.strings.regex_replace(part, _TEXT_HEADER, "", replace_global=False)
    packed = tf.boolean_mask([body], [tf.strings.regex_full_match(part, _COMPRESSED_TEXT)])
    return tf.concat([[body], tf.io.decode_compressed(packed, "ZLIB")], 0)[-1]


def _raw_profile(text: tf.Tensor) -> tf.Tensor:
    """Returns the bytes of a profile that ImageMagick or GIMP wrote: three lines, and then hexadecimal."""
    digits = tf.strings.lower(tf.strings.regex_replace(text, r"^(.*\n){3}|[^0-9a-fA-F]", ""))
    codes = tf.cast(tf.io.decode_raw(digits, tf.uint8), tf.int32)
    values = codes % 16 + 9 * (codes // 64)
    pairs = tf.reshape(values[: tf.size(values) // 2 * 2], (-1, 2))
    return tf.strings.reduce_join(tf.gather([bytes([n]) for n in range(256)], 16 * pairs[:, 0] + pairs[:, 1]))
