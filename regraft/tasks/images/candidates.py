"""The sizes, views and backbones that a search tries in place of the default."""

import statistics
from collections.abc import Iterable

from regraft.classification.extraction import View
from regraft.classification.records import Record
from regraft.classification.search_space import Change, fewer_blocks
from regraft.records.manifest import Manifest
from regraft.tasks.images import decoding

_LARGER = "facebook/dinov2-base"


def _are_blown_up(manifest: Manifest, records: Iterable[Record], view: View) -> bool:
    """Tells whether half the input's size would still hold every pixel of a usual image."""
    side = statistics.median(max(decoding.open_header(record.data).size) for record in records)
    return 2 * side <= view.architecture["preprocessing"]["size"]


CHANGES = (
    Change("half the size", ("size",), {"scale": 0.5}, when=_are_blown_up),
    Change("the whole image", ("view",), {"whole": True}),
    Change(_LARGER, ("model",), {"model": _LARGER}, needs_time=True, megabytes=346, cost=3.6),
    # Where there is no time for that.
    Change(
        _LARGER,
        ("model", "size"),
        {"model": _LARGER, "scale": 0.625},
        needs_time=True,
        megabytes=346,
        cost=3.6,
    ),
    Change("flips", ("view",), {"flips": True}, needs_time=True, can_be_tuned=False),
)
FALLBACKS = tuple(
    Change("a smaller size", ("size",), {"scale": n / 16}) for n in (14, 12, 10, 8, 7, 6, 5, 4, 3)
)
_SMALL = "timm/resnet18.a1_in1k"
SMALLER = (
    fewer_blocks(12),
    FALLBACKS,
    fewer_blocks(12, scale=0.625),
    fewer_blocks(12, scale=0.375),
    [
        Change(_SMALL, ("model",), {"model": _SMALL}, megabytes=47),
        *(
            Change(_SMALL, ("model", "size"), {"model": _SMALL, **one.choices}, megabytes=47)
            for one in FALLBACKS
        ),
    ],
)
