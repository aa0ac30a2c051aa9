"""How large a head may be under --max-size-mb and --max-latency-ms, in bytes of an int8 export."""

import math

from regraft.classification.heads.head import BUCKETS
from regraft.storage.documents import Value

# The table of every bucket takes two bytes for each, or four past so many n-grams. The rest is for sketches.
_NARROW_ROWS = 65_535
NGRAM_TABLES = 2 * BUCKETS + 1_000_000
FEWEST_NGRAM_BYTES = NGRAM_TABLES + 500_000


class HeadRoom(Value):
    """By default there is no limit.

    Attributes:
        beside: For a head on the backbone.
        alone: For n-grams that take the backbone's place.
    """

    beside: float | None = None
    alone: float | None = None

    def less(self, size: float) -> "HeadRoom":
        return HeadRoom(**{name: None if room is None else room - size for name, room in self})

    @property
    def blends(self) -> bool:
        """Whether n-grams fit beside the backbone and its head."""
        return self.beside is None or self.beside >= 2 * FEWEST_NGRAM_BYTES - NGRAM_TABLES

    def _for_ngrams(self) -> float:
        if self.beside is not None and self.blends:
            return (self.beside + NGRAM_TABLES) / 2
        return math.inf if self.alone is None or self.blends else self.alone

    def holds_ngrams(self) -> bool:
        return self._for_ngrams() >= FEWEST_NGRAM_BYTES

    def most_ngrams(self, classes: int) -> float:
        narrow, wide = (
            (self._for_ngrams() - NGRAM_TABLES - more) / (classes + 8) for more in (0, 2 * BUCKETS)
        )
        return max(min(narrow, _NARROW_ROWS), wide)

    def most_centres(self, width: int, classes: int, with_ngrams: bool) -> float:
        if self.beside is None:
            return math.inf
        room = self.beside - (self._for_ngrams() if with_ngrams and self.blends else 0)
        # The last layer stays in float, and may read the features too.
        return max((room - width * (4 * classes + 8)) / (width + 4 * classes + 8), 1)
