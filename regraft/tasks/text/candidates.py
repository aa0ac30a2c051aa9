"""The encoders that a search tries in place of the default."""

from regraft.classification.search_space import Change
from regraft.tokens.coverage import MISFIT, MULTILINGUAL_TEXT_MODEL

_LARGER = "intfloat/e5-base-v2"

MULTILINGUAL = Change(
    MULTILINGUAL_TEXT_MODEL,
    ("model",),
    {"model": MULTILINGUAL_TEXT_MODEL},
    when=lambda manifest, records, view: MISFIT in manifest.counts,
    megabytes=471,
    # It has twice the blocks, but needs fewer tokens for such texts.
    cost=1.4,
    is_safe=True,
)
CHANGES = (
    MULTILINGUAL,
    Change(
        _LARGER,
        ("model",),
        {"model": _LARGER},
        when=lambda manifest, records, view: MISFIT not in manifest.counts,
        needs_time=True,
        megabytes=438,
        cost=7.5,
    ),
)
FALLBACKS = (Change("n-grams", ("model", "mode", "ngrams"), {"encoder": False}),)
