"""The encoders that a search tries in place of the default."""

from regraft.classification.search_space import Change
from regraft.tokens.coverage import MISFIT, MULTILINGUAL_TEXT_MODEL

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


def _larger(model: str, *needs: str) -> Change:
    return Change(
        model,
        ("model", *needs),
        {"model": model},
        when=lambda manifest, records, view: MISFIT not in manifest.counts,
        needs_time=True,
        megabytes=438,
        cost=7.5,
    )


CHANGES = (
    MULTILINGUAL,
    # Transformers cannot run its classifier, so it is left out wherever n-grams are.
    _larger("sentence-transformers/all-mpnet-base-v2", "ngrams")._replace(suits_few_labels=True),
    _larger("intfloat/e5-base-v2"),
)
FALLBACKS = (Change("n-grams", ("model", "mode", "ngrams"), {"encoder": False}),)
