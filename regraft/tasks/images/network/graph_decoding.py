"""Does what decoding.normalise and transforms.center_crop do, in TensorFlow's own operations.

A file for which they cannot is refused, so that a SavedModel never answers for other pixels than were scored.
"""

import tensorflow as tf

from regraft.backbones.vision.spec import Preprocessing
from regraft.tasks.images.decoding import JPEG_QUALITY, MAX_PIXELS, MAX_SHORT_SIDE
from regraft.tasks.images.network import file_headers

_PNG_START = b"\x89PNG\r\n\x1a\n"
# libpng's own limit.
_MAX_SIDE = 1_000_000
_KERNELS = {"bilinear": "triangle", "bicubic": "keyscubic"}
_REMEDY = "Save it as an RGB JPEG or PNG, or use regraft serve, which reads more."


def views(files: tf.Tensor, spec: Preprocessing) -> tf.Tensor:
    """Returns the pixels that the network takes, for a batch of files' bytes."""
    return tf.map_fn(
        lambda numbered: center_crops(_normalised(*numbered)[None], spec)[0],
        (tf.range(tf.size(files)), files),
        fn_output_signature=tf.TensorSpec((spec.size, spec.size, 3), tf.float32),
    )


def _normalised(index: tf.Tensor, data: tf.Tensor) -> tf.Tensor:
    """Returns a file's pixels as they are stored for evaluation: upright, opaque and not too large."""
    is_jpeg = tf.io.is_jpeg(data)
    is_png = tf.equal(tf.strings.substr(data, 0, len(_PNG_START)), _PNG_START)
    header = tf.cond(is_jpeg, lambda: file_headers.read_jpeg(data), lambda: file_headers.read_png(data))
    orientation, is_readable = file_headers.orientation(header)
    sides = tf.stack([header.height, header.width])
    is_too_large = (tf.reduce_max(sides) > _MAX_SIDE) | (tf.reduce_prod(sides) > MAX_PIXELS)
    problem = file_headers.first_problem(
        (~(is_jpeg | is_png), "it is neither a JPEG nor a PNG"),
        (tf.not_equal(header.problem, ""), header.problem),
        (is_too_large, f"it has over {MAX_PIXELS // 10**6} megapixels, or a side of over {_MAX_SIDE:,}"),
        (~is_readable, "its EXIF orientation is in an unusual form"),
    )
    message = "image_bytes[" + tf.strings.as_string(index) + "] cannot be read: " + problem + f". {_REMEDY}"
    with tf.control_dependencies([tf.debugging.Assert(tf.equal(problem, ""), [message])]):
        data = tf.identity(data)
    image = tf.cond(header.is_transparent, lambda: _over_white(data), lambda: _opaque(data))

    is_deep = is_png & tf.not_equal(tf.strings.substr(data, 24, 1), b"\x08")
    has_palette = is_png & tf.equal(tf.strings.substr(data, 25, 1), b"\x03")
    is_large = tf.reduce_min(sides) > 2 * MAX_SHORT_SIDE
    is_converted = is_deep | has_palette | is_large | header.is_transparent | header.has_frames
    is_converted |= orientation > 1
    return tf.cond(is_converted, lambda: _converted(image, orientation, is_jpeg), lambda: image)


def _opaque(data: tf.Tensor) -> tf.Tensor:
    """Decodes a JPEG or a PNG, for this operation takes either."""
    return tf.io.decode_jpeg(data, channels=3, dct_method="INTEGER_ACCURATE")


def _over_white(data: tf.Tensor) -> tf.Tensor:
    colour, alpha = tf.split(tf.cast(tf.io.decode_png(data, channels=4), tf.uint16), (3, 1), -1)
    return tf.cast(255 - ((255 - colour) * alpha + 127) // 255, tf.uint8)


def _converted(image: tf.Tensor, orientation: tf.Tensor, is_jpeg: tf.Tensor) -> tf.Tensor:
    """Scales an image down and turns it upright. A JPEG is then compressed again, as the stored one is."""
    sides = tf.cast(tf.shape(image)[:2], tf.float64)
    reduced = tf.round(sides * tf.minimum(MAX_SHORT_SIDE / tf.reduce_min(sides), 1))
    image = tf.cast(_resized(image[None], 0 * sides, sides, reduced, "bicubic")[0], tf.uint8)
    image = tf.transpose(image, tf.where(orientation >= 5, (1, 0, 2), (0, 1, 2)))
    # Whether its rows and its columns are then reversed, for each orientation modulo 4.
    is_reversed = tf.gather([(True, False), (False, False), (False, True), (True, True)], orientation % 4)
    image = tf.ensure_shape(tf.reverse(image, tf.where(is_reversed)[:, 0]), (None, None, 3))
    return tf.cond(
        is_jpeg,
        lambda: _opaque(tf.io.encode_jpeg(image, quality=JPEG_QUALITY, chroma_downsampling=False)),
        lambda: image,
    )


def center_crops(images: tf.Tensor, spec: Preprocessing) -> tf.Tensor:
    """Resizes and centre-crops a batch of one size. Only the crop is computed, so a long strip is cheap."""
    sides = tf.cast(tf.shape(images)[1:3], tf.float64)
    is_square = spec.crop is None or spec.squeezed
    scaled = spec.shorter_side * sides // (sides if is_square else tf.reduce_min(sides))
    start = (tf.round if spec.margin == "round" else tf.floor)((scaled - spec.size) / 2)
    first = start * sides / scaled
    last = (start + spec.size) * sides / scaled
    crops = _resized(images, first, last, tf.constant([spec.size] * 2, tf.float64), spec.interpolation)
    return tf.ensure_shape(crops, (None, spec.size, spec.size, 3))


def _resized(
    images: tf.Tensor, first: tf.Tensor, last: tf.Tensor, size: tf.Tensor, interpolation: str
) -> tf.Tensor:
    """Resizes the box between two corners as Pillow does: across and then down, to whole levels each time."""
    first = tf.cast(first, tf.float32)
    scale = tf.cast(size, tf.float32) / (tf.cast(last, tf.float32) - first)
    reach = 2 / tf.minimum(scale, 1) + 1  # of the widest kernel
    low = tf.floor(tf.maximum(first - reach, 0))
    high = tf.cast(tf.cast(last, tf.float32) + reach + 1, tf.int32)
    shift = (low - first) * scale
    low = tf.cast(low, tf.int32)
    size = tf.cast(size, tf.int32)
    images = images[:, low[0] : high[0], low[1] : high[1]]
    for axis in (1, 0):
        images = tf.transpose(images, (0, 2, 1, 3))
        images = tf.raw_ops.ScaleAndTranslate(
            images=images,
            size=(size[axis], tf.shape(images)[2]),
            scale=(scale[axis], 1.0),
            translation=(shift[axis], 0.0),
            kernel_type=_KERNELS[interpolation],
        )
        images = tf.floor(tf.clip_by_value(images, 0, 255) + 0.5)
    return images
