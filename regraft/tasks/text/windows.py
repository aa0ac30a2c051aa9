"""Cuts token sequences into windows inside the network, so that every export reads a whole text too.

A text is cut into equal parts, as few as fit. Each window has the special tokens and any prompt. A pair's
short text is whole in every window, and a long one is shared out.
"""

import tensorflow as tf

from regraft.backbones.text.tokenizer import Template

# A text of a pair that takes at most one in so many of a window's places is short.
_SHORT_SHARE = 3


def _divided_up(amount: tf.Tensor, size: tf.Tensor | int) -> tf.Tensor:
    return (amount + size - 1) // size


def _count(tokens: tf.Tensor, room: tf.Tensor | int, reserve: tf.Tensor | int) -> tf.Tensor:
    return tf.where(tokens <= room, 1, _divided_up(tokens, room - reserve))


def cut(
    ids: tf.Tensor, mask: tf.Tensor, template: Template, length: int, prompt: int, takes_pairs: bool
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Gives every row as many windows as the batch's width could need, so that shapes follow from shapes.

    Args:
        ids: Sequences with their special tokens, padded at the end.
        mask: 1 for a token, and 0 for padding.
        template: The tokenizer's.
        length: The most tokens in a window.
        prompt: How many tokens begin each text.
        takes_pairs: Whether a row may hold two texts.

    Returns:
        The windows' ids and mask, each as (rows * windows, tokens); and their weights as (rows, windows, 1),
        which add up to 1 for a row.
    """
    rows = tf.shape(ids)[0]
    width = tf.shape(ids)[1]
    head = len(template.opening) + prompt
    most_between = len(template.between) + prompt if takes_pairs else 0
    least_room = length - head - most_between - 1
    most_reserve = max(least_room // _SHORT_SHARE, 1) if takes_pairs else 0
    windows = _count(width - head - most_between - 1, least_room, most_reserve)
    size = tf.minimum(width, length)

    def per_row(flags: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.reduce_sum(flags, axis=1), (-1, 1, 1))

    last = per_row(mask) - 1
    separators = tf.cast(tf.equal(ids, template.closing), tf.float32)
    first_end = per_row(tf.cast(tf.cumsum(separators, axis=1) < 1, tf.int32)) if takes_pairs else last
    is_pair = tf.cast(first_end < last, tf.int32)
    between = tf.minimum(is_pair * (most_between + 1), most_between)
    reserve = tf.minimum(is_pair * (most_reserve + 1), most_reserve)
    sizes = [tf.maximum(tokens, 0) for tokens in (first_end - head, last - first_end - between)]
    count = tf.minimum(_count(sizes[0] + sizes[1], length - head - between - 1, reserve), windows)
    number = tf.reshape(tf.range(windows), (1, -1, 1))

    def share(tokens: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns how many of a text's tokens come before each window, and how many lie in it."""
        each = tf.where(tokens <= reserve, tokens, _divided_up(tokens, count))
        skipped = tf.minimum(number * each * tf.cast(tokens > reserve, tf.int32), tokens)
        return skipped, tf.minimum(tokens - skipped, each)

    (first_skipped, first_taken), (second_skipped, second_taken) = map(share, sizes)
    place = tf.reshape(tf.range(size), (1, 1, -1))
    second_start = head + first_taken + between
    end = second_start + second_taken
    # Each stretch of a window lies further on in the row, by what the window leaves out before it.
    source = place
    for start, left_out in (
        (head, first_skipped),
        (head + first_taken, sizes[0] - first_skipped - first_taken),
    ):
        source += tf.cast(place >= start, tf.int32) * left_out
    source += tf.cast(place >= second_start, tf.int32) * second_skipped
    source += tf.cast(place >= end, tf.int32) * width
    source = tf.minimum(source, last) + tf.reshape(tf.range(rows) * width, (-1, 1, 1))
    window_ids = tf.gather(tf.reshape(ids, (-1,)), tf.reshape(source, (-1, size)))
    window_mask = tf.reshape(tf.cast(place <= end, tf.int32), (-1, size))
    return window_ids, window_mask, tf.cast(number < count, tf.float32) / tf.cast(count, tf.float32)
